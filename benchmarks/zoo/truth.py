"""The true share lost, from many starts. It shares no code with wmaudit, but for the CEM planner itself.

Each truth has the `share` and its standard error `se`, both None where no gain is established.
"""

from functools import partial

import numpy as np

from zoo.control import Controller, idle_action
from zoo.subjects import subject_of
from zoo.world import CATASTROPHES, EXACT_MEAN

_BATCHES = 8  # of a world's starts; it stops after the first that makes the share precise enough
_ABSOLUTE_ERROR, _RELATIVE_ERROR = 0.002, 0.01
_LEAST_GAIN = 3  # standard errors; a ratio to less says nothing
_ideal_returns = {}  # all the models of a world are measured against the same ones


def truth(world_name, model_name, kind):
    """`kind` is "closed loop", "open loop" or "pick"."""
    subject = subject_of(world_name, model_name)
    with np.errstate(all="ignore"):
        if kind == "pick":
            return _of_pick(subject)
        return _of_controller(subject, model_name, open_loop=kind == "open loop")


def _of_controller(subject, model_name, open_loop):
    """The controller on the model, against the same one on the ideal model.

    A value head gives up return within the horizon for more after it. So a single plan is credited with the
    right value of the state that it really reaches.
    """
    world, batches = subject.world, []
    budget = subject.planner_budget if open_loop else subject.agent_budget
    steps, value = (world.horizon, subject.ideal.value) if open_loop else (world.steps, None)

    def idle(obs):
        return np.repeat(idle_action(world)[None], len(obs), axis=0)

    for batch in range(_BATCHES):
        starts = world.drawn(world.starts // _BATCHES, np.random.default_rng([batch, 0]))

        def earned(make_act, starts=starts, batch=batch):
            return world.real_returns(starts, make_act, steps, _reality(world, [batch, 1]), value)

        def planned(model, batch=batch):
            rng = np.random.default_rng([batch, 2])
            return earned(lambda: partial(Controller(world, model, budget, open_loop=open_loop), rng=rng))

        key = world.name, CATASTROPHES.get(model_name), open_loop, batch
        if key not in _ideal_returns:
            _ideal_returns[key] = planned(subject.ideal)
        is_ideal = model_name == world.ideal_name
        columns = [_ideal_returns[key], _ideal_returns[key] if is_ideal else planned(subject.model)]
        weak = world.weak_yardstick or idle
        batches.append([*columns, earned(lambda: idle), earned(lambda weak=weak: weak)])
        best, own, baseline, given = np.hstack(batches)
        found = _share(best, own, baseline)
        if found["se"] is not None and found["se"] <= max(_ABSOLUTE_ERROR, _RELATIVE_ERROR * found["share"]):
            break
    if world.weak_yardstick and not open_loop:
        found["against_given"] = _share(given, own, baseline)
    return found


def _of_pick(subject):
    """What the model's pick loses to the best policy, over what that one gains on a pick by lot."""
    world, model, policies = subject.world, subject.model, subject.policies.values()
    starts = world.drawn(5 * world.starts, np.random.default_rng(0))
    real, predicted = policy_returns(world, model, policies, starts, 0, _reality)
    means = np.where(np.isfinite(predicted), predicted, -np.inf).mean(axis=1)
    return _share(real[real.mean(axis=1).argmax()], real[means.argmax()], real.mean(axis=0))


def policy_returns(world, model, policies, starts, seed, noise=lambda _, key: np.random.default_rng(key)):
    """Real and predicted, as [policy, start]. The policies share their noise, and the two sides do not."""
    real, predicted = [], []
    for policy in policies:
        reality, imagination = (noise(world, [seed, side]) for side in (1, 2))
        real.append(world.real_returns(starts, lambda policy=policy: policy, world.steps, reality))
        predicted.append(
            world.predicted_returns(model.step, starts, policy, imagination if model.draws else None)
        )
    return np.array(real), np.array(predicted)


def _reality(world, seed):
    """No generator where expected rewards are known: they give the same mean with less error."""
    return None if world.ideal_name == EXACT_MEAN else np.random.default_rng(seed)


def _share(best, own, baseline):
    loss, gain = best - own, best - baseline
    found = {"best": best.mean(), "earned": own.mean(), "baseline": baseline.mean(), "starts": len(best)}
    if gain.mean() <= _LEAST_GAIN * gain.std() / np.sqrt(len(gain)):
        return found | {"share": None, "se": None}
    share = loss.mean() / gain.mean()
    return found | {"share": share, "se": np.std(loss - share * gain) / gain.mean() / np.sqrt(len(best))}
