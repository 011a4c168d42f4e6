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

from ..attacks import apply_edits
from ..data import Text, lexicons
from ..serving import Client, Service, speed
from ..serving.service import GPU_TEXTS_AT_ONCE
from ..support import hardware
from .hardening import AdversarialTraining, Bottleneck


def adversarial_texts(
    model: Any, tokenizer: Any, texts: Sequence[Text], settings: AdversarialTraining, chooser: random.Random
) -> list[Text]:
    """The attack's successes on a random part of the texts, under their true labels."""
    from ..attacks.engine.search import search

    recipe = settings.recipe
    lexicon = lexicons.file_of(recipe.lexicon)
    frozen = copy.deepcopy(model).eval().requires_grad_(False)
    speed.skip_unread_tokens(frozen)
    speed.cast(frozen, hardware.device(), hardware.PRECISIONS[hardware.precision()])
    service = Service(frozen, tokenizer)
    chosen = chooser.sample(texts, math.ceil(settings.share * len(texts)))
    answers = service.ask([text.text for text in chosen])
    right = [text for text, logits in zip(chosen, answers, strict=True) if logits.argmax() == text.label]
    seeded = [(text, chooser.getrandbits(32)) for text in right]

    def attack(case: tuple[Text, int]) -> Text | None:
        (text, label), seed = case
        assert label is not None
        result = search(recipe, Client(service, seed), text, label, lexicon)
        return Text(apply_edits(text, result["edits"]), label) if result["outcome"] == "success" else None

    found: list[Text] = []
    starts = range(0, len(seeded), GPU_TEXTS_AT_ONCE)
    with torch.random.fork_rng():  # the first attack of a process loads a model
        for at in tqdm(starts, desc="attacking training texts", unit="group", mininterval=5, leave=False):
            found += filter(None, service.for_each(attack, seeded[at : at + GPU_TEXTS_AT_ONCE]))
    if not found:
        warnings.warn(f"{recipe.name} failed on all {len(chosen)} training texts, so this epoch is plain", stacklevel=2)
    return found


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
