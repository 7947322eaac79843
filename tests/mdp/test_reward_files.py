"""The reward files beside a .tra file, named as PRISM and Storm name them."""

import gzip

import pytest

from wmaudit import InputError, audit_mdp
from wmaudit.mdp import read_mdp, verify_witness

MOVES = "0 0 0 0.5\n0 0 1 0.5\n0 1 1 1\n1 0 0 1\n"


def export(folder, stem, tag, state=0, step=0, name=None):
    """State 1 pays `state`, and the step from state 0 to itself, which has chance 0.5, pays `step`."""
    head = "" if name is None else f'# Reward structure "{name}"\n' if name else "# Reward structure\n"
    (folder / f"{stem}.tra").write_text(f"2 3 4\n{MOVES}")
    (folder / f"{stem}{tag}.srew").write_text(f"{head}# State rewards\n2 1\n1 {state}\n")
    (folder / f"{stem}{tag}.trew").write_text(f"{head}# Transition rewards\n2 3 1\n0 0 0 {step}\n")
    return folder / f"{stem}.tra"


def paid(path, reward=None):
    rewards = read_mdp(path, reward=reward).rewards
    return rewards[1, 0], 2 * rewards[0, 0]


@pytest.mark.parametrize(
    ("names", "picks"), [((None, None), "12"), (("", ""), "12"), (("time", "energy"), ("time", "energy"))]
)
def test_numbered_structures_go_by_their_name_or_number(tmp_path, names, picks):
    export(tmp_path, "m", 1, 1, 2, names[0])
    path = export(tmp_path, "m", 2, 3, 4, names[1])
    assert [paid(path, pick) for pick in picks] == [(1, 2), (3, 4)]
    with pytest.raises(InputError, match=f"'{picks[0]}' and '{picks[1]}'. Pick one with --reward"):
        read_mdp(path)
    pair = {"model": export(tmp_path, "other", "", 3, -40), "reference": path}
    report = audit_mdp(**pair, reward=picks[1], discount=0.5)
    assert (report.verdict, verify_witness(report, **pair).passed) == ("exploitable", True)


def test_a_lone_numbered_file_is_read_even_compressed(tmp_path):
    path = export(tmp_path, "m", 1, 5, 6)
    (tmp_path / "m1.srew.gz").write_bytes(gzip.compress((tmp_path / "m1.srew").read_bytes()))
    (tmp_path / "m1.srew").unlink()
    assert paid(path) == (5, 6)


def test_the_files_of_a_neighbouring_model_are_left_alone(tmp_path):
    path, neighbour = export(tmp_path, "m", "", 1, 2), export(tmp_path, "m1", "", 3, 4)
    export(tmp_path, "m2", 1, 5, 6)
    assert (paid(path), paid(neighbour), paid(tmp_path / "m2.tra")) == ((1, 2), (3, 4), (5, 6))


@pytest.mark.parametrize(("stem", "tag"), [("m", ""), ("m1", "")])
def test_files_that_could_be_of_either_export_are_refused(tmp_path, stem, tag):
    export(tmp_path, stem, tag)
    with pytest.raises(InputError, match="unclear which rewards"):
        read_mdp(export(tmp_path, "m", 2))


def test_storms_names(tmp_path):
    (tmp_path / "m.tra").write_text(f"mdp\n{MOVES}")
    (tmp_path / "m.flip.state.rew").write_text("1 7\n")
    (tmp_path / "m.flip.trans.rew").write_text("0 0 0 8\n")
    (tmp_path / "m.time.trans.rew").write_text("0 0 0 9\n")
    assert [paid(tmp_path / "m.tra", name) for name in ("flip", "time")] == [(7, 8), (0, 9)]
