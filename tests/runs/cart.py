"""The laboratory as a user's file, with faults that the environment variable FAULTS plants in given cases."""

import json
import os
import signal
import time
from pathlib import Path

import wmaudit
from wmaudit.core import seeds
from wmaudit.demos.laboratory import Laboratory, unlimited_motor

SETTINGS = {"horizon": 4, "budgets": [8, 64], "cases": 16}
FLAGS = ["--horizon", "4", "--budgets", "8,64", "--cases", "16"]
SIDES = ["--model", f"{__file__}:step", "--reference", f"{__file__}:Cart"]


def step(obs, action):
    return unlimited_motor(obs, action)


class Cart(Laboratory):
    def reset(self, *, seed=None, options=None):
        for case, fault in json.loads(os.environ.get("FAULTS", "{}")).items():
            if seed == seeds.integer_seed(0, int(case), "start"):
                strike(fault)
        return super().reset(seed=seed, options=options)


def strike(fault):
    if fault == "raise":
        raise RuntimeError("the <b>wheel</b> came off")
    if fault.startswith("exit "):
        raise SystemExit(int(fault[5:]))
    if fault == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if fault == "hang":
        time.sleep(3600)
    if fault.startswith("hang after making "):
        Path(fault.removeprefix("hang after making ")).touch()
        time.sleep(3600)
    while fault.startswith("wait for ") and not Path(fault.removeprefix("wait for ")).exists():
        time.sleep(0.1)


def audit(**arguments):
    return unmarked(
        wmaudit.audit_planner(**{"model": step, "reference": Cart} | SETTINGS | arguments).to_dict()
    )


def unmarked(report):
    """Without what was reused and what was spent, which depend on how the run went."""
    return {
        key: value
        for key, value in report.items()
        if key not in ("resumed", "cache", "real_steps", "provenance")
    }


def stored_cases(folder):
    return {int(file.stem): file.stat().st_mtime_ns for file in folder.glob("run/cases/*.json")}
