"""Audits that any release can run. As a program, it leaves a finished and a killed run of each."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from unittest import mock

import wmaudit
from wmaudit.demos.laboratory import Laboratory, unlimited_motor
from wmaudit.models import Ensemble, LatentModel

MODELS = {
    "function": unlimited_motor,
    "latent": LatentModel(encode=lambda obs: obs, step=unlimited_motor, value=lambda z: -abs(z[:, 0])),
    "ensemble": Ensemble([unlimited_motor, lambda obs, action: unlimited_motor(obs, action / 2)]),
    "scorer": wmaudit.PlanScorer(lambda obs, plans: plans.sum(axis=(1, 2))),
}
POLICIES = {f"{push:+}": lambda obs, push=push: 0 * obs[:, :1] + push for push in (-0.5, 0.5)}
SEARCH = {"horizon": 3, "budgets": [8, 32]}
KILLED_AFTER = 3


def own_agent(budget):
    return lambda obs: wmaudit.Decision(budget / 4, value=-1.0, alternatives=[0.0])


def agent(model, **options):
    if model is not own_agent:
        model = wmaudit.MPC(model, horizon=3, replan_every=2)
    return wmaudit.audit_agent(agent=model, budgets=[2, 4], episode_steps=6, **options)


planner = partial(wmaudit.audit_planner, **SEARCH)
policies = partial(wmaudit.audit_policies, policies=POLICIES, horizon=3)
AUDITS = {
    **{f"planner {name}": partial(planner, model=model, replan_every=2) for name, model in MODELS.items()},
    "planners": partial(planner, model=unlimited_motor, planner=["shooting", "cem"], warm_up=1),
    "agent": partial(agent, model=unlimited_motor),
    "agent latent": partial(agent, model=MODELS["latent"], yardstick=POLICIES["+0.5"], warm_up=1),
    "agent own": partial(agent, model=own_agent, yardstick=0.0),
    "policies": partial(policies, model=unlimited_motor),
    "compare": partial(wmaudit.compare, models=MODELS, horizon=3, budget=8),
    "sequential planner": partial(planner, model=unlimited_motor, sequential=True),
    "sequential agent": partial(agent, model=unlimited_motor, yardstick=0.0, sequential=True),
    "sequential policies": partial(policies, model=unlimited_motor, sequential=True),
}


def audited(name, **options):
    return AUDITS[name](reference=Laboratory, cases=4, **options)


def cached(name, folder):
    return planner(model=MODELS[name], reference=Laboratory, cases=3, cache=folder).to_dict()["cache"]


def killed(name, out):
    def fsync(descriptor):
        if len(list(out.glob("run/**/cases/*.json"))) >= KILLED_AFTER:
            raise KeyboardInterrupt

    with suppress(KeyboardInterrupt), mock.patch.object(os, "fsync", fsync):
        audited(name, out=out)


if __name__ == "__main__":
    wmaudit.Report.save = lambda report, folder: (folder / "report.json").write_text(report.to_json())
    for name in AUDITS:
        audited(name, out=Path("finished", name))
        killed(name, Path("killed", name))
    for name in MODELS:
        cached(name, Path("caches", name))
