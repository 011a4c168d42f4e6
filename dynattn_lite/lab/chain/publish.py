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
    results = paths.bundled("data", "results")
    if not paths.bundled("pyproject.toml").exists():
        raise ValueError("publishing needs a checkout of the repository, not an installed copy")
    finished = {source: _finished(source, out) for source in selected}
    read = sorted(file for each in finished.values() for file in each.metadata.dynattn.records.items())
    whole = set(selected) == set(notebook.chapters())
    old = {victim: packs.read(results, victim) for victim in packs.victims(results)}
    new = {victim: {} if whole else dict(files) for victim, files in old.items()}
    for name, n in dict(read).items():
        victim = name.partition("/")[0]
        published = records.parse(old.get(victim, {}).get(name, b""), name)
        new.setdefault(victim, {})[name] = records.encode(_merged(published, out / "records" / name, n))
    for victim, files in new.items():
        packs.write(results, victim, files)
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


def _merged(published: list[dict[str, Any]], file: Path, n: int) -> list[dict[str, Any]]:
    """The published lines, and then those of the first n texts that only the run's file has."""
    lines = records.read_lines(file) if file.exists() else []
    if len({line["index"] for line in (*lines, *published) if line.get("index", n) < n}) < n:
        raise ValueError(f"{file.name} has lost records since its chapter ran; nothing was published")
    runs = {line["run"] for line in lines if line.get("index", n) < n}
    return published + [x for x in lines if x["run"] in runs and x.get("index", 0) < n and x not in published]


def _finished(source: Path, out: Path) -> Any:
    path = out / "notebooks" / source.name
    if not path.exists() or "claims" not in (executed := notebook.read(path)).metadata.get("dynattn", ()):
        raise ValueError(f"{source.stem} has no successful run in {out}; nothing was published")
    if executed.metadata.dynattn.profile != "book" or executed.metadata.dynattn.changed:
        raise ValueError(
            f"{source.stem} was not run at the book profile with its own parameters; nothing was published"
        )
    if [cell.source for cell in executed.cells] != [cell.source for cell in notebook.read(source).cells]:
        raise ValueError(f"{source.stem} has been edited since that run; nothing was published")
    return executed
