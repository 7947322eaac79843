"""An agent's report from records alone, whether fresh or stored."""

import numpy as np

from wmaudit.audits.agent import diagnosis
from wmaudit.audits.agent.inference import Inference
from wmaudit.audits.agent.records import Collection, Setup
from wmaudit.audits.agent.results import results_of
from wmaudit.audits.agent.wording import Wording
from wmaudit.core.checks import Check, failed, passed
from wmaudit.core.findings import Finding
from wmaudit.core.stored import stored_report
from wmaudit.core.text import count
from wmaudit.experiment import remarks
from wmaudit.experiment.error_rates import error_rate
from wmaudit.experiment.mending import explains_the_loss, with_repair
from wmaudit.experiment.proof import proof_in
from wmaudit.experiment.resuming import SETUP
from wmaudit.report.report import Report
from wmaudit.results.figures import with_reasons
from wmaudit.runs.store import Store


def report_of(collection: Collection, found: diagnosis.Diagnosis) -> Report:
    setup, inference = collection.setup, Inference(collection)
    checks = [
        setup.replay,
        *(collection.checked.checks if collection.checked else ()),
        *filter(None, [inference.isolation]),
        _check_finite(inference),
    ]
    results = results_of(inference, collection, checks, found)
    repair, proof = collection.repair, proof_in(collection, setup.settings)
    results["real_episodes"] += proof.episodes if proof else 0
    wording = Wording(inference, results, checks, explains_the_loss(repair, proof))
    of_run = [Finding(name, "observed", text, "these cases") for name, text in remarks.remarks(collection)]
    stored = stored_report(
        "agent",
        inference.verdict,
        remarks.of_summary(wording.summary(), collection),
        [*remarks.advice(collection, setup.doubts), *wording.next_steps()],
        [*of_run, *wording.findings(), *setup.remarks],
        setup.shown | {"tolerance": inference.tolerance, "optimism_tolerance": inference.optimism_tolerance},
        with_reasons({**results, "error_rate": error_rate(setup.settings, len(inference.records))}),
    )
    return Report(with_repair(stored, repair, proof, "the agent"))


def stored_run(store: Store) -> tuple[Report, bool] | None:
    """The report, and whether every case has been tried. It may be read while its run goes on."""
    setup = store.read(SETUP, Setup)
    collection = setup and Collection(setup, store)
    if not (collection and collection.finished):
        return None
    return report_of(collection, diagnosis.stored(collection)), not collection.untried


def _check_finite(inference: Inference) -> Check:
    outcomes = np.array([*inference.outcomes.values()])
    broken = int(np.sum(~np.isfinite(outcomes)))
    realised, promised = (inference.promises(inference.audited, name) for name in ("realised", "promised"))
    unscored = int(np.sum(np.isfinite(realised) & ~np.isfinite(promised)))
    causes = [f"{count(broken, 'episode')} blew up or had no finite outcome"] * bool(broken)
    causes += [f"in {count(unscored, 'episode')} the model found no finite score at some decision"] * bool(
        unscored
    )
    if causes:
        return failed(
            "finite",
            "; ".join(causes),
            "Find what blows up. Episodes in which it does are left out of the figures that it spoils.",
        )
    return passed("finite", f"All {outcomes.size:,} episodes have a finite outcome.")
