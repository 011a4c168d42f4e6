"""The places where tasks can run, behind one small interface."""

from __future__ import annotations

import multiprocessing
import os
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

from .worker import NeedsFiles, Task, abilities, perform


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

    def close(self) -> None:
        pass

    def results(self, tasks: Iterable[Task]) -> Iterator[tuple[Task, Any]]:
        """Each task with its result, as it finishes. Tasks are made only as workers need them."""
        tasks = iter(tasks)
        flying: dict[Future[Any], Task] = {}
        while True:
            for task in islice(tasks, max(0, self.capacity() - len(flying))):
                flying[self.submit(perform, task)] = task
            if not flying:
                return
            done, _ = wait(flying, return_when=FIRST_COMPLETED)
            for future in sorted(done, key=lambda each: each.exception() is not None):  # keep what did finish
                task = flying.pop(future)
                try:
                    yield task, future.result()
                except NeedsFiles:
                    sent = {files.fingerprint: files.contents() for files in (task.weights, task.lexicon) if files}
                    flying[self.submit(perform, replace(task, sent=sent))] = task
                except BrokenProcessPool as error:
                    raise RuntimeError(
                        "a worker process died. If memory ran out, use fewer jobs; in a script, start the lab under "
                        "`if __name__ == '__main__':`. Finished records are safe, and the same command will resume"
                    ) from error


class Processes(Pool):
    def __init__(self, jobs: int) -> None:
        self._jobs = jobs
        self._executor = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _follow_parent)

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

    @cached_property
    def abilities(self) -> tuple[str, bool]:
        precision, gpu = self.submit(abilities).result()
        return precision, gpu

    def close(self) -> None:
        self._client.close()


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end with it, even if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
