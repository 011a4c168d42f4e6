"""How long the records of a user's own class stay valid.

The lab does not read a user's code, so it cannot tell whether the code has been edited. A class that states a
``revision`` is taken at its word. Any other class counts as new in each process, and whenever it is defined again.
"""

import secrets
from inspect import isfunction
from typing import Any

_tokens: dict[int, tuple[Any, str]] = {}  # holds on to each object, so that no other gets its id


def is_ours(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "dynattn_lite"


def states_revision(kind: type) -> bool:
    """The class itself must state it, because a parent's revision does not cover what the child adds."""
    return isinstance(vars(kind).get("revision"), int)  # a string may be a hub model's revision


def stated_revisions(kind: type) -> list[str]:
    """Such as ``["Mine 2"]``, for the class and for the user's classes that it inherits from."""
    return [f"{base.__qualname__} {vars(base)['revision']}" for base in _own_bases(kind) if states_revision(base)]


def version(kind: type) -> list[str]:
    """Stands for the class's code in a key."""
    if states_revision(kind):
        return [kind.__module__, *stated_revisions(kind)]
    tokens = [token_for(kind)]
    # Members count too, because IPython's autoreload swaps a method's code and keeps its class.
    for base in _own_bases(kind):
        for name, member in vars(base).items():
            if isfunction(member):
                tokens.append(token_for(member.__code__))
            elif not name.startswith("__"):
                tokens.append(token_for(member))
    return tokens


def token_for(value: Any) -> str:
    """A random name for this very object. No other object and no other process has the same."""
    if id(value) not in _tokens:
        _tokens[id(value)] = value, secrets.token_hex(8)
    return _tokens[id(value)][1]


def _own_bases(kind: type) -> list[type]:
    return [base for base in kind.__mro__ if base is not object and not is_ours(base)]
