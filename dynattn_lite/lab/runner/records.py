"""Records on disk: one JSON Lines file per experiment and per set of fingerprints.

A *run* line describes the experiment and the process that measured it. Each *record* line holds one
text's result and names its run. Files only grow, by whole lines and under a lock, so a crash can do
no more than cut off the last line, which is then passed over and measured again.
"""

import json
import os
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from ..experiments.base import Experiment, Record
from ..support.keys import describe, digest
from . import packs
from .former_records import former_files

FORMAT = 1


class RecordError(ValueError):
    """Records cannot be read or written."""


@dataclass
class Log:
    """The records of one experiment, all made by the same weights, data, lexicon and precision."""

    made_by: dict[str, str]
    file: str  # within a folder of records
    records: dict[int, Record] = field(default_factory=dict)
    runs: list[dict[str, Any]] = field(default_factory=list)

    def missing(self, n: int) -> list[int]:
        return [index for index in range(n) if index not in self.records]


def file_for(experiment: Experiment, made_by: Mapping[str, str]) -> str:
    return f"{experiment.victim.name}/{experiment.name}-{digest(experiment)}-{digest(sorted(made_by.items()))}.jsonl"


def read_logs(experiment: Experiment, folders: Sequence[Path]) -> list[Log]:
    """Every log of an experiment: those of earlier folders first, and then the newest first."""
    logs: dict[str, Log] = {}
    order: dict[str, tuple[int, str]] = {}
    key = f"-{digest(experiment)}-"
    for rank, folder in enumerate(folders):
        former = {each.path: each.made_by for each in former_files(experiment, folder)}
        files = {path: read_lines(path) for path in [*sorted(folder.glob(f"*/*{key}*.jsonl")), *former]}
        pack = packs.read(folder, experiment.victim.name)
        files |= {folder / name: _parse_once(pack[name], name) for name in pack if key in name}
        for path, lines in files.items():
            for line in lines:
                if "made_by" in line:
                    log = Log(former.get(path, line["made_by"]), path.relative_to(folder).as_posix())
                    logs.setdefault(path.name, log).runs.append(line)
                    order.setdefault(path.name, (-rank, line["started"]))
                elif "index" in line and path.name in logs:
                    logs[path.name].records.setdefault(line["index"], line)
    return [logs[name] for name in sorted(logs, key=order.__getitem__, reverse=True)]


def read_lines(path: Path) -> list[dict[str, Any]]:
    return parse(path.read_bytes(), path.name)


def parse(content: bytes, name: str) -> list[dict[str, Any]]:
    lines = []
    for raw in content.splitlines():
        with suppress(ValueError):  # cut off by a crash
            if isinstance(line := json.loads(raw), dict) and isinstance(line.get("format"), int):
                lines.append(line)
    if (newest := max((line["format"] for line in lines), default=0)) > FORMAT:
        raise RecordError(
            f"{name} holds records of format {newest}, and this version of dynattn-lite "
            f"reads up to format {FORMAT}: upgrade it, or use another output folder"
        )
    return lines


_parse_once = lru_cache(maxsize=1024)(parse)  # a chapter reads its records in its rehearsal too


def encode(lines: Sequence[Mapping[str, Any]]) -> bytes:
    return "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines).encode()


class Writer:
    """Appends one experiment's new records to its file, and to its log."""

    def __init__(self, folder: Path, experiment: Experiment, log: Log) -> None:
        self.path = folder / log.file
        self.experiment, self.log = experiment, log
        self._runs: dict[str, str] = {}

    def add(self, records: Sequence[Record], machine: Mapping[str, Any]) -> None:
        lines: list[dict[str, Any]] = []
        if not (run := self._runs.get(digest(machine))):
            run = secrets.token_hex(3)
            started = datetime.now(UTC).isoformat(timespec="seconds")
            settings = json.loads(json.dumps(describe(self.experiment)), object_hook=_without_words)
            about = {"started": started, "experiment": settings, "made_by": self.log.made_by}
            lines.append({"format": FORMAT, "run": run, **about, **machine})
        lines += [{"format": FORMAT, "run": run, **record} for record in records]
        append(self.path, lines)
        self._runs[digest(machine)] = run
        self.log.runs += [line for line in lines if "made_by" in line]
        self.log.records |= {line["index"]: line for line in lines if "index" in line}


def _without_words(settings: dict[str, Any]) -> dict[str, Any]:
    """A list of words may come from private texts."""
    return settings | {"words": digest(settings["words"])} if isinstance(settings.get("words"), list) else settings


def append(path: Path, lines: Sequence[Mapping[str, Any]]) -> None:
    data = encode(lines)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.parent / ".lock"), path.open("a+b") as stream:
            if stream.seek(0, os.SEEK_END):
                stream.seek(-1, os.SEEK_END)
                data = data if stream.read(1) == b"\n" else b"\n" + data
            stream.write(data)
    except OSError as error:
        raise RecordError(
            f"cannot write {path}: {error.strerror}. Earlier records are safe, and the same command will resume"
        ) from error
