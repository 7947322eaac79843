"""The keys of the stored report for what followed the cases."""

from wmaudit.audits.planner.evidence import LURE, Evidence
from wmaudit.audits.planner.follow_ups import LATER, RARE, RIVAL
from wmaudit.audits.planner.records import Bout
from wmaudit.audits.planner.verdict import further_charges
from wmaudit.audits.planner.wording.attempts import region_in_words
from wmaudit.core.stored import Json
from wmaudit.stats import summaries


def challenge_of(evidence: Evidence) -> Json | None:
    if not ((challenge := evidence.challenge) and challenge.attempts):
        return None
    value = {"loss": evidence.cost_of_value(), "established": _is_established("value", evidence)}
    return {
        "cases": len(challenge.attempts),
        "matters_above": evidence.losses.material,
        "episode_steps": summaries.mean([each.steps for each in challenge.attempts]),
        "depends_on_states": not all(each.pays_actions_alone for each in challenge.attempts),
        LURE: _attempt(LURE, evidence),
        RIVAL: None if evidence.losses.ideal else _attempt(RIVAL, evidence),
        LATER: _attempt(LATER, evidence),
        "value": value if evidence.setup.model.has_value else None,
    }


def rare_starts_of(evidence: Evidence) -> Json | None:
    bouts = evidence.follow_up.bouts(RARE)
    return {"starts": len(bouts), **_attempt(RARE, evidence)} if bouts else None


def hindsight_of(evidence: Evidence) -> Json | None:
    return {
        where: {"kept": each.kept, "twins_are_near": each.is_near, "counted": evidence.trust(where)}
        for where, each in evidence.follow_up.hindsight.items()
    } or None


def hunt_of(evidence: Evidence) -> Json | None:
    if not (hunt := evidence.hunt):
        return None
    names, region = evidence.setup.features, None
    if hunt.region and (margins := evidence.region_margins):
        region = {
            "in_words": region_in_words(hunt.region, evidence),
            "conditions": [vars(each) | {"feature": names[each.feature]} for each in hunt.region.conditions],
            "is_later": hunt.region.is_later,
            "share": hunt.region.share,
            "fresh_starts": len(hunt.region.duels),
            "loss": margins.loss(),
            "established": _is_established("region", evidence),
        }
    return {
        "tried": hunt.tried,
        "failed": hunt.failed,
        "large": hunt.large,
        "found": hunt.found,
        "region": region,
        "worst": [
            _bout(each.bout) | {"state": dict(zip(names, each.state, strict=True))} for each in hunt.worst
        ],
    }


def _is_established(ground: str, evidence: Evidence) -> bool:
    return any(each.ground == ground for each in further_charges(evidence))


def _attempt(kind: str, evidence: Evidence) -> Json:
    bouts, least = evidence.follow_up.bouts(kind), evidence.inference.threshold
    losing = [bout for bout in bouts if bout and bout.duel.reference_margin > least]
    worst = max(losing, key=lambda bout: bout.duel.reference_margin, default=None)
    return {
        "loss": evidence.margins(kind).loss(),
        "established": _is_established(kind, evidence),
        "worst": worst and _bout(worst),
    }


def _bout(bout: Bout) -> Json:
    duel, origin = bout.duel, bout.origin
    sides = {
        name: {"actions": plan, "predicted": duel.predicted[side], "executed": duel.executed[side]}
        for side, (name, plan) in enumerate((("favourite", bout.favourite), ("rival", bout.rival)))
    }
    return {"seed": origin.seed, "prefix": origin.prefix, "loss": duel.reference_margin, **sides}
