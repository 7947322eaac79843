"""Each way of publishing a log gives the steps of the plain one."""

import tracemalloc
from collections import Counter

import h5py
import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wmaudit import InputError, audit_logs
from wmaudit.mdp.logs.reading import read_log

DECLARED = {"discount": 0.9, "reward_range": (0, 1), "states": 4}


def walks(episodes, seed=0):
    """State 3 ends an episode. Action 1 pays more."""
    rng, rows = np.random.default_rng(seed), []
    for episode in range(episodes):
        state = 0
        while state < 3:
            action, after = rng.integers(2), min(state + rng.integers(3), 3)
            rows.append((episode, state, action, float(rng.random() < 0.2 + 0.6 * action), after, after == 3))
            state = after
    return pandas.DataFrame(
        rows, columns=["episode", "state", "action", "reward", "next_state", "terminated"]
    )


def steps(source, **options):
    log = read_log(source, states=None, start_given=False, **options)
    after = [log.states[each] if each >= 0 else "end" for each in log.successor]
    named = (
        [names[each] for each in codes]
        for names, codes in ((log.states, log.state), (log.actions, log.action))
    )
    return Counter(zip(*named, log.reward.tolist(), after, strict=True))


def expected(frame):
    return Counter(
        (str(row.state), str(row.action), row.reward, "end" if row.terminated else str(row.next_state))
        for row in frame.itertuples()
    )


@given(st.integers(0, 10**6))
def test_layouts(seed):
    frame = walks(5, seed)
    short = frame.iloc[:, 1:5].set_axis(["s", "a", "r", "sp"], axis=1)
    interleaved = frame.iloc[np.argsort(frame.groupby("episode").cumcount().to_numpy(), kind="stable")]
    source, options = [
        (short, {}),
        (interleaved.drop(columns="next_state"), {}),
        (frame.rename(columns={"terminated": "done"}), {"done": "ending"}),
        (frame.rename(columns={"state": "room", "action": "door"}), {"mapped": "state=room,action=door"}),
    ][seed % 4]
    assert steps(source, **options) == expected(frame)


@pytest.mark.parametrize("suffix", ["npz", "hdf5"])
def test_d4rl_keys(tmp_path, suffix):
    frame, file = walks(6), tmp_path / f"log.{suffix}"
    arrays = {
        "observations": frame[["state"]].to_numpy(np.float32),
        "actions": frame.action.to_numpy(np.float32),
        "rewards": frame.reward.to_numpy(),
        "terminals": frame.terminated.to_numpy(),
        "timeouts": np.zeros(len(frame), bool),
        "infos/qpos": np.zeros((len(frame), 7)),
    }
    if suffix == "npz":
        np.savez(file, **arrays)
    else:
        with h5py.File(file, "w") as stored:
            stored.update(arrays)
    assert steps(file) == expected(frame)


def test_a_step_at_the_time_limit_has_no_successor_whatever_its_outcome():
    log = {"episode": [0, 0, 1, 1], "state": [0, 1, 0, 1], "action": [0] * 4, "reward": [0, 1, 0, 0]}
    assert steps(log | {"terminated": [0, 1, 0, 0]}) == {("0", "0", 0.0, "1"): 2}


def test_a_lone_done_is_asked_about():
    frame = walks(3).rename(columns={"terminated": "done"})
    with pytest.raises(InputError, match=r"--done ending.*--done time-limit"):
        steps(frame)
    assert {step[3] for step in steps(frame, done="time-limit")} >= {"3"}


def test_a_next_state_under_another_name_is_not_passed_over():
    with pytest.raises(InputError, match="--columns next_state=new_state"):
        steps(walks(3).rename(columns={"next_state": "new_state"}))


def test_declared_states_cost_nothing():
    frame = walks(20)
    audit_logs(frame, **DECLARED)
    tracemalloc.start()
    report = audit_logs(frame, **DECLARED | {"states": 10**12}).to_dict()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (report["data"]["states"], peak < 50e6) == (10**12, True)


def test_the_data_that_it_asks_for_is_enough():
    small = walks(40)
    report = audit_logs(small, **DECLARED).to_dict()
    needed = report["more_needed"]
    assert report["verdict"] == "inconclusive"
    assert {each["state"] for each in needed["states"]} == {"0", "1", "2"}
    copies = pandas.concat(small.assign(episode=small.episode + 40 * k) for k in range(needed["factor"]))
    assert audit_logs(copies, **DECLARED).verdict == "certified"


def test_labels_that_look_alike_are_pointed_out():
    frame = walks(5)
    frame["action"] = ["GO", *["go"] * (len(frame) - 1)]
    assert "'GO' and 'go' are kept apart" in audit_logs(frame, **DECLARED).summary
