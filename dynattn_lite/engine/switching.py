"""Switching a defence on and off while other threads call the model.

A forward pass looks at the switch once, as it begins. If the defence is on, the thread *holds* it until the pass ends.
So switching off never waits: it stops new passes from taking hold, and the last holder removes the wrappers.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from .plan import Plan
from .refusals import refuse_strict_export

lock = threading.RLock()  # guards every switch, and all wrapping and unwrapping

# Each switch that is held, with the thread that holds it. Kept apart from the switches, so that a copy has no holders.
_holds: set[tuple["Switch", int]] = set()


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.held: dict[nn.Module, Switch] = {}  # by the module of each backbone that the switch defends


_thread = _ThreadState()


def held_switch(backbone: nn.Module) -> "Switch | None":
    """The defence of a backbone that this thread's pass began with."""
    return _thread.held.get(backbone)


class Switch(ABC):
    """The on and off of one call of `defend`."""

    def __init__(self, plans: list[Plan]) -> None:
        self.plans: dict[nn.Module, Plan] = {plan.backbone.module: plan for plan in plans}
        self.is_on = False
        self._layers_excused: dict[int | None, int] = {}  # by thread: see `excuses_this_thread`

    @abstractmethod
    def unwrap(self) -> None:
        """Called when the switch is off and no thread holds it. It may be called again."""

    def switch_on(self) -> None:
        """Call it with the lock held, once the wrappers are in place."""
        layers = sum(plan.backbone.depth for plan in self.plans.values())
        for thread in threading.enumerate():
            if thread is not threading.current_thread():
                self._layers_excused[thread.ident] = layers
        # A user's forward may be calling `defend` for what it runs next. That overrides what the thread holds.
        _thread.held = {module: switch for module, switch in _thread.held.items() if module not in self.plans}
        self.is_on = True

    def switch_off(self) -> None:
        with lock:
            self.is_on = False
            self._unwrap_if_idle()

    def excuses_this_thread(self) -> bool:
        """Whether this thread may be ending a pass that began before the switch, and so runs undefended.

        Such a pass has met no wrapper on its way in. So each thread that was running at the switch is excused for one
        pass's worth of layers, or until it begins a new pass.
        """
        thread = threading.get_ident()
        left = self._layers_excused.get(thread, 0)
        if left:
            self._layers_excused[thread] = left - 1
        return left > 0

    def run(self, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Run a forward pass, which holds the defence throughout if it is on now."""
        refuse_strict_export()
        held_before = _thread.held
        try:
            self._hold()
            return forward(*args, **kwargs)
        finally:
            self._release(held_before)

    @torch.compiler.disable
    def _hold(self) -> None:
        thread = threading.get_ident()
        with lock:
            self._layers_excused.pop(thread, None)
            # An outer module of the same call may have taken hold already, even of a defence that has since gone.
            if self.is_on and _thread.held.keys().isdisjoint(self.plans):
                _holds.add((self, thread))
                _thread.held = _thread.held | dict.fromkeys(self.plans, self)

    @torch.compiler.disable
    def _release(self, held_before: dict[nn.Module, "Switch"]) -> None:
        _thread.held = held_before
        if self not in held_before.values():
            with lock:
                _holds.discard((self, threading.get_ident()))
                self._unwrap_if_idle()

    def _unwrap_if_idle(self) -> None:
        if not self.is_on and not any(switch is self for switch, _ in _holds):
            self.unwrap()
