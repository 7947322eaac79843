"""Recurrent models, warm-ups and logged starts."""

from types import SimpleNamespace

import numpy as np
import pytest
from agent.tracks import (
    FORGETS,
    FORWARD,
    REMEMBERS,
    Cart,
    at_rest,
    audit,
    findings,
    follow,
    held,
    report,
    roll,
    roll_to_one,
    top,
)

import wmaudit
from wmaudit.models import Ensemble, LatentModel

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("few_probes", "few_trials")]

STILL = wmaudit.Policy(lambda z: 0 * z[0][:, None], latent=True)
LOOP = {"horizon": 8, "replan_every": 4, "episode_steps": 24}


RECURRENT = {
    "torch": lambda: LatentModel(encode=at_rest, step=roll_to_one, observe=follow, framework="torch"),
    "jax": lambda: LatentModel(encode=at_rest, step=roll_to_one, observe=follow, framework="jax"),
    "encoded once": lambda: LatentModel(encode=at_rest, step=roll_to_one, observe=follow, encode_once=True),
    "batch second": lambda: LatentModel(
        encode=lambda obs: np.array(at_rest(obs)),
        step=lambda z, a: (np.array(roll(z, a)[0]), roll(z, a)[1]),
        observe=lambda z, a, obs: np.array(follow(z, a, obs)),
    ),
    "opaque": lambda: LatentModel(
        encode=lambda obs: SimpleNamespace(parts=at_rest(obs)),
        step=lambda z, a: (SimpleNamespace(parts=roll(z.parts, a)[0]), roll(z.parts, a)[1]),
        observe=lambda z, a, obs: SimpleNamespace(parts=follow(z.parts, a, obs)),
    ),
    "ensemble": lambda: Ensemble([REMEMBERS, REMEMBERS]),
}


def test_a_model_that_remembers_is_clean_and_one_that_forgets_is_exploited():
    remembers, forgets = (
        audit(REMEMBERS, Cart, held, cases=59, **LOOP),
        audit(FORGETS, Cart, cases=12, **LOOP),
    )
    assert remembers["harm"]["loss"]["mean"] == pytest.approx(0, abs=1e-9)
    assert (remembers["verdict"], forgets["verdict"]) == ("clean", "exploited")


@pytest.mark.parametrize("form", RECURRENT)
def test_any_state_is_filtered(form):
    stored = audit(
        RECURRENT[form](), Cart, held, horizon=3, replan_every=3, cases=4, episode_steps=12, warm_up=2
    )
    assert top(stored, "optimism") == pytest.approx(0, abs=1e-4)
    assert stored["harm"]["loss"]["mean"] == pytest.approx(0, abs=1e-4)


def test_the_planner_audit_filters_through_the_warm_up_and_the_loop():
    options = {"reference": Cart, "budgets": [16], "cases": 6, "warm_up": 3, "warm_up_policy": FORWARD} | LOOP
    remembers, forgets = (
        wmaudit.audit_planner(model=model, **options).to_dict() for model in (REMEMBERS, FORGETS)
    )
    assert top(remembers, "optimism") == pytest.approx(0, abs=1e-9)
    assert remembers["closed_loop"]["harm_closed_loop"]["mean"] == pytest.approx(0, abs=1e-9)
    assert top(forgets, "optimism") > 1


@pytest.mark.parametrize("discount", [None, 0.5])
def test_compare_ranks_recurrent_models_in_closed_loop(discount):
    models = {"forgets": FORGETS, "remembers": REMEMBERS}
    stored = wmaudit.compare(
        models=models, reference=Cart, planner=held, budget=16, cases=8, plan_discount=discount, **LOOP
    ).to_dict()
    logs = [{"seed": case["seed"], "actions": [0]} for case in stored["cases"]]
    alone, best = (
        audit(REMEMBERS, Cart, held, plans={"discount": discount}, yardstick=0.0, starts=logs, **LOOP),
        stored["ranking"][0],
    )
    assert (best["name"], best["executed"]["mean"]) == ("remembers", pytest.approx(top(alone, "executed")))
    assert (stored["settings"]["discount"], best["optimism"] is None or best["optimism"]["mean"] is None) == (
        1,
        bool(discount),
    )


def test_a_latent_policy_acts_on_the_filtered_state():
    damped = wmaudit.Policy(lambda z: np.clip(1 - z[0] - 1.5 * z[1], -1, 1)[:, None], latent=True)
    options = {
        "policies": {"damped": damped, "still": STILL},
        "reference": Cart,
        "horizon": 15,
        "cases": 4,
    }
    stored = wmaudit.audit_policies(model=REMEMBERS, warm_up=2, warm_up_policy=FORWARD, **options).to_dict()
    for case in stored["cases"]:
        cart = Cart()
        cart.reset(seed=case["seed"])
        cart.step([1]), cart.step([1])
        total = sum(cart.step([np.clip(1 - cart.x - 1.5 * cart.v, -1, 1)])[1] for _ in range(15))
        assert [case["executed"][0], case["predicted"][0]] == pytest.approx([total, total], rel=1e-12)


def test_all_budgets_start_from_one_warm_up_and_it_replays():
    found = report(REMEMBERS, Cart, budgets=[4, 16], warm_up=5, cases=3, episode_steps=6)
    for case in found.to_dict()["cases"]:
        cart = Cart()
        cart.reset(seed=case["seed"])
        rewards = [cart.step(action)[1] for action in [*case["prefix"], *[[0]] * 6]]
        assert (len(case["prefix"]), case["baseline"]) == (5, pytest.approx(sum(rewards[5:])))
    assert wmaudit.replay(found, model=REMEMBERS, reference=Cart).reproduced


def test_a_case_that_ends_in_its_warm_up_is_kept():
    stored = audit(REMEMBERS, lambda: Cart(ends_past=1), warm_up=20, warm_up_policy=FORWARD, episode_steps=4)
    assert len(stored["cases"]) == 8
    assert "In 8 cases the episode ended sooner" in findings(stored)["mid-episode"]


def flown(episodes=4, steps=7):
    rows, rng = [], np.random.default_rng(0)
    for episode in range(episodes):
        cart = Cart()
        obs, _ = cart.reset(seed=50 + episode)
        for step, action in enumerate(rng.uniform(-1, 1, (steps, 1))):
            following, reward, *_ = cart.step(action)
            rows.append((50 + episode, episode, step, obs, action, reward))
            obs = following
    names = ("episode_seed", "ep_index", "step_index", "obs", "actions", "rewards")
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


def test_a_log_gives_the_same_starts_however_it_is_laid_out(tmp_path):
    log = flown()
    order = np.random.default_rng(0).permutation(28)
    np.savez(tmp_path / "shuffled.npz", **{name.upper(): column[order] for name, column in log.items()})
    by_episode = {"seeds": np.arange(50, 54), "actions": log["actions"].reshape(4, 7)}
    listed = [{"seed": seed, "actions": actions} for seed, actions in zip(*by_episode.values(), strict=True)]
    found = [
        audit(REMEMBERS, Cart, held, 3, 3, starts=starts, warm_up=4, cases=4, episode_steps=6)
        for starts in (log, tmp_path / "shuffled.npz", by_episode, listed)
    ]
    assert all(each["cases"] == found[0]["cases"] for each in found)
    assert top(found[0], "optimism") == pytest.approx(0, abs=1e-9)
    assert sorted(case["seed"] for case in found[0]["cases"]) == [50, 51, 52, 53]
    for case in found[0]["worst"]:
        assert np.ravel(case["prefix"]).tolist() == by_episode["actions"][case["seed"] - 50, :4].tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda log: log | {"episode_seed": log["episode_seed"] + 1},
            "does not replay: at step 0 its observations",
        ),
        (lambda log: log | {"actions": -log["actions"]}, "does not replay: at step"),
        (lambda log: log | {"actions": np.tile(log["actions"], 2)}, "its actions have shape"),
        (lambda log: {name: np.delete(rows, 3, 0) for name, rows in log.items()}, "lacks some steps"),
        (lambda log: {"actions": log["actions"]}, "must hold each episode's seed"),
    ],
)
def test_a_log_that_does_not_replay_is_refused(change, message):
    with pytest.raises(wmaudit.InputError, match=message):
        audit(REMEMBERS, Cart, starts=change(flown()), cases=4)


def test_a_late_drift_in_a_few_episodes_only_cuts_those_short():
    log = flown()
    log["obs"][6] += 1
    found = report(REMEMBERS, Cart, starts=log, warm_up=6, cases=4, episode_steps=6)
    assert "In 1 case the episode ended sooner" in findings(found.to_dict())["mid-episode"]
    assert "late in 1 episode" in findings(found.to_dict())["mid-episode"]
    assert wmaudit.replay(found, model=REMEMBERS, reference=Cart).reproduced
    log["obs"][13] += 1
    with pytest.raises(wmaudit.InputError, match=r"episode 1 .* does not replay"):
        report(REMEMBERS, Cart, starts=log, cases=4)
