"""The guard that stops a defended folder from opening undefended.

transformers and peft run none of our code when they load a folder. So the guard is a message, written into a setting
that they check. They reject the setting, and their error prints the message.
"""

from pathlib import Path
from typing import Any

from .files import find, read_json, write_json

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"

# This setting names a model's weights file. Unlike the attention backend, no common argument overrides it.
_WEIGHTS_SETTING = "transformers_weights"
_OPENING = "This model was saved with a defence"
_MESSAGE = (
    f"{_OPENING}, which only dynattn_lite.load(folder) restores. "
    "To get the plain weights on purpose, call dynattn_lite.load_undefended(folder)."
)


def guard_model(folder: Path) -> None:
    config = read_json(folder / CONFIG)
    config[_WEIGHTS_SETTING] = f"{_MESSAGE} Or pass {_WEIGHTS_SETTING}=None to from_pretrained."
    write_json(folder / CONFIG, config)


def guard_adapters(folder: Path) -> None:
    for file in folder.rglob(ADAPTER_CONFIG):
        config = read_json(file)
        config["peft_type"] += f". {_MESSAGE}"
        write_json(file, config)


def is_guarded(config_file: Path | None) -> bool:
    """Whether a model's or an adapter's configuration holds the guard."""
    if config_file is None:
        return False
    config = read_json(config_file)
    return _OPENING in str(config.get(_WEIGHTS_SETTING) or config.get("peft_type"))


def plain_options(name: str | Path) -> dict[str, Any]:
    """The arguments with which ``from_pretrained`` passes a model's guard. A model without a guard needs none."""
    return {_WEIGHTS_SETTING: None} if is_guarded(find(name, CONFIG)) else {}


def plain_adapter_config(folder: str | Path) -> Any:
    """An adapter's configuration without its guard, for ``PeftModel.from_pretrained(..., config=...)``."""
    import peft

    file = find(folder, ADAPTER_CONFIG)
    if file is None or not is_guarded(file):
        return peft.PeftConfig.from_pretrained(str(folder))
    settings = read_json(file)
    settings["peft_type"] = settings["peft_type"].partition(".")[0]
    return peft.PeftConfig.from_peft_type(**settings)
