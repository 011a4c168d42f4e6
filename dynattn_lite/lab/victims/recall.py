"""Keeping each class's recall through adversarial training, as measured on held-out texts.

Adversarial copies take a text's evidence away, and a model answers a text with no evidence by the class that it has
met most. Drawing the classes equally removes part of that lean. The rest remains because a rare class's few texts are
learnt by heart, so `move_threshold` takes it out after training.
"""

import math
import warnings
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..data import Text
from ..serving.models import max_tokens
from .batches import encode

_ALLOWED_LOSS = 0.05  # of a class's recall
_FALSE_ALARMS = 0.05  # at most, for a model whose every class has lost just the allowed share
_LEAST_ABOVE_CHANCE = 0.1
_SLACK = 0.02  # the recall that the commonest class gives up, to spare the rarest
_SMOOTHING = 0.1  # a text within about this share of the usual margin from the threshold counts as partly right


class Answers(NamedTuple):
    """A model's logits on some texts, and the texts' labels, among which is every class."""

    logits: Tensor
    labels: Tensor

    @property
    def n_classes(self) -> int:
        return self.logits.shape[1]

    def counts(self) -> Tensor:
        return self.labels.bincount()

    def is_right(self) -> Tensor:
        return self.logits.argmax(1) == self.labels

    def label_probabilities(self, temperature: float = 1) -> Tensor:
        """The probability that the model gives to each text's own label."""
        return (self.logits / temperature).softmax(1).gather(1, self.labels[:, None])[:, 0]

    def mean_by_class(self, values: Tensor) -> Tensor:
        return self.labels.bincount(weights=values.float()) / self.counts()

    def recall(self) -> Tensor:
        return self.mean_by_class(self.is_right())

    def margin(self) -> float:
        """The usual gap between the two highest logits."""
        first, second = self.logits.topk(2).values.T
        return max(float(self.mean_by_class(first - second).mean()), 1e-6)

    def confidence(self) -> float:
        """The mean probability of the true label, with every class counting alike. A guess gives 1 / n_classes."""
        return float(self.mean_by_class(self.label_probabilities()).mean())

    def is_trained(self) -> bool:
        """A new head has no recall to keep, though by chance it may give every text one class."""
        return self.confidence() >= 1 / self.n_classes + _LEAST_ABOVE_CHANCE


@torch.no_grad()
def answers_of(model: Any, tokenizer: Any, rows: Sequence[Text]) -> Answers:
    """The model reads one text at a time, so padding plays no part."""
    max_length = max_tokens(model, tokenizer)
    logits = [model(**encode(tokenizer, [row.text], max_length).to(model.device)).logits for row in rows]
    return Answers(torch.cat(logits).float().cpu(), torch.tensor([row.label for row in rows]))


def move_threshold(
    model: Any, tokenizer: Any, *, training: Sequence[Text], held_out: Sequence[Text], before: Answers
) -> None:
    """Add a constant to the rarer classes' logits, in the last layer, so that each class's recall is as it was."""
    linears = [module for module in model.modules() if isinstance(module, torch.nn.Linear)]
    heads = [layer for layer in linears if layer.out_features == before.n_classes and layer.weight.requires_grad]
    if not heads:
        return  # a frozen head stays so, and `check_recall` has the last word
    head, features = heads[-1], []

    def keep_features(_head: Any, inputs: tuple[Tensor]) -> None:
        features.append(inputs[0].flatten(0, -2)[-1].cpu())  # a decoder's head reads all positions, and the last counts

    with head.register_forward_pre_hook(keep_features):
        after = answers_of(model, tokenizer, held_out)
    offsets = best_offsets(before, after, rarity=_rarity(training)).to(head.weight.device)
    if head.bias is not None:
        head.bias.data += offsets
    else:
        # A decoder's head has no bias. A direction along which every text's features measure about 1 serves as one.
        constant = torch.linalg.pinv(torch.stack(features), rtol=1e-2).sum(1)
        head.weight.data += offsets[:, None] * constant.to(offsets)


def best_offsets(before: Answers, after: Answers, rarity: Tensor) -> Tensor:
    """The multiple of `rarity` that, added to the logits of `after`, brings each class's recall nearest its target."""
    if before.is_trained():
        # A rare class's few texts say little, so classes count by their number. The common class then decides,
        # and it gives up a little recall, or the rare class would bear all that training has cost.
        targets = _smooth_recall(before, before.margin()) - _SLACK * (1 - rarity)
        weights = before.counts()
    else:
        targets = weights = torch.ones(after.n_classes)

    margin = after.margin()
    sizes = margin * torch.linspace(-3, 3, 301)
    recalls = [_smooth_recall(Answers(after.logits + size * rarity, after.labels), margin) for size in sizes]
    errors = (weights * (torch.stack(recalls) - targets) ** 2).sum(1)
    return sizes[errors.argmin()] * rarity


def check_recall(before: Answers, after: Answers, classes: Sequence[str]) -> None:
    """Raise if the model now does little better than guess, or if a class has clearly lost too much recall."""
    n_classes = after.n_classes
    z = NormalDist().inv_cdf(1 - _FALSE_ALARMS / n_classes)
    _check_better_than_guessing(after, z)
    recall_before, recall_after = before.recall(), after.recall()
    for label, name in enumerate(classes):
        in_class = after.labels == label
        n = int(in_class.sum())
        if not before.is_trained():
            chance = 1 / n_classes
            if recall_after[label] + z * math.sqrt(chance * (1 - chance) / n) < chance:
                raise _ruined(f"training ended with a recall of {recall_after[label]:.0%} for {name!r}")
            continue

        # McNemar's test: only the texts whose answer has changed carry evidence.
        changes = after.is_right()[in_class].int() - before.is_right()[in_class].int()
        net_lost = -int(changes.sum())
        if net_lost - _ALLOWED_LOSS * n <= z * math.sqrt(changes.count_nonzero()):
            continue
        fall = f"the recall of {name!r} fell from {recall_before[label]:.0%} to {recall_after[label]:.0%}"
        if recall_after[label] < recall_before.mean():
            raise _ruined(f"{fall} on {n} held-out texts")
        warnings.warn(f"{fall} on {n} held-out texts, as the model no longer favours that class", stacklevel=3)


def _check_better_than_guessing(after: Answers, z: float) -> None:
    """A model that gives up on the copies answers nearly all texts alike, and would pass for a robust one."""
    # Probabilities are read, because a model that barely leans can still be right on most texts.
    probabilities = after.label_probabilities()
    means = after.mean_by_class(probabilities)
    variances = after.mean_by_class((probabilities - means[after.labels]) ** 2)
    standard_error = (variances / after.counts()).sum().sqrt() / after.n_classes
    if after.confidence() + z * standard_error < 1 / after.n_classes + _LEAST_ABOVE_CHANCE:
        raise _ruined(
            "training ended little better than a guess, "
            f"with a mean probability of {after.confidence():.0%} for the true labels of held-out texts"
        )


def _ruined(evidence: str) -> RuntimeError:
    return RuntimeError(
        f"{evidence}, so the model is left as it was: give it more texts, or another learning_rate or epochs"
    )


def _smooth_recall(answers: Answers, margin: float) -> Tensor:
    """Each class's recall, with less noise than a count of a few texts has."""
    return answers.mean_by_class(answers.label_probabilities(temperature=_SMOOTHING * margin))


def _rarity(rows: Sequence[Text]) -> Tensor:
    """From 0 for the commonest class to 1 for the rarest, by the logarithm of their sizes."""
    sizes = torch.tensor([row.label for row in rows]).bincount()
    logs = (sizes.max() / sizes).log()
    return logs / logs.max()
