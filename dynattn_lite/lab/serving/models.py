"""Loading models. Only safetensors are read, and no code that comes with a model is run."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModel, AutoModelForSeq2SeqLM, AutoModelForSequenceClassification, AutoTokenizer

from ... import saving
from ...saving.adapters import quiet_loading
from . import adapters

# These number their positions from after the padding index, which a tokenizer with no stated limit does not know.
_OFFSET_POSITIONS = ("roberta", "xlm-roberta", "camembert", "mpnet")
_DEFAULT_POSITIONS = 512


def read_config(name: str) -> Any:
    """A model's or an adapter's configuration, without its weights, and without a defended folder's guard."""
    base = adapters.base_of(name)
    if base:
        return adapters.read_config(name, base)
    return AutoConfig.from_pretrained(name, trust_remote_code=False, **saving.plain_options(name))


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
    output = output or names[0]
    if output not in names:
        raise ValueError(f"the model has no output {output!r}: choose one of {names}")
    return ["LABEL_0", "LABEL_1"] if names == ["LABEL_0"] else [f"not {output}", output]


def has_safetensors(name: str) -> bool:
    """Whether a folder has weights that would be loaded. The hub may convert a model's, so that is left to loading."""
    return not Path(name).is_dir() or any(Path(name).glob("*.safetensors"))


def load_classifier(name: str, classes: Sequence[str] = (), output: str | None = None) -> tuple[Any, Any]:
    """A published classifier or adapter or, given `classes`, a model with a new head for them."""
    if classes:
        model = _with_new_head(name, classes)
    else:
        model = load_with_trained_head(name)
        if classes_of(model.config, output) != outputs_of(model.config):
            _keep_one_output(model, output)

    # A classifier reads each text once, so a cache would only take memory.
    if model.config.model_type == "xlnet":
        model.config.use_mems_eval = False
    else:
        model.config.get_text_config().use_cache = False
    return _with_tokenizer(model, name)


def load_generator(name: str) -> tuple[Any, Any]:
    auto_class = AutoModelForSeq2SeqLM if read_config(name).is_encoder_decoder else transformers.AutoModelForCausalLM
    model, _ = _from_pretrained(auto_class, name)
    return _with_tokenizer(model, name)


def load_encoder(name: str) -> tuple[Any, Any]:
    model, _ = _from_pretrained(AutoModel, name)
    return _with_tokenizer(model, name)


def load_tokenizer(name: str) -> Any:
    if not adapters.find(name, "tokenizer_config.json"):
        name = adapters.base_of(name) or name
    tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False, padding_side="right")
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    return tokenizer


def prepare(model: Any, tokenizer: Any) -> None:
    """Make a model ready, in place, for padded batches and for hooks."""
    config = model.config.get_text_config()
    # On CUDA, transformers 4 compiles parts of ModernBERT, and a compiled part ignores hooks that are added later.
    if hasattr(config, "reference_compile"):
        config.reference_compile = False
    # A decoder classifies from the last token that is not its padding id. Another id could move that token,
    # so a valid one stays, and batches are padded with it.
    pad_id = getattr(config, "pad_token_id", None)
    if pad_id is None or not 0 <= pad_id < len(tokenizer):
        config.pad_token_id = tokenizer.pad_token_id


def pad_id_of(model: Any) -> int:
    """The id that a prepared model takes for padding."""
    pad_id = model.config.get_text_config().pad_token_id
    if pad_id is None:
        raise ValueError("the tokenizer has no padding token: set tokenizer.pad_token and config.pad_token_id")
    return int(pad_id)


def padding_side_of(model: Any) -> str:
    """Padding on the left would shift a text's positions. XLNet needs it there, because it reads the last place."""
    return "left" if model.config.model_type == "xlnet" else "right"


def batch_tokenizer(model: Any, tokenizer: Any) -> Any:
    """Prepare a model, and return a copy of its tokenizer whose padding changes no text's logits."""
    prepare(model, tokenizer)
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.padding_side = padding_side_of(model)
    if tokenizer.pad_token_id != pad_id_of(model):
        tokenizer.pad_token = tokenizer.convert_ids_to_tokens(pad_id_of(model))
    return tokenizer


def max_tokens(model: Any, tokenizer: Any) -> int:
    """The longest input that the model takes, beside any virtual tokens."""
    peft_config = getattr(model, "active_peft_config", None)
    virtual_tokens = getattr(peft_config, "num_virtual_tokens", None) or 0
    return length_limit(model.config, tokenizer) - int(virtual_tokens)


def length_limit(config: Any, tokenizer: Any) -> int:
    config = config.get_text_config()
    positions = getattr(config, "max_position_embeddings", None)
    if positions is None or positions <= 0:  # XLNet's -1 means no limit
        positions = _DEFAULT_POSITIONS
    if config.model_type in _OFFSET_POSITIONS:
        positions -= config.pad_token_id + 1
    return int(min(tokenizer.model_max_length, positions))


def _with_tokenizer(model: Any, name: str) -> tuple[Any, Any]:
    tokenizer = load_tokenizer(name)
    prepare(model, tokenizer)
    return model.eval(), tokenizer


def _with_new_head(name: str, classes: Sequence[str]) -> Any:
    base = adapters.base_of(name)
    if base:
        raise ValueError(f"{name} is an adapter, which is not trained further: name its base model, {base}")
    config = read_config(name)
    adapters.set_classes(config, classes)
    if config.problem_type != "single_label_classification":
        config.problem_type = None  # it described the head that is replaced
    model, _ = _from_pretrained(AutoModelForSequenceClassification, name, config=config, ignore_mismatched_sizes=True)
    return model


def load_with_trained_head(name: str) -> Any:
    """A classifier or an adapter with the outputs that it was saved with, and without its tokenizer."""
    base = adapters.base_of(name)
    if base:
        model, untrained = _from_pretrained(
            AutoModelForSequenceClassification, base, config=read_config(name), ignore_mismatched_sizes=True
        )
        return adapters.apply(name, model, untrained)
    model, untrained = _from_pretrained(AutoModelForSequenceClassification, name)
    if untrained:
        raise ValueError(f"{name} has no trained classifier head: it needs training on labelled texts first")
    return model


def _keep_one_output(model: Any, output: str | None) -> None:
    """The head gives 0 and that output's logit, whose softmax is the logit's sigmoid."""
    names = outputs_of(model.config)
    index = names.index(output or names[0])
    for module in model.modules():
        if isinstance(module, torch.nn.Linear) and module.out_features == len(names):
            head = module  # the last such layer
    for name, weights in list(head.named_parameters()):
        kept = weights.detach()[index]
        setattr(head, name, torch.nn.Parameter(torch.stack([torch.zeros_like(kept), kept])))
    head.out_features = 2
    adapters.set_classes(model.config, classes_of(model.config, output))
    model.config.problem_type = None


def _from_pretrained(auto_class: Any, name: str, **options: Any) -> tuple[Any, list[str]]:
    """The model in float32, and the names of its weights that the files did not supply."""
    if "config" not in options:
        options["config"] = read_config(name)
    try:
        with quiet_loading():
            model, report = auto_class.from_pretrained(
                name,
                dtype=torch.float32,
                use_safetensors=True,
                trust_remote_code=False,
                output_loading_info=True,
                **options,
            )
    except SafetensorError as error:
        raise ValueError(f"the weights of {name} are damaged, or are a git-lfs pointer: {error}") from error
    except OSError as error:
        if "safetensors" not in str(error):
            raise
        raise OSError(
            f"{name} has no model.safetensors, and pickled weights are never loaded. If you trust them, "
            "load the model yourself and save it with save_pretrained"
        ) from error

    untrained = list(report["missing_keys"])
    for key in report["mismatched_keys"]:
        untrained.append(key if isinstance(key, str) else key[0])  # transformers 5 adds the two shapes
    return model, untrained
