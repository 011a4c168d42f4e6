"""Stable names for settings, texts and files. Stored records depend on every detail here."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import Field, fields, is_dataclass
from functools import cache, cached_property
from numbers import Integral
from pathlib import Path
from typing import Any

from . import format_1, own_classes
from .own_classes import is_ours

_SCALARS = (str, int, float, type(None), Integral)
_SEQUENCES = (tuple, list)


class Identified:
    """Settings whose key also holds what can change under their names: a folder's content, and a user's own classes.

    Both are read once and travel with the object, so that a key holds still until `refresh`, in any worker.
    """

    def stand_ins(self) -> dict[str, str]:
        """What the key holds in place of these fields."""
        return {}

    @cached_property
    def _identity(self) -> tuple[dict[str, str], str | None]:
        """The stand-ins, and a hash of whatever in these settings is the user's own."""
        own = [_own_state(part) for part in parts(self) if not _is_built_in(part)]
        return self.stand_ins(), digest(own) if own else None


def refresh(*settings: Any) -> None:
    """Have the next keys of these settings read folders and users' classes anew."""
    for part in parts(settings):
        if isinstance(part, Identified):
            vars(part).pop("_identity", None)


def parts(value: Any) -> Iterator[Any]:
    """The value, and all that its key describes."""
    yield value
    if isinstance(value, _SEQUENCES):
        for item in value:
            yield from parts(item)
    elif is_dataclass(type(value)):
        for field in keyed_fields(type(value)):
            yield from parts(getattr(value, field.name))


def keyed_fields(kind: type) -> list[Field[Any]]:
    return [field for field in fields(kind) if field.metadata.get("keyed", True)]


def stored_name(kind: type) -> str:
    """A class's name in keys and in the names of files."""
    return format_1.RENAMED.get(kind.__name__, kind.__name__) if is_ours(kind) else kind.__name__


def revisions(value: Any) -> dict[str, str]:
    """The built-in classes in it whose ``revision`` has been raised from 1, because what they compute has changed."""
    raised = {}
    for kind in set(map(type, parts(value))):
        for base in kind.__mro__:
            if is_ours(base) and vars(base).get("revision", 1) > 1:
                raised[f"revision {stored_name(base)}"] = str(vars(base)["revision"])
    return raised


def users_classes(value: Any) -> list[type]:
    """The classes of settings in it that a user has written."""
    kinds = dict.fromkeys(map(type, parts(value)))
    return [kind for kind in kinds if _is_users_class(kind)]


def describe(value: Any, *, code: bool = True, defaults: bool = False) -> Any:
    """Settings as JSON.

    Args:
        value: Settings, a plain value, or a sequence of them.
        code: Include the hash of a user's own classes. Seeds go without it, so that an edit keeps the draws.
        defaults: Include the fields that a key leaves out because they have format 1's default.
    """
    if isinstance(value, _SEQUENCES):
        return [describe(item, code=code, defaults=defaults) for item in value]
    if isinstance(value, Integral) and not isinstance(value, bool):
        return int(value)
    if not is_dataclass(type(value)):
        return value

    described = {"kind": stored_name(type(value))}
    frozen = _frozen_defaults(type(value))
    for field in keyed_fields(type(value)):
        setting = getattr(value, field.name)
        as_json = _describe_field(setting, code, defaults)
        if field.name in frozen:
            is_default = as_json == frozen[field.name]
        else:  # a user's field cannot alias, because "own code" holds its value
            is_default = _is_describable(setting) and setting == field.default
        if defaults or not is_default:
            described[field.name] = as_json
    if isinstance(value, Identified):
        stand_ins, own_code = value._identity
        described |= stand_ins
        if code and own_code:
            described["own code"] = own_code
    return described


def _describe_field(value: Any, code: bool, defaults: bool) -> Any:
    if value is None or isinstance(value, str | float | bool):
        return value
    if isinstance(value, _SEQUENCES):
        return [_describe_field(item, code, defaults) for item in value]
    if _is_describable(value):
        return describe(value, code=code, defaults=defaults)
    return {"kind": type(value).__name__}  # JSON cannot hold it, so it counts under "own code"


def _frozen_defaults(kind: type) -> dict[str, Any]:
    """Format 1's defaults for a class of ours, or for the fields that a user's class inherits unchanged from one."""
    if is_ours(kind):
        return format_1.DEFAULTS.get(stored_name(kind), {})
    parent = next(filter(is_ours, kind.__mro__), None)
    if parent is None or not is_dataclass(parent):
        return {}
    inherited = {field.name for field in fields(kind) if field in fields(parent)}
    return {name: value for name, value in _frozen_defaults(parent).items() if name in inherited}


def _own_state(value: Any) -> Any:
    """A user's object as JSON. What JSON cannot hold, such as a function or a tensor, counts as this very object."""
    if isinstance(value, _SEQUENCES):
        return [_own_state(item) for item in value]
    if isinstance(value, dict):
        return ["dict", _own_state(list(value.items()))]
    if isinstance(value, set | frozenset):
        return ["set", sorted(digest(_own_state(item)) for item in value)]
    if _is_users_class(type(value)):
        return [own_classes.version(type(value)), _own_state(_attributes(value))]
    if _is_describable(value):
        return describe(value)
    return own_classes.token_for(value)


def _attributes(value: Any) -> dict[str, Any]:
    """An object's keyed fields, and whatever else it has stored, apart from cached properties."""
    attributes = {}
    for name, attribute in getattr(value, "__dict__", {}).items():
        if not isinstance(getattr(type(value), name, None), cached_property):
            attributes[name] = attribute
    if isinstance(value, Identified):
        attributes.pop("n", None)  # a follow-up copies it from its attack, though it has no such field
    if is_dataclass(value):
        for field in fields(value):
            attributes[field.name] = getattr(value, field.name) if field.metadata.get("keyed", True) else None
    return attributes


def _is_users_class(kind: type) -> bool:
    return not is_ours(kind) and (is_dataclass(kind) or any(map(is_ours, kind.__mro__)))


def _is_describable(value: Any) -> bool:
    return isinstance(value, _SCALARS + _SEQUENCES) or is_dataclass(type(value))


def _is_built_in(value: Any) -> bool:
    return is_ours(type(value)) if is_dataclass(type(value)) else _is_describable(value)


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(describe(values), sort_keys=True).encode()).hexdigest()[:12]


def seed_from(*values: Any) -> int:
    return int(digest(*values), 16)


def fingerprint(path: Path) -> str:
    """A hash of a file, or of the files in a folder, wherever they lie."""
    total = hashlib.sha256()
    for file in files_in(path):
        about = file.stat()
        stamp = (about.st_ino, about.st_size, about.st_mtime_ns, about.st_ctime_ns)
        # Weights are hashed once. A small file can be rewritten within one tick of the clock.
        if about.st_size > 2**24:
            total.update(_hash_once(file, stamp))
        else:
            total.update(_hash(file))
    return total.hexdigest()[:12]


@cache
def _hash_once(file: Path, _stamp: tuple[int, ...]) -> bytes:
    return _hash(file)


def _hash(file: Path) -> bytes:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


def files_in(path: Path) -> list[Path]:
    """The file itself, or the files under a folder that are not hidden."""
    if path.is_file():
        return [path]
    files = []
    for file in sorted(path.rglob("*")):
        hidden = any(part.startswith(".") for part in file.relative_to(path).parts)
        if file.is_file() and not hidden:
            files.append(file)
    return files
