"""Logs as people hold them."""

import gc

import gymnasium
import numpy as np
import pytest
from logs.toys import columns, random_toy, write

import wmaudit

TOY = random_toy(0)
LOG = TOY.log(60)
STEP = np.arange(len(LOG["episode"])) - np.searchsorted(LOG["episode"], LOG["episode"])


def figures(log, **options):
    report = wmaudit.audit_logs(log, **TOY.declared | options).to_dict()
    return {key: report[key] for key in ("verdict", "states", "policy", "policies", "data")}


@pytest.fixture(scope="module")
def clean():
    return figures(LOG)


def without(name):
    return {key: column for key, column in LOG.items() if key != name}


def taken(order, log=LOG):
    return {key: column[order] for key, column in log.items()}


@pytest.mark.parametrize(
    "log",
    [
        taken(np.lexsort((LOG["episode"], STEP))),
        taken(np.random.default_rng(0).permutation(len(STEP)), LOG | {"step": STEP}),
        without("episode") | {"truncated": STEP == 14},
        LOG | {"next_state": np.where(LOG["terminated"], "", LOG["next_state"])},
        LOG | {"next_state": np.where(LOG["terminated"], -1, LOG["next_state"])},
        {key: column.astype(np.float32) for key, column in LOG.items()},
        dict(
            zip(
                ["Episode", "observations", "actions", "rewards", "next_observations", "terminals"],
                LOG.values(),
                strict=True,
            )
        ),
    ],
    ids=["interleaved", "shuffled", "truncated", "blank-end", "placeholder-end", "floats", "other-names"],
)
def test_other_layouts_give_the_same_result(log, clean):
    assert figures(log) == clean


def test_a_spreadsheet_gives_the_same_result(tmp_path, clean):
    text = write(tmp_path / "log.csv", LOG).read_text().replace(",", ";").replace(".", ",").upper()
    (tmp_path / "log.csv").write_text("Monday's run\n\n" + text, encoding="utf-8-sig", newline="\r\n")
    assert figures(tmp_path / "log.csv") == clean


def test_separate_transitions_need_a_start():
    shuffled = taken(np.random.default_rng(0).permutation(len(STEP)))
    for log, message in (
        (shuffled, r"data row \d+ .* out of order"),
        (without("episode"), "where episodes start"),
    ):
        with pytest.raises(wmaudit.InputError, match=message):
            figures(log)
    first, second = (figures(log, start=TOY.start) for log in (shuffled, without("episode")))
    assert first["policies"][0]["value"] == pytest.approx(second["policies"][0]["value"])
    assert first["data"]["episodes"] is None


NOISE = np.random.default_rng(0).normal(size=len(STEP))


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        (LOG | {"state": NOISE}, {}, "look continuous.*--model"),
        (LOG | {"action": NOISE}, {}, "look continuous.*--model"),
        (LOG | {"state": [str([x, x]) for x in NOISE.tolist()]}, {}, "look continuous.*--model"),
        (LOG | {"state": np.c_[NOISE, NOISE]}, {}, "vector.*--model"),
        (without("state") | {"obs_0": NOISE, "obs_1": NOISE}, {}, "2 columns.*--model"),
        (without("terminated") | {"done": LOG["terminated"]}, {}, "time limit"),
        (without("reward"), {}, "no column 'reward'"),
        (LOG | {"reward": np.where(STEP == 2, np.nan, 0)}, {}, "reward is not a finite number"),
        (LOG | {"next_state": np.where(STEP == 0, "", "1")}, {}, "next_state is empty"),
        (taken(np.repeat(np.arange(len(STEP)), 2)), {}, "repeated"),
        (LOG, {"states": 3}, "has 4 states .* --states is 3"),
        (LOG, {"states": 2.5}, "whole number"),
        (LOG, {"reward_range": (0, 0.5)}, "has the reward 1, "),
        (LOG, {"reward_range": (1, 0)}, "the lower first"),
        (LOG, {"reward_range": "01"}, "two finite numbers"),
        (LOG, {"confidence": 95}, "as 0.95"),
        (LOG, {"discount": 1.5}, "from 0 to 1"),
        (LOG, {"independent": True}, "neither is given"),
        (LOG, {"incumbent": [[0.5, 0.4]] * 4}, "sum to 0.9"),
        (LOG, {"incumbent": [TOY.uniform] * 2}, "stationary"),
        (LOG, {"policies": [TOY.uniform] * 21}, "limit is 20"),
        (LOG, {"reference": random_toy(0, states=2).mdp}, "lacks the log's state '3'"),
        ("no-such-file.csv", {}, "no file that exists"),
    ],
)
def test_bad_input_is_refused_by_its_cause(log, options, message):
    with pytest.raises(wmaudit.InputError, match=message):
        figures(log, **options)


def test_a_policy_may_name_what_the_log_never_saw(tmp_path):
    log = columns([(number, "home", "rest", 0.5, "home", True) for number in range(200)])
    policy = {"policy": ["naive", "naive"], "state": ["home", "away"], "action": ["leave", "rest"]}
    report = wmaudit.audit_logs(
        log, discount=0.5, reward_range=(0, 1), states=3, policies=write(tmp_path / "policies.csv", policy)
    ).to_dict()
    assert (report["states"], report["actions"]) == (["home", "away"], ["rest", "leave"])
    (given,) = [each for each in report["policies"] if each["role"] == "given"]
    assert (given["name"], given["value"]["lower"], given["value"]["upper"]) == ("naive (given)", 0, 2)


def test_an_array_names_actions_by_their_numbers():
    log = columns([(number, 0, 2 * (number % 2), 1.0, 0, True) for number in range(200)])
    report = wmaudit.audit_logs(log, discount=0, reward_range=(0, 1), states=1, incumbent=[1]).to_dict()
    assert report["actions"] == ["0", "1", "2"]
    assert [each["value"]["lower"] for each in report["policies"] if each["role"] == "incumbent"] == [0]


def collected(environment, name, episodes):
    """A data set that Minari itself records, and the same steps as rows."""
    import minari

    collector, rows = minari.DataCollector(environment), []
    collector.action_space.seed(0)
    for episode in range(episodes):
        state, over = collector.reset(seed=episode)[0], False
        while not over:
            action = collector.action_space.sample()
            successor, reward, terminated, truncated, _ = collector.step(action)
            rows.append((episode, state, action, reward, successor, terminated))
            state, over = successor, terminated or truncated
    dataset = collector.create_dataset(name)
    collector.close()
    gc.collect()  # Minari leaves its temporary folders to the collector, which warns of each
    return dataset, columns(rows)


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::UserWarning:minari")
def test_minari_data_sets(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    lake = gymnasium.make("FrozenLake-v1", max_episode_steps=6)
    shifted = gymnasium.wrappers.TransformObservation(
        lake, lambda state: state + 1, gymnasium.spaces.Discrete(16, start=1)
    )
    dataset, rows = collected(shifted, "lake/shifted-v0", 25)
    expected = figures(rows, states=16, start={16: 0, 1: 1})
    assert 0 < expected["data"]["terminated"] < 25
    for source in (dataset, "lake/shifted-v0", tmp_path / "lake" / "shifted-v0"):
        assert figures(source, states=None, start={1: 1}) == expected

    cards = figures(
        collected(gymnasium.make("Blackjack-v1"), "cards-v0", 5)[0], states=None, reward_range=(-1, 1)
    )
    assert (len(cards["states"]), cards["states"][3]) == (32 * 11 * 2, "(0, 1, 1)")
    with pytest.raises(wmaudit.InputError, match=r"Box.*--model"):
        figures(collected(gymnasium.make("CartPole-v1"), "pole-v0", 1)[0])
    with pytest.raises(wmaudit.InputError, match="nor a local Minari data set"):
        figures("lake/absent-v0")
