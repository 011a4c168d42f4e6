"""Timing a program as a user runs it: in a new process, with an empty cache. The model's download is not timed."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from report import seconds

DYNATTN = ["-m", "dynattn_lite.lab.cli"]


def from_cold(*arguments: object) -> dict[str, str]:
    """The time of Python with these arguments, as a table's cells."""
    command, before = [sys.executable, *map(str, arguments)], os.times()
    with TemporaryDirectory() as cache:
        environment = os.environ | {"DYNATTN_CACHE_DIR": cache}
        taken = seconds(lambda: subprocess.run(command, check=True, env=environment))
    after = os.times()
    used = after.children_user + after.children_system - before.children_user - before.children_system
    return {"seconds": f"{taken:.1f}", "processor seconds": f"{used:.1f}"}


def write_texts(file: Path, rows: Iterable[tuple[str, int | None]]) -> Path:
    file.write_text("\n".join(json.dumps({"text": text, "label": label}) for text, label in rows))
    return file


def mean_words(rows: Sequence[tuple[str, int | None]]) -> int:
    return round(sum(len(text.split()) for text, _ in rows) / len(rows))
