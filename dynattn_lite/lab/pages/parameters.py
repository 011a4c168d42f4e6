"""A running chapter's parameters, checked where papermill checks nothing."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..data.sources import SOURCES
from ..support.validation import check_name

_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_INJECTED = "# Parameters\n"  # how papermill's cell begins


def checked(variables: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Each parameter's value among a notebook's variables."""
    _check_names(variables.get("In", ()), defaults)
    values = {name: variables.get(name, default) for name, default in defaults.items()}
    return values | {name: _truth(name, values[name]) for name, each in defaults.items() if isinstance(each, bool)}


def _check_names(cells_run: Sequence[str], defaults: Mapping[str, Any]) -> None:
    """Papermill only warns of a name that no earlier cell has set."""
    known = list(defaults)
    for source in cells_run:
        for name in re.findall(r"^(\S+) = ", source, re.MULTILINE):
            if source.startswith(_INJECTED) and not name.startswith("PAPERMILL_"):
                check_name("parameter", name, dict.fromkeys(known))
            known.append(name)


def _truth(name: str, value: Any) -> bool:
    """Papermill passes ``false`` as a text, which Python would take for true."""
    if (truth := _TRUTHS.get(str(value).lower())) is None:
        raise ValueError(f"{name} must be true or false, not {value!r}")
    return truth


def files_among(values: Mapping[str, Any]) -> list[str]:
    """The paths in the parameters that name corpora."""
    return [name for key in ("data", "trained_on") if values.get(key) for name in names(values[key]) if _is_path(name)]


def _is_path(name: str) -> bool:
    return bool(re.search(r"[./\\]", name)) or (name.lower() not in SOURCES and Path(name).is_file())


def names(value: str | Iterable[str]) -> list[str]:
    """A list parameter, which the command line gives as words with commas between. A path stays as it is."""
    if isinstance(value, str):
        value = [value] if Path(value).expanduser().is_file() else value.split(",")
    found = [name if _is_path(name) else name.lower() for name in map(str.strip, value) if name]
    if not found:
        raise ValueError("a list parameter needs at least one name")
    return found


def numbers(value: str | float | Iterable[float], default: Sequence[float] = ()) -> list[float]:
    """A list of numbers, given as one number, as a list, or with commas between. Empty, it is the default."""
    given = value.split(",") if isinstance(value, str) else value if isinstance(value, Iterable) else [value]
    try:
        found = [float(each) for each in given if str(each).strip()] or list(map(float, default))
    except (TypeError, ValueError):
        found = []
    if not found:
        raise ValueError(f"a list of numbers needs at least one, with commas between them, not {value!r}")
    return list(dict.fromkeys(found))
