"""A seeded storm: an audit is stopped, starved of disk and given other models, and then run to its end."""

import errno
import json
import os
from contextlib import suppress
from pathlib import Path
from unittest import mock

import gymnasium
import numpy as np
from runs.cart import unmarked

import wmaudit
from wmaudit.simulators import FunctionSimulator

AUDITS = ("planner", "agent", "policies", "compare")
FURTHER = ("own agent", "reusing agent", "sequential agent", "sequential own agent", "sequential planner")
# Where the world's numbers are kept. Nothing but running shows a change in a variable of the environment.
PLACES = ("code", "file", "variable")
# (the model's gain, its leap far to the left, the reference's drag far to the right)
WORLDS = [
    (1.0, 0.0, 0.0),
    (1.0, 8.0, 0.0),
    (1.3, 0.0, 0.0),
    (-1.0, 0.0, 0.0),
    (1.0, 0.0, 0.5),
    (1.0, 3.0, 0.5),
]


class Killed(BaseException):
    pass


def raise_killed():
    raise Killed


def in_place(attempt, kill=raise_killed):
    with suppress(Killed):
        attempt(kill)


def sides(file, in_code):
    """Without either, the sides read a variable. Fixed plans show no change that lies far out."""

    def settings():
        return in_code or json.loads(Path(file).read_text() if file else os.environ["STORM"])

    def model(obs, action):
        gain, leap, _ = settings()
        following = obs + gain * action
        return following + leap * (following < -1.7), obs[:, 0] + 0.0

    def real(obs, action):
        return obs + action * (1 - settings()[2] * (obs > 1.9)), obs[:, 0] + 0.0

    box = gymnasium.spaces.Box(-1, 1, (1,))
    return model, FunctionSimulator(real, action_space=box, start=lambda rng: rng.uniform(-0.2, 0.2, 1))


def own_agent(model):
    def make(budget, rng):
        def act(obs):
            plans = rng.uniform(-1, 1, (budget, 1)) * np.ones((4, 1, 1))
            state, earned = np.tile(obs, (budget, 1)), 0
            for actions in plans:
                state, reward = model(state, actions)
                earned += reward
            return wmaudit.Decision(plans[0, earned.argmax()], value=earned.max())

        return act

    return make


def audited(audit, model, reference, *, search, **options):
    options |= {"reference": reference, "horizon": 4, "progress": False}
    if audit.startswith("sequential"):
        options["sequential"] = True
    if audit.endswith("own agent"):
        del options["horizon"]
        full = lambda obs: obs * 0 + 1  # noqa: E731
        return wmaudit.audit_agent(
            agent=own_agent(model), budgets=[8], episode_steps=10, yardstick=full, **options
        )
    audit = audit.split()[-1]
    if audit == "planner":
        return wmaudit.audit_planner(model=model, planner=search, budgets=[8, 64], **options)
    if audit == "agent":
        agent = wmaudit.MPC(model, search, horizon=options.pop("horizon"), replan_every=2)
        return wmaudit.audit_agent(agent=agent, budgets=[8, 32], episode_steps=6, **options)
    if audit == "policies":
        policies = {f"{push:+}": lambda obs, push=push: obs * 0 + push for push in (-0.9, 0.3, 0.9)}
        return wmaudit.audit_policies(model=model, policies=policies, **options)
    remedies = {"remedies": {"budget": [4, 8]}, "choosing_cases": 3}
    return wmaudit.compare(model=model, planner=search, budget=32, **remedies, **options)


def figures(report):
    """Without what was reused, and what names the files of one attempt."""
    stored = unmarked(report.to_dict())
    stored["findings"] = [
        row for row in stored["findings"] if row["name"] not in ("reused", "unchecked-resume")
    ]
    stored["real_episodes"] += (stored.pop("reused", None) or {"episodes": 0})["episodes"]
    return stored


def storm(seed, folder, attempted=in_place):
    """The final report, that of an unbroken fresh run, and what happened on the way."""
    rng, file, out = np.random.default_rng(seed), folder / "world", folder / "out"
    audit = (AUDITS + FURTHER)[seed % len(AUDITS + FURTHER)]
    place = PLACES[rng.integers(len(PLACES))]
    options = {"search": rng.choice(["shooting", "cem"]), "cases": int(rng.integers(6, 15)), "seed": seed}
    options["warm_up"] = 1 if rng.random() < 0.25 else None
    stored = {"out": out} | ({"cache": folder / "cache"} if audit == "planner" and rng.random() < 0.5 else {})
    world, events = WORLDS[rng.integers(len(WORLDS))], []
    # A sequential audit spends no real step on a recheck, so a variable that the reference reads is past it.
    is_fixed = place == "variable" and audit.startswith("sequential")
    worlds = [other for other in WORLDS if other[2] == world[2] or not is_fixed]

    def run(**further):
        file.write_text(json.dumps(world))
        with mock.patch.dict(os.environ, STORM=json.dumps(world)):
            own = sides(file if place == "file" else None, world if place == "code" else None)
            return audited(audit, *own, **options, **further)

    if audit == "reusing agent":
        stored["reuse"] = run()
    for event in rng.choice(["kill", "full disk", "finish"], rng.integers(1, 4), p=[0.5, 0.3, 0.2]):
        writes = int(rng.integers(1, options["cases"] + 6))

        def attempt(kill, event=event, writes=writes):
            done, sync = iter(range(1, 10**6)), os.fsync

            def fsync(descriptor):
                if event != "finish" and next(done) >= writes:
                    os.ftruncate(descriptor, 10)
                    if event == "kill":
                        kill()
                    raise OSError(errno.ENOSPC, "No space left on device")
                sync(descriptor)

            try:
                with mock.patch("os.fsync", fsync):
                    run(**stored)
            except (OSError, wmaudit.InputError) as error:
                if "No space left" not in str(error):
                    raise

        attempted(attempt)
        events.append(str(event))
        if rng.random() < 0.5:
            world = [other for other in worlds if other != world][rng.integers(len(worlds) - 1)]
            events.append(f"changed {place}")
    final = run(**stored)
    assert wmaudit.Report.load(out).to_dict() == final.to_dict()
    return final, run(), events
