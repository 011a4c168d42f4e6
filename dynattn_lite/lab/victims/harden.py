"""Adversarial training of a user's classifier, so that typos and synonyms fool it less."""

import hashlib
import math
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from ... import saving
from ..data import Text, labelled
from ..serving.models import batch_tokenizer, max_tokens, outputs_of
from ..serving.truncation import readable_part
from ..support import hardware
from ..support.keys import digest
from ..support.validation import check_count
from .checkpoint import delete_checkpoint
from .fitting import TrainConfig, fit
from .harden_checks import check_model, check_texts
from .harden_texts import choose_held_out, is_unbalanced, read_rows, without
from .hardening import NARROW, RECOMMENDED, WIDE
from .recall import answers_of, check_recall, move_threshold
from .train_step import TrainStep

_MINILM_WIDTH = 384
_FEWEST_CHECKABLE = 5  # held-out texts of a class; with fewer, even the loss of all could be chance


def harden(
    model: Any,
    tokenizer: Any,
    texts: Any,
    labels: Iterable[Any] | None = None,
    seed: int = 0,
    *,
    epochs: int | None = None,
    learning_rate: float | None = None,
    held_out: Any = None,
    checkpoint: str | Path | None = None,
) -> Any:
    """Fine-tune a classifier on its texts and on adversarial copies of them, in place.

    The gain is in the weights, so the model needs no defence and answers as fast as before. If training fails or is
    stopped, the model is as it was.

    Args:
        model: An undefended classifier, trained or with a new head. Frozen weights stay so, unless all are frozen.
        tokenizer: Its tokenizer, a fast one.
        texts: English texts, not pairs. Without `labels`: a DataFrame, a ``datasets.Dataset``, or (text, label) rows.
        labels: Each text's class, as an index or a name in the model's ``config.id2label``.
        seed: Chooses the held-out texts, the order of the others, their copies and dropout.
        epochs: Passes over the texts. Default: 8 for a model as narrow as MiniLM, and otherwise 2.
        learning_rate: AdamW's peak rate. Default: 1e-4 for such a model, and otherwise 5e-5.
        held_out: A table or rows on which to check each class's recall, and to set the threshold between unbalanced
            classes. Default: a part of `texts`, which is then not trained on.
        checkpoint: A folder for the progress of training. After a kill, the same call resumes from it.

    Returns:
        The same model. Its ``save_pretrained`` also writes the tokenizer, and `load` opens that folder.

    Raises:
        ValueError: The texts are not English, their labels look swapped, or the model could not be trained and saved.
        RuntimeError: Training diverged, ended little better than a guess, or clearly cost a class its recall.

    >>> model = harden(model, tokenizer, texts, labels, epochs=1)
    >>> model.save_pretrained("hardened")
    >>> model, tokenizer = load("hardened")
    """
    check_model(model, tokenizer)
    check_count("seed", seed, least=0)
    classes = outputs_of(model.config)
    rows = read_rows(texts, labels, classes)
    held_out = choose_held_out(rows, seed) if held_out is None else read_rows(held_out, None, classes)
    training = without(rows, held_out)
    if not training:
        raise ValueError("every text is also in held_out, so none is left to train on")
    config = _train_config(model, training, epochs=epochs, learning_rate=learning_rate, seed=int(seed))
    checkpoint_file = None
    if checkpoint is not None:
        checkpoint_file = Path(checkpoint).expanduser() / "harden.progress"
        checkpoint_file.parent.mkdir(parents=True, exist_ok=True)

    with _in_training(model, tokenizer) as tokenizer_copy:
        training = _cut_to_length(model, tokenizer_copy, training)
        held_out = _cut_to_length(model, tokenizer_copy, held_out)
        check_texts(model, tokenizer_copy, training)
        _copies_of(model, tokenizer_copy, training[:2])  # a trial, so that an unsuitable model fails before the warm-up
        held_out = _with_every_class(held_out, training, classes)
        before = answers_of(model, tokenizer_copy, held_out)

        torch.manual_seed(seed)
        _train(model, tokenizer_copy, training, config=config, checkpoint_file=checkpoint_file)
        if config.balance_classes:
            move_threshold(model, tokenizer_copy, training=training, held_out=held_out, before=before)
        after = answers_of(model, tokenizer_copy, held_out)
        if checkpoint_file:
            delete_checkpoint(checkpoint_file)
        check_recall(before, after, classes)

    if "name_or_path" in vars(model):
        model.name_or_path = ""  # or a later adapter would name the old weights as its base
    saving.mark_hardened(model, tokenizer)
    return model.eval()


def adversarial_copies(model: Any, tokenizer: Any, text: str, label: Any, n: int = 4, seed: int = 0) -> list[str]:
    """Copies of a text, as one of `harden`'s training steps would make them. The model is left as it was.

    The arguments are `harden`'s, for one text. Returns `n` copies, each with two words in five replaced.

    >>> len(adversarial_copies(model, tokenizer, "a charming and funny film", label=1, n=3))
    3
    """
    check_model(model, tokenizer)
    check_count("n", n)
    rows = labelled([text], [label], outputs_of(model.config))
    with _in_training(model, tokenizer) as tokenizer_copy:
        torch.manual_seed(seed)
        return _copies_of(model, tokenizer_copy, n * _cut_to_length(model, tokenizer_copy, rows))


def _train_config(
    model: Any, rows: Sequence[Text], *, epochs: int | None, learning_rate: float | None, seed: int
) -> TrainConfig:
    default = NARROW if model.config.get_text_config().hidden_size <= _MINILM_WIDTH else WIDE
    epochs = default.epochs if epochs is None else epochs
    learning_rate = default.learning_rate if learning_rate is None else learning_rate
    check_count("epochs", epochs)
    if not 0 < learning_rate < math.inf:
        raise ValueError(f"learning_rate must be a number above 0, not {learning_rate!r}")
    return TrainConfig(
        name="on adversarial copies",
        epochs=epochs,
        learning_rate=learning_rate,
        seed=seed,
        hardening=RECOMMENDED,
        balance_classes=is_unbalanced(rows),
    )


def _cut_to_length(model: Any, tokenizer: Any, rows: Sequence[Text]) -> list[Text]:
    max_length = max_tokens(model, tokenizer)
    return [Text(readable_part(tokenizer, row.text, max_length), row.label) for row in rows]


def _copies_of(model: Any, tokenizer: Any, rows: Sequence[Text]) -> list[str]:
    copies = TrainStep(model, tokenizer, RECOMMENDED).backward_with_copies(rows, precision="float32", scale=1)
    model.zero_grad()
    return copies


def _with_every_class(held_out: list[Text], training: list[Text], classes: Sequence[str]) -> list[Text]:
    """A class with no held-out texts is checked on some training texts, which show only that it was learnt at all."""
    counts = Counter(row.label for row in held_out)
    completed = list(held_out)
    for label, name in enumerate(classes):
        if counts[label] < _FEWEST_CHECKABLE and is_unbalanced(training):
            message = f"only {counts[label]} texts of {name!r} are held out, too few to check its recall"
            warnings.warn(message, stacklevel=3)
        if not counts[label]:
            completed += [row for row in training if row.label == label][:100]
    return completed


def _train(model: Any, tokenizer: Any, rows: list[Text], *, config: TrainConfig, checkpoint_file: Path | None) -> None:
    run_id = digest(repr(config), rows, _hash_of_weights(model)) if checkpoint_file else ""
    fit(model.train(), tokenizer, rows, config=config, checkpoint_file=checkpoint_file, run_id=run_id)
    model.eval()
    if not all(weight.isfinite().all() for weight in model.parameters()):
        raise RuntimeError("training diverged, so the model is left as it was: lower learning_rate")


def _hash_of_weights(model: Any) -> str:
    """It covers which weights are trained too, because a checkpoint holds those alone."""
    total = hashlib.sha256()
    for weight in model.parameters():
        total.update(bytes([weight.requires_grad]))
        total.update(weight.detach().cpu().contiguous().numpy())
    return total.hexdigest()


@contextmanager
def _in_training(model: Any, tokenizer: Any) -> Iterator[Any]:
    """Ready the model for gradients, in eval mode, and yield a copy of the tokenizer that pads as the model expects.

    Afterwards the model has its own device, precision and frozen weights back. A failure restores their values too.
    """
    device = model.device
    modes = {module: module.training for module in model.modules()}
    settings = {weight: (weight.dtype, weight.requires_grad) for weight in model.parameters()}
    trained = [weight for weight in settings if weight.requires_grad] or list(settings)
    values = [weight.detach().to("cpu", copy=True) for weight in trained]
    text_config = model.config.get_text_config()
    pad_token_id = getattr(text_config, "pad_token_id", None)
    with hardware.fork_rng(), hardware.with_gradients(), hardware.ever_new_shapes():
        try:
            for weight in settings:
                weight.data = weight.data.float()  # small steps would be lost in half precision
                weight.grad = None
            for weight in trained:
                weight.requires_grad = True
            if device.type == "cpu":
                model.to(hardware.device())
            yield batch_tokenizer(model.eval(), tokenizer)
        except BaseException:
            text_config.pad_token_id = pad_token_id
            for weight, value in zip(trained, values, strict=True):
                weight.data.copy_(value)
            raise
        finally:
            model.zero_grad()
            model.to(device)
            for weight, (dtype, requires_grad) in settings.items():
                weight.data = weight.data.to(dtype)
                weight.requires_grad = requires_grad
            for module, training in modes.items():
                module.training = training
