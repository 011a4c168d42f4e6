"""Which version of a model a name stands for today."""

import json
from pathlib import Path

from ..support.keys import digest, fingerprint
from . import adapters

# Loading never reads these, nor any subfolder.
_UNREAD = ("*.md", "*.bin", "*.pt", "*.pth", "*.h5", "*.msgpack", "*.onnx", "*.py", "*.ipynb", "*.log", "*.csv")
_LOGS = ("trainer_state.json", "*_results.json", "events.out.*", "report.html")


def content_of(name: str) -> str:
    """A hash of what is loaded from a folder, wherever it and an adapter's base lie. A hub name stands for itself."""
    folder = Path(name)
    if not folder.is_dir():
        return name
    parts: dict[str, object] = {}
    for file in sorted(folder.iterdir()):
        if file.is_file() and not file.name.startswith(".") and not any(map(file.match, _UNREAD + _LOGS)):
            parts[file.name] = fingerprint(file)
    base = adapters.base_of(name)
    if base:
        settings = json.loads((folder / "adapter_config.json").read_bytes())
        parts["adapter_config.json"] = settings | {"base_model_name_or_path": content_of(base)}
    return digest(parts)


def version_of(name: str) -> str:
    """A folder's content or a hub model's commit and, for an adapter, its base's too."""
    if Path(name).is_dir():
        own = content_of(name)
    else:
        file = adapters.find(name, "adapter_config.json") or adapters.find(name, "config.json")
        own = file.parent.name if file else ""  # the hub's cache names each folder for its commit
    base = adapters.base_of(name)
    return digest(own, version_of(base)) if base else own


def version_at_hand(name: str) -> str | None:
    """The same without asking the hub, or None if this machine holds no copy."""
    file = adapters.at_hand(name, "adapter_config.json") or adapters.at_hand(name, "config.json")
    if file is None:
        return None
    own = content_of(name) if Path(name).is_dir() else file.parent.name
    if file.name == "config.json":
        return own
    base = json.loads(file.read_bytes()).get("base_model_name_or_path")
    base_version = base and version_at_hand(base)
    return digest(own, base_version) if base_version else None
