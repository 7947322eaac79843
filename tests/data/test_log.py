"""Logs of continuous states, against the steps that a simulator was seen to take."""

import gc

import gymnasium
import numpy as np
import pandas as pd
import polars as pl
import pytest
from gymnasium import spaces

from wmaudit import InputError, Log
from wmaudit.cli.log_flags import log_of

BOX = spaces.Box(-1, 1, (1,))
NAMED = {"observations": ["level", "T"], "actions": ["valve"]}


def plant(obs, action):
    level, heat = obs[:, 0], obs[:, 1]
    return np.c_[level + 0.1 * (0.5 - level) + 0.02 * action[:, 0], heat + 0.05 * (300 + 60 * level - heat)]


def trajectories(step=plant, low=(0.3, 300), high=(0.8, 350), episodes=8, length=40, seed=0):
    """Returns observations [episode, time, feature], and actions."""
    rng = np.random.default_rng(seed)
    actions, seen = rng.uniform(-1, 1, (episodes, length, 1)), [rng.uniform(low, high, (episodes, len(low)))]
    for t in range(length - 1):
        seen.append(step(seen[-1], actions[:, t]))
    return np.stack(seen, axis=1), actions


def table(**how):
    seen, actions = trajectories(**how)
    run, t = np.indices(seen.shape[:2]).reshape(2, -1)
    level, heat = seen.reshape(-1, 2).T
    return pd.DataFrame({"run": run, "t": t, "level": level, "T": heat, "valve": actions.ravel()})


def arrays(seen, actions):
    episode = np.repeat(np.arange(len(seen)), seen.shape[1])
    return {"observations": np.concatenate(seen), "actions": np.concatenate(actions), "episode": episode}


def recorded(name, steps=1500):
    """D4RL's arrays from a Gymnasium environment."""
    env, rows = gymnasium.make(name, max_episode_steps=60), []
    env.action_space.seed(0)
    obs, _ = env.reset(seed=0)
    for _ in range(steps):
        action = env.action_space.sample()
        after, reward, terminated, truncated, _ = env.step(action)
        rows.append((obs, action, after, reward, terminated, truncated))
        obs = env.reset()[0] if terminated or truncated else after
    keys = "observations", "actions", "next_observations", "rewards", "terminals", "timeouts"
    return dict(zip(keys, map(np.array, zip(*rows, strict=True)), strict=True))


def assert_real(log, size, runs=None):
    steps = log._transitions
    np.testing.assert_allclose(steps.after, plant(steps.before, steps.actions), rtol=1e-9)
    follows = np.diff(steps.runs) == 0
    np.testing.assert_array_equal(steps.after[:-1][follows], steps.before[1:][follows])
    assert len(steps.runs) == size
    assert runs is None or list(np.unique(steps.runs)) == list(range(runs))


SAVERS = {
    "log.csv": lambda frame, path: frame.to_csv(path, index=False),
    "german.csv": lambda frame, path: frame.to_csv(path, sep=";", decimal=","),
    "log.jsonl": lambda frame, path: frame.rename(columns={"t": "step"}).to_json(
        path, orient="records", lines=True, double_precision=15
    ),
    "log.parquet": lambda frame, path: pl.DataFrame(frame.to_dict("list")).write_parquet(path),
    "log.xlsx": lambda frame, path: frame.to_excel(path, startrow=2, index=False),
    "log.npz": lambda frame, path: np.savez(path, **frame.to_dict("list")),
}


@pytest.mark.parametrize("name", SAVERS)
def test_each_format_gives_the_steps_that_were_taken(name, tmp_path):
    SAVERS[name](table(), tmp_path / name)
    log = Log(tmp_path / name, **NAMED)
    assert_real(log, 8 * 39, runs=8)
    assert (log._names, log._action_names) == (["level", "T"], ["valve"])
    assert np.isnan(log._transitions.rewards).all()


@pytest.mark.parametrize(
    "saved",
    [
        lambda frame: pl.DataFrame(frame.to_dict("list")).lazy(),
        lambda frame: frame.set_index(["run", "t"]),
        lambda frame: frame.sample(frac=1, random_state=0),
        lambda frame: frame[::-1],
        lambda frame: frame.sort_values(["t", "run"]).drop(columns="t"),  # interleaved
        lambda frame: frame.drop(columns="run"),  # the clock restarts
        lambda frame: frame.assign(t=frame.t + np.random.default_rng(0).uniform(0, 0.2, 320)).drop(
            columns="run"
        ),
        lambda frame: frame.assign(run=frame.run % 2).drop(columns="t"),  # labels are used again
        lambda frame: frame.assign(run=frame.run.map("batch {}".format)),
        lambda frame: frame.assign(timeouts=frame.t == 39).drop(columns=["run", "t"]),
        lambda frame: frame.loc[sorted([*frame.index, 17])],  # a row is there twice
    ],
)
def test_layouts(saved):
    assert_real(Log(saved(table()), **NAMED), 8 * 39, runs=8)


@pytest.mark.parametrize(
    "form",
    [
        None,
        "%Y-%m-%dT%H:%M:%S+02:00",
        "%d.%m.%Y %H:%M",
        "%m/%d/%y %I:%M:%S %p",
        "%Y/%m/%d %H:%M:%S",
        "%d-%b-%Y %H:%M",
    ],
)
def test_no_step_crosses_a_gap_or_a_missing_value(form):
    frame = table(episodes=1, length=200).drop(columns=["run", "t"])
    stamps = pd.date_range("2024-02-01 23:00", periods=200, freq="min")
    frame["Timestamp"] = stamps.strftime(form) if form else stamps
    frame.loc[100, "T"] = frame.loc[150, "valve"] = np.nan
    log = Log(frame.drop(index=[20, 21]).sample(frac=1, random_state=0), **NAMED)
    assert_real(log, 199 - 3 - 2 - 1, runs=4)
    assert "3 steps with a missing value" in repr(log)
    assert "A step takes 60" in repr(log)


def test_a_final_observation_in_a_row_of_its_own():
    frame = table()
    frame.loc[frame.t == 39, "valve"] = np.nan
    for marked in 38, 39:
        log = Log(frame.assign(terminated=(frame.t == marked) & (frame.run < 3)), **NAMED, held_out=[1, "2"])
        assert_real(log, 8 * 39, runs=8)
        assert list(np.flatnonzero(log._transitions.ended)) == [38, 77, 116]
        assert list(np.flatnonzero(log._marks.held_out)) == list(range(39, 117))


def test_d4rl_arrays_and_our_own_export(tmp_path):
    import h5py

    given = recorded("CartPole-v1", 400)
    for values in given.values():
        values.flags.writeable = False
    with h5py.File(tmp_path / "log.hdf5", "w") as file:
        file.update(given | {"infos/qpos": np.zeros(3)})
    np.savez(tmp_path / "log.npz", **Log(given)._transitions.named())
    over = given["terminals"] | given["timeouts"]
    for source in given, tmp_path / "log.hdf5", tmp_path / "log.npz":
        steps = Log(source, action_space=spaces.Discrete(2))._transitions
        for found, wanted in zip(steps, [*list(given.values())[:5], np.cumsum(over) - over], strict=True):
            np.testing.assert_array_equal(found, wanted)
            assert not np.shares_memory(found, wanted)
    short = Log({key: values for key, values in given.items() if key != "next_observations"})
    np.testing.assert_array_equal(short._transitions.after, given["next_observations"][:-1][~over[:-1]])


def test_numbered_columns_and_lists_in_cells(tmp_path):
    seen = np.random.default_rng(0).normal(size=(6, 12)).round(3)
    numbered = pd.DataFrame({f"obs_{at}": seen[:, at] for at in sorted(range(12), key=str)} | {"action": 0.5})
    listed = pd.DataFrame({"obs": list(seen), "action": 0.5})
    listed.to_csv(tmp_path / "log.csv")
    for source in numbered, listed, tmp_path / "log.csv", {"obs": seen, "action": np.ones(5)}:
        np.testing.assert_array_equal(Log(source)._transitions.after, seen[1:])


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::UserWarning:minari")
def test_minari_with_dict_observations(tmp_path, monkeypatch):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    space = spaces.Dict(speed=spaces.Box(-8, 8, (1,)), angle=spaces.Box(-1, 1, (2,)))
    env = gymnasium.wrappers.TransformObservation(
        gymnasium.make("Pendulum-v1"), lambda obs: {"speed": obs[2:], "angle": obs[:2]}, space
    )
    collector, starts, speeds = minari.DataCollector(env), [], []
    for seed in range(3):
        starts.append(collector.reset(seed=seed)[0])
        speeds += [collector.step(np.ones(1, np.float32))[0]["speed"] for _ in range(10)]
    dataset = collector.create_dataset("swing-v0")
    for source in dataset, "swing-v0", tmp_path / "swing-v0":
        log = Log(source, reward=lambda obs, action, after: after["speed"])
        np.testing.assert_array_equal(log._transitions.rewards, np.ravel(speeds))
    for source in dataset, log._transitions.named():
        steps = Log(source)._fitted_to(starts, env.action_space, space, None, None)
        np.testing.assert_array_equal(steps.after["speed"], np.array(speeds), strict=True)
        assert list(steps.runs) == [0] * 10 + [1] * 10 + [2] * 10
    del collector
    gc.collect()  # Minari leaves its temporary folders to the collector, which warns of each


@pytest.mark.parametrize("name", ["Pendulum-v1", "CartPole-v1", "Acrobot-v1", "MountainCar-v0", "Hopper-v5"])
def test_real_steps_are_kept_and_logged_resets_are_not(name):
    given = recorded(name)
    assert len(Log(given)._transitions.runs) == 1500
    over = (given["terminals"] | given["timeouts"])[:-1]
    as_a_vector_environment = {key: values[:-1] for key, values in given.items()}
    log = Log(as_a_vector_environment | {"next_observations": given["observations"][1:]})
    np.testing.assert_array_equal(log._transitions.after, given["next_observations"][:-1][~over])


def test_unmarked_resets_and_a_failed_sensor():
    frame = table(low=(0.7, 350), high=(0.9, 380), length=100).drop(columns=["run", "t"])
    frame.loc[[50, 51, 52, 270], "T"] = -9999
    log = Log(frame, **NAMED)
    assert_real(log, 799 - 7 - 4 - 2, runs=10)
    assert "13 steps with a jump" in repr(log)


def test_a_crash_that_ends_the_task_is_real():
    seen, actions = trajectories()
    seen[:, -1] = 0
    crashes = {"next_observations": np.concatenate(seen[:, 1:]), "terminals": np.arange(312) % 39 == 38}
    assert Log(arrays(seen[:, :-1], actions[:, :-1]) | crashes)._transitions.ended.sum() == 8


def test_wraps_set_points_bounces_and_step_tests_are_not_corrupt():
    t, rng = np.arange(2000), np.random.default_rng(0)
    noise, target = rng.normal(0, 0.01, 2000), np.repeat(rng.uniform(0, 50, 10), 200)
    angle, phase = np.cumsum(0.05 + noise), t % 100 / 50 - 1
    response = pd.Series(target).shift(1).bfill().ewm(alpha=0.8).mean() + noise
    for columns, action in [
        ([angle % (2 * np.pi)], noise),
        ([np.degrees(angle) % 360 - 180], noise),
        ([target, target - np.sin(angle)], noise),
        ([1 - phase**2, -2 * phase], noise),
        ([response], target),
    ]:
        assert len(Log({"obs": np.column_stack(columns), "action": action})._transitions.runs) == 1999


@pytest.mark.parametrize(
    ("change", "given", "message"),
    [
        (lambda frame: frame, {"observations": None}, "no observations.*'level'.*--observations"),
        (lambda frame: frame, {"actions": ["valv"]}, "no column 'valv'.*actions="),
        (lambda frame: frame, {"actions": ["T"]}, "'T' is named twice"),
        (lambda frame: frame.assign(time=0), {}, "t and time.*time="),
        (lambda frame: frame.assign(done=frame.t == 39), {}, "done='ending'"),
        (lambda frame: frame.sort_values("t").drop(columns="run"), {}, "repeated or uneven.*episode="),
        (lambda frame: frame.assign(level="high"), {}, "level is not a finite number"),
        (lambda frame: frame.assign(level=np.nan), {}, "no step"),
        (lambda frame: frame[:1], {}, "no step"),
        (lambda frame: frame[:0], {}, "no rows"),
        (lambda frame: frame.to_dict("list") | {"reward": [1.0]}, {}, "reward has 1"),
        (lambda frame: frame, {"held_out": [9]}, "lacks the episodes 9"),
        (lambda frame: frame, {"reward": lambda obs, action, after: obs}, r"shape \(312, 2\)"),
        (lambda frame: frame, {"action_space": spaces.Discrete(3)}, "valve, which takes whole"),
        (lambda frame: frame.assign(valve=3), {"action_space": spaces.Discrete(3)}, "valve.*allows 0 to 2"),
        (lambda frame: frame.assign(valve=frame.valve * 100), {"action_space": BOX}, "valve.*-1 to 1"),
    ],
)
def test_refusals_name_the_cause(change, given, message):
    with pytest.raises(InputError, match=message):
        Log(change(table()), **NAMED | given)


STARTS = list(trajectories(seed=1)[0][:, 0].astype(np.float32))


def poor(obs, action):
    return obs + 0.7 * (plant(obs, action) - obs)


@pytest.mark.parametrize("step", [None, plant, poor, lambda obs, action: obs * np.nan])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.assign(T=frame["T"] - 273.15), "T in Celsius for kelvin"),
        (lambda frame: frame.assign(level=frame.level * 1000), "level in .*mm for m"),
        (lambda frame: frame.assign(level=frame.level * 100), "level in per cent"),
        (lambda frame: frame.assign(level=frame["T"], T=frame.level), "level and T in each other's place"),
    ],
)
def test_other_units_are_refused(change, message, step):
    with pytest.raises(InputError, match=message):
        Log(change(table()), **NAMED)._fitted_to(STARTS, BOX, None, None, step)


def swing(obs, action):
    speed = obs[:, 1] + 0.05 * (3 * action[:, 0] - 9 * np.sin(obs[:, 0]))
    return np.c_[obs[:, 0] + 0.05 * speed, speed]


@pytest.mark.parametrize("episodes", [1, 8])
def test_beside_resets_near_zero_the_model_decides(episodes):
    starts = list(np.random.default_rng(0).uniform(-0.02, 0.02, (6, 2)))
    seen, actions = trajectories(swing, (-1, -1), (1, 1), episodes, length=100)
    for step in None, swing, lambda obs, action: obs, lambda obs, action: obs + obs**3:
        assert len(Log(arrays(seen, actions))._fitted_to(starts, BOX, None, None, step).runs) == 99 * episodes
    for wrong, message in (np.degrees(seen), "degrees for radians"), (seen[..., ::-1], "each other's"):
        with pytest.raises(InputError, match=message):
            Log(arrays(wrong, actions))._fitted_to(starts, BOX, None, None, swing)


@pytest.mark.parametrize("step", [None, plant, poor])
def test_another_operating_point_and_a_constant_column_pass(step):
    elsewhere = table(low=(2, 600), high=(2.1, 601), length=5)
    for frame in table(), elsewhere, table().assign(level=0.5):
        steps = Log(frame, **NAMED)._fitted_to(STARTS, BOX, None, ["level", "T"], step)
        assert (steps.before.dtype, steps.actions.dtype) == (np.float32, np.float32)
        np.testing.assert_allclose(steps.before[0], frame[["level", "T"]].iloc[0], rtol=1e-6)


def test_columns_that_do_not_fit_the_reference():
    log, bounded = Log(table(), **NAMED), spaces.Box(0, 320, (2,))
    for starts, space, observed, names, message in [
        ([np.ones(3)], BOX, None, None, "2 observation columns, level and T.*3 numbers"),
        (STARTS, spaces.Box(-1, 1, (2,)), None, None, "1 action column, valve"),
        (STARTS, BOX, None, ["T", "level"], "order T and level"),
        ([{"level": 0.5, "T": 310.0}], BOX, None, None, "order obs.T and obs.level"),
        ([np.array([0.5, 310])], BOX, bounded, None, "column T runs.*allows 0 to 320"),
    ]:
        with pytest.raises(InputError, match=message):
            log._fitted_to(starts, space, observed, names, None)


def test_flags(tmp_path):
    table().to_csv(tmp_path / "log.csv")
    (tmp_path / "pay.py").write_text("def pay(obs, action, after): return after[:, 1]")
    given = {"observations": "level, T", "actions": "valve", "reward": f"{tmp_path}/pay.py:pay", "seed": 1}
    steps = log_of(tmp_path / "log.csv", given)._transitions
    assert given == {"seed": 1}
    np.testing.assert_array_equal(steps.rewards, steps.after[:, 1])
