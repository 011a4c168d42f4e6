"""Standing in for a method of one module, without changing its class."""

from collections.abc import Callable
from types import CodeType, MethodType
from typing import Any

from torch import nn


class Wrapper:
    """Calls ``around(method, *args, **kwargs)`` in place of a module's method.

    It is an object and not a closure, so that a deep copy of the module gets a wrapper of the copy.
    """

    def __init__(self, module: nn.Module, around: Callable[..., Any], name: str = "forward") -> None:
        self.module = module
        self.name = name
        self.around: Callable[..., Any] | None = around
        self.previous: Callable[..., Any] | None = None  # an earlier wrapper, ours or another library's

    @property
    def __wrapped__(self) -> Callable[..., Any]:  # peft and generate() read the signature
        return self.previous or MethodType(getattr(type(self.module), self.name), self.module)

    @property
    def __code__(self) -> CodeType:  # torch.export reads it before the call that refuses it
        return getattr(type(self.module), self.name).__code__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        around = self.around  # read once, because another thread may remove the wrapper
        if around is None:
            return self._inner(*args, **kwargs)
        return around(self._inner, *args, **kwargs)

    def _inner(self, *args: Any, **kwargs: Any) -> Any:
        if self.previous is not None:
            return self.previous(*args, **kwargs)
        return getattr(type(self.module), self.name)(self.module, *args, **kwargs)  # torch.compile cannot bind a method

    def install(self) -> None:
        self.previous = vars(self.module).get(self.name)
        vars(self.module)[self.name] = self

    def remove(self) -> None:
        """Leave the chain of wrappers. Under another library's wrapper, this one stays and passes calls on."""
        self.around = None
        outer = vars(self.module).get(self.name)
        if outer is self:
            if self.previous is None:
                del vars(self.module)[self.name]
            else:
                vars(self.module)[self.name] = self.previous
            return
        while isinstance(outer, Wrapper):
            if outer.previous is self:
                outer.previous = self.previous
                return
            outer = outer.previous
