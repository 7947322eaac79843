"""A Gymnasium environment as the reference. A run resets and replays, unless a restore is exact."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import gymnasium

from wmaudit.core import goals, observations
from wmaudit.core.arrays import Array
from wmaudit.core.cases import Case, Start
from wmaudit.core.errors import InputError, blaming
from wmaudit.core.meter import Meter, current
from wmaudit.core.observations import Observation
from wmaudit.core.seeds import AnyGenerator, reseed
from wmaudit.simulators import internals
from wmaudit.simulators.episodes import Episode, InSlots, Trajectory, play
from wmaudit.simulators.internals import monitors, mujoco_instabilities
from wmaudit.simulators.opening import EnvironmentSpec, GymnasiumAdapter, is_simulator, opened
from wmaudit.simulators.starts import GivenStarts, SetState, are_logs, built_in_setter
from wmaudit.simulators.vectors import Slot

_MOST_FORKS = 1024  # plans in one batch, which bounds memory and changes no return
_STATELESS_WRAPPERS = ("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics")


class Reference:
    """A case's seed is that of the reset, and also picks among any given starts."""

    caches = True  # a run's return depends on nothing but its case, plan and noise
    _snapshots = True  # restoring takes one
    _counts_itself = False  # its environment spends from the meter
    _shows_goal = False
    is_learned = False  # from a log, so that nothing that happens in it is real
    is_one_step = False  # it scores a design, from no observation
    keeps_details = False  # each step's action and info
    episodes = 0  # begun so far

    def __init__(
        self,
        spec: EnvironmentSpec,
        starts: Sequence[Any] | None = None,
        set_state: SetState | None = None,
        meter: Meter | None = None,
    ) -> None:
        self.meter = meter or current()
        self._given: GivenStarts | None = None
        self.environment, self.is_lent = opened(spec), is_simulator(spec)
        try:
            self._set_up(spec, starts, set_state)
        except BaseException:
            self.close()
            raise

    def _set_up(
        self, spec: EnvironmentSpec, starts: Sequence[Any] | None, set_state: SetState | None
    ) -> None:
        name, self.time_limit = _about(self.environment)
        self.name = spec if isinstance(spec, str) else name
        self.slot = self.environment if isinstance(self.environment, Slot) else None
        if self.slot:
            self.slot.meter, self._counts_itself = self.meter, True
        self.width = self.slot.width if self.slot else 1
        self.action_space = self.environment.action_space
        self.set_state = set_state or built_in_setter(self.environment.unwrapped)
        self.logs = starts if are_logs(starts) else None
        self.starts = (
            [{key: log[key] for key in ("seed", "actions")} for log in self.logs] if self.logs else starts
        )
        self.recipe = spec, starts, set_state
        self.restores = False
        self._counts_at_reset: dict[int, int] = {}  # by the place of a time limit
        self._monitors = monitors(self.environment)
        self._given = (
            None if starts is None or self.logs else GivenStarts(self.environment, starts, set_state)
        )
        self._saved: tuple[object, internals.Snapshot, Start] | None = None
        self._sources: list[AnyGenerator] | None = None  # known while the same start is restored
        self.playing: Episode | None = None
        self._masks = _mask_reader(self.environment)
        # A wrapper may keep the reset's seed from the simulator that it holds, as dm_env's API does.
        outer = len(list(internals.layers(self.environment)))
        self._nested = [] if self.slot else internals.generators_in(internals.parts(self.environment)[outer:])
        self.global_generators = internals.global_generators_seeded_by(self._reset)
        self._instabilities = mujoco_instabilities(self.environment)

    def close(self) -> None:
        if self._given:
            self._given.close()
        if not self.is_lent:
            self.environment.close()

    def find_time_limit(self, action: Array, *, whole_steps: bool) -> None:
        """Sets `time_limit` in the audit's own steps, which may take one step with this action.

        Under an action repeat, several of a `TimeLimit`'s steps make one of ours. If it falls inside one of
        ours, `whole_steps` moves it to that step's end, since no model of a step could foresee the cut.
        """
        limits = internals.time_limits(self.environment)
        lengths = [limit._max_episode_steps for limit in limits]
        if limits and internals.may_repeat_actions(self.environment):
            episode = self.begin(Case(0), 2, {})
            firsts = [limit._elapsed_steps for limit in limits]
            episode.take([action.copy()])
            for place, (limit, first) in enumerate(zip(limits, firsts, strict=True)):
                repeat = max(limit._elapsed_steps - first, 1)
                lengths[place] = math.ceil((limit._max_episode_steps - first) / repeat)
                if whole_steps and (count := limit._max_episode_steps - lengths[place] * repeat) != first:
                    self._counts_at_reset[place] = count
            if episode.truncated_after:  # at once, which has stopped the count
                lengths, self._counts_at_reset = [1], {}
        self.time_limit = min(lengths, default=self.time_limit)

    @property
    def masks_actions(self) -> bool:
        return self._masks is not None

    @property
    def definition(self) -> tuple[object, ...]:
        """Returns all that decides what a run earns, for a fingerprint. Its own code comes first."""
        self._reset(0)
        return self.environment.unwrapped, self.environment, self.starts

    @property
    def shows_state(self) -> bool:
        """Says whether an observation is known to be the whole state, to which a wrapper may add."""
        *wrappers, inner = internals.layers(self.environment)
        is_stock = type(inner).__module__.startswith("gymnasium.envs.") and bool(built_in_setter(inner))
        return is_stock and all(type(wrapper).__name__ in _STATELESS_WRAPPERS for wrapper in wrappers)

    def start_seed(self, seed: int, case: int) -> int:
        """Turns a random seed into the one that names a case's start. Cases take given starts in turn."""
        if self.logs:
            return int(self.logs[case % len(self.logs)]["seed"])
        return seed if self._given is None else self._given.seed_for(seed, case)

    def show_goal(self) -> None:
        """Makes observations carry any goal from now on."""
        self._shows_goal, self._saved = True, None

    def replica(self) -> "Reference | None":
        """Returns another, for an episode alongside, or None if there is only the one environment."""
        replica = self._another()
        if replica:
            replica._shows_goal, replica.keeps_details = self._shows_goal, self.keeps_details
            replica._counts_at_reset = self._counts_at_reset
        return replica

    def _another(self) -> "Reference | None":
        spec, starts, set_state = self.recipe
        if self.slot:
            return Reference(self.slot.another, starts, set_state, self.meter)
        environment = None if self.global_generators or self.is_lent else opened(spec)
        if environment is None or environment.unwrapped is self.environment.unwrapped:
            return None
        return Reference(lambda: environment, starts, set_state, self.meter)

    def start(self, case: Case) -> Start:
        begun = self._begin(case) if len(case.prefix) else Start([self._reset(case.seed)])
        return Start(list(begun.observations), list(case.prefix), case)

    def begin(self, case: Case, steps: int, noise_from: Mapping[int, int]) -> Episode:
        """Begins an episode, which lasts for as long as it is `playing`: there is one environment."""
        self.episodes += 1
        start = self._begin(case)
        episode = self._episode(observations.copy(start.observation), steps, noise_from)
        episode.earlier, episode.masks[:0] = start.observations[:-1], start.masks[:-1]
        return episode

    def run(self, case: Case, plan: Array, noise_from: Mapping[int, int]) -> Trajectory:
        return self.begin(case, len(plan), noise_from).take(plan.copy()).trajectory()

    def run_each(
        self, case: Case, plans: Array, noise_seeds: Sequence[int], *, always_repeat: bool = False
    ) -> Iterator[list[Trajectory]]:
        """Yields each plan's runs: one for each noise, or a single one if it turns out to draw none."""
        if self.slot and self.slot.forks and len(plans) > 1:
            for first in range(0, len(plans), _MOST_FORKS):
                draws = [self._forked(case, plans[first : first + _MOST_FORKS], seed) for seed in noise_seeds]
                yield from map(list, zip(*draws, strict=True))
            return
        for plan in plans:
            runs = []
            for noise_seed in noise_seeds:
                runs.append(self.run(case, plan, {0: noise_seed}))
                if not (runs[-1].drew or always_repeat):
                    break
            yield runs

    def _forked(self, case: Case, plans: Array, noise_seed: int) -> list[Trajectory]:
        assert self.slot
        first, episodes = self._begin(case).observation, []
        for _ in plans:
            fork = self.slot.another()
            episodes.append(Episode(fork, [fork.np_random], int, first, plans.shape[1], {0: noise_seed}))
            episodes[-1].details = [] if self.keeps_details else None
        play(InSlots(episodes), lambda t: plans[:, t], plans.shape[1])
        return [episode.trajectory() for episode in episodes]

    def run_from(self, state: Observation, plan: Array, noise_seed: int) -> Trajectory:
        """Runs a plan from wherever `set_state` puts the environment."""
        assert self.set_state
        self._begin(Case(0))
        with blaming("The reference's set_state"):
            first = observations.copy(
                self.set_state(self.environment.unwrapped, observations.copy(goals.plain(state)))
            )
        return self._episode(first, len(plan), {0: noise_seed}).take(plan.copy()).trajectory()

    def restore_if_exact(self, seeds: Sequence[int], plans: Array) -> None:
        """Restores saved states from now on, if that gives the same bits as replaying on these plans."""
        if not internals.can_save(self.environment):
            return

        def outcomes() -> list[bytes]:
            runs = []
            for seed in seeds:  # each run follows another, so that whatever a restore misses shows
                runs += [self.run(Case(seed), plan, {0: seed}) for plan in plans]
                taken = plans[-1][: min(plans.shape[1] // 2, runs[-1].steps - 1)]
                runs += [self.run(Case(seed, 0, taken, {0: seed}), plan, {0: seed + 1}) for plan in plans]
            return [run.digest() for run in runs]

        replayed = outcomes()
        self.restores = True
        self.restores = outcomes() == replayed

    def _reset(self, seed: int) -> Observation:
        self.playing = self._sources = None
        for monitor in self._monitors:
            monitor.needs_reset = True  # it may refuse a reset in the middle of an episode
        internals.forget_earlier_episodes(self.environment)
        reseed(self._nested, seed)
        with blaming("The reference's reset"):
            result = self._given.reset(seed) if self._given else self.environment.reset(seed=seed)
        for place, count in self._counts_at_reset.items():
            internals.time_limits(self.environment)[place]._elapsed_steps = count
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise InputError("The reference's reset must return (obs, info), as Gymnasium's API does.")
        return goals.folded(observations.copy(result[0]), goals.given(*result) if self._shows_goal else None)

    def _begin(self, case: Case) -> Start:
        if self.restores and self._saved and self._saved[0] == case.key:
            self._saved[1].restore()
            self.playing = None
            self._sources = self._sources or self._generators()
            return self._saved[2]
        start = Start([self._reset(case.seed)])
        if len(case.prefix):
            lead_in = self._episode(start.observation, len(case.prefix) + 1, case.noise)
            start = Start(lead_in.take(case.prefix.copy()).observations, masks=lead_in.masks)
        if self.restores and self._snapshots:
            snapshot = internals.Snapshot(self.environment, self._saved and self._saved[1])
            self._saved = case.key, snapshot, start
        return start

    def _generators(self) -> list[Any]:
        return internals.own_generators(self.environment) + self.global_generators

    def _episode(self, first: Observation, steps: int, noise_from: Mapping[int, int]) -> Episode:
        sources = self._sources or self._generators()
        meter = None if self._counts_itself else self.meter
        self.playing = Episode(
            self.environment, sources, self._instabilities, first, steps, noise_from, meter
        )
        self.playing.details = [] if self.keeps_details else None
        self.playing.record_masks(self._masks)
        return self.playing


def _mask_reader(environment: gymnasium.Env[Any, Any]) -> Callable[[], Any] | None:
    """Returns its method `action_masks`, by which sb3-contrib learns the legal actions, if it has one."""
    reader = environment.has_wrapper_attr("action_masks") and environment.get_wrapper_attr("action_masks")
    return reader if callable(reader) else None


def _about(environment: gymnasium.Env[Any, Any]) -> tuple[str, int | None]:
    """Returns its name and the time limit that it declares."""
    if isinstance(environment, Slot | GymnasiumAdapter):
        return environment.name, environment.time_limit
    spec = environment.spec
    return (spec.id, spec.max_episode_steps) if spec else (type(environment.unwrapped).__name__, None)
