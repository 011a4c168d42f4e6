"""Wrapping and unwrapping a model that other threads may be calling.

A call that began on an unwrapped model has left no trace but its stack frames. So a switch looks
through each thread's stack, and leaves a note in the outermost frame of every call under way: the
defence that the call keeps. The note ends with the frame, and a switch never waits for a call.
"""

import gc
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import CodeType, FrameType, MethodType
from typing import Any

from torch import nn

lock = threading.RLock()  # held for a switch, and for a look at its result
_CALLS = ("__call__", "_call_impl", "forward", "generate")
_NOTES = "<dynattn_lite>"  # no variable can have this name


class Wrapper:
    """Stands in for a module's method. It is no closure, so a deep copy wraps the copied module."""

    def __init__(self, module: nn.Module, around: Callable[..., Any], name: str = "forward") -> None:
        self.module, self.name = module, name
        self.around: Callable[..., Any] | None = around
        self.previous: Callable[..., Any] | None = None

    @property
    def __wrapped__(self) -> Callable[..., Any]:  # peft and generate() read the signature
        return self.previous or MethodType(getattr(type(self.module), self.name), self.module)

    @property
    def __code__(self) -> CodeType:  # torch.export reads it before the call that refuses it
        return getattr(type(self.module), self.name).__code__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if (around := self.around) is None:
            return self._inner(*args, **kwargs)
        return around(self._inner, *args, **kwargs)

    def _inner(self, *args: Any, **kwargs: Any) -> Any:
        if self.previous is not None:
            return self.previous(*args, **kwargs)
        return getattr(type(self.module), self.name)(self.module, *args, **kwargs)  # torch.compile cannot bind a method

    def install(self) -> None:
        self.previous = vars(self.module).get(self.name)  # accelerate sets one
        vars(self.module)[self.name] = self

    def remove(self) -> None:
        self.around = None  # if another library has wrapped this one, it stays and passes calls on
        holder, name = vars(self.module), self.name
        while isinstance(above := holder.get(name), Wrapper) and above is not self:
            holder, name = vars(above), "previous"
        if above is self and name == self.name and self.previous is None:
            del holder[name]
        elif above is self:
            holder[name] = self.previous


@contextmanager
def _without_collections() -> Iterator[None]:
    """In Python 3.11, a collection can let another thread free the very frame that is being read."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_without_collections()
def note_in_calls(model: nn.Module, notes: Mapping[Any, Any]) -> None:
    """Leave notes in each call of the model that is under way. A call keeps its first note for a key."""
    modules = {id(module) for module in model.modules()}
    for thread, frames in _calls_by_thread().items():
        own = notes
        for frame in frames:
            owner = frame.f_locals.get("self")
            if id(owner.module if isinstance(owner, Wrapper) else owner) not in modules:
                continue
            kept = frame.f_locals.setdefault(_NOTES, {})
            if thread != threading.get_ident() or frame.f_globals["__name__"].startswith(("transformers", __name__)):
                kept.update({**own, **kept})
                break
            # A user's own forward may be making this switch, for what it calls next. So the notes move inward.
            own = {key: kept.pop(key, note) for key, note in own.items()}


def noted(key: Any, default: Any) -> Any:
    """The note that a switch left in this thread's call."""
    for frame in _calls(sys._getframe(1)):
        if key in (kept := frame.f_locals.get(_NOTES, ())):
            return kept[key]
    return default


def callers() -> list[nn.Module]:
    """The modules that this thread is inside, outermost first."""
    owners = [frame.f_locals.get("self") for frame in _calls(sys._getframe(1))]
    return [owner for owner in owners if isinstance(owner, nn.Module)]


def _calls_by_thread() -> dict[int, list[FrameType]]:
    # No variable may hold its own frame: the cycle would keep the callers' frames, and their notes, alive.
    return {thread: _calls(top) for thread, top in sys._current_frames().items()}


def _calls(frame: FrameType | None) -> list[FrameType]:
    """The frames that may be a module's call, outermost first."""
    found = []
    while frame is not None:
        if frame.f_code.co_name in _CALLS:
            found.append(frame)
        frame = frame.f_back
    return found[::-1]
