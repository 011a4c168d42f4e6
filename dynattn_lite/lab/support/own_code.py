"""A hash of a user's own objects: their classes, and every function and value that their methods can reach.

It reads what is loaded, not a source file, so it serves a notebook's cell too. Libraries count by name alone.
"""

import copyreg
import dis
import hashlib
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cached_property
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch

from .keys import Identified, is_ours

_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


def hash_of(value: Any, classes: Iterable[type]) -> str:
    """The packages of `classes` are read through, even if they are installed among the libraries."""
    mine = (base for kind in classes if any(map(is_ours, kind.__mro__)) for base in kind.__mro__)
    return _Reader({each.__module__.partition(".")[0] for each in mine} - sys.stdlib_module_names).hash(value)[:12]


class _Reader:
    def __init__(self, packages: set[str]) -> None:
        self._packages = packages
        self._seen: dict[int, tuple[Any, str]] = {}  # holds each object, so that no other takes its id

    def hash(self, value: Any) -> str:
        if value is None or value is ... or type(value) in (bool, int, float, complex, str):
            return repr(value)
        if type(value) is bytes:
            return hashlib.sha256(value).hexdigest()
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "cycle"
            parts = [type(value).__name__, *map(self.hash, self._parts(value))]
            self._seen[id(value)] = value, hashlib.sha256(ascii(parts).encode()).hexdigest()
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> Iterable[Any]:
        if type(value) in (tuple, list):
            return list(value)
        if type(value) is dict:
            return list(value.items())
        if isinstance(value, set | frozenset):
            return sorted(map(self.hash, value))
        if isinstance(value, torch.Tensor):
            dense = value.detach().cpu().to_dense().contiguous().flatten()
            return str(value.dtype), tuple(value.shape), dense.view(torch.uint8).numpy().tobytes()
        if isinstance(value, ModuleType):
            return [value.__name__]
        if isinstance(value, CodeType):  # without its file and its line numbers
            arguments = value.co_argcount, value.co_kwonlyargcount, value.co_varnames, value.co_freevars
            return value.co_code, value.co_consts, value.co_names, value.co_exceptiontable, arguments
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, property):
            return value.fget, value.fset
        if isinstance(value, cached_property):
            return [value.func]
        if isinstance(value, MethodType | staticmethod | classmethod):
            return value.__func__, getattr(value, "__self__", None)
        if "__wrapped__" in (state := getattr(value, "__dict__", {})):  # a decorator's object, such as a cache
            return type(value), state["__wrapped__"], [each for each in state.items() if each[0][:2] != "__"]
        return self._instance(value)

    def _instance(self, value: Any) -> Iterable[Any]:
        if is_dataclass(value) and any(map(is_ours, type(value).__mro__)):
            state = getattr(value, "__dict__", {}) | {each.name: getattr(value, each.name) for each in fields(value)}
            state |= {each.name: None for each in fields(value) if not each.metadata.get("keyed", True)}
            if isinstance(value, Identified):
                state |= value.stand_ins() | {"_identity": None, "n": None}
            return type(value), sorted(state.items())
        try:
            reduce: Any = copyreg.dispatch_table.get(type(value))
            reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception:  # a lock, an open file, or whatever else cannot be copied
            return type(value), getattr(value, "__dict__", None)
        return [reduced] if isinstance(reduced, str) else [list(x) if isinstance(x, Iterator) else x for x in reduced]

    def _class(self, kind: type) -> Iterable[Any]:
        if not self._is_users(kind.__module__):
            return [kind.__qualname__]
        members = {
            name: member
            for name, member in vars(kind).items()
            if name != "_abc_impl" and (not name.startswith("__") or isinstance(member, FunctionType | staticmethod))
        }
        return kind.__name__, kind.__bases__, sorted(members.items())

    def _function(self, function: FunctionType) -> Iterator[Any]:
        code, scope = function.__code__, function.__globals__
        users = self._is_users(scope.get("__name__") or "__main__")
        if code.co_qualname.startswith("__create_fn__"):  # written by dataclass, from fields that count anyway
            return
        yield code if users else code.co_qualname
        if users or "<locals>" in code.co_qualname:  # a library's decorator holds the user's function
            for cell in function.__closure__ or ():
                with suppress(ValueError):  # not yet assigned
                    yield cell.cell_contents
                    yield from self._attributes(cell.cell_contents, code)
        if users:
            yield function.__defaults__, function.__kwdefaults__, vars(function)
            for each in self._globals(code, scope):
                yield each
                yield from self._attributes(each, code)

    def _globals(self, code: CodeType, scope: dict[str, Any]) -> Iterator[Any]:
        for inner in _nested(code):
            steps = [step for step in dis.get_instructions(inner) if step.opname != "EXTENDED_ARG"]
            for at, step in enumerate(steps):
                if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in scope:
                    yield scope[step.argval]
                elif step.opname == "IMPORT_NAME":
                    with suppress(ImportError):
                        name = "." * steps[at - 2].argval + step.argval
                        name = importlib.util.resolve_name(name, scope.get("__package__"))
                        if self._is_users(name):
                            yield importlib.__import__(name, fromlist=steps[at - 1].argval)

    def _attributes(self, module: Any, code: CodeType, within: tuple[ModuleType, ...] = ()) -> Iterator[Any]:
        """What the code may take from a module of the user's."""
        if isinstance(module, ModuleType) and module not in within and self._is_users(module.__name__):
            for name in sorted({name for inner in _nested(code) for name in inner.co_names} & vars(module).keys()):
                if not name.startswith("__"):
                    yield vars(module)[name]
                    yield from self._attributes(vars(module)[name], code, (*within, module))

    def _is_users(self, module: str) -> bool:
        package = module.partition(".")[0]
        if package == "dynattn_lite":
            return False
        if package in self._packages or package == "__main__":
            return True
        spec = sys.modules[package].__spec__ if package in sys.modules else importlib.util.find_spec(package)
        place = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))
        return not place or not (place in ("built-in", "frozen") or place.startswith(_LIBRARIES))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
