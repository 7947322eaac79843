"""Storm's formats, beside Storm: the same chances on its example models, and a million transitions in 10 s.

    python benchmarks/formats.py

The examples are those that stormpy installs. Storm builds each and exports it as DRN.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import stormpy
from stormpy.examples import files

from wmaudit import InputError, audit_mdp
from wmaudit.mdp import read_mdp

FOLDER = Path(files.testfile_dir)
PROGRAMS = ("two_dice", "coin2-2", "leader3", "leader4", "csma2-2", "maze_2", "slipgrid", "die_selection")
TIMED_STATES = 50_000


def models(scratch):
    for name in "mdp/two_dice", "dtmc/die":
        transitions, labels = (str(FOLDER / f"{name}.{suffix}") for suffix in ("tra", "lab"))
        yield transitions, stormpy.build_model_from_explicit(transitions, labels)
    for name in PROGRAMS:
        model = stormpy.build_model(stormpy.parse_prism_program(str(FOLDER / f"mdp/{name}.nm")))
        stormpy.io.export_to_drn(model, file := str(scratch / f"{name}.drn"))
        yield file, model


def agreement(scratch):
    sound = stormpy.environments.sound()
    for file, model in models(scratch):
        errors, refused = [], 0
        for label in sorted(model.labeling.get_labels() - {"init", "deadlock"}):
            (question,) = stormpy.parse_properties(f'Pmax=? [F "{label}"]')
            theirs = stormpy.model_checking(model, question, environment=sound).get_value(
                model.initial_states[0]
            )
            try:
                ours = audit_mdp(model=file, reference=file, goal=label).to_dict()["optimal"]["reference"]
                errors.append(abs(ours - theirs))
            except InputError:
                refused += 1
        print(
            f"{Path(file).name}: {model.nr_states} states, {len(errors)} goals, {refused} refused, "
            f"largest difference {max(errors, default=0):.1g}"
        )


def speed(scratch, states):
    rng = np.random.default_rng(0)
    with (file := scratch / "large.drn").open("w") as out:
        out.write(f"@type: MDP\n@parameters\n\n@reward_models\npay\n@nr_states\n{states}\n")
        out.write(f"@nr_choices\n{4 * states}\n@model\n")
        for state in range(states):
            out.write(f"state {state} [0]{' init' * (state == 0)}\n")
            for action in range(4):
                out.write(f"\taction {action} [{rng.random():.4f}]\n")
                successors = np.sort((rng.integers(states) + 7 * np.arange(5)) % states)
                out.writelines(f"\t\t{each} : 0.2\n" for each in successors)
    for name, read in ("wmaudit", read_mdp), ("Storm", stormpy.build_model_from_drn):
        began = time.perf_counter()
        read(str(file))
        print(f"{name} reads {20 * states:,} transitions in {time.perf_counter() - began:.2f} s")


def main():
    with tempfile.TemporaryDirectory() as folder:
        agreement(Path(folder))
        speed(Path(folder), TIMED_STATES)


if __name__ == "__main__":
    main()
