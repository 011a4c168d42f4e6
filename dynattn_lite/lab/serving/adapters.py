"""Users' peft adapters: what they were trained on, and what they classify into."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from transformers import AutoConfig
from transformers.utils import cached_file

from ... import saving

_HEADS = ("classifier.out_proj.weight", "classification_head.out_proj.weight", "classifier.weight", "score.weight")


def base_of(name: str) -> str | None:
    """The model that an adapter was trained on. None if `name` is no adapter."""
    if not (file := find(name, "adapter_config.json")):
        return None
    if not (base := json.loads(file.read_text(encoding="utf-8")).get("base_model_name_or_path")):
        raise ValueError(f"the adapter {name} does not name its base model: set base_model_name_or_path in {file.name}")
    return str(base)


def virtual_tokens(name: str) -> int:
    """How many positions a tuned prefix or prompt takes from the text. 0 for any other model."""
    file = find(name, "adapter_config.json")
    return int((file and json.loads(file.read_text(encoding="utf-8")).get("num_virtual_tokens")) or 0)


def read_config(name: str, base: str) -> Any:
    """The base's configuration with the adapter's classes."""
    shapes = _shapes(name)
    config = AutoConfig.from_pretrained(name if find(name, "config.json") else base, trust_remote_code=False)
    if saved := find(name, saving.FILE):
        setting = json.loads(saved.read_text(encoding="utf-8"))
        config.id2label = {int(index): label for index, label in setting["labels"].items()}
        config.label2id, config.problem_type = {label: i for i, label in config.id2label.items()}, setting["problem"]
    if heads := [shape for head in _HEADS for key, shape in shapes.items() if key.endswith(f".{head}")]:
        if heads[0][0] != config.num_labels:
            config.num_labels = heads[0][0]
        config.architectures = None  # the base needs no head of its own
    return config


def apply(name: str, base_model: Any, untrained: list[str]) -> Any:
    """The adapted model, with the adapter merged into its weights if it is of a kind that can be."""
    import peft

    # peft saves a layer that it has wrapped under "base_layer".
    shapes = {key.replace(".base_layer", ""): shape for key, shape in _shapes(name).items()}

    def saved(weight: str) -> list[int] | None:
        return next((shape for key, shape in shapes.items() if key.endswith(f".{weight}")), None)

    if lacking := [weight for weight in untrained if not saved(weight)]:
        raise ValueError(f"{name} has no trained classifier head: neither it nor its base holds {lacking[0]}")
    table = base_model.get_input_embeddings().weight
    if shape := saved(next(key for key, weight in base_model.named_parameters() if weight is table)):
        base_model.resize_token_embeddings(shape[0], mean_resizing=False)  # it may have added tokens
    model = peft.PeftModel.from_pretrained(base_model, str(_weights(name).parent), torch_device="cpu")
    return model if model.active_peft_config.is_prompt_learning else model.merge_and_unload()


def find(name: str, file: str) -> Path | None:
    """A file of a local or a published model."""
    here = at_hand(name, file)
    return here if Path(name).is_dir() else _download(name, file, here)


def at_hand(name: str, file: str) -> Path | None:
    """The same without asking the hub: a published model's file is that of the last commit seen on this machine."""
    if Path(name).is_dir():
        return Path(name, file) if Path(name, file).is_file() else None
    try:
        return Path(cached_file(name, file, local_files_only=True))
    except (OSError, ValueError, TypeError):  # no copy, no valid name, or known to be absent
        return None


@cache
def _download(name: str, file: str, _here: Path | None) -> Path | None:
    """The hub is asked again only if something else has moved this machine's copy."""
    path = cached_file(name, file, _raise_exceptions_for_missing_entries=False)
    return Path(path) if path else None


def _weights(name: str) -> Path:
    if not (file := find(name, "adapter_model.safetensors")):
        raise ValueError(f"the adapter {name} has no adapter_model.safetensors, and pickled weights are never loaded")
    return file


def _shapes(name: str) -> dict[str, list[int]]:
    """Only the header of the weights is read."""
    try:
        with safe_open(_weights(name), "pt") as tensors:
            keys = tensors.keys()
            return {key: tensors.get_slice(key).get_shape() for key in keys}
    except SafetensorError as error:
        raise ValueError(f"the weights of {name} are damaged, or are a git-lfs pointer: {error}") from error
