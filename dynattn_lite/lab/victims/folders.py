"""A victim's weights as a folder."""

import json
from pathlib import Path
from typing import Any

from ..serving import adapters
from ..serving.models import load_classifier, load_generator
from ..support.keys import fingerprint
from . import bottleneck

_ADAPTER = "adapter"
_SEAL = ".fingerprint"  # hidden, so that it is no part of the fingerprint that it holds


def save(model: Any, tokenizer: Any, folder: Path, base: str) -> None:
    """Write a folder that needs nothing else, so that it can be sent to another machine."""
    if hasattr(model, "peft_config"):
        model.save_pretrained(folder / _ADAPTER, save_embedding_layers=False)
        _keep_settings_only(folder / _ADAPTER)
        tuned = model.get_base_model()
        model, _ = load_classifier(adapters.base_of(base) or base, list(model.config.id2label.values()))
        for name, module in tuned.named_modules():
            if hasattr(module, "modules_to_save"):
                model.get_submodule(name).load_state_dict(module.modules_to_save["default"].state_dict())
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    seal(folder)


def seal(folder: Path) -> None:
    """Note the folder's fingerprint in it, so that later damage shows."""
    (folder / _SEAL).write_bytes(fingerprint(folder).encode())


def has_seal(folder: Path) -> bool:
    return (folder / _SEAL).is_file()


def is_intact(folder: Path) -> bool:
    """Whether the folder exists, and holds what it held when it was sealed."""
    return has_seal(folder) and (folder / _SEAL).read_bytes() == fingerprint(folder).encode()


def load_saved(folder: Path, generates: bool) -> tuple[Any, Any]:
    load = load_generator if generates else load_classifier
    model, tokenizer = load(str(folder))
    bottleneck.load_noise(model, folder)
    if (folder / _ADAPTER).is_dir():
        import peft

        model = peft.PeftModel.from_pretrained(model, folder / _ADAPTER, torch_device="cpu")
    return model.eval().requires_grad_(False), tokenizer


def _keep_settings_only(adapter: Path) -> None:
    """peft notes where the base model lay and lists modules in no fixed order; neither may move a fingerprint."""
    (adapter / "README.md").unlink(missing_ok=True)
    file = adapter / "adapter_config.json"
    config = json.loads(file.read_text())
    config["base_model_name_or_path"] = None
    config["modules_to_save"] = sorted(set(config["modules_to_save"] or ()))
    file.write_text(json.dumps(config, sort_keys=True))
