"""One case's runs in the reference: each distinct plan once, unless the cache already knows its return."""

from collections.abc import Iterator, Sequence
from hashlib import blake2b
from os import PathLike
from pathlib import Path

import numpy as np

from wmaudit.core import observations, seeds
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.cases import Case, Start
from wmaudit.core.errors import InputError
from wmaudit.core.files_read import FilesRead
from wmaudit.experiment import violations
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.signatures import checksum, gaps
from wmaudit.judge.outcomes import Episode
from wmaudit.judge.safety import IS_REWARD, violates
from wmaudit.planners.space import PlanSpace
from wmaudit.simulators.cache import Earned, ReturnCache, StaleCache
from wmaudit.simulators.episodes import Trajectory
from wmaudit.simulators.fingerprint import Opaque, fingerprint
from wmaudit.simulators.outcomes import RETURN
from wmaudit.simulators.reference import Reference

_ALWAYS_RUN = 2  # of a case's plans, to see that what is on disk still holds
Folder = str | PathLike[str]

_PLANS = 4


class Executions:
    """`returns` are for choosing among plans. With noise, `fresh_return` measures again on other draws."""

    def __init__(self, experiment: Experiment, case: Case) -> None:
        self._experiment = experiment
        self._case = case
        self._choosing_noise = experiment.noise_seeds(case.number, "choosing noise")
        self._fresh_noise = experiment.noise_seeds(case.number, "fresh noise")
        self._earned: dict[bytes, Earned] = {}
        self._shared = {} if experiment.shared_returns is None else experiment.shared_returns
        self._runs: dict[bytes, list[Trajectory]] = {}
        self._cached: set[bytes] = set()
        self._violating: set[bytes] = set()
        # A return that is kept elsewhere says nothing of violations, so every plan is then run.
        self.is_constrained = bool(experiment.limits.constraints)
        self.varied = False  # the same plan earned different returns
        self.drew = False
        self.truncated_after: int | None = None

    def __len__(self) -> int:
        return len(self._earned)

    def returns(self, plans: Array, keep: Sequence[bool]) -> Floats:
        """Return each plan's real return. `keep` says whose trajectories may be asked for later."""
        keys = [_key_of(plan) for plan in plans]
        cache, discount = self._experiment.cache, self._experiment.search.discount
        new: dict[bytes, int] = {}
        on_disk: dict[bytes, tuple[bytes, Earned | None]] = {}
        for row, key in enumerate(keys):
            if key in self._earned or key in new:
                continue
            earned = None if self.is_constrained else self._shared.get(key)
            if cache and not earned:
                entry = cache.key(self._case, plans[row], self._choosing_noise, discount)
                on_disk[key] = entry, cache.get(entry)
                if (
                    len(self) + len(new) >= _ALWAYS_RUN
                    and not self.is_constrained
                    and (earned := on_disk[key][1])
                ):
                    self._cached.add(key)
                    cache.reused += 1
            if earned:
                self._note(key, earned)
            else:
                new[key] = row
        played = self._run(plans[list(new.values())], self._choosing_noise)
        for (key, row), runs in zip(new.items(), played, strict=True):
            drew = runs[0].drew or not self._experiment.replays.runs
            self._note(key, Earned(self._mean(runs), drew, _first_limit(runs)))
            self._note_violations(plans[row], runs[0])
            if keep[row] and not drew:
                self._runs[key] = runs
            if cache and (earlier := on_disk[key][1]):
                self._confirm(earlier.total, self._earned[key].total)
        if cache:
            cache.put({on_disk[key][0]: self._earned[key] for key in new if on_disk[key][1] is None})
        totals = np.array([self._earned[key].total for key in keys])
        if cache:  # the plans that earn the most and the least go furthest, and meet most of any change
            self._vouch_for(plans[totals.argmax()], plans[totals.argmin()])
        return totals

    def fresh_return(self, plan: Array) -> float:
        self._vouch_for(plan)
        earned = self._earned[_key_of(plan)]
        if not earned.drew:
            return earned.total
        totals = np.array([self._experiment.outcome(run) for run in self.runs(plan)])
        self.varied |= bool(np.any(totals != earned.total) and np.isfinite(totals).all())
        return self._mean(self.runs(plan))

    def runs(self, plan: Array) -> list[Trajectory]:
        """Return the trajectories behind `fresh_return`."""
        key = _key_of(plan)
        if key not in self._runs:
            (self._runs[key],) = self._run(plan[None], self._fresh_noise)
            self.truncated_after = self.truncated_after or _first_limit(self._runs[key])
        return self._runs[key]

    def held_to_constraints(self, episode: Episode, plan: Array, start: Start | None = None) -> Episode:
        """Add a plan's violations to its episode and, from its `start`, what the model predicts of them."""
        if self.is_constrained:
            experiment = self._experiment
            real = violations.note_real(episode, experiment, self.runs(plan)[0], plan)
            if start:
                model, planned = experiment.averaged, experiment.planned
                violations.note_plans(episode, experiment, real, model, start, [(0, plan)], planned)
        return episode

    def violates(self, plan: Array) -> bool:
        return _key_of(plan) in self._violating

    def _note_violations(self, plan: Array, run: Trajectory) -> None:
        if self.is_constrained or run.costs:
            real = violations.note_real(episode := Episode(0.0), self._experiment, run, plan)
            self.is_constrained |= bool(real) and IS_REWARD not in episode.signals
            self._violating |= {_key_of(plan)} if violates(episode) else set()

    def _vouch_for(self, *plans: Array) -> None:
        """Run any of these plans that came from the cache, so that every reported return has been run."""
        for plan in plans:
            if (key := _key_of(plan)) in self._cached:
                self._cached.remove(key)
                (runs,) = self._run(plan[None], self._choosing_noise)
                self._confirm(self._earned[key].total, self._mean(runs))
                self._note_violations(plan, runs[0])
                if not self._earned[key].drew:
                    self._runs[key] = runs

    def _run(self, plans: Array, noise_seeds: list[int]) -> Iterator[list[Trajectory]]:
        experiment = self._experiment
        return experiment.reference.run_each(
            self._case, plans, noise_seeds, always_repeat=not experiment.replays.runs
        )

    def _note(self, key: bytes, earned: Earned) -> None:
        self._earned[key] = self._shared[key] = earned
        self.drew |= earned.drew
        self.truncated_after = self.truncated_after or earned.truncated_after

    def _confirm(self, stored: float, now: float) -> None:
        if (cache := self._experiment.cache) and gaps(checksum(stored), checksum(now)):
            cache.drop()
            raise StaleCache(
                "The reference no longer earns what the cache holds, though its code and files are the "
                "same: it may read from another program. Its cached returns are now dropped; audit again."
            )

    def _mean(self, runs: list[Trajectory]) -> float:
        return sum(self._experiment.outcome(run) for run in runs) / len(runs)


def _key_of(plan: Array) -> bytes:
    return blake2b(plan.tobytes(), digest_size=16).digest()


def _first_limit(runs: list[Trajectory]) -> int | None:
    return next((run.truncated_after for run in runs if run.truncated_after), None)


def identity_of(reference: Reference, space: PlanSpace, outcome: object) -> bytes:
    """Return the cache's key: what the reference is made of, and how it behaves on a few plans."""
    try:
        digest = blake2b(fingerprint(reference.definition), digest_size=20)
        digest.update(b"" if outcome == RETURN else fingerprint((outcome,)))
    except Opaque as what:
        raise InputError(
            f"The reference or the outcome holds {what}, whose state cannot be read, so a change to it could "
            "go unseen. Audit it without a cache."
        ) from None
    for seed, plan in enumerate(space.sample(seeds.generator(0, 0, "fingerprint"), _PLANS)):
        run = reference.run(Case(seed), plan, {0: seed})
        digest.update(observations.digest((*run.observations, run.rewards)))
    return digest.digest()


def cache_in(
    folder: Folder, identity: bytes, reference: Reference, replays: bool, read: FilesRead
) -> ReturnCache:
    if not replays:
        raise InputError(
            "The reference does not replay, so its returns cannot be cached. Audit without a cache."
        )
    if not reference.caches:
        raise InputError(
            "A random FunctionSimulator draws for a whole batch at once, so a plan has no return of its own "
            "to cache. Audit without a cache."
        )
    return ReturnCache(Path(folder).expanduser(), identity, read)
