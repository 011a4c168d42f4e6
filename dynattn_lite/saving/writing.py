"""What stands in for ``save_pretrained`` on a defended or a hardened model."""

import copy
import warnings
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel

from ..defences import Defence
from ..engine.backbones import is_peft_model
from ..engine.installation import installations_on
from ..engine.wrapping import Wrapper
from .adapters import adapter_subfolder, check_adapter_is_whole
from .files import checksum, draft_of
from .guard import guard_adapters, guard_model
from .manifest import FILE, Manifest, entry_of


def saver(model: nn.Module, defences: Sequence[Defence], tokenizer: Any) -> Wrapper:
    """A wrapper that makes the model's ``save_pretrained`` save the defences too."""
    return Wrapper(model, partial(_save, model, defences, tokenizer, False), "save_pretrained")


def mark_hardened(model: Any, tokenizer: Any) -> None:
    """From now on the model saves its tokenizer too, in a folder that `load` opens.

    Its weights are its defence, so once they change it saves as an ordinary model.
    """
    earlier = vars(model).get("save_pretrained")
    if isinstance(earlier, _HardenedSaver):
        earlier.remove()
    around = partial(_save_hardened, model, tokenizer, _fingerprints(model))
    _HardenedSaver(model, around, "save_pretrained").install()


def _fingerprints(model: nn.Module) -> set[int]:
    """The weights' checksums in float16 and in bfloat16. Training changes both, and a cast keeps at least one."""
    fingerprints = set()
    for dtype in (torch.float16, torch.bfloat16):
        crc = 0
        for weight in model.parameters():
            if not weight.is_meta:  # an offloaded weight has no values here
                rounded = weight.detach().to("cpu", dtype).contiguous()
                crc = zlib.crc32(rounded.view(torch.int16).numpy().data, crc)
        fingerprints.add(crc)
    return fingerprints


class _HardenedSaver(Wrapper):
    """Pickles as the stock method, so that a model stored with ``torch.save`` opens without this package."""

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (getattr(type(self.module), self.name), self.module)

    def __deepcopy__(self, memo: dict[int, Any]) -> "_HardenedSaver":
        """A copy stays hardened. Without this method, ``deepcopy`` would follow `__reduce__`."""
        clone = memo[id(self)] = object.__new__(_HardenedSaver)
        vars(clone).update(copy.deepcopy(vars(self), memo))
        return clone


def _save_hardened(
    model: Any, tokenizer: Any, fingerprints: set[int], save: Callable[..., Any], /, *args: Any, **options: Any
) -> Any:
    if installations_on(model):  # the defence's own saver has called this one
        return save(*args, **options)
    unchanged = bool(fingerprints & _fingerprints(model))
    if not unchanged:
        warnings.warn(
            "the model's weights have changed since it was hardened, so it is saved as an ordinary model: "
            "open it with from_pretrained, or call harden again before you save",
            stacklevel=3,
        )
    return _save(model, (), tokenizer, unchanged, save, *args, **options)


def _save(
    model: Any,
    defences: Sequence[Defence],
    tokenizer: Any,
    hardened: bool,
    save: Callable[..., Any],
    /,
    save_directory: str | Path,
    *args: Any,
    **options: Any,
) -> Any:
    """Run the stock `save` and add the tokenizer. A model that is defended or `hardened` also gets a manifest."""
    if not options.get("is_main_process", True):
        return save(save_directory, *args, **options)
    if options.get("push_to_hub"):
        raise ValueError("push_to_hub=True would upload only part of the folder: call model.push_to_hub")
    manifest = _describe(model, defences, tokenizer)
    check_adapter_is_whole(model)

    with draft_of(Path(save_directory)) as draft:
        result = save(str(draft), *args, **options)
        if tokenizer is not None:
            tokenizer.save_pretrained(draft)
        if hardened:
            manifest.hardened = True
            weights = sorted(draft.rglob("*.safetensors"))
            manifest.checksums = {file.relative_to(draft).as_posix(): checksum(file) for file in weights}
            manifest.write(draft)
        elif defences:
            manifest.guarded = _guard(model, draft, is_adapter=manifest.adapter is not None)
            manifest.write(draft)
    if not hardened and not defences:
        Path(save_directory, FILE).unlink(missing_ok=True)  # an earlier save's manifest describes other weights
    return result


def _guard(model: Any, draft: Path, is_adapter: bool) -> bool:
    """Guard a defended model's draft, and return whether that was possible."""
    if is_adapter:
        guard_adapters(draft)
        return True
    if isinstance(model, PreTrainedModel):
        guard_model(draft)
        return True
    warnings.warn(
        f"{type(model).__name__} is no model of transformers, so nothing stops it from loading undefended: "
        "after loading it, call defend(model, *stored_defences(folder), tokenizer=tokenizer)",
        stacklevel=4,
    )
    return False


def _describe(model: Any, defences: Sequence[Defence], tokenizer: Any) -> Manifest:
    base = model.get_base_model() if is_peft_model(model) else model
    # A user's own class has no configuration, so the outermost model of transformers within it gives one.
    stock = next(module for module in base.modules() if isinstance(module, PreTrainedModel))
    return Manifest(
        defences=[entry_of(defence) for defence in defences],
        model=type(base).__name__,
        attention=stock.config._attn_implementation,
        tokenizer=tokenizer is not None,
        adapter=adapter_subfolder(model),
        labels=stock.config.id2label,
        problem=getattr(stock.config, "problem_type", None),
        padding=getattr(stock.config, "pad_token_id", None),
        vocabulary=len(stock.get_input_embeddings().weight),
    )
