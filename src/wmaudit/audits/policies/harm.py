"""What the model's pick loses to the reference's, as a share of what that gains over a pick by lot."""

from dataclasses import replace

from wmaudit.audits.policies.inference import Inference
from wmaudit.experiment.harm import NO_GAIN, best_elsewhere, harm_record, share_lost
from wmaudit.results.reports import Harm


def harm_of(inference: Inference, trusted: bool) -> Harm:
    executed, spread = inference.executed, inference.spread
    earned, by_lot = executed[:, inference.favourite], executed.mean(axis=1)
    yardstick = best_elsewhere(executed)
    if share := share_lost(yardstick, earned, by_lot, spread):
        # The true best may be any policy that is not beaten, so the upper limit must hold for each.
        others = (share_lost(executed[:, place], earned, by_lot, spread) for place in inference.contenders())
        share = replace(share, upper=max([share.upper, *(each.upper for each in others if each)]))
    return harm_record(
        yardstick,
        earned,
        spread,
        (share or NO_GAIN) if trusted else "The reference does not repeat its starts.",
        against="reference",
        is_whole=inference.all_finite,
    )
