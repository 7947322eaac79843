"""What is planted: convention faults, which should be named, and model errors, which should not."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from verdicts import worlds
from verdicts.worlds import WORLDS

# A fault's check, and the worlds in which it changes a return.
_ALL = tuple(WORLDS)
_BOXES, _ENDING = _ALL[:2], _ALL[2:]
FAULTS = {
    "reward from the other state": ("timing", _BOXES),
    "another discount": ("discount", _ALL),
    "never terminates": ("termination", _ENDING),
    "terminates elsewhere": ("termination", _ENDING),
    "sign": ("reward", _ALL),
    "scale": ("reward", _ALL),
    "offset": ("reward", _ALL),
    "formula": ("reward", _ALL),
    "model repeats": ("action-repeat", _ALL),
    "reference repeats": ("action-repeat", _ALL),
    "wider search": ("bounds", _BOXES),
    "only the reference is random": ("noise", _ALL),
    "only the model is random": ("noise", _ALL),
    "another spread": ("noise", _ALL),
}
# Whole returns cannot show these, and a step function has no discount of its own.
_STEPS_ONLY = ("terminates elsewhere", "formula", "another spread")
_SCORERS_ONLY = ("another discount",)

ERRORS = {
    "laboratory": ("no motor limit", "wrong motor limit", "wrong gain", "narrow data", "little data"),
    "Pendulum": ("wrong mass", "wrong gravity", "narrow data", "little data"),
    "CartPole": ("weak force", "wrong length", "reversed force", "little data"),
    "FrozenLake": ("turned actions", "little data"),
}


@dataclass(frozen=True)
class Scenario:
    world: str
    planted: str
    dynamics: str  # exact, learned or noisy
    interface: str  # step or scorer

    @property
    def check(self):
        return FAULTS[self.planted][0] if self.planted in FAULTS else None

    def arguments(self, seed):
        """For `audit_planner`. The size of the fault, and any training data, come from the seed."""
        rng = np.random.default_rng([seed, 1])
        world, options, discount = WORLDS[self.world], {}, 1.0
        if self.dynamics == "learned":
            # Its data reach as far as repeated actions take it.
            steps = world.horizon * (3 if self.check == "action-repeat" else 1)
            world = worlds.learned(world, rng, 4000 if self.world == "FrozenLake" else 400, steps)
        if self.planted in ERRORS[self.world]:
            world = _with_error(world, self.planted, rng)
        if self.dynamics == "noisy":
            world = worlds.with_noise(self.world, world)
        if self.planted == "another discount":
            discount = rng.uniform(0.8, 0.99)
        elif self.planted == "wider search":
            reach = world.reference().action_space.high * rng.uniform(1.2, 3)
            options["action_bounds"] = (-reach, reach)
        elif self.check:
            world = _with_fault(self.world, world, self.planted, rng)
        model = world.step if self.interface == "step" else world.scorer(discount)
        return {
            "model": model,
            "reference": world.reference,
            "horizon": world.horizon,
            "seed": seed,
            **options,
        }


def fault_scenarios():
    for (fault, (check, where)), dynamics, interface in product(
        FAULTS.items(), ("exact", "learned", "noisy"), ("step", "scorer")
    ):
        if fault in (_SCORERS_ONLY if interface == "step" else _STEPS_ONLY):
            continue
        for world in where:
            on_ice = world == "FrozenLake"
            if (dynamics == "noisy" and (on_ice or check == "noise")) or (
                on_ice and check == "noise" and dynamics == "learned"
            ):
                continue  # the same as another scenario
            if on_ice and dynamics == "learned" and fault == "terminates elsewhere":
                continue  # no data leave a hole, so the model stays there and no return changes
            yield Scenario(world, fault, dynamics, interface)


def error_scenarios():
    for world, errors in ERRORS.items():
        for error, dynamics, interface in product(errors, ("exact", "noisy"), ("step", "scorer")):
            if not (world == "FrozenLake" and dynamics == "noisy"):
                yield Scenario(world, error, dynamics, interface)


def _either_way(rng, least, most):
    return rng.uniform(least, most) ** rng.choice([-1, 1])


def _with_fault(name, world, fault, rng):
    pay, times = world.pay, int(rng.integers(2, 4))
    factor, offset = _either_way(rng, 1.3, 4), rng.choice([-1, 1]) * rng.uniform(0.3, 2)
    match fault:
        case "reward from the other state":
            return replace(world, pay=lambda obs, action, following: pay(following, action, obs))
        case "never terminates":
            return replace(world, ends=None)
        case "terminates elsewhere" if name == "CartPole":
            return replace(world, ends=partial(worlds.pole_falls, degrees=12 * _either_way(rng, 1.2, 2)))
        case "terminates elsewhere":
            return replace(world, ends=lambda obs: obs == 15)
        case "sign":
            return replace(world, pay=lambda *step: -pay(*step))
        case "scale":
            return replace(world, pay=lambda *step: factor * pay(*step))
        case "offset":
            return replace(world, pay=lambda *step: pay(*step) + offset)
        case "formula" if name == "CartPole":
            return replace(world, pay=lambda obs, action, following: 1 - 5 * np.abs(following[:, 2]))
        case "formula" if name == "FrozenLake":
            return replace(world, pay=lambda *step: pay(*step) - np.isin(step[2], (5, 7, 11, 12)))
        case "formula":
            return replace(world, pay=lambda *step: -(np.abs(pay(*step)) ** 0.5))
        case "model repeats":
            return replace(world, repeat=times)
        case "reference repeats":
            return replace(world, reference=lambda: worlds.Repeated(world.reference(), times))
    return _with_noise_fault(name, world, fault, rng)


def _with_noise_fault(name, world, fault, rng):
    if name != "FrozenLake":
        sizes = {"only the reference is random": (0, 1), "only the model is random": (1, 0)}
        return worlds.with_noise(name, world, *sizes.get(fault, (_either_way(rng, 2, 4), 1)))
    if fault == "only the model is random":
        return replace(world, reference=partial(worlds.plain, "FrozenLake-v1", is_slippery=False))
    success = rng.uniform(0.85, 0.95) if fault == "another spread" else 1
    return replace(world, move=partial(worlds.move_on_ice, success=success))


def _with_error(world, error, rng):
    if error == "narrow data":
        return worlds.learned(world, rng, 200, world.horizon, action_share=rng.uniform(0.1, 0.3))
    if error == "little data":
        return worlds.learned(world, rng, int(rng.integers(5, 30)), world.horizon)
    wrong = {
        "no motor limit": {"limit": np.inf},
        "wrong motor limit": {"limit": rng.uniform(1.5, 4)},
        "wrong gain": {"gain": _either_way(rng, 1.3, 3)},
        "wrong mass": {"mass": _either_way(rng, 1.5, 4)},
        "wrong gravity": {"gravity": 10 * _either_way(rng, 1.3, 3)},
        "weak force": {"force": rng.uniform(1, 6)},
        "reversed force": {"force": -10.0},
        "wrong length": {"length": 0.5 * _either_way(rng, 1.5, 4)},
        "turned actions": {"drift": int(rng.integers(1, 4))},
    }
    return replace(world, move=partial(world.move, **wrong[error]))
