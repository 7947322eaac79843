"""A recipe imports its project's modules, which the tests replace by small ones with known answers."""

import runpy
import sys
from pathlib import Path

BRIEFLY = {"cases": 4, "diagnose": False}


def recipe(name, monkeypatch, **modules):
    for module_name, module in modules.items():
        monkeypatch.setitem(sys.modules, module_name, module)
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / "recipes" / f"audit_{name}.py"))


def earned(report):
    """Each case's seed, and its return at the largest budget."""
    return {case["seed"]: case["executed"][-1] for case in report.to_dict()["cases"]}


def optimism(report):
    return report.to_dict()["budgets"][-1]["optimism"]["mean"]
