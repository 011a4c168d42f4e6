"""Seeded training of a classifier, by each of the paper's tuning methods."""

import copy
import importlib.util
import math
import random
import sys
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm
from transformers import get_linear_schedule_with_warmup

from ...api import defend
from ...defences import KnownWords
from ..data import DataError, Text
from ..serving.models import load_classifier, max_tokens
from ..support import hardware
from ..variants import HideRare
from . import bottleneck
from .adversaries import adversarial_texts, freelb
from .backdoors import POR, BadNets, check_readable
from .checkpoint import Checkpoint
from .hardening import AdversarialTraining, Bottleneck, Practice
from .por import plant
from .spec import Victim

BATCH = 16
_SORTED_BATCHES = 20  # texts are sorted by length within this many batches, which saves most padding
_FIRST_SCALE, _STEPS_PER_DOUBLING = 2**16, 2000  # of the loss in float16, as in torch's GradScaler
_Row = tuple[list[int], int | None]  # a text's tokens, and its label


def train(victim: Victim, progress: Path | None = None) -> tuple[Any, Any]:
    """The trained model and its tokenizer. Torch's global random state is left as it was.

    Now and then it saves to the file `progress`, and it resumes from that file if it exists.
    """
    assert victim.data is not None
    texts = victim.data.view()[: victim.train_texts]
    if not texts:
        raise DataError(f"{victim.data.name} has no training texts")
    if isinstance(victim.hardening, AdversarialTraining) and not importlib.util.find_spec("textattack"):
        raise ModuleNotFoundError("adversarial training needs TextAttack: install this project with its [attack] extra")
    device = hardware.device()
    with hardware.fork_rng(), torch.enable_grad(), hardware.ever_new_shapes():
        torch.manual_seed(victim.seed)
        model, tokenizer = load_classifier(victim.model, victim.data.classes)
        if victim.backdoor:
            check_readable(victim.backdoor.triggers, tokenizer)
        if isinstance(victim.backdoor, BadNets):
            texts = victim.backdoor.poison(texts, len(victim.data.classes), victim.seed)
        elif isinstance(victim.backdoor, POR):
            plant(model.to(device).base_model, tokenizer, victim.backdoor, victim.seed)
        if isinstance(victim.hardening, Bottleneck):
            bottleneck.insert(model, victim.hardening.width)
        model = _choose_weights(model, tokenizer, victim).to(device).train()
        _fit(model, tokenizer, texts, victim, progress)
        if isinstance(victim.hardening, Bottleneck):
            bottleneck.fold(model)
    model.eval().cpu()
    torch.cuda.empty_cache()  # for the workers
    return model, tokenizer


def _fit(model: Any, tokenizer: Any, texts: Sequence[Text], victim: Victim, progress: Path | None) -> None:
    per_epoch = math.ceil(len(texts) / BATCH)
    steps = victim.epochs * per_epoch
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, lr=victim.learning_rate, weight_decay=0.01, fused=True)
    optimizer.param_groups[0]["initial_lr"] = victim.learning_rate  # for a schedule that starts midway
    checkpoint = Checkpoint(progress, optimizer)
    checkpoint.resume()
    done = checkpoint.step
    schedule = get_linear_schedule_with_warmup(optimizer, steps // 10, steps, last_epoch=done - 1)
    # A practised defence has a stream of draws of its own, which cannot be taken up midway.
    last_save = steps - per_epoch if isinstance(victim.hardening, Practice) else steps
    batches = islice(_epochs(model, tokenizer, texts, victim, checkpoint.notes), done, None)
    for lazy in tqdm(batches, f"training {victim.name}", steps, initial=done, unit="batch", mininterval=5, leave=False):
        rows = list(lazy)
        batch = tokenizer.pad({"input_ids": [ids for ids, _ in rows]}, return_tensors="pt").to(model.device)
        labels = torch.tensor([label for _, label in rows], device=model.device)
        _clipped_gradients(partial(_backward, model, batch, labels, victim), weights, checkpoint)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        checkpoint.step += 1
        if checkpoint.step <= last_save:
            checkpoint.save_if_due()


def _epochs(
    model: Any, tokenizer: Any, texts: Sequence[Text], victim: Victim, notes: dict[str, Any]
) -> Iterator[Iterator[_Row]]:
    """Every batch in turn, encoded as it is read. Adversarial texts join an epoch's batches, so they add no steps.

    They are kept in `notes`, because a resumed run no longer has the weights that they were made on.
    """
    # A tokenizer saves its last call's settings, so a late call to it would change the victim's fingerprint.
    limit, twin = max_tokens(model, tokenizer), copy.deepcopy(tokenizer)

    def encode(text: Text, tokenizer: Any = tokenizer) -> _Row:
        return tokenizer(text.text, truncation=True, max_length=limit)["input_ids"], text.label

    lengths = array("i", (len(encode(text)[0]) for text in texts))
    shuffler, chooser = random.Random(victim.seed), random.Random(f"attacks {victim.seed}")
    for epoch in range(victim.epochs):
        order, starts = _batches(lengths, shuffler)
        joining = defaultdict(list)
        if epoch and isinstance(victim.hardening, AdversarialTraining):
            if (name := f"attack {epoch}") not in notes:
                found = adversarial_texts(model, tokenizer, texts, victim.hardening, chooser)
                notes[name] = list(map(encode, found)), chooser.getstate()
            adversarial, (version, state, spare) = notes[name]
            chooser.setstate((version, tuple(state), spare))
            for row in adversarial:
                joining[chooser.choice(starts)].append(row)
        with _practising(model, tokenizer, texts, victim) if epoch == victim.epochs - 1 else nullcontext():
            for at in starts:
                yield chain((encode(texts[index], twin) for index in order[at : at + BATCH]), joining.get(at, ()))


def _practising(model: Any, tokenizer: Any, texts: Sequence[Text], victim: Victim) -> Any:
    if not isinstance(victim.hardening, Practice):
        return nullcontext()
    if isinstance(defence := victim.hardening.defence, HideRare):
        # A training text has counted its own words once, and a new text has not.
        return defend(model, KnownWords.from_texts((text for text, _ in texts), defence.count + 1), tokenizer=tokenizer)
    return defend(model, defence, tokenizer=tokenizer, seed=victim.seed)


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


def _backward(model: Any, batch: Any, labels: Tensor, victim: Victim, precision: str, scale: int) -> None:
    def loss_of(**inputs: Tensor) -> Tensor:
        half = precision != "float32"
        with torch.autocast(model.device.type, hardware.PRECISIONS[precision]) if half else nullcontext():
            logits = model(**inputs).logits
        return torch.nn.functional.cross_entropy(logits.float(), labels)

    if not isinstance(settings := victim.hardening, Bottleneck):
        (scale * loss_of(**batch)).backward()
        return
    table, mask = model.get_input_embeddings(), batch["attention_mask"]

    def shifted(shift: Tensor) -> Any:
        loss = loss_of(inputs_embeds=table(batch["input_ids"]) + shift, attention_mask=mask)
        return scale * (loss + settings.weight * model.classifier.divergence)

    freelb(shifted, mask, table.embedding_dim, settings)


def _choose_weights(model: Any, tokenizer: Any, victim: Victim) -> Any:
    if victim.tuning == "head":
        model.base_model.requires_grad_(False)
    if victim.tuning in ("fine", "head"):
        return model
    import peft

    if model.config.model_type != "bert":
        # peft drops a prefix on DistilBERT and RoBERTa, and pools padding after a prompt on GPT-2.
        raise ValueError(f"{victim.tuning} tuning needs a BERT model, and {victim.model} is {model.config.model_type}")
    kind = peft.PrefixTuningConfig if victim.tuning == "prefix" else peft.PromptTuningConfig
    tuned = peft.get_peft_model(model, kind(task_type="SEQ_CLS", num_virtual_tokens=victim.virtual_tokens))
    if victim.tuning == "prompt":
        # BERT pools the first position, which is now virtual: start it as [CLS], and the rest as real tokens.
        start = torch.randint(len(tokenizer), (victim.virtual_tokens,))
        start[0] = tokenizer.cls_token_id
        tuned.prompt_encoder["default"].embedding.weight.data.copy_(model.get_input_embeddings().weight[start])
    return tuned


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
