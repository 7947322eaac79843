"""Damaged files give a result or an `InputError`. WMAUDIT_FUZZ=N tries N of each."""

import gzip
import io
import json
import os
import random
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars
import pytest
import xlsxwriter
from mdp.formats import TIGER, as_cassandra, as_drn, as_prism, drawn, saved

import wmaudit
from wmaudit.mdp import read_mdp
from wmaudit.mdp.gap.sides import read_sides
from wmaudit.mdp.logs.reading import read_log

TRIES = int(os.environ.get("WMAUDIT_FUZZ", 12))
STORED = Path(__file__).parents[1] / "stored" / "format-1"
TOKENS = [
    *b", ; \t \n \r \" ' # - . e % { } [ ] : = \\ * @ | & / $".split(b" "),
    *b"nan inf null 1e999 -1 0 1.5 99999999999999999999".split(),
    *(b"\0", b"\xff", b"\xef\xbb\xbf", b" ", "é".encode()),
]
ODD_VALUES = [None, True, -1, 0, 1e308, 10**30, "", "text", [], {}, [[]], [None], {"mean": 1}]

SCORES = b"name,sim,real\na,0.9,0.1\nb,0.5,0.7\nc,0.2,0.3\n"
TRANSITIONS = b"state,action,next_state,probability,reward\n0,a,0,0.5,1\n0,a,1,0.5,0\n0,b,1,1,2\n1,a,0,1,0\n"
LOG = b"episode,state,action,reward,next_state,terminated\n0,0,0,1,1,false\n0,1,1,0,0,true\n1,0,1,0,0,true\n"


def damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at, length = rng.randrange(len(data) + 1), rng.choice([0, 1, 1, 2, 8, 1000])
        data[at : at + length] = rng.choice(
            [
                b"",
                rng.choice(TOKENS),
                rng.randbytes(length),
                rng.randbytes(length),
                data[at : at + length] * 2,
            ]
        )
    return bytes(data)


def edited(document, rng):
    """One value, at any depth, is removed or replaced."""
    document = place = json.loads(json.dumps(document))
    while True:
        key = rng.choice(list(place) if isinstance(place, dict) else range(len(place)))
        if not (isinstance(place[key], dict | list) and place[key] and rng.random() < 0.75):
            break
        place = place[key]
    if rng.random() < 0.25:
        del place[key]
    else:
        place[key] = rng.choice(ODD_VALUES)
    return document


def written(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def workbook(file):
    with xlsxwriter.Workbook(file) as book:
        polars.read_csv(SCORES).write_excel(book)


ARRAYS = {"transitions": np.full((3, 2, 3), 1 / 3), "rewards": np.ones((3, 2)), "start": np.eye(3)[0]}


def scores(file):
    return wmaudit.audit_scores(file, model="sim", reference="real", name="name")


def log(file):
    return read_log(file, states=None, start_given=False)


def beside_transitions(file):
    files = as_prism(*drawn(0)[:2])
    return read_mdp(saved(file.parent, {name: text for name, text in files.items() if name != file.name}))


def in_the_tiger(file):
    tiger = saved(file.parent, {"tiger.pomdp": TIGER.format(0.85, 0.15)})
    return read_sides(tiger, tiger, OF_POMDPS | {"policies": file})


OF_POMDPS = {"start": None, "policies": "memoryless"}
D4RL = {"observations": [0, 1], "actions": [0, 1], "rewards": [0, 1], "terminals": [0, 1], "timeouts": [0, 0]}
LATEX = (
    rb"\begin{tabular}{lcc} name & sim & real \\ \hline \multirow{1}{*}{a} & $0.9 \pm 0.1$ & 0.1 (0.1) \\ "
    rb"b & \textbf{0.5} $\pm$ 0.1 & $0.7_{\pm 0.1}$ \end{tabular}"
)
FILES = {
    "scores.csv": (SCORES, scores),
    "scores.csv.gz": (gzip.compress(SCORES, mtime=0), scores),
    "scores.jsonl": (written(polars.read_csv(SCORES).write_ndjson), scores),
    "scores.parquet": (written(polars.read_csv(SCORES).write_parquet), scores),
    "scores.xlsx": (written(workbook), scores),
    "mdp.csv": (TRANSITIONS, read_mdp),
    "mdp.npz": (written(lambda file: np.savez(file, **ARRAYS)), read_mdp),
    "packed.npz": (written(lambda file: np.savez_compressed(file, **ARRAYS)), read_mdp),
    "start.csv": (b"state,probability\n0,0.5\n1,0.5\n", lambda file: read_mdp("FrozenLake-v1", start=file)),
    "log.csv": (LOG, log),
    "scores.md": (
        b"| name | sim | real |\n|--|--|--|\n| a | **9/10** | 1/10 |\n| b | 5/10 | 7/10 |\n",
        scores,
    ),
    "scores.tex": (
        LATEX,
        lambda file: wmaudit.audit_scores(file, model="sim", reference="real", plus_minus="error"),
    ),
    "wide.csv": (b",a,,b,\ntask,sim,real,sim,real\nx,1,2,3,0\ny,4,2,3,5\n", scores),
    "stacked.csv": (b"name,side,score\na,sim,45% (9/20)\na,real,1/20\nb,sim,2/20\nb,real,7/20\n", scores),
    "mdp.drn": (as_drn(*drawn(0)[:2])["a.drn"].encode(), read_mdp),
    "mdp.tra": (as_prism(*drawn(0)[:2])["a.tra"].encode(), lambda file: read_mdp(file, goal="1")),
    "a.trew": (as_prism(*drawn(0)[:2])["a.trew"].encode(), beside_transitions),
    "a.lab": (as_prism(*drawn(0)[:2])["a.lab"].encode(), beside_transitions),
    "mdp.mdp": (as_cassandra(*drawn(0))["a.mdp"].encode(), read_mdp),
    "tiger.pomdp": (TIGER.format(0.85, 0.15).encode(), lambda file: read_sides(file, file, OF_POMDPS)),
    "controllers.csv": (b"node,action,observation,next_node\na,listen,*,b\nb,open-left,*,a\n", in_the_tiger),
    "chained.csv": (b"episode,t,s,a,r,terminated\n0,0,0,0,1,0\n0,1,1,1,0,1\n1,0,0,1,0,0\n1,1,1,,,0\n", log),
    "log.npz": (written(lambda file: np.savez(file, **D4RL)), log),
    "report.json": ((STORED / "scores.json").read_bytes(), lambda file: str(wmaudit.Report.load(file))),
}


@pytest.mark.parametrize("name", FILES)
def test_damaged_bytes(name, tmp_path):
    (clean, read), file, refused = FILES[name], tmp_path / name, 0
    file.write_bytes(clean)
    assert read(file) is not None
    for seed in range(TRIES):
        file.write_bytes(damaged(clean, random.Random(seed)))
        try:
            read(file)
        except wmaudit.InputError:
            refused += 1
    assert refused


def test_odd_arrays_in_an_archive(tmp_path):
    odd = [
        np.array(1),
        np.array("x"),
        np.array(["a", "b"]),
        np.zeros(0),
        np.zeros((3, 0)),
        np.full(3, np.nan),
    ]
    odd += [np.ones((3, 2, 3, 1)), np.array([-1, 0, 5]), np.ones(3, complex), np.zeros(3, "i4,f4")]
    refused = 0
    for name in (*ARRAYS, "states", "actions", "layout", "state_indices", "action_indices"):
        for array in odd:
            np.savez(tmp_path / "a.npz", **ARRAYS | {name: array})
            try:
                read_mdp(tmp_path / "a.npz")
            except wmaudit.InputError:
                refused += 1
    assert refused > 70


@pytest.mark.parametrize("stored", sorted(STORED.glob("*.json")), ids=lambda file: file.stem)
def test_an_edited_report(stored, tmp_path, command):
    document, file = json.loads(stored.read_text(encoding="utf-8")), tmp_path / "report.json"
    lakes = "--model", "FrozenLake-v1,is_slippery=False", "--reference", "FrozenLake-v1"
    toys = "wmaudit.demos.laboratory"
    laboratory = "--model", f"{toys}:unlimited_motor", "--reference", f"{toys}:Laboratory"
    for seed in range(TRIES):
        file.write_text(json.dumps(edited(document, random.Random(seed))))
        page = ["--out", tmp_path / "page"] * (seed % 25 == 0)
        assert command("report", file, *page).status in (0, 2)
        with suppress(wmaudit.InputError, AssertionError):
            wmaudit.assert_passes(wmaudit.Report.load(stored), no_worse_than=file)
        if stored.stem == "mdp":
            assert command("verify", file, *lakes).status in (0, 1, 2)
        if stored.stem == "planner":
            assert command("replay", file, *laboratory).status in (0, 1, 2)


def test_damaged_settings(tmp_path, command):
    (tmp_path / "s.csv").write_bytes(SCORES)
    clean = b'reference = "real"\n[scores]\nmodel = ["sim"]\ntop = [1, 2]\ntolerance = 0.1\njson = true\n'
    statuses = set()
    for seed in range(TRIES):
        (tmp_path / "a.toml").write_bytes(damaged(clean, random.Random(seed)) if seed else clean)
        statuses.add(command("scores", tmp_path / "s.csv", "--config", tmp_path / "a.toml").status)
    assert statuses == {0, 2}


def test_a_damaged_run(tmp_path, command):
    statuses = set()
    for seed in range(TRIES):
        rng, folder = random.Random(seed), tmp_path / str(seed)
        shutil.copytree(STORED / "planner-run", folder)
        file = rng.choice(sorted(folder.rglob("*.json")))
        file.write_bytes(damaged(file.read_bytes(), rng))
        statuses.add(command("report", folder, "--json").status)
    assert statuses == {0, 2}
