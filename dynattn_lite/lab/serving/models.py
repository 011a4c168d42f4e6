"""Loading models. Only safetensors are read, and no code that comes with a model is run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModel, AutoModelForSeq2SeqLM, AutoModelForSequenceClassification, AutoTokenizer

from . import adapters

_SAFE: dict[str, Any] = {"use_safetensors": True, "trust_remote_code": False}
# These number their positions from after the padding index, which a tokenizer with no stated limit does not know.
_OFFSET_POSITIONS = ("roberta", "xlm-roberta", "camembert", "mpnet")


def read_config(name: str) -> Any:
    """A model's or an adapter's configuration, without its weights."""
    base = adapters.base_of(name)
    return adapters.read_config(name, base) if base else AutoConfig.from_pretrained(name, trust_remote_code=False)


def outputs_of(config: Any) -> list[str]:
    return [str(config.id2label[index]) for index in range(config.num_labels)]


def is_multi_label(config: Any) -> bool:
    return bool(config.problem_type == "multi_label_classification" and config.num_labels > 1)


def classes_of(config: Any, output: str | None = None) -> list[str]:
    """What a model chooses among. A single logit, or one `output` of several, says yes or no by its sign."""
    names = outputs_of(config)
    if config.problem_type == "regression":
        raise ValueError("the model predicts a number, and does not choose one of two or more classes")
    if output is None and is_multi_label(config):
        raise ValueError(f"the model is multi-label: choose one of {names} with one_output(model, name)")
    if output is None and len(names) > 1:
        return names
    if (output := output or names[0]) not in names:
        raise ValueError(f"the model has no output {output!r}: choose one of {names}")
    return ["LABEL_0", "LABEL_1"] if names == ["LABEL_0"] else [f"not {output}", output]


def load_classifier(name: str, classes: Sequence[str] = (), output: str | None = None) -> tuple[Any, Any]:
    """A published classifier or adapter or, given `classes`, a model with a new head for them."""
    base = adapters.base_of(name)
    if base and classes:
        raise ValueError(f"{name} is an adapter, which is not trained further: name its base model, {base}")
    head = {"id2label": dict(enumerate(classes)), "label2id": {c: i for i, c in enumerate(classes)}} if classes else {}
    options = {"config": read_config(name)} if base else head
    with _quiet(), _explained(base or name):
        model, report = AutoModelForSequenceClassification.from_pretrained(
            base or name, output_loading_info=True, ignore_mismatched_sizes=bool(options), **options, **_SAFE
        )
    if base:
        resized = [key if isinstance(key, str) else key[0] for key in report["mismatched_keys"]]
        model = adapters.apply(name, model, [*report["missing_keys"], *resized])
    elif report["missing_keys"] and not classes:
        raise ValueError(f"{name} has no trained classifier head: it needs training on labelled texts first")
    if classes and model.config.problem_type != "single_label_classification":
        model.config.problem_type = None  # that of the head which was replaced
    elif not classes and classes_of(model.config, output) != outputs_of(model.config):
        _keep_one_output(model, output)
    tokenizer = load_tokenizer(name)
    model.config.pad_token_id = tokenizer.pad_token_id
    setattr(model.config, "use_mems_eval" if model.config.model_type == "xlnet" else "use_cache", False)
    return model.eval(), tokenizer


def _keep_one_output(model: Any, output: str | None) -> None:
    """The head gives 0 and that output's logit, whose softmax is the logit's sigmoid."""
    config, names = model.config, outputs_of(model.config)
    *_, head = (m for m in model.modules() if isinstance(m, torch.nn.Linear) and m.out_features == len(names))
    for name, weights in list(head.named_parameters()):
        kept = weights.detach()[names.index(output) if output else 0]
        setattr(head, name, torch.nn.Parameter(torch.stack([torch.zeros_like(kept), kept])))
    classes, head.out_features = classes_of(config, output), 2
    config.id2label, config.label2id = dict(enumerate(classes)), {each: i for i, each in enumerate(classes)}
    config.problem_type = None


def has_safetensors(name: str) -> bool:
    """Whether a folder has weights that would be loaded. The hub may convert a model's, so that is left to loading."""
    return not Path(name).is_dir() or any(Path(name).glob("*.safetensors"))


def load_generator(name: str) -> tuple[Any, Any]:
    kind = AutoModelForSeq2SeqLM if read_config(name).is_encoder_decoder else transformers.AutoModelForCausalLM
    with _quiet():
        return kind.from_pretrained(name, **_SAFE).eval(), load_tokenizer(name)


def load_encoder(name: str) -> tuple[Any, Any]:
    with _quiet():
        return AutoModel.from_pretrained(name, **_SAFE).eval(), load_tokenizer(name)


def max_tokens(model: Any, tokenizer: Any) -> int:
    """The longest input that the model takes, beside any virtual tokens."""
    virtual = getattr(getattr(model, "active_peft_config", None), "num_virtual_tokens", None) or 0
    return length_limit(model.config, tokenizer) - int(virtual)


def length_limit(config: Any, tokenizer: Any) -> int:
    positions = max(getattr(config, "max_position_embeddings", None) or 0, 0) or 512  # XLNet's -1 means no limit
    if config.model_type in _OFFSET_POSITIONS:
        positions -= config.pad_token_id + 1
    return int(min(tokenizer.model_max_length, positions))


def load_tokenizer(name: str) -> Any:
    if not adapters.find(name, "tokenizer_config.json"):
        name = adapters.base_of(name) or name
    tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False, padding_side="right")
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    tokenizer.deprecation_warnings["Asking-to-pad-a-fast-tokenizer"] = True  # texts are padded after sorting
    return tokenizer


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except SafetensorError as error:
        raise ValueError(f"the weights of {name} are damaged, or are a git-lfs pointer: {error}") from error
    except OSError as error:
        if "safetensors" not in str(error):
            raise
        raise OSError(
            f"{name} has no model.safetensors, and pickled weights are never loaded. If you trust them, "
            "load the model yourself and save it with save_pretrained"
        ) from error


@contextmanager
def _quiet() -> Iterator[None]:
    """A new head is expected here, and a missing one is an error, so the advice about it is noise."""
    level = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(level)
