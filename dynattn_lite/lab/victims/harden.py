"""Fine-tuning a user's classifier, so that typos and synonyms fool it less."""

import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

import torch

from ... import saving
from ...api import is_defended
from ..data import Text
from ..data.held import labelled
from ..serving.models import is_multi_label, max_tokens, outputs_of
from ..support import hardware
from ..support.validation import check_count
from .fitting import Course, fit
from .hardening import NARROW, RECOMMENDED, WIDE

_MINILM_WIDTH = 384
_CHECKED_PER_CLASS = 32


def harden(
    model: Any,
    tokenizer: Any,
    texts: Iterable[str],
    labels: Iterable[Any],
    seed: int = 0,
    *,
    epochs: int | None = None,
    learning_rate: float | None = None,
) -> Any:
    """Fine-tune a classifier on its texts and on harder copies of them, in place, and return it.

    The gain is in the weights, so the model needs no defence and answers as fast as before. Its ``save_pretrained``
    also writes the tokenizer, and `load` opens that folder. If training fails or is stopped, the model is as it was.

    Args:
        model: An undefended classifier, trained or with a new head. Frozen weights stay so, unless all are frozen.
        tokenizer: Its tokenizer, a fast one.
        texts: English training texts. Keep others apart, to test the result on.
        labels: Each text's class, as an index or as one of the model's label names.
        seed: Chooses the order of the texts, their copies and dropout.
        epochs: Passes over the texts. Default: 8 for a model as narrow as MiniLM, and otherwise 2.
        learning_rate: AdamW's peak rate. Default: 1e-4 for such a model, and otherwise 5e-5.

    Raises:
        RuntimeError: Training diverged, or left a model that gives every text one label.

    >>> model = harden(model, tokenizer, texts, labels, epochs=1)
    >>> model.save_pretrained("hardened")
    >>> model, tokenizer = load("hardened")
    """
    _check(model, tokenizer)
    check_count("seed", seed, least=0)
    usual = NARROW if model.config.hidden_size <= _MINILM_WIDTH else WIDE
    check_count("epochs", epochs := usual.epochs if epochs is None else epochs)
    learning_rate = usual.learning_rate if learning_rate is None else learning_rate
    if not 0 < learning_rate < math.inf:
        raise ValueError(f"learning_rate must be a number above 0, not {learning_rate!r}")
    rows = labelled(texts, labels, classes := outputs_of(model.config))
    if absent := [name for index, name in enumerate(classes) if all(row.label != index for row in rows)]:
        raise ValueError(f"no text has the label {absent[0]!r}, so the model would unlearn it")
    with hardware.fork_rng(), torch.enable_grad(), hardware.ever_new_shapes(), _in_training(model, tokenizer):
        torch.manual_seed(seed)
        course = Course("on harder copies", epochs, learning_rate, int(seed), RECOMMENDED)
        fit(model, copy.deepcopy(tokenizer), rows, course)  # a tokenizer would save our last call's truncation
        _check_learnt(model.eval(), copy.deepcopy(tokenizer), rows)
    saving.mark_hardened(model, tokenizer)
    return model.eval()


def _check(model: Any, tokenizer: Any) -> None:
    if is_defended(model):
        raise ValueError("the model is defended: remove that handle, and then harden it")
    base = model.get_base_model() if hasattr(type(model), "get_base_model") else model
    if not any(kind.__name__.endswith("ForSequenceClassification") for kind in type(base).__mro__):
        raise ValueError(f"harden needs an AutoModelForSequenceClassification, not {type(base).__name__}")
    if model.config.num_labels < 2 or model.config.problem_type == "regression" or is_multi_label(model.config):
        raise ValueError("harden needs a model that chooses one of two or more classes")
    if base is not model and not any(weight.requires_grad for weight in model.parameters()):
        raise ValueError("the adapter is frozen: load it with is_trainable=True")
    if tokenizer.pad_token is None:
        raise ValueError("the tokenizer cannot pad: set tokenizer.pad_token = tokenizer.eos_token")


@torch.no_grad()
def _check_learnt(model: Any, tokenizer: Any, rows: Sequence[Text]) -> None:
    """A model that gives up on the harder copies answers all alike, and would pass for a robust one."""
    if not all(weight.isfinite().all() for weight in model.parameters()):
        raise RuntimeError("training diverged, so the model is left as it was: lower learning_rate")
    options = {"truncation": True, "max_length": max_tokens(model, tokenizer), "return_token_type_ids": False}
    answers = set()
    for label in {row.label for row in rows}:
        for text in islice((row.text for row in rows if row.label == label), _CHECKED_PER_CLASS):
            answers.add(int(model(**tokenizer(text, return_tensors="pt", **options).to(model.device)).logits.argmax()))
            if len(answers) > 1:
                return
    raise RuntimeError(
        "training ended with one label for every text, so the model is left as it was: "
        "give it more texts or epochs, or another learning_rate"
    )


@contextmanager
def _in_training(model: Any, tokenizer: Any) -> Iterator[None]:
    """Puts back the model's device, precision and frozen weights. After a failure, it puts back their values too."""
    home, modes = model.device, {module: module.training for module in model.modules()}
    before = {weight: (weight.dtype, weight.requires_grad) for weight in model.parameters()}
    trained = [weight for weight in before if weight.requires_grad] or list(before)
    values = [weight.detach().to("cpu", copy=True) for weight in trained]
    if model.config.pad_token_id is None:  # a decoder needs it to find each text's last token in a batch
        model.config.pad_token_id = tokenizer.pad_token_id
    try:
        for weight in before:  # small steps would be lost in half precision
            weight.data, weight.grad = weight.data.float(), None
        for weight in trained:
            weight.requires_grad = True
        model.to(hardware.device() if home.type == "cpu" else home).train()
        yield
    except BaseException:
        for weight, value in zip(trained, values, strict=True):
            weight.data.copy_(value)
        raise
    finally:
        model.zero_grad()
        model.to(home)
        for weight, (dtype, takes_gradient) in before.items():
            weight.data, weight.requires_grad = weight.data.to(dtype), takes_gradient
        for module, training in modes.items():
            module.training = training
