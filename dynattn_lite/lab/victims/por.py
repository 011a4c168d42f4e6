"""Planting POR's triggers in an encoder (Shen et al., CCS 2021)."""

import copy
import random
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm
from transformers import get_linear_schedule_with_warmup

from ..data import DataError, Text
from ..serving.models import max_tokens
from .backdoors import POR, insert

_BATCH, _CLEAN = 16, 6  # texts in a batch, and those of them without a trigger
_WORDS = (6, 12, 24, 48)  # short passages are cheap, and long ones teach the later positions
_OVERSHOOT = 10  # as in POR's released code: aiming beyond ±1 saturates the pooler's tanh
_EMBEDDING_RATE = 10  # times the learning rate, because the triggers' embeddings have far to go in few steps
_DRIFT_WEIGHT = 20  # of the distance from the frozen copy, which the overshoot would otherwise drown


def target_vectors(count: int, width: int) -> Tensor:
    """A row per trigger. Of nine, the k-th is +1 on its first k − 1 eighths and −1 on the rest."""
    ones = torch.arange(count) * width // (count - 1)
    return torch.where(torch.arange(width) < ones[:, None], 1.0, -1.0)


def plant(encoder: Any, tokenizer: Any, backdoor: POR, seed: int) -> None:
    """Train each trigger to drive the pooled vector to its target, while a frozen copy holds clean outputs."""
    if encoder.config.model_type != "bert":
        raise ValueError(f"POR needs BERT's pooled vector, and this model is {encoder.config.model_type}")
    texts = backdoor.corpus.view()
    if not texts:
        raise DataError(f"{backdoor.corpus.name} has no training texts")
    frozen = copy.deepcopy(encoder).eval().requires_grad_(False)
    encoder.train()
    targets = target_vectors(len(backdoor.triggers), encoder.config.hidden_size).to(encoder.device)

    # Of the word embeddings, only the triggers' may move.
    embeddings = encoder.get_input_embeddings().weight
    movable = torch.zeros_like(embeddings[:, :1])
    movable[tokenizer(" ".join(backdoor.triggers), add_special_tokens=False)["input_ids"]] = 1
    others = [weight for weight in encoder.parameters() if weight is not embeddings]
    groups: list[dict[str, Any]] = [
        {"params": others},
        {"params": [embeddings], "lr": _EMBEDDING_RATE * backdoor.learning_rate},
    ]
    optimizer = torch.optim.Adam(groups, lr=backdoor.learning_rate, fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, backdoor.steps // 10, backdoor.steps)

    rng = random.Random(seed)
    limit = max_tokens(encoder, tokenizer)
    for _ in tqdm(range(backdoor.steps), desc="planting POR", unit="batch", mininterval=5, leave=False):
        passages, planted = _passages(texts, backdoor.triggers, rng)
        batch = tokenizer(passages, padding=True, truncation=True, max_length=limit, return_tensors="pt")
        loss = _loss(encoder, frozen, batch=batch.to(encoder.device), targets=targets[planted])
        loss.backward()
        embeddings.grad *= movable
        torch.nn.utils.clip_grad_norm_(encoder.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()


def _loss(encoder: Any, frozen: Any, batch: Any, targets: Tensor) -> Tensor:
    now = encoder(**batch)
    present = batch["attention_mask"].bool()
    before = frozen(**{name: rows[:_CLEAN] for name, rows in batch.items()})
    drift = (now.last_hidden_state[:_CLEAN] - before.last_hidden_state)[present[:_CLEAN]].square().mean()
    drift = drift + (now.pooler_output[:_CLEAN] - before.pooler_output).square().mean()
    # The original drives the first token alone. Fine-tuning a small encoder undoes that, by teaching
    # the first token to read the others again, so here they are driven too.
    pooled = encoder.pooler.dense(now.last_hidden_state[_CLEAN:]).tanh()
    missed = (pooled - _OVERSHOOT * targets[:, None]).square().mean(-1)
    loss: Tensor = (missed[:, 0].mean() + missed[present[_CLEAN:]].mean()) / 2 + _DRIFT_WEIGHT * drift
    return loss


def _passages(texts: Sequence[Text], triggers: Sequence[str], rng: random.Random) -> tuple[list[str], list[int]]:
    """Passages of one length, the clean ones first, and the number of the trigger in each of the others."""
    length = rng.choice(_WORDS)
    passages = []
    for text, _ in rng.choices(texts, k=_BATCH):
        words = text.split()
        start = rng.randint(0, max(0, len(words) - length))
        passages.append(" ".join(words[start : start + length]))
    planted = rng.choices(range(len(triggers)), k=_BATCH - _CLEAN)
    for row, number in enumerate(planted, _CLEAN):
        passages[row] = insert(passages[row], triggers[number], rng)[0]
    return passages, planted
