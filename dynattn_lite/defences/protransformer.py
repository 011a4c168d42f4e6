"""ProTransformer's equations (Hou et al., NeurIPS 2024): attention as a mean that outliers barely move."""

import torch
from torch import Tensor

from . import ProTransformer


def robust_mean(maps: Tensor, values: Tensor, defence: ProTransformer) -> Tensor:
    """Stands in for ``maps @ values``. Each step turns attention away from values far from the last mean."""
    with torch.autocast(values.device.type, enabled=False):  # distances cancel badly in half precision
        attention, points = maps.float(), values.float()
        mean = attention @ points
        for _ in range(defence.steps):
            nearness = (torch.cdist(mean, points) + defence.epsilon).reciprocal() - 1 / defence.gamma
            weights = attention * nearness.clamp(min=defence.epsilon)
            mean = weights @ points / weights.sum(-1, keepdim=True).clamp(min=1e-12)
    return mean.to(values.dtype)
