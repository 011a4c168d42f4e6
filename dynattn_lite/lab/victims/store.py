"""The cache of victims' weights. Each victim appears whole or not at all, and is verified before it is used."""

import json
import shutil
import warnings
from pathlib import Path
from typing import Any

from filelock import FileLock

from ... import saving
from ..data import lexicons
from ..serving import adapters, models
from ..serving.versions import content_of, version_of
from ..support import hardware, paths
from ..support.keys import digest, fingerprint, refresh, revisions
from . import shipped
from .checkpoint import delete_checkpoint
from .folders import has_seal, is_intact, load_saved, save, seal
from .spec import Victim
from .train import train

_SAVED_DEFENDED = (
    "{} was saved with a defence, and the lab applies only those that you name. To measure it, give "
    "dynattn_lite.stored_defences(model) as a defence; dynattn_lite.load(model) loads it defended"
)


class SavedDefenceWarning(UserWarning):
    """A model that was saved defended is being used undefended."""


def load_victim(victim: Victim) -> tuple[Any, Any]:
    """The victim's model, in float32 on the best device, and its tokenizer.

    >>> model, tokenizer = load_victim(victim)
    >>> model.dtype
    torch.float32
    """
    refresh(victim)
    model, tokenizer = load_saved(weights(victim), generates=victim.task is not None)
    return model.to(hardware.device()), tokenizer


def weights(victim: Victim) -> Path:
    """The victim's folder, after downloading or training it if need be. A damaged folder is made again."""
    if not victim.data and _names_a_defence(victim.model):
        warnings.warn(_SAVED_DEFENDED.format(Path(victim.model).name), SavedDefenceWarning, stacklevel=1)
    folder = place_of(victim)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if victim.data and folder.is_dir() and not has_seal(folder):
            seal(folder)  # a copy with no seal is made again, but hours of training are taken on trust
        if not is_intact(folder):
            if has_seal(folder):
                warnings.warn(f"the cached weights of {victim.name} are damaged, so they are made again", stacklevel=1)
            _make(victim, folder)
    return folder


def place_of(victim: Victim) -> Path:
    """Where the victim's weights are cached, once they have been made."""
    adapter = shipped.find(victim)
    if adapter:
        return paths.cache("victims", f"{victim.name}-{fingerprint(adapter)}")
    # A mere copy follows every new version. Hours of training are not thrown away for an edit on the hub.
    version = None if victim.data else version_of(victim.model)
    if victim.data and victim.is_folder:
        version = content_of(victim.model)
    inputs: list[str | None] = [data.fingerprint() for data in victim.corpora]
    if victim.lexicon:
        inputs.append(lexicons.fingerprint(victim.lexicon))
    key = digest(victim, version, *(inputs or [None]), *sorted(revisions(victim).items()))
    place = paths.cache("victims", f"{victim.name}-{key}")
    if not victim.is_folder:
        return place
    # The same content may be cached under another folder's name.
    return min(place.parent.glob(f"*-{key}"), default=place)


def _make(victim: Victim, folder: Path) -> None:
    checkpoint_file = Path(f"{folder}.progress")
    if shipped.find(victim):
        model, tokenizer = shipped.load(victim)
    elif victim.data:
        model, tokenizer = train(victim, checkpoint_file)
    elif victim.task is None:
        model, tokenizer = models.load_classifier(victim.model)
    else:
        model, tokenizer = models.load_generator(victim.model)
    if victim.tuning == "lora":  # once merged, it is as fast as a fine-tuned model
        model = model.merge_and_unload()
        vars(model).pop("peft_config", None)
    draft = Path(f"{folder}.draft")
    shutil.rmtree(draft, ignore_errors=True)
    save(model, tokenizer, folder=draft, base=victim.model)
    shutil.rmtree(folder, ignore_errors=True)
    draft.rename(folder)
    delete_checkpoint(checkpoint_file)


def _names_a_defence(model: str) -> bool:
    file = adapters.find(model, saving.FILE)
    return bool(file and json.loads(file.read_text(encoding="utf-8")).get("defences"))
