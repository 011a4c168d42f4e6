"""The two adversaries of training: A2T swaps words between epochs, and FreeLB moves embeddings within a batch."""

import copy
import math
import random
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from ..attacks import Recipe, apply_edits, attack_text
from ..data import Text, lexicons
from ..serving import Client, Service, speed
from ..support import hardware
from .hardening import AdversarialTraining, Bottleneck, FreeLB

_UNBOUNDED_START = 0.05  # the size of FreeLB++'s random first shift


def adversarial_texts(
    model: Any, tokenizer: Any, texts: Sequence[Text], settings: AdversarialTraining, rng: random.Random
) -> list[Text]:
    """The attack's successes on a random part of the texts, under their true labels."""
    chosen = rng.sample(texts, math.ceil(settings.share * len(texts)))
    try:
        found = _attack(_serve_copy(model, tokenizer, hardware.precision()), chosen, settings.recipe, rng=rng)
    except FloatingPointError:
        found = _attack(_serve_copy(model, tokenizer, "float32"), chosen, settings.recipe, rng=rng)
    if not found:
        name = settings.recipe.name
        warnings.warn(f"{name} failed on all {len(chosen)} training texts, so this epoch is plain", stacklevel=2)
    return found


def _serve_copy(model: Any, tokenizer: Any, precision: str) -> Service:
    frozen = copy.deepcopy(model).eval().requires_grad_(False)
    speed.skip_unread_tokens(frozen)
    speed.cast(frozen, hardware.device(), hardware.PRECISIONS[precision])
    return Service(frozen, tokenizer)


def _attack(service: Service, texts: Sequence[Text], recipe: Recipe, rng: random.Random) -> list[Text]:
    """Attack the texts that the model gets right, and return the successes."""
    lexicon = lexicons.file_of(recipe.lexicon)
    answers = service.ask([row.text for row in texts])
    right = [row for row, logits in zip(texts, answers, strict=True) if logits.argmax() == row.label]
    cases = [(row, rng.getrandbits(32)) for row in right]
    progress = tqdm(total=len(cases), desc="attacking training texts", unit="text", mininterval=5, leave=False)

    def attack_one(case: tuple[Text, int]) -> Text | None:
        (text, label), seed = case
        assert label is not None
        result = attack_text(recipe, Client(service, seed), text, label, lexicon)
        progress.update()
        return Text(apply_edits(text, result["edits"]), label) if result["outcome"] == "success" else None

    with progress, hardware.fork_rng():  # the first attack of a process loads a model, which draws from torch
        return list(filter(None, service.for_each(attack_one, cases)))


def freelb(
    loss_of: Callable[[Tensor], Tensor], attention_mask: Tensor, width: int, settings: Bottleneck | FreeLB
) -> None:
    """Add to the weights' gradients their mean over an ascent (Zhu et al., 2020).

    `loss_of` takes a shift for each embedding of the batch.
    """
    radius, start = math.inf, _UNBOUNDED_START
    if isinstance(settings, Bottleneck):
        radius = start = settings.radius
    mask = attention_mask[..., None].float()
    shift = torch.empty(*attention_mask.shape, width, device=attention_mask.device).uniform_(-1, 1) * mask
    shift *= start / (mask.sum(1, keepdim=True) * width).sqrt()
    for _ in range(settings.steps):
        (loss_of(shift.requires_grad_()) / settings.steps).backward()
        assert shift.grad is not None
        shift = shift.detach() + settings.step_size * shift.grad / _norm(shift.grad)
        shift *= (radius / _norm(shift)).clamp(max=1)


def _norm(shifts: Tensor) -> Any:
    return torch.linalg.vector_norm(shifts, dim=(1, 2), keepdim=True).clamp(min=1e-12)
