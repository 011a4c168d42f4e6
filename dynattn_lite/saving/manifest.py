"""``dynattn.json``, which holds a saved model's defences and what `load` needs to rebuild the model."""

import json
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any

from ..defences import Defence, DefensiveDropout, DynamicAttention, KnownWords, ProTransformer
from .files import find, finish_save, read_json, write_json

FILE = "dynattn.json"
FORMAT = 2
# Format 1 had no guard and no checksums, and wrote "hardened" only when it was true.
_FORMAT_1_DEFAULTS = {"guarded": False, "checksums": None, "hardened": False}
_BUILT_IN = (DynamicAttention, DefensiveDropout, KnownWords, ProTransformer)


@dataclass
class Manifest:
    """The file's keys, apart from its format."""

    defences: list[dict[str, Any]]  # each has a "kind" and its "settings"
    model: str  # the name of the model's class
    attention: str | None  # its backend
    tokenizer: bool  # whether the folder holds one
    adapter: str | None  # where the active adapter lies in the folder, or None if whole weights were saved
    # An adapter's folder has no configuration of its own, so these four restore its base.
    labels: dict[Any, str]
    problem: str | None
    padding: int | None
    vocabulary: int
    guarded: bool = False  # whether the save wrote a guard against ``from_pretrained``
    hardened: bool = False
    checksums: dict[str, str] | None = None  # of a hardened model's weights, by file

    def write(self, folder: Path) -> None:
        write_json(folder / FILE, {"format": FORMAT, **asdict(self)})


def read_manifest(folder: str | Path) -> Manifest | None:
    """None if the folder has no manifest."""
    finish_save(Path(folder))
    file = find(folder, FILE)
    if file is None:
        return None
    content = read_json(file)
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise ValueError(f"{file} is damaged: it names no format")
    version = content.pop("format")
    if version > FORMAT:
        raise ValueError(f"{file} has format {version}, and this version reads up to {FORMAT}: upgrade dynattn-lite")
    if version == 1:
        content = _FORMAT_1_DEFAULTS | content
    _check_keys(content, _field_names(Manifest), where=str(file))
    manifest = Manifest(**content)
    if not isinstance(manifest.defences, list) or not (manifest.defences or manifest.hardened):
        raise ValueError(f"{file} is damaged: it names no defence")
    for entry in manifest.defences:
        _check_keys(entry, ("kind", "settings"), where=f"a defence in {file}")
    return manifest


def entry_of(defence: Defence) -> dict[str, Any]:
    """A defence as the manifest holds it."""
    kind = type(defence)
    name = kind.__name__ if kind in _BUILT_IN else f"{kind.__module__}.{kind.__name__}"
    return {"kind": name, "settings": _settings_of(defence)}


def defence_from(entry: dict[str, Any], own_kinds: Sequence[type[Defence]]) -> Defence:
    """The defence that an entry describes. A user's class must be among `own_kinds`."""
    name, settings = str(entry["kind"]), entry["settings"]
    if settings is None:
        raise ValueError(f"JSON could not hold the settings of {name}: use load_undefended, and call defend again")
    kind = _class_named(name, own_kinds)
    _check_keys(settings, _field_names(kind), where=f"{name} in {FILE}")
    return _build(kind, settings)


def _class_named(name: str, own_kinds: Sequence[type[Defence]]) -> type[Defence]:
    module, _, class_name = name.rpartition(".")  # only a user's class is saved with its module
    for kind in own_kinds if module else _BUILT_IN:
        if kind.__name__ == class_name:
            return kind
    if not module:
        raise ValueError(f"the model was saved with {name}, which this version lacks: upgrade dynattn-lite")
    raise ValueError(
        f"the model was saved with {name}, and no code is loaded from a file: "
        f"pass the class, as in load(folder, {class_name}), and test it with compare"
    )


def _settings_of(defence: Any) -> dict[str, Any] | None:
    """None if JSON would not bring the defence back. The weights are saved all the same, and `load` says so."""
    if not is_dataclass(type(defence)):
        return None
    try:
        settings = json.loads(json.dumps(asdict(defence)))
        restored = _build(type(defence), settings)
    except (TypeError, ValueError):
        return None
    return settings if restored == defence else None


def _build(kind: type[Defence], settings: dict[str, Any]) -> Defence:
    """JSON has turned the defence's tuples into lists."""
    return kind(**{name: tuple(value) if isinstance(value, list) else value for name, value in settings.items()})


def _field_names(kind: Any) -> list[str]:
    return [field.name for field in fields(kind)]


def _check_keys(found: Any, expected: Collection[str], where: str) -> None:
    """A missing key never takes its default, which could be another defence than the one that was saved."""
    if not isinstance(found, dict):
        raise ValueError(f"{where} is damaged: it must have the keys {', '.join(expected)}")
    for key in found:
        if key not in expected:
            raise ValueError(f"{where} has the unknown key {key!r}: its keys are {', '.join(expected)}")
    for key in expected:
        if key not in found:
            raise ValueError(f"{where} lacks the key {key!r}")
