"""Storm's DRN files and PRISM's explicit ones. Both list each state's choices, and label some states."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import sparse

from wmaudit.core.errors import InputError
from wmaudit.mdp.model import MDP, Emissions, Floats, check_size, from_transitions
from wmaudit.mdp.readers.lines import MOST_STATES, Lines

_STATE = re.compile(r"state\s+(\S+)\s*(?:\{(\S+)\})?\s*(?:\[(.*?)\])?(.*)")
_ACTION = re.compile(r"action\s+([^[]*?)\s*(?:\[(.*)\])?")
_LABEL = re.compile(r'"([^"]*)"|(\S+)')
_HEADER = re.compile(r'# Reward structure:? "(.+)"')
_UNNAMED = ("", "__NOLABEL__")


class _Choices:
    def __init__(self, path: str, states: int) -> None:
        self.path, self.states = path, states
        self.state, self.action = array("q"), array("q")  # of each choice
        self.choice, self.successor, self.probability = array("q"), array("q"), array("d")
        self.labels: dict[str, list[int]] = defaultdict(list)
        self._actions: dict[str, int] = {}
        self._taken: dict[str, int] = {}  # how often each name occurs in the state at hand

    def begin(self, state: int, name: str) -> None:
        """Begins a choice. One without a name goes by its place, and a name that repeats gets a number."""
        if not self.state or state != self.state[-1]:
            self._taken = {}
        name = str(sum(self._taken.values())) if name in _UNNAMED else name
        self._taken[name] = times = self._taken.get(name, 0) + 1
        self.state.append(state)
        self.action.append(
            self._actions.setdefault(name if times == 1 else f"{name} #{times}", len(self._actions))
        )

    def add(self, successor: int, probability: float) -> None:
        self.choice.append(len(self.state) - 1)
        self.successor.append(successor)
        self.probability.append(probability)

    def mdp(self, rewards: dict[str, Floats], emissions: Emissions | None = None) -> MDP:
        """Makes the MDP. `rewards` holds each reward structure's expected reward for each choice."""
        choice, state, action = map(np.asarray, (self.choice, self.state, self.action))
        for empty in np.flatnonzero(np.bincount(choice, minlength=len(state)) == 0)[:1]:
            raise InputError(f"{self.path}: a choice of state {state[empty]} has no transitions.")
        check_size(self.path, self.states, len(self._actions) * max(len(rewards), 1))
        moves = np.asarray(self.successor), np.asarray(self.probability), np.zeros(len(choice))
        states = list(map(str, range(self.states)))
        mdp = from_transitions(
            self.path, states, list(self._actions), (state[choice], action[choice], *moves)
        )
        tables = {name: np.zeros_like(mdp.rewards) for name in rewards}
        for name, table in tables.items():
            table[state, action] = rewards[name]
        first, notes = np.unique(self.labels.get("init", [])).astype(int), tuple[str, ...]()
        start = np.bincount(first, minlength=self.states) / len(first) if len(first) else None
        if len(first) > 1:
            notes = (
                f"{self.path} has {len(first):,} initial states, and episodes start uniformly over them.",
            )
        labels = {name: np.array(states) for name, states in self.labels.items()}
        return replace(
            mdp, start=start, labels=labels, reward_models=tables, emissions=emissions, notes=notes
        )


def read_drn(path: str) -> MDP:
    lines = Lines(path, "//")
    head = _drn_head(lines, body := iter(lines))
    names = " ".join(head.get("reward_models", ())).split()
    choices = _Choices(path, lines.whole(" ".join(head.get("nr_states", ()))))
    state, own, paid, seen = -1, list[float](), list[list[float]](), list[int]()

    def amounts(text: str | None) -> list[float]:
        found = list(map(lines.real, text.split(","))) if text else [0.0] * len(names)
        if not names and state == 0 and len(found) == 1:
            names.append("")  # Storm's default reward model has no name
        if len(found) != len(names):
            raise lines.error(f"it has {len(found)} rewards, and the file declares {len(names)}")
        return found

    for line in body:
        if line[0].isdigit() and choices.state and choices.state[-1] == state:
            successor, _, probability = line.partition(":")
            if "[" in probability:
                raise lines.error("its probability is an interval, and interval models are not read")
            choices.add(lines.whole(successor.rstrip(), choices.states), lines.real(probability))
        elif found := _STATE.fullmatch(line):
            if (state := state + 1) != lines.whole(found[1], choices.states):
                raise lines.error(f"state {state} must come next")
            own = amounts(found[3])
            seen += [lines.whole(found[2])] if found[2] else []
            for quoted, bare in _LABEL.findall(found[4]):
                choices.labels[quoted or bare].append(state)
        elif state >= 0 and len(line) < 2000 and (found := _ACTION.fullmatch(line)):
            choices.begin(state, found[1])
            more = amounts(found[2])
            paid.append(list(map(sum, zip(own or [0.0] * len(more), more, strict=True))))
        else:
            raise lines.error("it is no state, no action of a state and no transition of an action")
    _require_count(path, "states", state + 1, choices.states)
    for declared in head.get("nr_choices", ()):
        _require_count(path, "choices", len(paid), lines.whole(declared, 10**11))
    if len(set(map(len, paid))) > 1:
        raise InputError(f"{path} has rewards for some choices and not for others.")
    emissions = None
    if head["type"] == ["POMDP"]:
        _require_count(path, "observations of states", len(seen), choices.states)
        kinds, shown = np.unique(seen, return_inverse=True)
        emissions = Emissions(
            tuple(map(str, kinds)), sparse.csr_array((np.ones(len(seen)), (np.arange(len(seen)), shown)))
        )
    table = np.array(paid).reshape(len(paid), len(names))
    return choices.mdp(dict(zip(names, table.T, strict=True)), emissions)


def _drn_head(lines: Lines, body: Iterator[str]) -> dict[str, list[str]]:
    head: dict[str, list[str]] = {}
    for line in body:
        if line == "@model":
            break
        if line.startswith("@"):
            key, _, value = line[1:].partition(":")
            head[key.strip()] = value.split()
        elif head:
            head[next(reversed(head))].append(line)
    else:
        raise InputError(f"{lines.path} has no line @model, so it is no DRN file.")
    if head.get("type") not in (["MDP"], ["DTMC"], ["POMDP"]):
        kind = " ".join(head.get("type", ())) or "not given"
        raise InputError(f"The type of {lines.path} is {kind[:40]}. Only an MDP, a DTMC or a POMDP is read.")
    if head.get("parameters") or head.get("placeholders"):
        raise InputError(f"{lines.path} has parameters. Give them values in Storm, and export it again.")
    if "nr_states" not in head:
        raise InputError(f"{lines.path} has no line @nr_states.")
    return head


def read_explicit(path: str) -> MDP:
    """Reads a .tra file, with the labels and rewards that lie beside it."""
    lines = Lines(path, "#")
    head = next(body := iter(lines), "").split()
    if not (len(head) in (2, 3) or [word.lower() for word in head] in (["mdp"], ["dtmc"])):
        raise lines.error("it must give the numbers of states, choices and transitions of an MDP or a DTMC")
    has_choices = len(head) == 3 or head[0].lower() == "mdp"
    declared = [lines.whole(word, 10**11) for word in head] if head[1:] else []
    choices = _Choices(path, lines.whole(head[0]) if declared else MOST_STATES)
    last, places = (-1, -1), dict[tuple[int, int], int]()
    for line in body:
        key, value, name = _entry(lines, line, has_choices, choices.states)
        if key[:2] != last:
            if key[:2] < last:
                raise lines.error("the lines must be in order of state, and then of choice")
            choices.begin(key[0], name)
            places[last := key[:2]] = len(places)
        choices.add(key[2], value)
    if not places:
        raise InputError(f"{path} has no transitions.")
    if declared:
        _require_count(path, "transitions", len(choices.choice), declared[-1])
    else:
        choices.states = max(last[0], max(choices.successor)) + 1
    base = Path(path.removesuffix(".gz")).with_suffix("")
    if labels := _existing(base, ".lab"):
        _read_labels(Lines(labels, "# "), choices)  # Storm writes #DECLARATION
    rewards: dict[str, Floats] = {}
    for name, files in _reward_files(base).items():
        rewards[name] = np.zeros(len(places))
        for file in files:
            if file.removesuffix(".gz").endswith((".srew", ".state.rew")):
                paid = _state_rewards(Lines(file, "#"), choices.states, bool(declared))[
                    np.asarray(choices.state)
                ]
            else:
                paid = _transition_rewards(Lines(file, "#"), choices, places, has_choices, bool(declared))
            rewards[name] += paid
    return choices.mdp(rewards)


def _existing(base: Path, ending: str) -> str | None:
    return next((name for name in (f"{base}{ending}", f"{base}{ending}.gz") if Path(name).is_file()), None)


def _reward_files(base: Path) -> dict[str, list[str]]:
    """Finds the files of each reward structure of `base`.tra, by the structure's name or else its number.

    PRISM writes m.srew and m.trew for one structure, and m1.srew, m2.srew and so on for several. Storm's
    examples are named like m.state.rew and m.time.trans.rew. Files that another .tra can claim are its own.
    """
    pattern = re.compile(rf"{re.escape(base.name)}(\d*|\.\w+)(\.[st]rew|\.(?:state|trans|tra)\.rew)(?:\.gz)?")
    files: dict[str, list[str]] = defaultdict(list)
    claimed = set()
    for tag, ending in sorted(
        {found.groups() for file in base.parent.iterdir() if (found := pattern.fullmatch(file.name))}
    ):
        if any(_existing(base, f"{tag[:end]}.tra") for end in range(1, len(tag) + 1)):
            claimed.add(tag)
        elif file := _existing(base, tag + ending):
            files[tag].append(file)
    if any(map(str.isdigit, files)) and ("" in files or "1" in claimed):
        other = files[""][0] if "" in files else f"{base}1.tra"
        raise InputError(
            f"{base}.tra has numbered reward files, and beside {other} it is unclear which rewards are its "
            "own. Export the model to a folder of its own."
        )
    named = {}
    for tag, own in files.items():
        header = _HEADER.fullmatch(next(iter(Lines(own[0], "//")), ""))
        named[header[1] if header and header[1] not in named else tag.lstrip(".")] = own
    return named


def _entry(
    lines: Lines, line: str, has_choices: bool, states: int
) -> tuple[tuple[int, int, int], float, str]:
    """Parses a line into (state, choice, successor), the number, and the action's name."""
    words = line.split()
    words[1:1] = [] if has_choices else ["0"]
    if len(words) not in (4, 5):
        first = "a state, a choice" if has_choices else "a state"
        raise lines.error(f"it must give {first}, a successor and a number")
    key = lines.whole(words[0], states), lines.whole(words[1]), lines.whole(words[2], states)
    return key, lines.real(words[3]), words[4] if words[4:] and has_choices else ""


def _counted(lines: Lines, has_head: bool) -> Iterator[str]:
    """Yields the lines under a head that ends with their number."""
    body, found = iter(lines), 0
    declared = lines.whole(next(body, "0").split()[-1], 10**11) if has_head else None
    for line in body:
        found += 1
        yield line
    _require_count(lines.path, "rewards", found, found if declared is None else declared)


def _state_rewards(lines: Lines, states: int, has_head: bool) -> Floats:
    rewards = np.zeros(states)
    for line in _counted(lines, has_head):
        state, *reward = line.split()
        rewards[lines.whole(state, states)] = lines.real(" ".join(reward))
    return rewards


def _transition_rewards(
    lines: Lines, choices: _Choices, places: dict[tuple[int, int], int], has_choices: bool, has_head: bool
) -> Floats:
    choice, successor, reward = array("q"), array("q"), array("d")
    for line in _counted(lines, has_head):
        key, value, _ = _entry(lines, line, has_choices, choices.states)
        if key[:2] not in places:
            raise lines.error(f"{choices.path} has no such choice")
        choice.append(places[key[:2]])
        successor.append(key[2])
        reward.append(value)
    shape = len(places), choices.states
    paid = sparse.csr_array((np.asarray(reward), (choice, successor)), shape)
    chances = sparse.csr_array((np.asarray(choices.probability), (choices.choice, choices.successor)), shape)
    return np.asarray((paid * chances).sum(axis=1))


def _read_labels(lines: Lines, choices: _Choices) -> None:
    """Reads the labels. PRISM numbers them in its first line, and Storm declares them by name."""
    first = next(body := iter(lines), "")
    names = dict(re.findall(r'(\d+)="([^"]*)"', first))
    if first == "#DECLARATION":
        names = {name: name for line in iter(lambda: next(body, "#END"), "#END") for name in line.split()}
    choices.labels.update({name: [] for name in names.values()})
    for line in body:
        state, *own = line.replace(":", " ", 1).split() or [""]
        for label in own:
            if label not in names:
                raise lines.error(f"the label {label[:40]} is not declared")
            choices.labels[names[label]].append(lines.whole(state, choices.states))


def _require_count(path: str, noun: str, found: int, declared: int) -> None:
    if found != declared:
        raise InputError(
            f"{path} declares {declared:,} {noun} and has {found:,}. It may have been cut short."
        )
