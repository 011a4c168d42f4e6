"""The one training loop, for the lab's victims and for `harden`."""

import math
import random
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm
from transformers import get_linear_schedule_with_warmup

from ...api import defend
from ...defences import KnownWords
from ..data import Text
from ..serving.models import max_tokens
from ..variants import HideRare
from .adversaries import adversarial_texts
from .batches import BATCH, balanced_order, batches_of
from .checkpoint import Checkpoint
from .hardening import AdversarialTraining, Hardening, Practice
from .train_step import TrainStep


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """How a model is trained. The fields but the last are `Victim`'s."""

    name: str
    epochs: int
    learning_rate: float
    seed: int
    hardening: Hardening | None
    balance_classes: bool = False  # an epoch draws equally from each class, and not each text once

    @property
    def undefended_epochs(self) -> int:
        """The epochs before `Practice` switches its defence on."""
        if not isinstance(self.hardening, Practice):
            return self.epochs
        return 0 if self.hardening.throughout else self.epochs - 1


def fit(
    model: Any,
    tokenizer: Any,
    texts: Sequence[Text],
    *,
    config: TrainConfig,
    checkpoint_file: Path | None = None,
    run_id: str = "",
) -> None:
    """Train the weights that take gradients. It saves to `checkpoint_file` now and then, and resumes from it."""
    steps_per_epoch = math.ceil(len(texts) / BATCH)
    steps = config.epochs * steps_per_epoch
    warmup_steps = steps // 10
    train_step = TrainStep(model, tokenizer, config.hardening)  # it must see the weights that the run started from
    optimizer = torch.optim.AdamW(train_step.weights, lr=config.learning_rate, weight_decay=0.01, fused=True)
    optimizer.param_groups[0]["initial_lr"] = config.learning_rate  # for a schedule that starts midway

    checkpoint = Checkpoint(checkpoint_file, optimizer, run_id)
    checkpoint.resume()
    train_step.loss_scale = checkpoint.notes.get("scale", train_step.loss_scale)
    schedule = get_linear_schedule_with_warmup(optimizer, warmup_steps, steps, last_epoch=checkpoint.step - 1)

    epochs = _Epochs(model, tokenizer, texts, config=config, notes=checkpoint.notes)
    progress = tqdm(
        desc=f"training {config.name}", total=steps, initial=checkpoint.step, unit="batch", mininterval=5, leave=False
    )
    with progress:
        for epoch in range(config.epochs):
            batches, adversarial = epochs.draw(epoch)  # for finished epochs too, so that later draws stay the same
            done = checkpoint.step - epoch * steps_per_epoch
            with epochs.defence(epoch):
                for index in range(done, steps_per_epoch):
                    rows = [texts[position] for position in batches[index]] + adversarial[index]
                    # Copies wait for the warm-up, because a new head's gradient points nowhere.
                    train_step.compute_gradients(rows, checkpoint.step, with_copies=checkpoint.step >= warmup_steps)
                    optimizer.step()
                    schedule.step()
                    optimizer.zero_grad()
                    progress.update()
                    checkpoint.step += 1
                    checkpoint.notes["scale"] = train_step.loss_scale
                    if epoch < config.undefended_epochs:  # a defence's own stream of draws cannot be resumed
                        checkpoint.save_if_due()


class _Epochs:
    """What each epoch trains on, and under which defence. Epochs must be drawn in order."""

    def __init__(
        self, model: Any, tokenizer: Any, texts: Sequence[Text], *, config: TrainConfig, notes: dict[str, Any]
    ) -> None:
        self._model = model
        self._tokenizer = tokenizer
        self._texts = texts
        self._config = config
        self._notes = notes
        limit = max_tokens(model, tokenizer)
        self._lengths = [len(tokenizer(row.text, truncation=True, max_length=limit)["input_ids"]) for row in texts]
        self._order_rng = random.Random(config.seed)
        self._attack_rng = random.Random(f"attacks {config.seed}")

    def draw(self, epoch: int) -> tuple[list[list[int]], dict[int, list[Text]]]:
        """The texts' positions in each batch, and the adversarial examples that join it, which so add no steps."""
        if self._config.balance_classes:
            order = balanced_order(self._texts, self._order_rng)
        else:
            order = self._order_rng.sample(range(len(self._texts)), len(self._texts))
        batches = batches_of(order, self._lengths, self._order_rng)
        adversarial = defaultdict(list)
        for row in self._adversarial_examples(epoch):
            adversarial[self._attack_rng.randrange(len(batches))].append(Text(*row))
        return batches, adversarial

    def defence(self, epoch: int) -> AbstractContextManager[Any]:
        config = self._config
        if not isinstance(config.hardening, Practice) or epoch < config.undefended_epochs:
            return nullcontext()
        defence = config.hardening.defence
        if isinstance(defence, HideRare):
            # A training text has counted its own words once, and a new text has not.
            known = KnownWords.from_texts((row.text for row in self._texts), defence.count + 1)
            return defend(self._model, known, tokenizer=self._tokenizer)
        seed = config.seed + epoch - config.undefended_epochs
        return defend(self._model, defence, tokenizer=self._tokenizer, seed=seed)

    def _adversarial_examples(self, epoch: int) -> Any:
        """They are kept in the checkpoint's notes, because a resumed run no longer has the weights that made them."""
        settings = self._config.hardening
        if epoch == 0 or not isinstance(settings, AdversarialTraining):
            return []
        name = f"adversarial texts {epoch}"
        if name not in self._notes:
            found = adversarial_texts(self._model, self._tokenizer, self._texts, settings, self._attack_rng)
            self._notes[name] = found, self._attack_rng.getstate()
        found, (version, state, spare) = self._notes[name]
        self._attack_rng.setstate((version, tuple(state), spare))  # JSON has turned the tuple into a list
        return found
