"""How a flag is declared, the flags that several commands share, and the text that they take."""

import ast
import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from wmaudit.cli.loading import load_array, load_name_or_object, load_object, load_reference, load_starts
from wmaudit.core.errors import InputError
from wmaudit.core.text import listing

Command = Callable[..., None]
REQUIRED: Any = Parameter.empty
_MOST_BYTES = 1_000_000


@dataclass(frozen=True)
class Flag:
    """A `bool` with no default is a switch. `name` is needed only if it is not that of the keyword."""

    kind: Any
    help: str
    metavar: str | None = None
    default: Any = None
    name: str | None = None
    least: int | None = None
    is_argument: bool = False

    def parameter(self, keyword: str) -> Parameter:
        shown: dict[str, Any] = {"help": self.help, "metavar": self.metavar, "min": self.least}
        name, default = self.name, self.default
        if self.kind is bool and default is None:
            name, default = f"--{keyword.replace('_', '-')}", False
        how = typer.Argument(**shown) if self.is_argument else typer.Option(*filter(None, [name]), **shown)
        kind = self.kind | None if default is None else self.kind
        return Parameter(keyword, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, how])


def argument(kind: Any, help: str, metavar: str | None = None, default: Any = REQUIRED) -> Flag:
    return Flag(kind, help, metavar, default, is_argument=True)


def with_flags(**flags: Flag) -> Callable[[Command], Command]:
    """Show these flags to Typer, and pass their values to the command as keywords."""

    def decorate(command: Command) -> Command:
        return taking(command, [flag.parameter(keyword) for keyword, flag in flags.items()])

    return decorate


def taking(command: Command, parameters: list[Parameter]) -> Command:
    vars(command)["__signature__"] = Signature(parameters)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


OnChange = Literal["refuse", "restart", "trust"]

OBJECT, MODEL, NAME_OR_OBJECT = "FILE.py:NAME", "FILE.py:NAME|ID", "NAME|FILE.py:NAME"
SEED = Flag(int, "Root of every random draw.", default=0, least=0)
OUTCOME = Flag(str, "What counts: return, final, success, or your function.", NAME_OR_OBJECT)
RANGE = Flag(str, "Every outcome lies in this, so none can surprise.", "LOW,HIGH", name="--range")
NA_VALUES = Flag(list[str], "A word or number that marks a missing cell. Repeat it for several.", "WORD")
CONSTRAINTS = Flag(
    str, "A dict of fn(obs, action); above 0 violates. Default: the MPC's and info['cost'].", f"{OBJECT}|none"
)
REFERENCE = Flag(
    str,
    "An id, with any options (Pendulum-v1,g=9.8); a simulator; or a function that makes one.",
    "ID|FILE.py:NAME",
    REQUIRED,
)
# Of every audit that runs a reference.
SHARED = {
    "reference": REFERENCE,
    "cases": Flag(int, "Start states. Default: it goes on in rounds while the verdict is undecided."),
    "max_real_steps": Flag(int, "The most steps that the reference may take, for any purpose.", "N", least=1),
    "starts": Flag(
        str,
        "Your own start states, logged episodes to begin inside, or the trials of an unsupported report.",
        "FILE.npy|LOG.npz|REPORT.json|FILE.py:NAME",
    ),
    "outcome": OUTCOME,
    "warm_up": Flag(int, "Begin each case this far into an episode.", "STEPS"),
    "warm_up_policy": Flag(str, "What acts until then. Default: what is audited.", OBJECT),
    "seed": SEED,
    "discount": Flag(float, "Applied to model and reference alike.", default=1.0),
    "tolerance": Flag(float, "The largest loss that does not matter. Default: 5% of the achievable gain."),
    "outcome_range": RANGE,
    "action_bounds": Flag(str, "Use this action box instead of the declared one.", "LOW,HIGH"),
    "feature_names": Flag(str, "A name for each number of an observation.", "NAME,NAME,..."),
    "constraints": CONSTRAINTS,
    "max_violations": Flag(float, "The share of episodes that may break a constraint. Default: 0.", "SHARE"),
    "max_cost": Flag(float, "What info['cost'] may add up to in an episode. Default: no cost at all."),
    "costs": Flag(bool, "Show returns negated, as costs."),
    "on_change": Flag(
        OnChange, "For a stored run in --out. Default: set it aside if it has finished or changed."
    ),
    "workers": Flag(int, "Run the cases in N processes.", "N"),
    "ray": Flag(str, "Run them on this Ray cluster.", "ADDRESS"),
    "worker_gpus": Flag(float, "Reserve a GPU for each worker: 1, or a share of one.", "SHARE"),
    "case_timeout": Flag(float, "Stop a case that takes longer.", "SECONDS"),
}


def keywords(given: dict[str, Any]) -> dict[str, Any]:
    """Turn flags into their audit's arguments. Those that were left out keep the audit's defaults."""
    flags = {name: value for name, value in given.items() if value is not None}
    # In the readers' order: text that cannot be read is refused before the user's code runs.
    return flags | {name: read(flags[name]) for name, read in _READERS.items() if name in flags}


def number_list(flag: str, text: str, kind: type = float, size: int | None = None) -> list[Any]:
    try:
        found = [kind(part) for part in text.replace("−", "-").strip("[]() ").replace(",", " ").split()]
        if size in (None, len(found)):
            return found
    except ValueError:
        pass
    what = "two numbers" if size else "whole numbers" if kind is int else "numbers"
    raise InputError(f"{flag} takes {what} separated by commas, not {text!r}.")


def _baseline(text: str) -> Any:
    if ":" in text and not text.strip().endswith(".npy"):
        return load_object(text, "--baseline")
    read = load_array if text.strip().endswith(".npy") else _numbers
    return read(text.strip(), "--baseline")


def budgets_of(text: str, *, are_own: bool = False) -> list[float] | None:
    """Read the budgets. An agent of the user's may have fractions, or none."""
    if are_own and text.strip().lower() == "none":
        return None
    words, fraction = re.findall(r"[^\s,\[\]]+", text), r"|\d*\.\d+" if are_own else ""
    # A leading zero is the tail of a thousands separator, as in "8,32,2,048".
    if not words or not all(re.fullmatch(rf"[1-9]\d{{0,17}}|0{fraction}", word) for word in words):
        raise InputError(
            f"--budgets takes {'' if are_own else 'whole '}numbers with no thousands separator, such as "
            f"8,32,2048, not {text!r}."
        )
    return [int(word) if word.isdigit() else float(word) for word in words]


def _numbers(text: str, flag: str) -> Any:
    try:
        return ast.literal_eval(text.strip().replace("−", "-"))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        raise InputError(
            f"{flag} takes numbers with commas between, and brackets for rows, not {text!r}."
        ) from None


_READERS: dict[str, Callable[[Any], Any]] = {
    "budgets": budgets_of,
    "baseline": _baseline,
    "action_bounds": partial(_numbers, flag="--action-bounds"),
    "outcome_range": partial(number_list, "--range", size=2),
    "feature_names": lambda text: [name.strip() for name in text.split(",")],
    "starts": load_starts,
    "train": partial(load_object, flag="--train"),
    "outcome": partial(load_name_or_object, flag="--outcome"),
    "warm_up_policy": partial(load_object, flag="--warm-up-policy"),
    "constraints": lambda text: {} if text.strip().lower() == "none" else load_object(text, "--constraints"),
    "reference": load_reference,
}


def _apply(context: typer.Context, file: Path | None) -> None:
    if file is None:
        return
    parameters = {flag.name or "": flag for flag in context.command.params if flag.name != "config"}
    by_flag = {flag.opts[0].lstrip("-"): name for name, flag in parameters.items()}
    defaults: dict[str, Any] = {}
    for key, value in _settings(file, context):
        name = by_flag.get(key, key.replace("-", "_"))
        if name not in parameters:
            near = get_close_matches(name, parameters, 1)
            hint = f" Did you mean {near[0].replace('_', '-')}?" if near else ""
            raise InputError(f"{file}: `wmaudit {context.info_name}` has no setting {key!r}.{hint}")
        if parameters[name].multiple or parameters[name].nargs == -1:
            defaults[name] = list(map(_typed, value if isinstance(value, list) else [value]))
        else:
            defaults[name] = _typed(value)
    context.default_map = defaults


_OPTION = typer.Option(
    metavar="FILE.toml", is_eager=True, callback=_apply, help="Read settings from here. Flags override them."
)
CONFIG = Parameter("config", Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[Path | None, _OPTION])


def _settings(file: Path, context: typer.Context) -> list[tuple[str, Any]]:
    """Return the file's settings for every command, and then those in this command's own table."""
    try:
        if file.stat().st_size > _MOST_BYTES:
            raise ValueError(f"it has over {_MOST_BYTES:,} bytes")
        document = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {file} as UTF-8 TOML: {error}") from None
    if "tool" in document or file.name == "pyproject.toml":
        tools = document.get("tool")
        document = tools.get("wmaudit") if isinstance(tools, dict) else None  # type: ignore[assignment]
        if not isinstance(document, dict):
            raise InputError(f"{file} has no table [tool.wmaudit].")
    tables = {key: value for key, value in document.items() if isinstance(value, dict)}
    commands = list(getattr(context.find_root().command, "commands", ()))
    for key in tables.keys() - set(commands):
        raise InputError(f"{file} has the table [{key}], which is no command. They are {listing(commands)}.")
    common = [(key, value) for key, value in document.items() if key not in tables]
    settings = common + list(tables.get(context.info_name or "", {}).items())
    if not settings:
        raise InputError(f"{file} has no settings for `wmaudit {context.info_name}`.")
    return settings


def _typed(value: Any) -> str:
    """Return a value as it would be typed after the flag, so that it is checked in the same way."""
    if isinstance(value, list):
        is_one_number = len(value) == 1 and not isinstance(value[0], str)
        return f"{value[0]}," if is_one_number else ",".join(map(str, value))
    return str(value)
