"""Saving and loading a peft adapter, whose folder holds only part of the model."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import safe_open

from ..engine.backbones import is_peft_model
from .files import find
from .guard import ADAPTER_CONFIG, plain_adapter_config, plain_options
from .manifest import Manifest

SAFE_LOADING: dict[str, Any] = {"use_safetensors": True, "trust_remote_code": False}
_WEIGHTS = "adapter_model.safetensors"


def adapter_subfolder(model: Any) -> str | None:
    """Where the active adapter is saved, within the model's folder. None if the model saves whole weights."""
    if not is_peft_model(model):
        return "" if getattr(model, "_hf_peft_config_loaded", False) else None
    active = model.active_adapters
    if len(active) != 1:
        raise ValueError(f"load restores one adapter, and {active} are active: merge them, or set one")
    return "" if active[0] == "default" else f"{active[0]}/"


def check_adapter_is_whole(model: Any) -> None:
    """Raise if the model has a weight that its adapter does not save and its base does not hold.

    Such a weight, like the pooler of a DeBERTa classifier, would be drawn anew at every load.
    """
    if adapter_subfolder(model) is None:
        return
    if is_peft_model(model):
        import peft

        base, config = model.get_base_model(), model.active_peft_config
        adapter = model.active_adapters[0]
        saved = peft.get_peft_model_state_dict(model, adapter_name=adapter, save_embedding_layers=False)
    else:  # added by transformers' own add_adapter
        base, config = model, model.peft_config[model.active_adapters()[0]]
        saved = model.get_adapter_state_dict()
    # A language model is too large to open twice, and has no new head. `load` checks it all the same.
    if not config.base_model_name_or_path or not isinstance(base, transformers.PreTrainedModel) or base.can_generate():
        return
    try:
        with torch.random.fork_rng(devices=[]), quiet_loading():
            _, new_weights = _load_base(type(base), config.base_model_name_or_path, base.config.id2label, {})
    except OSError:  # the base is out of reach for now, which is no reason to lose the adapter
        return
    _check_saved(new_weights, saved, config.base_model_name_or_path)


def load_adapter(kind: Any, folder: str | Path, manifest: Manifest, options: dict[str, Any]) -> Any:
    """The adapter's base, with the adapter on it."""
    import peft

    config_file = find(folder, f"{manifest.adapter}{ADAPTER_CONFIG}")
    weights_file = find(folder, f"{manifest.adapter}{_WEIGHTS}")
    if config_file is None or weights_file is None:
        raise ValueError(f"{folder} has no {_WEIGHTS}, and pickled weights are never loaded")
    config = plain_adapter_config(config_file.parent)
    base_name = config.base_model_name_or_path
    if not base_name:
        raise ValueError(f"the adapter does not name its base model: set base_model_name_or_path in {config_file}")

    base, new_weights = _load_base(kind, base_name, manifest.labels, options)
    with safe_open(weights_file, "pt") as weights:
        _check_saved(new_weights, weights.keys(), base_name)
    base.config.pad_token_id = manifest.padding
    base.config.problem_type = manifest.problem
    if manifest.vocabulary != len(base.get_input_embeddings().weight):
        base.resize_token_embeddings(manifest.vocabulary, mean_resizing=False)

    has_head = config.is_prompt_learning or config.modules_to_save
    if config.task_type in ("SEQ_CLS", "TOKEN_CLS") and not has_head:
        config.task_type = None  # transformers' own add_adapter saves no head, and peft would look for one
    return peft.PeftModel.from_pretrained(base, str(config_file.parent), config=config)


def _load_base(kind: Any, name: str, labels: dict[Any, str], options: dict[str, Any]) -> tuple[Any, list[str]]:
    """The base with the adapter's classes, and the names of the weights that had to be drawn at random."""
    id2label = {int(index): label for index, label in labels.items()}
    label2id = {label: index for index, label in id2label.items()}
    arguments = {"dtype": "auto", "id2label": id2label, "label2id": label2id} | options | plain_options(name)
    base, report = kind.from_pretrained(
        name, ignore_mismatched_sizes=True, output_loading_info=True, **arguments | SAFE_LOADING
    )
    new_weights = list(report["missing_keys"])
    for key in report["mismatched_keys"]:
        new_weights.append(key if isinstance(key, str) else key[0])  # transformers 5 adds the shapes
    if base.base_model is base:  # a bare encoder's hidden states do not pass through its pooler
        new_weights = [weight for weight in new_weights if not weight.startswith("pooler.")]
    return base, new_weights


def _check_saved(new_weights: list[str], saved_keys: Iterable[str], base_name: str) -> None:
    # peft puts a prefix before each name, and keeps a layer that it has wrapped under "base_layer".
    saved = ["." + key.replace(".base_layer", "") for key in saved_keys]
    for weight in sorted(new_weights):
        if not any(key.endswith(f".{weight}") for key in saved):
            module = weight.rpartition(".")[0]
            raise ValueError(
                f"neither the adapter nor its base, {base_name}, holds {weight}, so each load would draw it anew. "
                f"Make the adapter with modules_to_save=[{module!r}], or merge it with merge_and_unload()"
            )


@contextmanager
def quiet_loading() -> Iterator[None]:
    """Hides transformers' advice to train a model's new weights, for a caller that deals with those itself."""
    level = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(level)
