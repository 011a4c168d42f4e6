"""A running chapter's parameters, checked where papermill checks nothing."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..data.sources import SOURCES
from ..support.validation import check_count, check_name

_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_INJECTED = "# Parameters\n"  # how papermill's cell begins
_ASSIGNED = re.compile(r"^(\S+) = ", re.MULTILINE)


def checked(variables: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Each parameter's value among a notebook's variables."""
    _check_names(variables.get("In", ()), defaults)
    values = {}
    for name, default in defaults.items():
        values[name] = variables.get(name, default)
        if isinstance(default, bool):
            values[name] = _truth(name, values[name])
    if "seed" in values:
        check_count("seed", values["seed"], least=0)
    return values


def _check_names(cells_run: Sequence[str], defaults: Mapping[str, Any]) -> None:
    """Papermill only warns of a name that is not in the cell of parameters, which it puts its own cell after."""
    for place, source in enumerate(cells_run):
        if not source.startswith(_INJECTED):
            continue
        known = dict.fromkeys([*defaults, *_ASSIGNED.findall(cells_run[place - 1])])
        for name in _ASSIGNED.findall(source):
            if not name.startswith("PAPERMILL_"):
                check_name("parameter", name, known)


def _truth(name: str, value: Any) -> bool:
    """Papermill passes ``false`` as a text, which Python would take for true."""
    spelling = str(value).lower()
    if spelling not in _TRUTHS:
        raise ValueError(f"{name} must be true or false, not {value!r}")
    return _TRUTHS[spelling]


def files_among(values: Mapping[str, Any]) -> list[str]:
    """The paths in the parameters that name corpora."""
    corpora = []
    for parameter in ("data", "trained_on"):
        if values.get(parameter):
            corpora += names(values[parameter])
    return list(filter(_is_path, corpora))


def _is_path(name: str) -> bool:
    return bool(re.search(r"[./\\]", name)) or (name.lower() not in SOURCES and Path(name).is_file())


def names(value: str | Iterable[str]) -> list[str]:
    """A list parameter, which the command line gives as words with commas between. A path stays as it is."""
    if isinstance(value, str):
        is_one_file = Path(value).expanduser().is_file()  # its name may hold a comma
        value = [value] if is_one_file else value.split(",")
    found = []
    for name in filter(None, map(str.strip, value)):
        found.append(name if _is_path(name) else name.lower())
    if not found:
        raise ValueError("a list parameter needs at least one name")
    return found


def numbers(value: str | float | Iterable[float], default: Sequence[float] = ()) -> list[float]:
    """A list of numbers, given as one number, as a list, or with commas between. Empty, it is the default."""
    given: Iterable[Any]
    if isinstance(value, str):
        given = filter(str.strip, value.split(","))
    elif isinstance(value, Iterable):
        given = value
    else:
        given = [value]
    problem = f"a list of numbers needs at least one, with commas between them, not {value!r}"
    try:
        found = list(map(float, list(given) or default))
    except (TypeError, ValueError):
        raise ValueError(problem) from None
    if not found:
        raise ValueError(problem)
    return list(dict.fromkeys(found))
