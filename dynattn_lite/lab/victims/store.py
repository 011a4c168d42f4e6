"""The cache of victims' weights. Each victim is made once, and appears whole or not at all."""

import glob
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
from ..support.keys import current, digest, revisions
from .folders import load_saved, save
from .spec import Victim
from .train import train

_SAVED_DEFENDED = (
    "{} was saved with a defence, and the lab applies only those that you name. To measure it, give "
    "dynattn_lite.stored_defences(model) as a defence; dynattn_lite.load(model) loads it defended"
)


class SavedDefenceWarning(UserWarning):
    """A model that was saved defended is being used undefended."""


def base_fingerprint(victim: Victim) -> str | None:
    """A folder can change under its name, so its content counts."""
    return content_of(victim.model) if victim.is_folder else None


def place_of(victim: Victim) -> Path:
    """Where the victim's weights are cached, once they have been made."""
    corpora: list[str | None] = [data.fingerprint() for data in victim.corpora]
    corpora += [lexicons.fingerprint(victim.lexicon)] if victim.lexicon else []
    # A mere copy follows every new version. Hours of training are not thrown away for an edit on the hub.
    version = base_fingerprint(victim) if victim.data else version_of(victim.model)
    rest = [*(corpora or [None]), *sorted(revisions(victim).items())]
    inputs = digest(victim, version, *rest)
    place = paths.cache("victims", f"{victim.name}-{inputs}")
    if not victim.is_folder:
        return place
    # The same content may be cached under another folder's name.
    return min(place.parent.glob(f"*-{inputs}"), default=place)


def _names_a_defence(model: str) -> bool:
    file = adapters.find(model, saving.FILE)
    return bool(file and json.loads(file.read_text(encoding="utf-8")).get("defences"))


def weights(victim: Victim) -> Path:
    """The victim's folder, after downloading or training it if need be."""
    if not victim.data and _names_a_defence(victim.model):
        warnings.warn(_SAVED_DEFENDED.format(Path(victim.model).name), SavedDefenceWarning, stacklevel=1)
    folder = place_of(victim)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.is_dir():
            load = models.load_classifier if victim.task is None else models.load_generator
            progress, draft = Path(f"{folder}.progress"), Path(f"{folder}.draft")
            model, tokenizer = train(victim, progress) if victim.data else load(victim.model)
            shutil.rmtree(draft, ignore_errors=True)
            save(model, tokenizer, draft, victim.model)
            draft.rename(folder)
            for leftover in folder.parent.glob(f"{glob.escape(progress.name)}*"):
                leftover.unlink()
    return folder


def load_victim(victim: Victim) -> tuple[Any, Any]:
    """The victim's model, in float32 on the best device, and its tokenizer.

    >>> model, tokenizer = load_victim(victim)
    >>> model.dtype
    torch.float32
    """
    with current(victim):
        model, tokenizer = load_saved(weights(victim), generates=victim.task is not None)
    return model.to(hardware.device()), tokenizer
