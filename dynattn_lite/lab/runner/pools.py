"""The places where tasks can run, behind one small interface."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

from ..support import hardware
from .worker import NeedsFiles, OtherCode, Task, abilities, perform, perform_with

_RUNS_HERE = (
    "The workers cannot import your classes as they are now, so this process measures with them itself. "
    "To use the workers, define them in a module, and reload it after an edit."
)


class Pool:
    """Runs tasks in this process."""

    same_disk = True

    def capacity(self) -> int:
        """How many tasks may be in flight."""
        return 1

    def submit(self, function: Callable[..., Any], *args: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(function(*args))
        return future

    @cached_property
    def abilities(self) -> tuple[str, bool]:
        return abilities()

    def start(self, task: Task) -> Future[Any]:
        return self.submit(perform, task)

    def restart(self) -> None:
        """Have the user's code imported anew, if that is in this pool's power."""

    def close(self) -> None:
        pass

    def results(self, tasks: Iterable[Task]) -> Iterator[tuple[Task, Any]]:
        """Each task with its result, as it finishes. Tasks are made only as workers need them."""
        tasks = iter(tasks)
        flying: dict[Future[Any], Task] = {}
        retried: set[Future[Any]] = set()
        warned = False
        while True:
            for task in islice(tasks, max(0, self.capacity() - len(flying))):
                flying[self.start(task)] = task
            if not flying:
                return
            done, _ = wait(flying, return_when=FIRST_COMPLETED)
            for future in sorted(done, key=lambda each: each.exception() is not None):  # keep what did finish
                task = flying.pop(future)
                try:
                    yield task, future.result()
                except NeedsFiles:
                    sent = {files.fingerprint: files.contents() for files in (task.weights, task.lexicon) if files}
                    flying[self.start(replace(task, sent=sent))] = task
                except OtherCode:
                    if future in retried:
                        if not warned:
                            print(_RUNS_HERE, file=sys.stderr)
                        warned = True
                        yield task, perform(replace(task, same_disk=True))
                        continue
                    if not retried:
                        self.restart()
                    retried.add(again := self.start(task))
                    flying[again] = task
                except BrokenProcessPool as error:
                    raise RuntimeError(
                        "a worker process died. If memory ran out, use fewer jobs; in a script, start the lab under "
                        "`if __name__ == '__main__':`. Finished records are safe, and the same command will resume"
                    ) from error


class Processes(Pool):
    def __init__(self, jobs: int) -> None:
        self._jobs = jobs
        self._executor = self._spawn()

    def _spawn(self) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(self._jobs, multiprocessing.get_context("spawn"), _join, (self._jobs,))

    def start(self, task: Task) -> Future[Any]:
        if not (code := task.experiment.own_code):
            return super().start(task)
        try:
            packed = pickle.dumps(task)  # here, because a worker that cannot unpack its call dies
        except (pickle.PicklingError, AttributeError, TypeError):
            packed = b""
        return self.submit(perform_with, code, packed)

    def restart(self) -> None:
        self._executor.shutdown(wait=False)
        self._executor = self._spawn()

    def capacity(self) -> int:
        return self._jobs

    def submit(self, function: Callable[..., Any], *args: Any) -> Future[Any]:
        return self._executor.submit(function, *args)

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)


class Cluster(Pool):
    """A Dask cluster. Dask itself moves the tasks of a worker that dies to another."""

    same_disk = False

    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(
                "a scheduler needs Dask: install this project with its [cluster] extra"
            ) from error
        self._client: Any = Client(address, set_as_default=False)
        self._executor = self._client.get_executor(pure=False)
        if not self._client.nthreads():
            print("waiting for a worker to join the cluster", file=sys.stderr)

    def capacity(self) -> int:
        return max(1, len(self._client.nthreads()))

    def submit(self, function: Callable[..., Any], *args: Any) -> Future[Any]:
        future: Future[Any] = self._executor.submit(function, *args)
        return future

    def start(self, task: Task) -> Future[Any]:
        code = task.experiment.own_code
        return self.submit(perform_with, code, task) if code else super().start(task)

    @cached_property
    def abilities(self) -> tuple[str, bool]:
        precision, gpu = self.submit(abilities).result()
        return precision, gpu

    def close(self) -> None:
        self._client.close()


def _join(jobs: int) -> None:
    """Leave Ctrl-C to the parent, end with it even if it is killed, and leave room for the other workers."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    hardware.share_gpu(jobs)
