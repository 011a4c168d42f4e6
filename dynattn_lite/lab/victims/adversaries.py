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

from ..attacks import Recipe, apply_edits
from ..data import Text, lexicons
from ..serving import Client, Service, speed
from ..support import hardware
from .hardening import AdversarialTraining, Bottleneck


def adversarial_texts(
    model: Any, tokenizer: Any, texts: Sequence[Text], settings: AdversarialTraining, chooser: random.Random
) -> list[Text]:
    """The attack's successes on a random part of the texts, under their true labels."""
    chosen = chooser.sample(texts, math.ceil(settings.share * len(texts)))
    try:
        found = _successes(model, tokenizer, chosen, settings.recipe, chooser, hardware.precision())
    except FloatingPointError:
        found = _successes(model, tokenizer, chosen, settings.recipe, chooser, "float32")
    if not found:
        name = settings.recipe.name
        warnings.warn(f"{name} failed on all {len(chosen)} training texts, so this epoch is plain", stacklevel=2)
    return found


def _successes(
    model: Any, tokenizer: Any, chosen: Sequence[Text], recipe: Recipe, chooser: random.Random, precision: str
) -> list[Text]:
    from ..attacks.engine.search import search

    lexicon = lexicons.file_of(recipe.lexicon)
    frozen = copy.deepcopy(model).eval().requires_grad_(False)
    speed.skip_unread_tokens(frozen)
    speed.cast(frozen, hardware.device(), hardware.PRECISIONS[precision])
    service = Service(frozen, tokenizer)
    answers = service.ask([text.text for text in chosen])
    right = [text for text, logits in zip(chosen, answers, strict=True) if logits.argmax() == text.label]
    seeded = [(text, chooser.getrandbits(32)) for text in right]

    def attack(case: tuple[Text, int]) -> Text | None:
        (text, label), seed = case
        assert label is not None
        result = search(recipe, Client(service, seed), text, label, lexicon)
        progress.update()
        return Text(apply_edits(text, result["edits"]), label) if result["outcome"] == "success" else None

    progress = tqdm(total=len(seeded), desc="attacking training texts", unit="text", mininterval=5, leave=False)
    with progress, hardware.fork_rng():  # the first attack of a process loads a model
        return list(filter(None, service.for_each(attack, seeded)))


def freelb(loss_of: Callable[[Tensor], Tensor], present: Tensor, width: int, settings: Bottleneck) -> None:
    """Add to the weights' gradients their mean over an ascent (Zhu et al., 2020).

    `loss_of` takes a shift for each embedding, and `present` is the batch's attention mask.
    """
    mask = present[..., None].float()
    shift = torch.empty(*present.shape, width, device=present.device).uniform_(-1, 1) * mask
    shift *= settings.radius / (mask.sum(1, keepdim=True) * width).sqrt()
    for _ in range(settings.steps):
        (loss_of(shift.requires_grad_()) / settings.steps).backward()
        assert shift.grad is not None
        shift = shift.detach() + settings.step_size * shift.grad / _length(shift.grad)
        shift *= (settings.radius / _length(shift)).clamp(max=1)


def _length(texts: Tensor) -> Any:
    return torch.linalg.vector_norm(texts, dim=(1, 2), keepdim=True).clamp(min=1e-12)
