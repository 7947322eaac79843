"""The best of a sheet's policies, and the trial that would tell most about that."""

import numpy as np

from wmaudit.audits.scores import trials
from wmaudit.audits.scores.candidates import Candidates, Indices
from wmaudit.audits.scores.settings import Settings
from wmaudit.judge.outcomes import Outcomes
from wmaudit.judge.selection import Selection
from wmaudit.judge.turns import most_telling
from wmaudit.judge.verdicts import verdicts
from wmaudit.results.figures import pick_of
from wmaudit.results.scores import GroupPick, ScoresResult
from wmaudit.stats.inversions import Measured


def with_picks(
    result: ScoresResult, candidates: Candidates, model: Measured, reference: Measured, settings: Settings
) -> ScoresResult:
    """Add each group's pick. While the verdict is open, a trial that helps the choice comes first."""
    criteria, side = settings.criteria(reference.ends), candidates.rows.models[0]
    tolerances = {group.name: group.tolerance for group in reversed(result.groups) if group.candidates > 1}
    groups = [group for group in candidates.by_group(np.ones(len(model.score), bool)) if len(group) > 1]

    def selection_in(group: Indices) -> Selection:
        by_start = candidates.by_start(side, model, group)
        assert by_start
        arms = [candidates.name_in(group, place) for place in range(len(group))]
        own = criteria.but(tolerance=tolerances.get(candidates.group_name(group[0]), criteria.tolerance))
        return Selection(Outcomes.of_arrays(arms, *by_start, own), arms, model.score[group])

    selections, picks, due = [*map(selection_in, groups)], [], result.next_trial
    judged = verdicts([([*selection.claims()], []) for selection in selections], criteria)
    for group, selection, verdict in zip(groups, selections, judged, strict=True):
        name = candidates.group_name(group[0]) if candidates.rows.groups else None
        wanted, trial = selection.unsettled(verdict), None
        if wanted:
            telling = next(most_telling(selection))
            trial = trials.next_of(candidates, [group[np.isin(selection.arms, telling or wanted)]])
            due = trial if due and due.group == name and telling else due
        picks.append(GroupPick(**dict(pick_of(selection, verdict)), group=name, next_trial=trial))
    return result.but(picks=picks, choice=picks[0].name if len(picks) == 1 else None, next_trial=due)
