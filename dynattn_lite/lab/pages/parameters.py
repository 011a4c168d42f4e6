"""A running chapter's parameters, checked where papermill checks nothing."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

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
