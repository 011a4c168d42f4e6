"""Users' peft adapters: what they were trained on, and what they classify into."""

import json
from collections.abc import Sequence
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
    settings = _settings(name)
    if settings is None:
        return None
    base = settings.get("base_model_name_or_path")
    if not base:
        raise ValueError(
            f"the adapter {name} does not name its base model: set base_model_name_or_path in adapter_config.json"
        )
    return str(base)


def virtual_tokens(name: str) -> int:
    """How many positions a tuned prefix or prompt takes from the text. 0 for any other model."""
    settings = _settings(name) or {}
    return int(settings.get("num_virtual_tokens") or 0)


def read_config(name: str, base: str) -> Any:
    """The base's configuration with the adapter's classes."""
    shapes = _shapes(name)
    source = name if find(name, "config.json") else base
    config = AutoConfig.from_pretrained(source, trust_remote_code=False, **saving.plain_options(source))
    file = find(name, saving.FILE)
    if file:
        saved = json.loads(file.read_text(encoding="utf-8"))
        set_classes(config, [saved["labels"][index] for index in sorted(saved["labels"], key=int)])
        config.problem_type = saved["problem"]
    for head in _HEADS:
        shape = _shape_of(head, shapes)
        if shape:
            if shape[0] != config.num_labels:
                config.num_labels = shape[0]
            config.architectures = None  # the base needs no head of its own
            break
    return config


def set_classes(config: Any, classes: Sequence[str]) -> None:
    config.id2label = dict(enumerate(classes))
    config.label2id = {label: index for index, label in enumerate(classes)}


def apply(name: str, base_model: Any, untrained: list[str]) -> Any:
    """The adapted model, with the adapter merged into its weights if it is of a kind that can be."""
    import peft

    shapes = _shapes(name)
    for key in untrained:
        if not _shape_of(key, shapes):
            raise ValueError(f"{name} has no trained classifier head: neither it nor its base holds {key}")

    # The adapter may have been trained with added tokens.
    embeddings = base_model.get_input_embeddings().weight
    embeddings_key = next(key for key, weight in base_model.named_parameters() if weight is embeddings)
    shape = _shape_of(embeddings_key, shapes)
    if shape:
        base_model.resize_token_embeddings(shape[0], mean_resizing=False)

    folder = str(_weights(name).parent)
    model = peft.PeftModel.from_pretrained(
        base_model, folder, config=saving.plain_adapter_config(name), torch_device="cpu"
    )
    return model if model.active_peft_config.is_prompt_learning else model.merge_and_unload()


def find(name: str, file: str) -> Path | None:
    """A file of a local or a published model."""
    local_copy = at_hand(name, file)
    return local_copy if Path(name).is_dir() else _download(name, file, local_copy)


def at_hand(name: str, file: str) -> Path | None:
    """The same without asking the hub: a published model's file is that of the last commit seen on this machine."""
    if Path(name).is_dir():
        path = Path(name, file)
        return path if path.is_file() else None
    try:
        return Path(cached_file(name, file, local_files_only=True))
    except (OSError, ValueError, TypeError):  # no copy, no valid name, or known to be absent
        return None


@cache
def _download(name: str, file: str, _local_copy: Path | None) -> Path | None:
    """The hub is asked again only if something else has moved this machine's copy."""
    path = cached_file(name, file, _raise_exceptions_for_missing_entries=False)
    return Path(path) if path else None


def _settings(name: str) -> Any:
    """The content of an adapter's adapter_config.json. None for any other model."""
    file = find(name, "adapter_config.json")
    return json.loads(file.read_bytes()) if file else None


def _shape_of(weight: str, shapes: dict[str, list[int]]) -> list[int] | None:
    """The shape in which an adapter holds one of its base's weights, if it does."""
    for key, shape in shapes.items():
        if key.replace(".base_layer", "").endswith(f".{weight}"):  # peft saves a wrapped layer under "base_layer"
            return shape
    return None


def _weights(name: str) -> Path:
    file = find(name, "adapter_model.safetensors")
    if file is None:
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
