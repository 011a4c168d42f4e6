"""A victim's weights as a folder."""

import json
from pathlib import Path
from typing import Any

from ..serving import adapters
from ..serving.models import load_classifier, load_generator
from . import bottleneck

_ADAPTER = "adapter"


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


def load_saved(folder: Path, generates: bool) -> tuple[Any, Any]:
    model, tokenizer = (load_generator if generates else load_classifier)(str(folder))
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
    config |= {"base_model_name_or_path": None, "modules_to_save": sorted(set(config["modules_to_save"] or ()))}
    file.write_text(json.dumps(config, sort_keys=True))
