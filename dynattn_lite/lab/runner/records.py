"""Records on disk: one JSON Lines file per experiment and per set of fingerprints.

A *run* line, or header, describes the experiment and the process that measured it. Each *record* line holds one
text's result and names its run. Files only grow, by whole lines and under a lock, so a crash can do
no more than cut off the last line, which is then passed over and measured again.
"""

import json
import os
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from ..experiments.base import Experiment, Record
from ..support.keys import describe, digest
from . import packs

FORMAT = 1

Line = dict[str, Any]


class RecordError(ValueError):
    """Records cannot be read or written."""


@dataclass
class Log:
    """The records of one experiment, all made by the same weights, data, lexicon and precision."""

    made_by: dict[str, str]  # a log that is being read takes it from its first header
    file: str  # within a folder of records
    records: dict[int, Record] = field(default_factory=dict)
    runs: list[Line] = field(default_factory=list)

    def add(self, lines: Iterable[Line]) -> None:
        """Two runs may have measured the same text. The first record counts."""
        for line in lines:
            if "made_by" in line:
                self.runs.append(line)
                self.made_by = self.made_by or line["made_by"]
            elif "index" in line and self.runs:
                self.records.setdefault(line["index"], line)

    def agrees_with(self, origins: Mapping[str, str]) -> bool:
        """Whether every name that both know has one fingerprint."""
        return all(origins.get(name, value) == value for name, value in self.made_by.items())

    def missing(self, n: int) -> list[int]:
        return [index for index in range(n) if index not in self.records]

    def frame(self, indices: Iterable[int]) -> pd.DataFrame:
        """The records of these texts, one row each."""
        rows = [self.records[index] for index in indices]
        frame = pd.DataFrame.from_records(rows, index="index", exclude=["format", "run"])
        frame.attrs = {"made_by": self.made_by, "devices": sorted({run["device"] for run in self.runs})}
        return frame


def file_for(experiment: Experiment, made_by: Mapping[str, str]) -> str:
    return f"{experiment.victim.name}/{experiment.name}-{digest(experiment)}-{digest(sorted(made_by.items()))}.jsonl"


def read_logs(experiment: Experiment, folders: Sequence[Path]) -> list[Log]:
    """Every log of an experiment: those of earlier folders first, and then the newest first."""
    key = f"-{digest(experiment)}-"
    logs: dict[str, Log] = {}
    order: dict[str, tuple[int, str]] = {}
    for rank, folder in enumerate(folders):
        loose = sorted(folder.glob(f"*/*{key}*.jsonl"))
        files = [(path.relative_to(folder).as_posix(), read_lines(path)) for path in loose]
        pack = packs.read(folder, experiment.victim.name)
        files += [(file, _parse_once(pack[file], file)) for file in pack if key in file]
        for file, lines in files:
            name = Path(file).name  # it says what made the file, so files of one name are parts of one log
            log = logs.setdefault(name, Log({}, file))
            log.add(lines)
            if log.runs:  # a crash may have cut off the first header
                order.setdefault(name, (-rank, log.runs[0]["started"]))
    return [logs[name] for name in sorted(order, key=order.__getitem__, reverse=True)]


def read_lines(path: Path) -> list[Line]:
    return parse(path.read_bytes(), path.name)


def parse(content: bytes, name: str) -> list[Line]:
    lines = []
    for raw in content.decode(errors="replace").split("\n"):
        try:
            line = json.loads(raw)
        except ValueError:  # cut off by a crash
            continue
        if not isinstance(line, dict) or not isinstance(line.get("format"), int):
            continue
        if line["format"] > FORMAT:
            raise RecordError(
                f"{name} holds records of format {line['format']}, and this version of dynattn-lite "
                f"reads up to format {FORMAT}: upgrade it, or use another output folder"
            )
        lines.append(line)
    return lines


_parse_once = lru_cache(maxsize=1024)(parse)  # a chapter asks for the same published records in many steps


def encode(lines: Sequence[Mapping[str, Any]]) -> bytes:
    return "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines).encode()


class Writer:
    """Appends one experiment's new records to its file, and to its log."""

    def __init__(self, folder: Path, experiment: Experiment, log: Log) -> None:
        self.path = folder / log.file
        self.experiment = experiment
        self.log = log
        self._runs: dict[str, str] = {}  # the id of each machine's run

    def add(self, records: Sequence[Record], machine: Mapping[str, Any]) -> None:
        lines = []
        run = self._runs.get(digest(machine))
        if run is None:
            run = secrets.token_hex(3)
            lines.append({"format": FORMAT, "run": run, **self._header(), **machine})
        lines += [{"format": FORMAT, "run": run, **record} for record in records]
        append(self.path, lines)
        self._runs[digest(machine)] = run
        self.log.add(lines)

    def _header(self) -> Line:
        settings = json.dumps(describe(self.experiment, defaults=True))
        return {
            "started": datetime.now(UTC).isoformat(timespec="seconds"),
            "experiment": json.loads(settings, object_hook=_without_words),
            "made_by": self.log.made_by,
        }


def _without_words(settings: dict[str, Any]) -> dict[str, Any]:
    """A list of words may come from private texts, so a header holds only its hash."""
    if isinstance(settings.get("words"), list):
        return settings | {"words": digest(settings["words"])}
    return settings


def append(path: Path, lines: Sequence[Mapping[str, Any]]) -> None:
    data = encode(lines)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.parent / ".lock"), path.open("a+b") as stream:
            if stream.seek(0, os.SEEK_END) > 0:
                stream.seek(-1, os.SEEK_END)
                if stream.read(1) != b"\n":  # the last line was cut off
                    data = b"\n" + data
            stream.write(data)
    except OSError as error:
        raise RecordError(
            f"cannot write {path}: {error.strerror}. Earlier records are safe, and the same command will resume"
        ) from error
