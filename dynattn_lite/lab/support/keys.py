"""Stable names for settings, texts and files. Stored records depend on every detail here."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from functools import cache, cached_property
from numbers import Integral
from pathlib import Path
from typing import Any

_before_its_run: dict[str, str] = {}


class Identified:
    """Settings whose key also holds what can change under their names: a folder's content, and a user's own code.

    Both are read once and travel with the object, so that a key holds still while `current` lasts, in any worker.
    """

    def stand_ins(self) -> dict[str, str]:
        """What the key holds in place of these fields."""
        return {}

    @property
    def own_code(self) -> str | None:
        """A hash of the user's classes in it, and of their state. None if all of it is built in."""
        return self._identity[1]

    def read_code(self) -> str | None:
        """The same, read anew."""
        if not (foreign := {type(part) for part in parts(self) if not _is_built_in(part)}):
            return None
        from .own_code import hash_of

        code = hash_of(self, foreign)
        return _before_its_run.get(code, code)

    @cached_property
    def _identity(self) -> tuple[dict[str, str], str | None]:
        return self.stand_ins(), self.read_code()


@contextmanager
def current(*settings: Any) -> Iterator[None]:
    """Read folders and code anew. What the code then does to its own state, such as filling a cache, is no edit."""
    found = list({id(part): part for part in parts(settings) if isinstance(part, Identified)}.values())
    for each in found:
        vars(each).pop("_identity", None)
    codes = [(each, each.own_code) for each in found]
    try:
        yield
    finally:
        _before_its_run.update({str(each.read_code()): code for each, code in codes if code})


def parts(value: Any) -> Iterator[Any]:
    """The value, and all that its key describes."""
    yield value
    if _is_settings(value):
        value = [getattr(value, f.name) for f in fields(value) if f.metadata.get("keyed", True)]
    for item in value if isinstance(value, tuple | list) else ():
        yield from parts(item)


def revisions(value: Any) -> dict[str, str]:
    """The built-in classes in it whose ``revision`` has been raised from 1, because what they compute has changed."""
    kinds = {base for kind in set(map(type, parts(value))) for base in kind.__mro__ if is_ours(base)}
    return {f"revision {k.__name__}": str(vars(k)["revision"]) for k in kinds if vars(k).get("revision", 1) > 1}


def is_ours(kind: Any) -> bool:
    return bool(kind.__module__.partition(".")[0] == "dynattn_lite")


def describe(value: Any, code: bool = True) -> Any:
    """Settings as JSON. Fields at their default are left out, so that a new field renames nothing."""
    if _is_settings(value):
        described = {"kind": type(value).__name__}
        for f in (f for f in fields(value) if f.metadata.get("keyed", True)):
            each = getattr(value, f.name)
            if not _is_describable(each) or each != f.default:
                described[f.name] = _field(each, code)
        stand_ins, own = value._identity if isinstance(value, Identified) else ({}, None)
        return described | stand_ins | ({"own code": own} if own and code else {})
    if isinstance(value, tuple | list):
        return [describe(item, code) for item in value]
    return int(value) if isinstance(value, Integral) and not isinstance(value, bool) else value


def _field(value: Any, code: bool) -> Any:
    """What JSON cannot hold is only named here, and counts under "own code"."""
    if isinstance(value, tuple | list):
        return [_field(item, code) for item in value]
    return describe(value, code) if _is_describable(value) else {"kind": type(value).__name__}


def _is_settings(value: Any) -> bool:
    return is_dataclass(type(value))


def _is_describable(value: Any) -> bool:
    return isinstance(value, str | int | float | tuple | list | Integral | None) or _is_settings(value)


def _is_built_in(value: Any) -> bool:
    return is_ours(type(value)) if _is_settings(value) else _is_describable(value)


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
        total.update((_hash if about.st_size > 2**24 else _hash.__wrapped__)(file, stamp))
    return total.hexdigest()[:12]


@cache
def _hash(file: Path, _stamp: tuple[int, ...]) -> bytes:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


def files_in(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    visible = (f for f in path.rglob("*") if not any(part.startswith(".") for part in f.relative_to(path).parts))
    return sorted(file for file in visible if file.is_file())
