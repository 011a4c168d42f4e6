"""An information bottleneck in place of a classifier's last layer.

The mean of the code is linear in the pooled vector, so a trained head folds into a stock classifier.
Only the noise needs weights of its own, and a model without them is the static copy that an attacker might hold.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn.functional import softplus

from ...engine.draws import KeySource, normal


class Noise(nn.Module):
    """What a sample of the code adds to the logits of its mean."""

    def __init__(self, features: int, width: int, classes: int) -> None:
        super().__init__()
        self.deviation = nn.Linear(features, width)
        self.reader = nn.Linear(width, classes, bias=False)

    def forward(self, pooled: Tensor, draws: Tensor) -> Any:
        return self.reader(softplus(self.deviation(pooled)) * draws.to(pooled))


class Head(nn.Module):
    """The head during training. `divergence` is the last batch's mean KL divergence from a standard normal."""

    def __init__(self, features: int, width: int, classes: int) -> None:
        super().__init__()
        self.mean = nn.Linear(features, width)
        self.noise = Noise(features, width, classes)
        self.bias = nn.Parameter(torch.zeros(classes))
        self.divergence = torch.zeros(())

    def forward(self, pooled: Tensor) -> Any:
        mean = self.mean(pooled).float()
        deviation = softplus(self.noise.deviation(pooled).float())
        self.divergence = ((mean**2 + deviation**2 - 1) / 2 - deviation.log()).mean()
        return self.noise.reader(mean + deviation * torch.randn_like(mean)) + self.bias


def insert(model: Any, width: int) -> Head:
    last = getattr(model, "classifier", None)
    if not isinstance(last, nn.Linear):
        raise ValueError(f"a bottleneck needs a one-layer head, as BERT has and {model.config.model_type} has not")
    head = model.classifier = Head(last.in_features, width, last.out_features)
    return head


@torch.no_grad()
def fold(model: Any) -> None:
    """Make the trained model a stock one again, which carries its noise on the side."""
    head = model.classifier
    reader = head.noise.reader.weight
    model.classifier = nn.Linear(head.mean.in_features, len(reader))
    model.classifier.weight.copy_(reader @ head.mean.weight)
    model.classifier.bias.copy_(reader @ head.mean.bias + head.bias)
    model.noise = head.noise


def load_noise(model: Any, folder: Path) -> None:
    """Read the weights that a stock class passes over, if the model has any."""
    noise: dict[str, Tensor] = {}
    for file in folder.glob("model*.safetensors"):
        with safe_open(file, "pt") as saved:
            for name in saved.keys():  # noqa: SIM118  (not a dictionary)
                if name.startswith("noise."):
                    noise[name.removeprefix("noise.")] = saved.get_tensor(name)
    if noise:
        model.noise = Noise(model.classifier.in_features, len(noise["deviation.bias"]), model.config.num_labels)
        model.noise.load_state_dict(noise)


@contextmanager
def sampling(model: Any) -> Iterator[None]:
    """Read a sample of the code. Like the other defences' draws, a text's ignores the rest of its batch."""
    noise = getattr(model, "noise", None)
    if not isinstance(noise, Noise):
        raise ValueError("Sampling needs a victim that was trained with a Bottleneck")
    source = KeySource(None)

    def add_noise(_module: Any, inputs: tuple[Tensor], logits: Tensor) -> Any:
        keys = source.keys(len(logits), logits.device)
        return logits + noise(inputs[0], normal(keys, noise.deviation.out_features))

    with model.classifier.register_forward_hook(add_noise):
        yield
