"""What one ``defend``, ``record_attention`` or ``replace_attention`` asks of one backbone."""

from __future__ import annotations

import secrets
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from .draws import KeySource
from .hooks import Defence
from .layer import Recording
from .tokens import SpecialTokens

if TYPE_CHECKING:
    from .backbones import Backbone


@dataclass(eq=False)
class Plan:
    backbone: Backbone
    model: nn.Module
    specials: SpecialTokens
    tokenizer: Any = None
    source: KeySource = field(default_factory=lambda: KeySource(None))
    hooks: dict[str, Defence] = field(default_factory=dict)
    layers: dict[str, list[int]] = field(default_factory=dict)  # where each hook applies
    keeps_factors: bool = False  # of a prompt, in the cache
    recording: tuple[Recording, bool] | None = None
    replacements: dict[int, Tensor] = field(default_factory=dict)
    mark: str = field(default_factory=secrets.token_hex)  # names it without holding the model, in copies too


# A defence belongs to the model. Recordings and replacements belong to the calling thread.
observers: ContextVar[tuple[Plan, ...]] = ContextVar("observers", default=())
