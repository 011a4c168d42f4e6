"""ProTransformer (Hou et al., NeurIPS 2024): attention as a mean that outliers barely move."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

import torch
from torch import Tensor

from ..engine.hooks import Defence, Target, hooks_of


@dataclass(frozen=True)
class ProTransformer(Defence):
    """A rival with no randomness (Hou et al., NeurIPS 2024): each head takes a robust mean of its values.

    Starting from a head's usual output z, each step weighs a value v by max(1 / (‖z − v‖ + ε) − 1/γ, ε), multiplies
    the attention by those weights, and takes the normalised mean again. It combines with neither dynamic attention
    nor dropout.

    Args:
        gamma: Values farther than about this from the mean are all but ignored.
        steps: How many times the mean is reweighted.
        epsilon: Added to each distance, and the least weight that a value keeps.
        decoder: In an encoder-decoder model, also defend the decoder's self-attention.

    >>> with defend(model, ProTransformer(gamma=6)):
    ...     logits = model(**batch).logits
    """

    gamma: float = 4.0
    steps: int = 3
    epsilon: float = 0.01
    decoder: bool = False

    def __post_init__(self) -> None:
        for name in ("gamma", "epsilon"):
            value = getattr(self, name)
            if not isinstance(value, Real) or not 0 < float(value) < math.inf:
                raise ValueError(f"{name} must be a number above 0, not {value!r}")
            object.__setattr__(self, name, float(value))
        if not isinstance(self.steps, Integral) or self.steps < 1:
            raise ValueError(f"steps must be a whole number of 1 or more, not {self.steps!r}")
        if 1 / self.epsilon - 1 / self.gamma <= self.epsilon:
            raise ValueError(f"gamma={self.gamma} with epsilon={self.epsilon} would weigh every value the same")

    def check(self, target: Target) -> None:
        for defence in target.defences:
            hooks = hooks_of(defence)
            if "weigh_keys" in hooks or "at_dropout" in hooks:
                raise ValueError("ProTransformer renormalises attention, which would undo dynamic attention or dropout")

    def mix_values(self, maps: Tensor, values: Tensor) -> Tensor:
        """Each step turns attention away from values far from the last mean."""
        with torch.autocast(values.device.type, enabled=False):  # distances cancel badly in half precision
            attention, points = maps.float(), values.float()
            mean = attention @ points
            for _ in range(self.steps):
                nearness = (torch.cdist(mean, points) + self.epsilon).reciprocal() - 1 / self.gamma
                weights = attention * nearness.clamp(min=self.epsilon)
                mean = weights @ points / weights.sum(-1, keepdim=True).clamp(min=1e-12)
        return mean.to(values.dtype)
