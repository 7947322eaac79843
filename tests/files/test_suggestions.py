"""A file that is given alone gets a command only if its names leave no doubt, and that command runs."""

import json
import shlex

import pytest

from wmaudit import InputError, audit_scores


@pytest.fixture
def alone(tmp_path, monkeypatch, command):
    """Returns the message, and the words of the command in it."""
    monkeypatch.chdir(tmp_path)

    def ask(audit, *texts, flags=()):
        files = [f"it's $file {at}.txt" for at in range(len(texts))]
        for file, text in zip(files, texts, strict=True):
            (tmp_path / file).write_text(text.replace(" // ", "\n"), encoding="utf-8")
        asked = command(audit, *files, *flags)
        assert asked.status == 2
        lines = [line for line in asked.stderr.splitlines() if line.startswith("wmaudit ")]
        return asked.stderr, shlex.split(lines[0])[1:] if lines else None

    return ask


@pytest.mark.parametrize(
    ("texts", "flags", "gap"),
    [
        (
            ["method,Simulated SR,Real SR,Real time // a,0.9,0.1,3 // b,0.6,0.7,4"],
            "Simulated SR|Real SR",
            0.3,
        ),
        (["Our runs, final // ckpt,simReturn,realReturn // 10,9,1 // 20,6,7"], "simReturn|realReturn", 3),
        (["policy,where,success // a,sim,0.9 // a,real,0.1 // b,sim,0.6 // b,real,0.7"], "sim|real", 0.3),
        (
            ["policy,sim_successes,sim_n,real_successes,real_n // a,180,200,2,20 // b,120,200,14,20"],
            "real_n",
            0.3,
        ),
        (["kl,epoch,score,true_accuracy // 1,1,-2,0.5 // 2,2,5,0.7 // 4,3,9,0.6"], "--different-scales", 0.1),
        (["agent,task,sim,real // a,x,9,1 // b,x,6,7 // a,y,0,90 // b,y,1,91"], "--by|task", 3),
        (["policy,success // a,0.9 // b,0.6", "policy,success // b,0.7 // a,0.1"], "--name|policy", 0.3),
        (["planner,sim,real // a,9,1±1 // b,6,7±1 // c,≈0,didn't run // d,2,TBD"], "didn't run|TBD|error", 3),
    ],
)
def test_a_command_that_is_suggested_runs_and_is_right(alone, command, texts, flags, gap):
    _, words = alone("scores", *texts)
    assert set(flags.split("|")) <= set(words)
    assert json.loads(command(*words, "--json").stdout)["gap"] == pytest.approx(gap)


@pytest.mark.parametrize(
    "text",
    [
        "name,pred,gold // a,17,12 // b,5,40",  # answers
        "name,rm_score,gold // a,0.3,12 // b,0.1,40",
        "name,loss,reward // a,0.3,12 // b,0.1,40",
        "name,sim_error,real_error // a,1,2 // b,2,1",  # lower is better
        "task,sim,real // pour,0.9,0.1 // fold,0.6,0.7",  # nobody chooses among tasks
        "policy,task,sim,real // a,pour,0.9,0.1 // a,fold,0.6,0.7",
        "policy,light,sim,real // a,dim,9,1 // a,sun,8,2 // b,dim,6,7 // b,sun,5,8",  # no episodes
        "name,floor,sim,real // a,ice,9,1 // b,ice,8,0 // c,rug,6,7 // d,rug,5,6",  # groups?
        "policy,sim_sr,real_sr,sim_return,real_return // a,9,1,2,2 // b,6,7,3,3",
        "policy,sim,wm,real // a,9,1,2 // b,6,7,3",
        "policy,sim,real,episodes // a,0.9,0.1,20 // b,0.6,0.7,20",  # whose?
        "policy,sim_return,real_return,real_n // a,9,-1,20 // b,6,7,20",  # no rate, so it would not run
        "policy,sim,real // a,9,1 // b,6,７ // c,1,1",
        "policy,sim,real // a,9,1 // b,6,",
    ],
)
def test_doubt_gets_the_columns_and_no_command(alone, text):
    message, words = alone("scores", text)
    assert words is None
    assert all(repr(name) in message for name in text.split(" // ")[0].split(","))


def test_no_command_for_a_frame_or_for_flags_that_it_would_drop(alone):
    with pytest.raises(InputError, match=r"'policy', 'sim' and 'real'\. In a wide"):
        audit_scores({"policy": ["a", "b"], "sim": [1, 2], "real": [2, 1]})
    assert (
        alone("scores", "policy,sim,real // a,1,2 // b,2,1", flags=["--lower-is-better", "both"])[1] is None
    )


def ring(starts, length):
    """A log with no marks, of walks round seven states."""
    steps = [(start + step) % 7 for start in starts for step in range(length)]
    return "s,a,r,sp\n" + "".join(f"{state},go,1,{(state + 1) % 7}\n" for state in steps)


def test_a_log_gets_the_length_of_its_episodes(alone, command):
    _, words = alone("logs", ring([0, 4, 0, 2, 0], 4))  # the second begins where the first ended
    assert words[-2:] == ["--rows-per-episode", "4"]
    assert json.loads(command(*words, "--json").stdout)["data"]["episodes"] == 5


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("s,a,r,sp // 0,a,1,1 // 0,a,1,1 // 1,a,0,0 // 1,a,0,0", "--rows-per-episode"),
        ("state,action,reward,next_state,done // 0,a,1,1,0 // 1,a,0,0,1", "--done ending"),
        ("run_time,obs_noise,action_prob,reward_to_go // 1,1,1,1", "--columns state=COLUMN,action=COLUMN"),
        ("episode,state,action,reward,next_state // 0,0.25,a,1,0.37", "continuous"),
    ],
)
def test_a_log_that_would_not_be_read_gets_the_cause(alone, text, cause):
    message, words = alone("logs", text)
    assert (words, cause in message) == (None, True)
