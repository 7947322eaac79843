"""What the search for a wiring fault adds to an audit, and how that grows with features and actions."""

import os
import time
from functools import partial
from unittest import mock

os.environ.setdefault("OMP_NUM_THREADS", "1")

import gymnasium
import numpy as np
from miswired.models import as_given, model_of

import wmaudit
from wmaudit.checks import wiring
from wmaudit.demos import pendulum
from wmaudit.simulators import FunctionSimulator

SIZES = ((4, 2), (40, 8), (100, 20), (400, 40))
FAULTS = ("none", "feature order", "action order and signs", "normalisation")


def timed(**arguments):
    """The report, the search's seconds and the audit's."""
    spent = []

    def search(*given, find=wiring.find_repair):
        began, found = time.process_time(), find(*given)
        spent.append(time.process_time() - began)
        return found

    began = time.process_time()
    with mock.patch.object(wiring, "find_repair", search):
        report = wmaudit.audit_planner(**arguments, progress=False).to_dict()
    return report, sum(spent), time.process_time() - began


def springs(features, actions, fault):
    """Masses on springs. The model also has a weak force that is not there, so nothing fits exactly."""
    rng, half = np.random.default_rng(0), features // 2
    coupling, motors = (
        rng.normal(size=(half, half)) / half**0.5,
        rng.normal(size=(actions, half)) * 3 / actions**0.5,
    )
    order, joints, signs = (
        np.roll(rng.permutation(features), 1),
        np.roll(np.arange(actions), 1),
        rng.choice([-1, 1], actions),
    )
    mean, spread = rng.normal(size=features), rng.uniform(0.5, 2, features)

    def step(obs, action, error=0.0):
        force = (
            action @ motors
            - np.tanh(obs[:, :half] @ coupling)
            - 0.3 * obs[:, half:]
            + error * np.sin(3 * obs[:, :half])
        )
        return obs + 0.1 * np.hstack([obs[:, half:], force]), -np.square(obs[:, :half]).mean(axis=1)

    def model(obs, action):
        obs = {"feature order": obs[:, order], "normalisation": obs * spread + mean}.get(fault, obs)
        following, reward = step(
            obs, (action * signs)[:, joints] if fault == "action order and signs" else action, 0.2
        )
        return {
            "feature order": following[:, np.argsort(order)],
            "normalisation": (following - mean) / spread,
        }.get(fault, following), reward

    space = gymnasium.spaces.Box(-1, 1, (actions,), np.float64)
    return {
        "model": model,
        "reference": FunctionSimulator(
            step, action_space=space, start=lambda rng: rng.uniform(-1, 1, features)
        ),
    }


def main():
    print("| Pendulum model | Repair | Search | Whole audit | --check-only |\n|---|---|---:|---:|---:|")
    models = {
        "The demo's, on a narrow range": pendulum.learn(0.5, 0),
        "The demo's, on the full range": pendulum.learn(2.0, 0),
        "A network, stopped early": as_given(*model_of("Pendulum", "network, stopped early")),
    }
    for name, model in models.items():
        audit = partial(timed, model=model, reference="Pendulum-v1")
        report, search, whole = audit()
        print(
            f"| {name} | {report['repair']} | {search:.2f} s | {whole:.1f} s | "
            f"{audit(check_only=True)[2]:.1f} s |"
        )
    print(f"\n| Features, actions | {' | '.join(FAULTS)} |\n|---|{'---:|' * len(FAULTS)}")
    for size in SIZES:
        found = [timed(**springs(*size, fault), horizon=20, check_only=True) for fault in FAULTS]
        cells = [
            f"{search:.1f} s {'+'.join(report['repair']['kinds']) if report['repair'] else '-'}"
            for report, search, _ in found
        ]
        print(f"| {size[0]}, {size[1]} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
