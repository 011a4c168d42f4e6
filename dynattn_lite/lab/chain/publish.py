"""The one step that replaces the book's committed notebooks and records."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nbformat

from ..analysis import scorecard
from ..runner import packs, records
from ..support import notebook, paths


def publish(selected: Sequence[Path], out: Path) -> None:
    """Copy chapters into the checkout, with the claims that they made and the records that they read.

    Both are listed in each executed chapter itself, so nothing else that was run in the folder comes along.
    Publishing every chapter at once also drops the records that none of them reads.
    """
    if not paths.bundled("pyproject.toml").exists():
        raise ValueError("publishing needs a checkout of the repository, not an installed copy")
    results = paths.bundled("data", "results")
    finished = {source: _finished(source, out) for source in selected}

    texts_read: dict[str, int] = {}
    for executed in finished.values():
        for file, n in executed.metadata.dynattn.records.items():
            texts_read[file] = max(n, texts_read.get(file, 0))
    is_whole_book = set(selected) == set(notebook.chapters())
    _publish_records(texts_read, out / "records", results, drop_unread=is_whole_book)

    for source, executed in finished.items():
        run = executed.metadata.pop("dynattn")
        claims = results / "claims" / f"{notebook.topic(source)}.csv"
        claims.unlink(missing_ok=True)
        if run["claims"]:
            claims.parent.mkdir(parents=True, exist_ok=True)
            claims.write_text(run["claims"], encoding="utf-8")
        draft = out / "notebooks" / "draft"
        nbformat.write(executed, draft)
        shutil.move(draft, source)
    scorecard.gather(results)


def _publish_records(texts_read: dict[str, int], folder: Path, results: Path, *, drop_unread: bool) -> None:
    """No pack is written until every file is known to be whole."""
    old, new = {}, {}
    for victim in packs.victims(results):
        old[victim] = packs.read(results, victim)
        new[victim] = {} if drop_unread else dict(old[victim])
    for file, n in texts_read.items():
        victim = file.partition("/")[0]
        published = records.parse(old.get(victim, {}).get(file, b""), file)
        new.setdefault(victim, {})[file] = records.encode(_merged(published, folder / file, n))
    for victim, files in new.items():
        packs.write(results, victim, files)


def _merged(published: list[dict[str, Any]], file: Path, n: int) -> list[dict[str, Any]]:
    """The published lines, and then those of the first n texts that only the run's file has, with their headers."""
    lines = records.read_lines(file) if file.exists() else []
    places = {line.get("index") for line in lines + published}
    if not places >= set(range(n)):
        raise ValueError(f"{file.name} has lost records since its chapter ran; nothing was published")
    runs = {line["run"] for line in lines if line.get("index", n) < n}
    merged = list(published)
    for line in lines:
        if line["run"] in runs and line.get("index", 0) < n and line not in published:
            merged.append(line)
    return merged


def _finished(source: Path, out: Path) -> Any:
    path = out / "notebooks" / source.name
    executed = notebook.read(path) if path.exists() else None
    if not executed or "claims" not in executed.metadata.get("dynattn", ()):
        raise ValueError(f"{source.stem} has no successful run in {out}; nothing was published")
    if executed.metadata.dynattn.profile != "book" or executed.metadata.dynattn.changed:
        raise ValueError(
            f"{source.stem} was not run at the book profile with its own parameters; nothing was published"
        )
    if [cell.source for cell in executed.cells] != [cell.source for cell in notebook.read(source).cells]:
        raise ValueError(f"{source.stem} has been edited since that run; nothing was published")
    return executed
