"""The one training loop, for the lab's victims and for `harden`."""

import copy
import math
import random
import sys
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm
from transformers import get_linear_schedule_with_warmup

from ...api import defend
from ...defences import KnownWords
from ..data import Text
from ..serving.models import max_tokens
from ..support import hardware
from ..variants import HideRare
from .adversaries import adversarial_texts, freelb
from .checkpoint import Checkpoint
from .hardening import AdversarialTraining, Bottleneck, Hardening, Practice, Sparring
from .sparring import Partner

BATCH = 16
_SORTED_BATCHES = 20  # texts are sorted by length within this many batches, which saves most padding
_FIRST_SCALE, _STEPS_PER_DOUBLING = 2**16, 2000  # of the loss in float16, as in torch's GradScaler


class Course(NamedTuple):
    """How a model is trained. The fields are `Victim`'s."""

    name: str
    epochs: int
    learning_rate: float
    seed: int
    hardening: Hardening | None

    @property
    def unpractised_epochs(self) -> int:
        if not isinstance(self.hardening, Practice):
            return self.epochs
        return 0 if self.hardening.throughout else self.epochs - 1


def fit(model: Any, tokenizer: Any, texts: Sequence[Text], course: Course, progress: Path | None = None) -> None:
    """Train the weights that take gradients. It saves to the file `progress` now and then, and resumes from it."""
    per_epoch = math.ceil(len(texts) / BATCH)
    steps = course.epochs * per_epoch
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, lr=course.learning_rate, weight_decay=0.01, fused=True)
    optimizer.param_groups[0]["initial_lr"] = course.learning_rate  # for a schedule that starts midway
    teacher = _Teacher(model, tokenizer, course.hardening)  # it must see the weights that a run starts from
    checkpoint = Checkpoint(progress, optimizer)
    checkpoint.resume()
    done, warm = checkpoint.step, steps // 10
    schedule = get_linear_schedule_with_warmup(optimizer, warm, steps, last_epoch=done - 1)
    batches = islice(_epochs(model, tokenizer, texts, course, checkpoint.notes), done, None)
    for lazy in tqdm(batches, f"training {course.name}", steps, initial=done, unit="batch", mininterval=5, leave=False):
        _clipped_gradients(partial(teacher.backward, list(lazy), checkpoint.step >= warm), weights, checkpoint)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        checkpoint.step += 1
        # A practised defence has a stream of draws of its own, which cannot be taken up midway.
        if checkpoint.step <= course.unpractised_epochs * per_epoch:
            checkpoint.save_if_due()


class _Teacher:
    """Turns a batch of texts into gradients."""

    def __init__(self, model: Any, tokenizer: Any, hardening: Hardening | None) -> None:
        # A tokenizer saves its last call's settings, so a late call to it would change the victim's fingerprint.
        twin, limit = copy.deepcopy(tokenizer), max_tokens(model, tokenizer)
        self._model, self._hardening = model, hardening
        self._encode = partial(twin, truncation=True, max_length=limit, padding=True, return_token_type_ids=False)
        self._partner = Partner(model, twin, limit, hardening) if isinstance(hardening, Sparring) else None

    def backward(self, rows: Sequence[Text], warm: bool, precision: str, scale: int) -> None:
        model, texts = self._model, [text for text, _ in rows]
        labels = torch.tensor([label for _, label in rows], device=model.device)

        def loss_of(**inputs: Tensor) -> Any:
            half = precision != "float32" and model.config.model_type != "deberta"  # its mask overflows in autocast
            with torch.autocast(model.device.type, hardware.PRECISIONS[precision]) if half else nullcontext():
                logits = model(**inputs).logits
            return torch.nn.functional.cross_entropy(logits.float(), labels)

        def learn(batch: Any) -> None:
            (scale * loss_of(**batch.to(model.device))).backward()

        if self._partner and warm:  # before that, a new head's gradient points nowhere
            return self._partner.spar(texts, learn)
        batch = self._encode(texts, return_tensors="pt").to(model.device)
        if not isinstance(settings := self._hardening, Bottleneck):
            return learn(batch)
        table, mask = model.get_input_embeddings(), batch["attention_mask"]

        def shifted(shift: Tensor) -> Any:
            loss = loss_of(inputs_embeds=table(batch["input_ids"]) + shift, attention_mask=mask)
            return scale * (loss + settings.weight * model.classifier.divergence)

        return freelb(shifted, mask, table.embedding_dim, settings)


def _epochs(
    model: Any, tokenizer: Any, texts: Sequence[Text], course: Course, notes: dict[str, Any]
) -> Iterator[Iterator[Text]]:
    """Every batch in turn, read only if it is used. Adversarial texts join an epoch's batches, so they add no steps.

    They are kept in `notes`, because a resumed run no longer has the weights that they were made on.
    """
    limit = max_tokens(model, tokenizer)
    lengths = array("i", (len(tokenizer(text, truncation=True, max_length=limit)["input_ids"]) for text, _ in texts))
    shuffler, chooser = random.Random(course.seed), random.Random(f"attacks {course.seed}")
    for epoch in range(course.epochs):
        order, starts = _batches(lengths, shuffler)
        joining = defaultdict(list)
        if epoch and isinstance(course.hardening, AdversarialTraining):
            if (name := f"adversarial texts {epoch}") not in notes:
                notes[name] = adversarial_texts(model, tokenizer, texts, course.hardening, chooser), chooser.getstate()
            adversarial, (version, state, spare) = notes[name]
            chooser.setstate((version, tuple(state), spare))
            for row in adversarial:
                joining[chooser.choice(starts)].append(Text(*row))
        with _practising(model, tokenizer, texts, course, epoch):
            for at in starts:
                yield chain((texts[index] for index in order[at : at + BATCH]), joining.get(at, ()))


def _practising(
    model: Any, tokenizer: Any, texts: Sequence[Text], course: Course, epoch: int
) -> AbstractContextManager[Any]:
    if not isinstance(course.hardening, Practice) or epoch < course.unpractised_epochs:
        return nullcontext()
    if isinstance(defence := course.hardening.defence, HideRare):
        # A training text has counted its own words once, and a new text has not.
        return defend(model, KnownWords.from_texts((text for text, _ in texts), defence.count + 1), tokenizer=tokenizer)
    return defend(model, defence, tokenizer=tokenizer, seed=course.seed + epoch - course.unpractised_epochs)


def _clipped_gradients(backward: Callable[[str, int], None], weights: list[Tensor], checkpoint: Checkpoint) -> None:
    """In float16 the loss is scaled up, or small gradients would vanish.

    A batch that overflows is done again at half the scale, so none is lost, as it would be with GradScaler.
    Once no scale is left, training goes on in float32.
    """
    precision, notes = hardware.precision(), checkpoint.notes
    while precision == "float16" and (scale := notes.setdefault("scale", _FIRST_SCALE)):
        backward(precision, scale)
        for weight in weights:
            if weight.grad is not None:
                weight.grad /= scale
        if torch.nn.utils.clip_grad_norm_(weights, 1.0).isfinite():
            notes["scale"] *= 1 if (checkpoint.step + 1) % _STEPS_PER_DOUBLING else 2
            return
        checkpoint.optimizer.zero_grad()
        notes["scale"] //= 2
        if not notes["scale"]:
            print("float16 overflowed, so training goes on in float32.", file=sys.stderr)
    backward("float32" if precision == "float16" else precision, 1)
    torch.nn.utils.clip_grad_norm_(weights, 1.0)


def _batches(lengths: Sequence[int], shuffler: random.Random) -> tuple[Sequence[int], list[int]]:
    """The texts' places in an epoch's order, and where in it each batch starts."""
    pool, order = BATCH * _SORTED_BATCHES, array("i", range(len(lengths)))
    # These three make the draws of `shuffler.sample`, which the published weights need, in a tenth of its memory.
    shuffler.shuffle(order)
    order.reverse()
    shuffler.randrange(1)
    for at in range(0, len(order), pool):
        order[at : at + pool] = array("i", sorted(order[at : at + pool], key=lengths.__getitem__))
    starts = range(0, len(order), BATCH)
    return order, shuffler.sample(starts, len(starts))
