"""Everything that one call of `defend` puts on a model, and takes off again."""

import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook
from transformers import PreTrainedModel

from .backbones import Backbone, is_peft_model
from .hooks import Target
from .interception import drop_in_head, interceptor_for, switch_of
from .plan import Plan
from .refusals import UnsupportedModelError
from .switching import Switch, lock
from .tokens import virtual_tokens
from .wrapping import Wrapper

Saver = Callable[[nn.Module], Wrapper]  # makes a model's ``save_pretrained`` save the defences too


class _OuterWrapper(Wrapper):
    """It has its own ``__call__``, because torch.compile gives up on a function that it must recompile too often."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        around = self.around
        return self._inner(*args, **kwargs) if around is None else around(self._inner, *args, **kwargs)


class Installation(Switch):
    """The wrappers of one defended model."""

    def __init__(self, target: Target, backbones: list[Backbone], plans: list[Plan], saver: Saver) -> None:
        super().__init__(plans)
        self.defences = target.defences
        self._saver = saver
        self._interceptors = {plan: interceptor_for(plan.backbone) for plan in plans}
        self._forward_wrappers = _head_dropouts(target.model, backbones, plans)
        # A call that runs two backbones, or a head's dropout, must hold the defence from one to the next.
        self._has_several_parts = len(plans) > 1 or bool(self._forward_wrappers)
        self._save_warning = Wrapper(target.model, _warn_if_saved_as_a_part, "state_dict")
        self._save_wrappers = [self._save_warning]

        stacks = {backbone.module for backbone in backbones}
        for module in target.model.modules():
            is_model = module is target.model or isinstance(module, PreTrainedModel) or is_peft_model(module)
            can_save = hasattr(type(module), "save_pretrained")
            if not (is_model or can_save) or not stacks.issubset(module.modules()):
                continue
            if can_save:
                self._save_wrappers.append(saver(module))
            if self._has_several_parts and module not in stacks:
                self._forward_wrappers.append(_OuterWrapper(module, self.run))

    def install(self) -> None:
        """Call it with the lock held."""
        _watch_for_adapters()
        try:
            for plan, interceptor in self._interceptors.items():
                interceptor.acquire(plan)
            for wrapper in self._forward_wrappers + self._save_wrappers:
                wrapper.install()
            self.switch_on()
            for interceptor in self._interceptors.values():
                interceptor.switch = self
        except BaseException:
            self.remove()
            raise

    def remove(self) -> None:
        with lock:
            for interceptor in self._interceptors.values():
                if interceptor.switch is self:
                    interceptor.switch = None
            for wrapper in self._save_wrappers:
                wrapper.remove()
            self.switch_off()

    def unwrap(self) -> None:
        for wrapper in self._forward_wrappers:
            wrapper.remove()
        for plan, interceptor in self._interceptors.items():
            interceptor.release(plan)

    def extend_to(self, peft_model: nn.Module) -> None:
        """Treat a peft model that was built around the defended model as if it had been given to `defend`."""
        for plan in self.plans.values():
            if any(virtual_tokens(plan.peft_model)):
                raise UnsupportedModelError(
                    "the defended model already has a tuned prompt or prefix, and the defence could not tell "
                    "which adapter is calling: remove the defence, add the adapter, and defend the new model"
                )
            plan.peft_model = peft_model
        self._save_warning.remove()
        self._save_wrappers.append(self._saver(peft_model))
        self._save_wrappers[-1].install()
        if self._has_several_parts:
            self._forward_wrappers.append(_OuterWrapper(peft_model, self.run))
            self._forward_wrappers[-1].install()


def installations_on(model: nn.Module) -> list[Installation]:
    """Each defence that is on the model, or on a model within it."""
    switches = dict.fromkeys(map(switch_of, model.modules()))  # an encoder and its decoder share one
    return [switch for switch in switches if isinstance(switch, Installation)]


def _head_dropouts(model: nn.Module, backbones: list[Backbone], plans: list[Plan]) -> list[Wrapper]:
    """Wrappers for the dropout modules outside every backbone, if the last backbone has defensive dropout."""
    last = plans[-1]
    if last.backbone is not backbones[-1] or "at_dropout" not in last.hooks:
        return []
    inside = {module for backbone in backbones for module in backbone.module.modules()}
    heads = [module for module in model.modules() if isinstance(module, nn.Dropout) and module not in inside]
    return [Wrapper(module, partial(drop_in_head, last.mark)) for module in heads]


def _warn_if_saved_as_a_part(state_dict: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("prefix"):  # only a module around this one passes a prefix
        message = "only a part of this model was defended, so saving it leaves the defence out: defend the whole model"
        warnings.warn(message, stacklevel=2)
    return state_dict(*args, **kwargs)


@cache
def _watch_for_adapters() -> None:
    """peft leaves no sign on a model that it wraps, so torch is asked, once, to report new parent modules."""
    register_module_module_registration_hook(_on_new_parent)


def _on_new_parent(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    if name == "base_model" and child is not None and is_peft_model(parent):
        with lock:
            for installation in installations_on(child):
                installation.extend_to(parent)
