"""Fine-tuning a user's classifier, so that typos and synonyms fool it less."""

import copy
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from ... import saving
from ..data.held import labelled
from ..serving.models import outputs_of
from ..support import hardware
from ..support.validation import check_count
from .fitting import Course, fit
from .harden_checks import check_learnt, check_model, check_sparring, check_texts
from .hardening import NARROW, RECOMMENDED, WIDE

_MINILM_WIDTH = 384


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
        texts: English training texts, not pairs. Keep others apart, to test the result on.
        labels: Each text's class, as an index or a name in the model's ``config.id2label``.
        seed: Chooses the order of the texts, their copies and dropout.
        epochs: Passes over the texts. Default: 8 for a model as narrow as MiniLM, and otherwise 2.
        learning_rate: AdamW's peak rate. Default: 1e-4 for such a model, and otherwise 5e-5.

    Raises:
        ValueError: The texts are not English, their labels look swapped, or the model could not be trained and saved.
        RuntimeError: Training diverged, or left a model that does little better than guess on its own texts.

    >>> model = harden(model, tokenizer, texts, labels, epochs=1)
    >>> model.save_pretrained("hardened")
    >>> model, tokenizer = load("hardened")
    """
    check_model(model, tokenizer)
    check_count("seed", seed, least=0)
    usual = NARROW if model.config.hidden_size <= _MINILM_WIDTH else WIDE
    check_count("epochs", epochs := usual.epochs if epochs is None else epochs)
    learning_rate = usual.learning_rate if learning_rate is None else learning_rate
    if not 0 < learning_rate < math.inf:
        raise ValueError(f"learning_rate must be a number above 0, not {learning_rate!r}")
    rows = labelled(texts, labels, outputs_of(model.config))
    reader = partial(copy.deepcopy, tokenizer)  # a tokenizer would save our last call's truncation
    with hardware.fork_rng(), hardware.with_gradients(), hardware.ever_new_shapes(), _in_training(model, tokenizer):
        check_texts(model.eval(), reader(), rows)
        check_sparring(model, reader(), rows)
        torch.manual_seed(seed)
        fit(model.train(), reader(), rows, Course("on harder copies", epochs, learning_rate, int(seed), RECOMMENDED))
        check_learnt(model.eval(), reader(), rows)
    if "name_or_path" in vars(model):
        model.name_or_path = ""  # or a later adapter would name the old weights as its base
    saving.mark_hardened(model, tokenizer)
    return model.eval()


@contextmanager
def _in_training(model: Any, tokenizer: Any) -> Iterator[None]:
    """Puts back the model's device, precision and frozen weights. After a failure, it puts back their values too."""
    home, modes = model.device, {module: module.training for module in model.modules()}
    before = {weight: (weight.dtype, weight.requires_grad) for weight in model.parameters()}
    trained = [weight for weight in before if weight.requires_grad] or list(before)
    values = [weight.detach().to("cpu", copy=True) for weight in trained]
    if (padding := model.config.pad_token_id) is None:  # a decoder needs it to find each text's last token in a batch
        model.config.pad_token_id = tokenizer.pad_token_id
    try:
        for weight in before:  # small steps would be lost in half precision
            weight.data, weight.grad = weight.data.float(), None
        for weight in trained:
            weight.requires_grad = True
        model.to(hardware.device() if home.type == "cpu" else home)
        yield
    except BaseException:
        model.config.pad_token_id = padding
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
