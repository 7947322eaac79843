"""`--config`: a TOML file that gives a command's flags their defaults."""

import tomllib
from difflib import get_close_matches
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any

import typer

from wmaudit.core.errors import InputError
from wmaudit.core.text import listing

_MOST_BYTES = 1_000_000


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
    """Those for every command, and then those in this command's own table."""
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
    """As it would be typed after the flag, so that it is checked in the same way."""
    if isinstance(value, list):
        is_one_number = len(value) == 1 and not isinstance(value[0], str)
        return f"{value[0]}," if is_one_number else ",".join(map(str, value))
    return str(value)
