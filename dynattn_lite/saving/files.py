"""The files of a model's folder: finding them, and replacing them all or not at all.

A save is written to a draft inside the folder. One rename marks the draft as complete, and only then do its files
move into place. If the process dies while they move, the next `load` or save moves the rest.
"""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME, cached_file

_DRAFT = ".dynattn-draft"
_COMPLETE = ".dynattn-complete"


def find(folder: str | Path, name: str) -> Path | None:
    """A file in a local folder or on the hub, or None if there is no such file."""
    path = cached_file(str(folder), name, _raise_exceptions_for_missing_entries=False)
    return Path(path) if path else None


def read_json(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes())
    except ValueError as error:
        raise ValueError(f"{file} is damaged: {error}") from error


def write_json(file: Path, content: Any) -> None:
    file.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def draft_of(folder: Path) -> Iterator[Path]:
    """A place to write a save. Its files replace the folder's only if the block ends without an error."""
    finish_save(folder)
    draft = folder / _DRAFT
    shutil.rmtree(draft, ignore_errors=True)  # left by a save that was killed
    draft.mkdir(parents=True)
    try:
        if (folder / "README.md").is_file():  # peft updates a model card, and would otherwise start a new one
            shutil.copyfile(folder / "README.md", draft / "README.md")
        yield draft
        draft.rename(folder / _COMPLETE)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    finish_save(folder)


def finish_save(folder: Path) -> None:
    """Move a complete draft's files into place, if the folder holds one."""
    complete = folder / _COMPLETE
    if not complete.is_dir():
        return
    _delete_earlier_weights(folder, complete)
    # Sorting puts each configuration before its weights, so new weights never lie there without their guard.
    for file in sorted(filter(Path.is_file, complete.rglob("*"))):
        target = folder / file.relative_to(complete)
        target.parent.mkdir(exist_ok=True, parents=True)
        with suppress(FileNotFoundError):  # a `load` in another process has moved it
            file.replace(target)
    shutil.rmtree(complete, ignore_errors=True)


def _delete_earlier_weights(folder: Path, complete: Path) -> None:
    """Weights that were split into other files than the new ones could be loaded in their place."""
    if (complete / SAFE_WEIGHTS_NAME).is_file():
        current = {SAFE_WEIGHTS_NAME}
    elif (complete / SAFE_WEIGHTS_INDEX_NAME).is_file():
        shards = read_json(complete / SAFE_WEIGHTS_INDEX_NAME)["weight_map"].values()
        current = {SAFE_WEIGHTS_INDEX_NAME, *shards}
    else:
        return
    earlier = [folder / SAFE_WEIGHTS_NAME, folder / SAFE_WEIGHTS_INDEX_NAME]
    earlier += folder.glob("model-?????-of-?????.safetensors")
    for file in earlier:
        if file.name not in current:
            file.unlink(missing_ok=True)
