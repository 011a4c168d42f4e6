"""The scorecard's rows, and the chapter that each comes from."""

from __future__ import annotations

import csv
import json
from pathlib import Path
from typing import Any

CLAIMS = Path("data", "results", "claims")
Row = dict[str, str]


def notebooks(folder: Path) -> dict[str, Any]:
    """The finished chapters in a folder, by name."""
    paths = (path for path in sorted(folder.glob("[0-9]*.ipynb")) if "." not in path.stem)
    return {path.stem: json.loads(path.read_text(encoding="utf-8")) for path in paths}


def file_of(chapter: str) -> str:
    return f"{chapter.split('_', 1)[1]}.csv"


def with_chapters(root: Path) -> list[Row]:
    """Every row, in the order of the chapters. A benchmark's come first, and have no chapter."""
    chapters = {file_of(path.stem): path.stem for path in (root / "notebooks").glob("[0-9]*_*.ipynb")}
    found = []
    for file in sorted((root / CLAIMS).glob("*.csv")):
        with file.open(encoding="utf-8", newline="") as stream:
            found += [row | {"chapter": chapters.get(file.name, "")} for row in csv.DictReader(stream, restval="")]
    return sorted(found, key=lambda row: row["chapter"])
