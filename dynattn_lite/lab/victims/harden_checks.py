"""What `harden` refuses before it trains: a model that it cannot train or save, and texts that would mislead it."""

from collections.abc import Sequence
from typing import Any

from ... import saving
from ...api import is_defended
from ..data import Text
from ..data.plausibility import not_english, swap_of
from ..serving.models import is_multi_label, outputs_of
from .recall import answers_of

_CHECKED_TEXTS = 256
_SURE = 0.8  # a new head is seldom so sure, and may agree with the labels' reverse by chance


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
    saving.check_adapter_is_whole(model)


def check_texts(model: Any, tokenizer: Any, rows: Sequence[Text]) -> None:
    classes = outputs_of(model.config)
    sample = []
    for label, name in enumerate(classes):
        in_class = [row for row in rows if row.label == label]
        if not in_class:
            raise ValueError(f"no text has the label {name!r}, so the model would unlearn it")
        stride = len(in_class) * len(classes) // _CHECKED_TEXTS + 1
        sample += in_class[::stride]

    evidence = not_english([row.text for row in rows])
    if evidence:
        raise ValueError(f"harden's word lists are English, and these texts are not: {evidence}")

    logits, labels = answers_of(model, tokenizer, sample)
    probabilities, predicted = logits.softmax(1).max(1)
    sure = probabilities >= _SURE
    if not sure.any():
        return
    swap = swap_of(labels[sure].tolist(), predicted[sure].tolist(), len(classes))
    if swap:
        raise ValueError(
            f"the labels look swapped: they match {swap.agreement:.0%} of the model's sure answers, and would match "
            f"{swap.agreement_in_order:.0%} if mapped by {dict(enumerate(swap.order))}. Its classes are {classes}"
        )
