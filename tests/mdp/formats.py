"""Small MDPs, written in each format."""

import numpy as np

TIGER = """discount: 0.75
values: reward
states: left right
actions: listen open-left open-right
observations: growl-left growl-right
T: listen
identity
T: open-left
uniform
T: open-right
uniform
O: *
uniform
O: listen
{0} {1}
{1} {0}
R: listen : * : * : * -1
R: open-left : left : * : * -100
R: open-left : right : * : * 10
R: open-right : left : * : * 10
R: open-right : right : * : * -100
"""


def drawn(seed):
    rng = np.random.default_rng(seed)
    states, actions = rng.integers(1, 5), rng.integers(1, 4)
    eighths = rng.multinomial(8, np.ones(states) / states, (states, actions))
    return eighths / 8, rng.integers(-9, 10, (states, actions)) / 2, rng


def as_drn(moves, rewards):
    text = f"// drawn\n@type: MDP\n@parameters\n\n@reward_models\npay\n@nr_states\n{len(moves)}\n@model\n"
    for state, choices in enumerate(moves):
        text += f"state {state} [1]{' init' * (state == 0)}\n"
        for action, row in enumerate(choices):
            text += f"\taction {action} [{rewards[state, action] - 1}]\n"
            text += "".join(f"\t\t{after} : {int(8 * p)}/8\n" for after, p in enumerate(row) if p)
    return {"a.drn": text}


def as_prism(moves, rewards):
    entries = np.argwhere(moves).tolist()
    head = f"{len(moves)} {rewards.size} {len(entries)}\n"
    return {
        "a.tra": head + "".join(f"{s} {a} {t} {moves[s, a, t]}\n" for s, a, t in entries),
        "a.trew": head + "".join(f"{s} {a} {t} {rewards[s, a]}\n" for s, a, t in entries),
        "a.lab": '0="init" 1="deadlock"\n0: 0\n',
    }


def as_cassandra(moves, rewards, rng):
    states, actions = rewards.shape
    text = f"discount: 0.5\nvalues: cost\nstates: {states}\nactions: {actions}\nstart: 0\nT: * uniform\n"
    text = text.replace("start: 0\n", "") if states == 1 else text
    for action in range(actions):
        rows = [" ".join(map(str, row)) for row in moves[:, action]]
        text += [
            f"T: {action}\n" + "\n".join(rows) + "\n",
            "".join(f"T:{action}:{state} # a row\n{row}\n" for state, row in enumerate(rows)),
            "".join(f"T : {action} : {s} : {t} {p}\n" for (s, t), p in np.ndenumerate(moves[:, action])),
        ][rng.integers(3)]
    text += "R: * : * : * 77\n" + "".join(
        f"R: {a} : {s} : * : * {-r}\n" for (s, a), r in np.ndenumerate(rewards)
    )
    return {"a.mdp": text}


def saved(folder, files, newline="\n"):
    for name, text in files.items():
        (folder / name).write_text(text, newline=newline)
    return folder / next(iter(files))
