"""Stepping into a backbone without changing its code.

The backbone's ``forward`` is wrapped to begin a `Pass`, and each attention module's to run under that pass.
"""

import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

from .backbones import Backbone
from .decoding import keep_factors
from .forward_pass import Pass
from .hooks import Site
from .plan import Plan
from .refusals import UnsupportedModelError, refuse_strict_export, refuse_tracing
from .switching import Switch, held_switch, lock
from .wrapping import Wrapper

# A defence belongs to the model. Recordings and replacements belong to the calling thread, and are kept here.
_observers: ContextVar[tuple[Plan, ...]] = ContextVar("observers", default=())


class _ThreadState(threading.local):
    """Unlike a context variable, torch.compile can read it without breaking the graph."""

    def __init__(self) -> None:
        self.interceptor: Interceptor | None = None  # of the backbone that the thread is inside
        self.current_pass: Pass | None = None  # None if that backbone is running as stock
        self.last_dropout: tuple[weakref.ref[Plan], Site] | None = None  # for the head to go on from


_thread = _ThreadState()


class Interceptor:
    """The wrappers of one backbone, which stay for as long as any plan uses them."""

    def __init__(self, backbone: Backbone) -> None:
        self.backbone = backbone
        self.switch: Switch | None = None  # of the defence that is on
        self.plans: list[Plan] = []
        self.wrappers = [Wrapper(attention, self._run_attention) for attention in backbone.attentions]
        self.wrappers.append(Wrapper(backbone.module, self._run_backbone))

    def acquire(self, plan: Plan) -> None:
        self.plans.append(plan)
        if len(self.plans) == 1:
            for wrapper in self.wrappers:
                wrapper.install()

    def release(self, plan: Plan) -> None:
        with lock:
            if plan in self.plans:
                self.plans.remove(plan)
            if not self.plans:
                for wrapper in self.wrappers:
                    wrapper.remove()

    def _run_backbone(self, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        refuse_strict_export()
        switch = self._switch_here()
        if switch is None:
            return self._run_pass(forward, args, kwargs)
        return switch.run(self._run_pass, forward, args, kwargs)

    @torch.compiler.disable
    def _switch_here(self) -> Switch | None:
        switch = self.switch
        if switch is not None and self.backbone.is_decoder and switch.excuses_this_thread():
            return None  # its encoder ran before the defence was on
        return switch

    def _run_pass(self, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        current = self._begin(args, kwargs)
        if current is not None and "edit_inputs" in current.hooks:
            args, kwargs = (), current.batch.inputs
        outer = _thread.interceptor, _thread.current_pass
        try:
            _thread.interceptor, _thread.current_pass = self, current
            if current is None or current.site is None:
                output = forward(*args, **kwargs)
            else:
                with current:  # dropout is caught throughout the backbone, and not only in attention
                    output = forward(*args, **kwargs)
        finally:
            _thread.interceptor, _thread.current_pass = outer
        if current is not None:
            self._end(current)
        return output

    @torch.compiler.disable
    def _begin(self, args: Any, kwargs: Any) -> Pass | None:
        inputs = dict(zip(self.backbone.arguments, args, strict=False)) | kwargs
        tokens = inputs.get("input_ids")
        if tokens is None:
            tokens = inputs.get("inputs_embeds")
        plans = self._plans_here()
        if tokens is None or not plans:  # without tokens, the model itself says what is missing
            return None
        refuse_tracing(tokens)
        return Pass(plans, inputs)

    @torch.compiler.disable
    def _end(self, finished: Pass) -> None:
        if not finished.layers_run:
            raise UnsupportedModelError(f"{self.backbone.name} ran without calling its attention modules")
        keep_factors(finished.cache, finished.kept_factors, depth=self.backbone.depth, mark=finished.lead.mark)
        if finished.site is not None:
            _thread.last_dropout = weakref.ref(finished.lead), finished.site

    def _plans_here(self) -> list[Plan]:
        """The defence that this thread holds, then its own recordings and replacements."""
        module = self.backbone.module
        plans = [plan for plan in _observers.get() if plan.backbone.module is module]
        switch = held_switch(module)
        return plans if switch is None else [switch.plans[module], *plans]

    def _run_attention(self, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if _thread.interceptor is not self:
            self._check_stray_layer()
        elif _thread.current_pass is not None:
            return _thread.current_pass.run_layer(forward, args, kwargs)
        return forward(*args, **kwargs)

    @torch.compiler.disable
    def _check_stray_layer(self) -> None:
        switch = self.switch
        if self._plans_here() or (switch is not None and not switch.excuses_this_thread()):
            raise UnsupportedModelError(
                f"a layer of {self.backbone.name} ran outside its forward pass, as gradient checkpointing makes it do; "
                "call the whole model, with checkpointing off"
            )


def interceptor_for(backbone: Backbone) -> Interceptor:
    """The backbone's interceptor, or a new one if it has none. Call it with the lock held."""
    return _find_interceptor(backbone.module) or Interceptor(backbone)


def switch_of(module: nn.Module) -> Switch | None:
    """The switch of the defence that is on, if the module is a defended backbone."""
    interceptor = _find_interceptor(module)
    return interceptor.switch if interceptor else None


@contextmanager
def observing(plans: list[Plan]) -> Iterator[None]:
    """Apply recordings or replacements to this thread's calls."""
    with ExitStack() as cleanup:
        with lock:
            for plan in plans:
                interceptor = interceptor_for(plan.backbone)
                cleanup.callback(interceptor.release, plan)
                interceptor.acquire(plan)
        token = _observers.set((*_observers.get(), *plans))
        cleanup.callback(_observers.reset, token)
        yield


@torch.compiler.disable
def drop_in_head(mark: str, forward: Callable[..., Tensor], x: Tensor) -> Tensor:
    """A classifier's own dropout, which runs after the backbone and goes on with the draws of that pass.

    It knows its plan by `mark` alone, because peft copies a head, and would copy the whole model with a plan.
    """
    if _thread.last_dropout is None:
        return forward(x)
    plan_reference, site = _thread.last_dropout
    plan = plan_reference()
    if plan is None or plan.mark != mark:
        return forward(x)
    switch = held_switch(plan.backbone.module) or switch_of(plan.backbone.module)
    if switch is None or plan not in switch.plans.values():  # that pass was of a defence that has gone
        return forward(x)
    refuse_tracing(x)
    return site.next().drop(x)


def _find_interceptor(module: nn.Module) -> Interceptor | None:
    forward = vars(module).get("forward")
    while forward is not None:
        if isinstance(forward, Wrapper):
            owner = getattr(forward.around, "__self__", None)
            if isinstance(owner, Interceptor):
                return owner
        forward = getattr(forward, "__wrapped__", None)
    return None
