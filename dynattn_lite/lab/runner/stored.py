"""Opening stored records by their files' own headers, with no model and none of the classes that made them."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd

from ..support import format_1, paths
from . import packs
from .records import Log, RecordError, parse

_RECORD_FILE = re.compile(r".+-[0-9a-f]{12}-[0-9a-f]{12}\.jsonl")  # NAME-KEY-ORIGIN.jsonl


def load_records(folder: str | Path | None = None) -> pd.DataFrame:
    """Open every stored record under a folder. Nothing is measured, and no model, corpus or class is needed.

    Args:
        folder: The output folder of a lab, an audit or a chapter, a folder of packed records, or one pack.
            Default: the book's published records.

    Returns:
        One row for each file of records, indexed by its path. ``records`` holds the frame that `Lab.run` returns,
        with ``n`` rows. ``settings`` holds every setting as nested dictionaries, and ``made_by`` the fingerprints of
        the weights and data. To choose rows, use the strings in ``experiment``, ``victim``, ``data``, ``attack``,
        ``attack_defence`` (the defence that the attacker queried) and ``defence`` (the one that was measured).

    >>> _ = lab.run(Predict(victim, reviews, n=20))
    >>> stored = load_records(lab.out)
    >>> accuracies = stored.query("experiment == 'Predict'").records.map(metrics.accuracy)
    """
    root = paths.bundled("data", "results") if folder is None else Path(folder).expanduser()
    if not root.exists():
        raise FileNotFoundError(f"there is no folder {root}")
    logs: dict[str, Log] = {}
    for file, content in _record_files(root):
        logs.setdefault(file, Log({}, file)).add(parse(content, file))  # a pack may have been unpacked beside itself
    rows = [_row(logs[file], root) for file in sorted(logs) if logs[file].records]
    if not rows:
        raise RecordError(f"{root} holds no records: give the output folder of a lab, an audit or a chapter")
    return pd.DataFrame(rows).set_index("file")


def _record_files(root: Path) -> Iterator[tuple[str, bytes]]:
    """The path and the content of each file. Other files, such as a user's own texts, are not opened."""
    if root.is_file():
        if not root.name.endswith(packs.SUFFIX):
            raise RecordError(f"{root} is neither a folder nor a pack of records: give the folder that holds it")
        folder, victims = root.parent, [root.name.removesuffix(packs.SUFFIX)]
    else:
        folder, victims = root, packs.victims(root)
    for path in root.rglob("*.jsonl"):
        if _RECORD_FILE.fullmatch(path.name):
            yield path.relative_to(root).as_posix(), path.read_bytes()
    for victim in victims:
        for file, content in packs.read(folder, victim).items():
            if _RECORD_FILE.fullmatch(file):
                yield file, content


def _row(log: Log, root: Path) -> dict[str, Any]:
    settings = format_1.with_defaults(log.runs[0]["experiment"])
    # A follow-up, such as a replay, takes its data from the attack that it follows.
    source = settings.get("attack", settings)
    recipe = source.get("recipe")
    return {
        "file": log.file,
        "experiment": settings["kind"],
        "victim": PurePosixPath(log.file).parent.name or root.resolve().name,
        "data": _name(source["data"]),
        "attack": _name(recipe) if recipe else "none",
        "attack_defence": _label(source.get("defence", [])) if recipe else "none",
        "defence": _label(settings.get("defence", [])),
        "n": len(log.records),
        "settings": settings,
        "made_by": log.made_by,
        "records": log.frame(sorted(log.records)),
    }


def _name(settings: dict[str, Any]) -> str:
    """An old header leaves out the name of a user's recipe, if it is the class's default."""
    return str(settings.get("name", settings["kind"]))


def _label(defences: list[dict[str, Any]]) -> str:
    """Such as ``DefensiveDropout(rate=0.1) + Vote(draws=3)``. Options that are off go unnamed."""
    labels = []
    for defence in defences:
        named = [name for name, value in defence.items() if value is not None and value is not False]
        arguments = [f"{name}={defence[name]!r}" for name in named if name != "kind"]
        labels.append(f"{defence['kind']}({', '.join(arguments)})")
    return " + ".join(labels) or "none"
