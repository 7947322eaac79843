"""The model checkers' formats and Cassandra's, against the arrays that were written, and against Storm."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mdp.formats import TIGER, as_cassandra, as_drn, as_prism, drawn, saved

from wmaudit import InputError, audit_mdp
from wmaudit.mdp import MDP, read_mdp

MAZE = """mdp
module maze
  x : [0..4] init 1;
  [wait] x<4 -> (x'=x);
  [walk] x>0 & x<4 -> 0.7:(x'=x+1) + 0.3:(x'=x-1);
  [leap] x>0 & x<3 -> 0.55:(x'=x+2) + 0.45:(x'=0);
  [wait] x=4 -> true;
endmodule
label "out" = x=4;
rewards "fun" [walk] true : 1; [leap] true : 2.5; x=3 : 0.25; endrewards
rewards "time" true : 1; endrewards
"""


@pytest.mark.parametrize("form", ["drn", "prism", "cassandra"])
@given(seed=st.integers(0, 10**6))
def test_what_is_written_is_read(tmp_path_factory, form, seed):
    moves, rewards, rng = drawn(seed)
    files = {"drn": as_drn, "prism": as_prism, "cassandra": lambda *x: as_cassandra(*x, rng)}[form](
        moves, rewards
    )
    mdp = read_mdp(saved(tmp_path_factory.mktemp(form), files, rng.choice(["\n", "\r\n"])))
    assert mdp.transitions.toarray().reshape(moves.shape) == pytest.approx(moves)
    assert mdp.rewards == pytest.approx(rewards)
    assert len(moves) == 1 or mdp.start[0] == 1


@pytest.mark.parametrize("write", [as_drn, as_prism])
def test_a_file_that_is_cut_short(tmp_path, write):
    files = write(np.tile(np.eye(3)[:, None], (1, 2, 1)), np.ones((3, 2)))
    name = next(iter(files))
    files[name] = "".join(files[name].splitlines(True)[: -5 if write is as_drn else -2])
    with pytest.raises(InputError, match="cut short"):
        read_mdp(saved(tmp_path, files))


def best(source, **options):
    return audit_mdp(model=source, reference=source, **options).to_dict()["optimal"]["reference"]


def test_against_storm(tmp_path):
    stormpy = pytest.importorskip("stormpy")
    program = stormpy.parse_prism_program(str(saved(tmp_path, {"maze.nm": MAZE})))
    options = stormpy.BuilderOptions(build_full=True)
    options.set_build_choice_labels(True)
    model = stormpy.build_model(program, options=options)
    stormpy.io.export_to_drn(model, file := str(tmp_path / "maze.drn"))

    def checked(formula):
        return stormpy.model_checking(model, stormpy.parse_properties(formula)[0]).get_value(
            model.initial_states[0]
        )

    with pytest.raises(InputError, match=r"can go on forever.*--discount 0\.9999 "):
        best(file, goal="out")
    assert best(file, goal="out", discount=0.9999) == pytest.approx(checked('Pmax=? [F "out"]'), abs=1e-3)
    assert best(file, goal="out", horizon=5) == pytest.approx(checked('Pmax=? [F<=5 "out"]'))
    discounted = checked('R{"fun"}max=? [Cdiscount=0.9]')
    assert best(file, reward="fun", discount=0.9) == pytest.approx(discounted, rel=1e-4)
    with pytest.raises(InputError, match="Pick one with --reward"):
        best(file, discount=0.9)


def test_fractions_and_a_mask_of_terminal_states(tmp_path):
    text = "state,action,next_state,probability,reward\na,go,a,1/3,1\na,go,b,2/3,1\nb,go,b,1,5\n"
    file = saved(tmp_path, {"a.csv": text})
    assert best(file, discount=1, terminal=[False, True], start={"a": 1}) == pytest.approx(1.5)
    mdp = MDP.from_arrays([[[1 / 3, 2 / 3]], [[0, 1]]], [1, 5], start=[1, 0], terminal=[False, True])
    assert best(mdp, discount=1) == pytest.approx(1.5)


def tiger_value(hearing, acts, follows, discount=0.75):
    """A controller's value from node 0, by one linear system over (tiger, node)."""
    size = len(acts)
    moves, paid = np.zeros((2, size, 2, size)), np.zeros((2, size))
    for tiger, node, after, heard in product(range(2), range(size), range(2), range(2)):
        chance = 0.25 if acts[node] else (after == tiger) * (hearing if heard == tiger else 1 - hearing)
        moves[tiger, node, after, follows[node][heard]] += chance
        paid[tiger, node] = -1 if not acts[node] else -100 if acts[node] - 1 == tiger else 10
    values = np.linalg.solve(np.eye(2 * size) - discount * moves.reshape(2 * size, -1), paid.ravel())
    return values.reshape(2, size)[:, 0].mean()


def test_controllers_in_a_pomdp(tmp_path):
    controllers = (
        "policy,node,action,observation,next_node\nwait,a,listen,*,a\n"
        "bold,a,listen,growl-left,r\nbold,a,listen,growl-right,l\nbold,r,open-right,*,a\nbold,l,open-left,*,a\n"
    )
    sides = {
        side: saved(tmp_path, {f"{side}.pomdp": TIGER.format(hearing, round(1 - hearing, 2))})
        for side, hearing in (("model", 0.99), ("reference", 0.85))
    }
    report = audit_mdp(**sides, policies=saved(tmp_path, {"c.csv": controllers})).to_dict()
    promised, real = (tiger_value(each, [0, 2, 1], [(1, 2), (0, 0), (0, 0)]) for each in (0.99, 0.85))
    assert report["verdict"] == "exploitable"
    assert report["witness"]["values"]["model_prefers"] == pytest.approx(
        {"model": promised, "reference": real}
    )
    assert report["gap"]["lower"] == pytest.approx(min(promised + 4, -4 - real))

    memoryless = list(product(range(3), repeat=3))  # at the start, and after each growl
    model, real = (
        np.array([tiger_value(p, acts, [(1, 2)] * 3) for acts in memoryless]) for p in (0.99, 0.85)
    )
    gap = np.minimum(model[:, None] - model, real - real[:, None]).max()
    assert audit_mdp(**sides).to_dict()["gap"]["lower"] == pytest.approx(gap)


def test_a_loop_that_pays_for_ever_is_refused_with_a_discount():
    mdp = MDP.from_arrays(
        [[[1, 0], [0, 1]], [[0, 1], [0, 1]]], [[-1, 3], [0, 0]], start=[1, 0], layout="quantecon"
    )
    with pytest.raises(InputError, match=r"--discount 0\.9"):
        best(mdp, discount=1)


def test_a_goal_is_refused_where_endings_hide_it():
    with pytest.raises(InputError, match="keep no next state"):
        read_mdp("FrozenLake-v1", goal="15")
