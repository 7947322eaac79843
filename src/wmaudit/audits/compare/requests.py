"""Which remedies to try, from what users give: names, `name=setting,...`, or a dict of settings."""

import ast
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from wmaudit.audits.compare.remedies import REMEDIES
from wmaudit.core.errors import InputError
from wmaudit.core.text import listing

MOST_SETTINGS = 16

Requests = dict[str, list[Any] | None]  # a remedy's name -> its settings, or None for the default ones


def requests_from(given: Any) -> Requests:
    if isinstance(given, Mapping):
        pairs = [(name, _as_list(name, settings)) for name, settings in given.items()]
    elif isinstance(given, Iterable):
        pairs = [_parsed(text) for text in ([given] if isinstance(given, str) else given)]
    else:
        raise InputError(
            f"remedies must be a list of names, or a dict from names to settings, not {given!r}."
        )
    requests: Requests = {}
    for typed, settings in pairs:
        name = str(typed).strip().lower().replace("_", "-").replace("randomize", "randomise")
        if name not in REMEDIES:
            several = " For several, give a list, or repeat --remedy." if "," in name else ""
            raise InputError(
                f"There is no remedy {typed!r}. They are {listing(list(REMEDIES), len(REMEDIES))}.{several}"
            )
        if name in requests:
            raise InputError(
                f"The remedy {name} is given twice. List its settings together, as in {name}=A,B."
            )
        if settings is not None and not 1 <= len(settings) <= MOST_SETTINGS:
            raise InputError(
                f"Give the remedy {name} from 1 to {MOST_SETTINGS} settings, not {len(settings)}."
            )
        requests[name] = settings
    if not requests:
        raise InputError("Give at least one remedy, or leave remedies out to try all that apply.")
    return requests


def _as_list(name: object, settings: Any) -> list[Any] | None:
    if settings is None:
        return None
    if isinstance(settings, np.ndarray):
        settings = settings.tolist()
    if (
        name == "limit"
        and isinstance(settings, tuple)
        and len(settings) == 2
        and isinstance(settings[0], Real)
    ):
        raise InputError(
            f"limit: {settings} could be one box or two shares of it. Write [{settings}] for the box, or "
            f"{list(settings)} for the shares."
        )
    return list(settings) if isinstance(settings, list | tuple | range) else [settings]


def _parsed(text: Any) -> tuple[str, list[Any] | None]:
    if not isinstance(text, str):
        raise InputError(f"A remedy is given by its name, such as 'replan' or 'replan=5,10', not {text!r}.")
    name, equals, settings = text.partition("=")
    if not equals:
        return name, None
    try:
        ends = [[ast.literal_eval(end.strip()) for end in word.split(":")] for word in settings.split(",")]
    except (ValueError, SyntaxError):
        raise InputError(
            f"A remedy's settings are numbers with commas between, as in replan=5,10 or limit=-0.5:0.5, "
            f"not {text!r}."
        ) from None
    return name, [setting[0] if len(setting) == 1 else tuple(setting) for setting in ends]
