"""What runs in a worker, be it this process, a child of it or a member of a Dask cluster."""

import pickle
import shutil
import tempfile
import threading
import time
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import torch

from ..data.training_texts import TrainingTexts
from ..experiments.base import Case, Experiment, Record
from ..serving import Service, serve, speed
from ..support import hardware, paths
from ..support.keys import files_in, users_classes
from ..support.own_classes import stated_revisions
from ..victims.folders import load_saved

_one_task_at_a_time = threading.Lock()  # a worker holds one model, whatever its number of threads


class NeedsFiles(Exception):
    """The worker has yet to be sent the files with this fingerprint."""


class OtherCode(Exception):
    """The worker lacks a user's own classes, or may hold another version of them."""


@dataclass(frozen=True)
class Files:
    """Weights or a lexicon, on the machine that hands out tasks."""

    path: Path
    fingerprint: str
    is_folder: bool

    def contents(self) -> dict[str, bytes]:
        root = self.path if self.is_folder else self.path.parent
        return {file.relative_to(root).as_posix(): file.read_bytes() for file in files_in(self.path)}

    def receive(self, sent: dict[str, dict[str, bytes]]) -> Path:
        """This worker's own copy."""
        folder = paths.cache("received", self.fingerprint)
        if not folder.is_dir():
            if self.fingerprint not in sent:
                raise NeedsFiles(self.fingerprint)
            folder.parent.mkdir(parents=True, exist_ok=True)
            draft = Path(tempfile.mkdtemp(dir=folder.parent))
            for name, data in sent[self.fingerprint].items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).write_bytes(data)
            try:
                draft.rename(folder)
            except OSError:  # another worker on this disk was quicker
                shutil.rmtree(draft)
        return folder if self.is_folder else next(folder.iterdir())


@dataclass(frozen=True)
class Task:
    experiment: Experiment
    cases: dict[int, Case]
    precision: str
    weights: Files
    lexicon: Files | None
    same_disk: bool
    training: TrainingTexts | None = None
    sent: dict[str, dict[str, bytes]] = field(default_factory=dict, repr=False)

    def with_files(self) -> "Task":
        """The same task, carrying its weights and lexicon for a worker that lacks them."""
        sent = {self.weights.fingerprint: self.weights.contents()}
        if self.lexicon:
            sent[self.lexicon.fingerprint] = self.lexicon.contents()
        return replace(self, sent=sent)

    def locate(self, files: Files) -> Path:
        """Where the worker finds these files."""
        return files.path if self.same_disk else files.receive(self.sent)


def perform(task: Task) -> tuple[list[Record], dict[str, Any]]:
    """The task's records, and a description of the machine that made them."""
    victim = task.experiment.victim
    # Sums come out the same with any number of workers only if each uses the same number of threads.
    with _one_task_at_a_time, hardware.one_thread(), hardware.ever_new_shapes():
        folder = task.locate(task.weights)
        model, tokenizer = _model(folder, victim.task is not None, task.precision, task.weights.fingerprint)
        service = _service(model, tokenizer, victim.task, task.training)
        lexicon = task.locate(task.lexicon) if task.lexicon else None
        start = time.perf_counter()
        results = task.experiment.measure(service, list(task.cases.values()), lexicon)
        seconds = round((time.perf_counter() - start) / len(results), 3)
        torch.cuda.empty_cache()  # the next victim may be trained while this worker waits
    records = []
    for (index, case), result in zip(task.cases.items(), results, strict=True):
        records.append({"index": index, **case.record(result), "seconds": seconds})
    return records, _machine()


def perform_pickled(pickled: bytes, revisions: list[list[str]]) -> tuple[list[Record], dict[str, Any]]:
    """`perform`, if the user's classes have these revisions here too. The bytes come from the lab's own process."""
    try:
        task = pickle.loads(pickled)
    except Exception as error:  # importing a user's module can raise anything
        raise OtherCode from error
    if revisions_of(task) != revisions:
        raise OtherCode
    return perform(task)


def revisions_of(task: Task) -> list[list[str]]:
    """What the user's classes in a task state in this process."""
    return [stated_revisions(kind) for kind in users_classes(task.experiment)]


def abilities() -> tuple[str, bool]:
    """The precision that suits this worker, and whether it has a GPU."""
    return hardware.precision(), hardware.device().type != "cpu"


@lru_cache(maxsize=1)
def _model(folder: Path, generates: bool, precision: str, _fingerprint: str = "") -> tuple[Any, Any]:
    model, tokenizer = load_saved(folder, generates)
    speed.skip_unread_tokens(model)
    speed.cast(model, hardware.device(), hardware.PRECISIONS[precision])
    return model, tokenizer


@lru_cache(maxsize=1)
def _service(model: Any, tokenizer: Any, task: str | None, training: TrainingTexts | None) -> Service:
    return serve(model, tokenizer, task, training=training)


@cache
def _machine() -> dict[str, Any]:
    return {"device": hardware.device_name(), "versions": hardware.versions()}
