"""What `harden` refuses: a model that it cannot train or save, texts that would mislead it, and a ruined result."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from ...api import is_defended
from ..data import Text
from ..data.plausibility import not_english, swap_of
from ..serving.models import is_multi_label, max_tokens, outputs_of
from .hardening import RECOMMENDED
from .sparring import Partner

_CHECKED_TEXTS = 256
_SURE = 0.8  # a new head is seldom so sure, and may agree with the labels' reverse by chance
_LEAST_ABOVE_CHANCE = 0.1


def check_model(model: Any, tokenizer: Any) -> None:
    base = model.get_base_model() if hasattr(type(model), "get_base_model") else model
    if not any(kind.__name__.endswith("ForSequenceClassification") for kind in type(base).__mro__):
        raise ValueError(f"harden needs an AutoModelForSequenceClassification, not {type(base).__name__}")
    if is_defended(model):
        raise ValueError("the model is defended: call its handle's remove, or open it with from_pretrained")
    if model.config.num_labels < 2 or model.config.problem_type == "regression" or is_multi_label(model.config):
        raise ValueError("harden needs a model that chooses one of two or more classes")
    if getattr(base, "_hf_peft_config_loaded", False):
        raise ValueError(
            "saving would lose the training, as transformers holds this adapter: use peft's get_peft_model, "
            "or its AutoPeftModelForSequenceClassification.from_pretrained with is_trainable=True"
        )
    if base is not model:
        _check_adapter(model)
    if tokenizer.pad_token is None:
        raise ValueError("the tokenizer cannot pad: set tokenizer.pad_token = tokenizer.eos_token")
    if len(tokenizer) > len(model.get_input_embeddings().weight):
        raise ValueError("the tokenizer has more tokens than the model: call model.resize_token_embeddings")


def _check_adapter(model: Any) -> None:
    """An adapter is saved without its base, so whatever else is trained would be lost."""
    import peft

    trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    if not trained:
        raise ValueError("the adapter is frozen: load it with is_trainable=True")
    if not model.active_peft_config.base_model_name_or_path:
        raise ValueError("the adapter's base is in no folder: save that model and open it again before adding one")
    if model.active_peft_config.task_type != "SEQ_CLS":
        raise ValueError('the adapter would be saved without the head: give its configuration task_type="SEQ_CLS"')
    kept = peft.get_peft_model_state_dict(model, adapter_name=model.active_adapter)
    saved = {weight.data_ptr() for weight in kept.values()}
    for name, weight in trained.items():
        if weight.data_ptr() not in saved and not name.startswith("prompt_encoder."):  # a prompt is saved as a copy
            raise ValueError(f"the adapter would be saved without {name}: freeze it, or list it in modules_to_save")


def check_texts(model: Any, tokenizer: Any, rows: Sequence[Text]) -> None:
    classes, used = outputs_of(model.config), {row.label for row in rows}
    if absent := [name for index, name in enumerate(classes) if index not in used]:
        raise ValueError(f"no text has the label {absent[0]!r}, so the model would unlearn it")
    if evidence := not_english([row.text for row in rows]):
        raise ValueError(f"harden's word lists are English, and these texts are not: {evidence}")
    by_class = enumerate(_chances(model, tokenizer, rows))
    sure = [(label, int(each.argmax())) for label, chances in by_class for each in chances if each.max() >= _SURE]
    if sure and (swap := swap_of([label for label, _ in sure], [answer for _, answer in sure], len(classes))):
        raise ValueError(
            f"the labels look swapped: they match {swap.agreement:.0%} of the model's sure answers, and would match "
            f"{swap.agreement_in_order:.0%} if mapped by {dict(enumerate(swap.order))}. Its classes are {classes}"
        )


def check_sparring(model: Any, tokenizer: Any, rows: Sequence[Text]) -> None:
    """A trial, so that a model that cannot spar fails now, and not after the warm-up."""
    partner = Partner(model, tokenizer, max_tokens(model, tokenizer), RECOMMENDED)
    partner.spar([row.text for row in rows[:2]], lambda batch: model(**batch.to(model.device)).logits.sum().backward())
    model.zero_grad()


def check_learnt(model: Any, tokenizer: Any, rows: Sequence[Text]) -> None:
    """A model that gives up on the harder copies answers nearly all alike, and would pass for a robust one."""
    if not all(weight.isfinite().all() for weight in model.parameters()):
        raise RuntimeError("training diverged, so the model is left as it was: lower learning_rate")
    # Probabilities, because a model that barely leans can still be right on its own texts, and on no others.
    belief = fmean(float(chances[:, label].mean()) for label, chances in enumerate(_chances(model, tokenizer, rows)))
    if belief < 1 / model.config.num_labels + _LEAST_ABOVE_CHANCE:
        raise RuntimeError(
            f"training ended little better than a guess, with a mean probability of {belief:.0%} for its own labels, "
            "so the model is left as it was: give it more texts or epochs, or another learning_rate"
        )


@torch.no_grad()
def _chances(model: Any, tokenizer: Any, rows: Sequence[Text]) -> Iterator[Tensor]:
    """For each class in turn, the model's probabilities on texts from all over it."""
    options = {"truncation": True, "max_length": max_tokens(model, tokenizer), "return_token_type_ids": False}
    classes = model.config.num_labels
    for label in range(classes):
        texts = [row.text for row in rows if row.label == label]
        sample = texts[:: len(texts) * classes // _CHECKED_TEXTS + 1]
        batches = (tokenizer(text, return_tensors="pt", **options).to(model.device) for text in sample)
        yield torch.cat([model(**batch).logits for batch in batches]).softmax(1)
