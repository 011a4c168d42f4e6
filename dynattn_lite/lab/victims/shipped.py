"""The adapters in ``data/weights``: the exact victims behind the published records of the paper's models.

Such a victim is never trained again, so records from any machine stand beside the published ones. Its file holds the
trained weights alone, and the file's metadata holds the fingerprints of the base model and of the training texts.
"""

import hashlib
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import load_file, save_file

from ..serving.models import load_classifier
from ..support import paths
from ..support.keys import digest
from .checkpoint import delete_checkpoint
from .spec import Victim
from .train import train
from .tuning import apply_tuning


def find(victim: Victim) -> Path | None:
    """The victim's adapter, unless none is shipped or this machine's corpus holds other training texts."""
    file = _file_of(victim)
    if victim.data is None or not file.is_file():
        return None
    if victim.data.is_local and victim.data.fingerprint() != _metadata(file)["training texts"]:
        return None
    return file


def needs_training(victim: Victim) -> bool:
    return victim.data is not None and find(victim) is None


def load(victim: Victim) -> tuple[Any, Any]:
    """The model and its tokenizer, as `train` returned them when the adapter was made."""
    import peft

    assert victim.data is not None
    file = _file_of(victim)
    model, tokenizer = load_classifier(victim.model, victim.data.classes)
    if _fingerprint_of_base(model) != _metadata(file)["base"]:
        raise ValueError(
            f"{file.name} was trained on other weights than those of {victim.model} on this machine. Delete that "
            "model from the Hugging Face cache to download it again, or give another seed to train a new adapter"
        )
    model = apply_tuning(model, tokenizer, victim)
    adapter = load_file(file)
    if adapter.keys() != _adapter_of(model).keys():  # peft would skip the others without a word
        raise ValueError(f"peft {peft.__version__} has other names for the weights in {file.name}")
    peft.set_peft_model_state_dict(model, adapter)
    return model.eval(), tokenizer


def ship(victim: Victim) -> Path:
    """Train the victim, and write its adapter into ``data/weights``. The training resumes if it is stopped."""
    if victim.data is None or victim.tuning in ("fine", "head"):
        raise ValueError(f"{victim.name} has no adapter: only lora, prefix and prompt tuning can be shipped")
    if victim.backdoor:
        raise ValueError("backdoored weights are never shipped")
    file = _file_of(victim)
    if file.exists():
        raise FileExistsError(f"{file.name} is shipped already, and published records may stand on it")

    base, _ = load_classifier(victim.model, victim.data.classes)
    metadata = {"base": _fingerprint_of_base(base), "training texts": victim.data.fingerprint()}
    del base
    checkpoint_file = paths.cache("victims", f"{file.stem}.progress")
    checkpoint_file.parent.mkdir(parents=True, exist_ok=True)
    model, _ = train(victim, checkpoint_file)
    file.parent.mkdir(exist_ok=True)
    save_file(_adapter_of(model), file, metadata)
    delete_checkpoint(checkpoint_file)
    return file


def _file_of(victim: Victim) -> Path:
    return paths.bundled("data", "weights", f"{victim.name}-{digest(victim)}.safetensors")


def _metadata(file: Path) -> dict[str, str]:
    with safe_open(file, "pt") as tensors:
        return dict(tensors.metadata())


def _adapter_of(model: Any) -> dict[str, Any]:
    """The adapter's weights and the head's."""
    import peft

    return dict(peft.get_peft_model_state_dict(model, save_embedding_layers=False))


def _fingerprint_of_base(model: Any) -> str:
    """A hash of the weights' values, which does not change when the hub stores them in another way."""
    total = hashlib.sha256()
    for _, weight in sorted(model.base_model.named_parameters()):
        total.update(weight.detach().contiguous().numpy())
    return total.hexdigest()[:12]
