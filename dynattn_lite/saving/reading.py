"""Reading a saved model back. No pickle is read, and no code that comes with a model is run."""

import copy
from pathlib import Path
from typing import Any

import transformers

from ..defences import Defence
from .adapters import SAFE_LOADING, load_adapter
from .files import checksum, find
from .guard import ADAPTER_CONFIG, CONFIG, is_guarded, plain_options
from .manifest import FILE, Manifest, defence_from, read_manifest

# With any of these, the weights would come from one place and the defence from another.
_LOCATION_OPTIONS = ("cache_dir", "revision", "subfolder", "token")


def stored_defences(folder: str | Path, *kinds: type[Defence]) -> tuple[Defence, ...]:
    """Read the defences that a model was saved with, without loading its weights.

    Args:
        folder: A saved model's folder, or its name on the hub.
        kinds: The classes of your own defences, if it was saved with any.

    Returns:
        The defences, or ``()`` if the model was saved without any.

    >>> with defend(model, DefensiveDropout(0.2), tokenizer=tokenizer):
    ...     model.save_pretrained("defended")
    >>> stored_defences("defended")
    (DefensiveDropout(rate=0.2, decoder=False),)
    """
    manifest = read_manifest(folder)
    if manifest is None:
        return ()
    _check_guard(folder, manifest)
    return tuple(defence_from(entry, kinds) for entry in manifest.defences)


def load_undefended(folder: str | Path, **options: Any) -> tuple[Any, Any]:
    """Load a saved model without its defence, for example to train it further.

    Args:
        folder: Where a defended or hardened model's ``save_pretrained`` wrote, or its name on the hub.
        options: For ``from_pretrained``, such as ``dtype`` or ``device_map``.

    Returns:
        The plain model in evaluation mode, and its tokenizer, or None if it was saved without one.

    >>> with defend(model, tokenizer=tokenizer):
    ...     model.save_pretrained("defended")
    >>> plain, tokenizer = load_undefended("defended")
    >>> is_defended(plain)
    False
    """
    for name in _LOCATION_OPTIONS:
        if name in options:
            raise TypeError(f"load takes no {name}: give the very folder, as snapshot_download returns it")
    manifest = read_manifest(folder)
    if manifest is None:
        raise ValueError(f"{folder} has no {FILE}, so it was not saved defended: use from_pretrained, and call defend")
    _check_checksums(folder, manifest)

    kind = _model_class(manifest.model)
    # Any other backend would be refused, and its name could fetch a kernel's code.
    backend = "sdpa" if manifest.attention == "sdpa" else "eager"
    options = {"dtype": "auto", "attn_implementation": backend} | options
    if manifest.adapter is None:
        model = _load_whole(kind, folder, options)
    else:
        model = load_adapter(kind, folder, manifest, options)

    tokenizer = None
    if manifest.tokenizer:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    return model.eval(), tokenizer


def _load_whole(kind: Any, folder: str | Path, options: dict[str, Any]) -> Any:
    if find(folder, ADAPTER_CONFIG):  # from_pretrained would put it on
        raise ValueError(f"{folder} also holds an earlier adapter: delete its {ADAPTER_CONFIG}")
    plain = plain_options(folder)
    if isinstance(options.get("config"), transformers.PretrainedConfig):  # it was read with the guard in it
        config = copy.deepcopy(options["config"])
        config.update(plain)
        plain = {"config": config}
    return kind.from_pretrained(folder, **options | plain | SAFE_LOADING)


def _model_class(name: str) -> Any:
    kind = getattr(transformers, str(name), None)
    if not isinstance(kind, type) or not issubclass(kind, transformers.PreTrainedModel):
        raise ValueError(
            f"{name} is not a class of transformers: load the model yourself, "
            "and call defend(model, *stored_defences(folder), tokenizer=tokenizer)"
        )
    return kind


def _check_guard(folder: str | Path, manifest: Manifest) -> None:
    """A stock save leaves the manifest in place, but writes a configuration without the guard."""
    config = CONFIG if manifest.adapter is None else manifest.adapter + ADAPTER_CONFIG
    if manifest.guarded and not is_guarded(find(folder, config)):
        raise ValueError(
            f"an undefended save has replaced the {config} of {folder}, so its defence may belong to other weights. "
            "Open it with load_undefended, call defend, and save it again"
        )


def _check_checksums(folder: str | Path, manifest: Manifest) -> None:
    if manifest.checksums is None:
        return
    if not manifest.checksums:
        raise ValueError(f"{folder} was saved without safetensors, and pickled weights are never loaded")
    for name, expected in manifest.checksums.items():
        file = find(folder, name)
        if file is None or checksum(file) != expected:
            raise ValueError(
                f"{name} in {folder} is not the hardened model's: it was replaced or damaged after that save. "
                "Save the hardened model again, or open these weights with from_pretrained"
            )
