"""The places where tasks can run, behind one small interface."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

from ..support import hardware
from ..support.keys import users_classes
from ..support.own_classes import states_revision
from .worker import NeedsFiles, OtherCode, Task, abilities, perform, perform_pickled, revisions_of

_NO_REVISION = (
    "{} states no revision, so this process measures it without the workers. "
    "To use them, define the class in a module and give it `revision = 1`."
)
_OTHER_CODE = (
    "The workers cannot import your classes at their present revision, so this process measures without them. "
    "To use them, define the classes in a module. After an edit, call `lab.close()`, or restart a cluster's workers."
)


class Pool:
    """Runs tasks in this process."""

    same_disk = True

    def capacity(self) -> int:
        """How many tasks may be in flight."""
        return 1

    @cached_property
    def abilities(self) -> tuple[str, bool]:
        return abilities()

    def start(self, task: Task) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(perform(task))
        return future

    def close(self) -> None:
        pass

    def results(self, tasks: Iterable[Task]) -> Iterator[tuple[Task, Any]]:
        """Each task with its result, as it finishes. Tasks are made only as workers need them."""
        tasks = iter(tasks)
        flying: dict[Future[Any], Task] = {}
        announced: set[str] = set()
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
                    flying[self.start(task.with_files())] = task
                except OtherCode as reason:
                    if str(reason) not in announced:
                        announced.add(str(reason))
                        print(str(reason) or _OTHER_CODE, file=sys.stderr)
                    yield task, perform(replace(task, same_disk=True))
                except BrokenProcessPool as error:
                    raise RuntimeError(
                        "a worker process died. If memory ran out, use fewer jobs; in a script, start the lab under "
                        "`if __name__ == '__main__':`. Finished records are safe, and the same command will resume"
                    ) from error


class _OtherProcesses(Pool):
    """Workers import a user's classes themselves, so they take only those whose revision they can check."""

    _executor: Executor

    def start(self, task: Task) -> Future[Any]:
        kinds = users_classes(task.experiment)
        if not kinds:
            return self._executor.submit(perform, task)
        for kind in kinds:
            if not states_revision(kind):
                return _refused(OtherCode(_NO_REVISION.format(kind.__name__)))
        try:
            pickled = self._pickle(task)  # here, because a worker that cannot unpickle its call dies
        except (pickle.PicklingError, AttributeError, TypeError):
            return _refused(OtherCode())
        return self._executor.submit(perform_pickled, pickled, revisions_of(task))

    def _pickle(self, task: Task) -> bytes:
        return pickle.dumps(task)


class Processes(_OtherProcesses):
    def __init__(self, jobs: int) -> None:
        self._jobs = jobs
        spawn = multiprocessing.get_context("spawn")
        self._executor = ProcessPoolExecutor(jobs, mp_context=spawn, initializer=_set_up_worker, initargs=(jobs,))

    def capacity(self) -> int:
        return self._jobs

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)


class Cluster(_OtherProcesses):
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

    @cached_property
    def abilities(self) -> tuple[str, bool]:
        return self._executor.submit(abilities).result()

    def _pickle(self, task: Task) -> bytes:
        import cloudpickle  # comes with Dask, and can send a notebook's class

        return bytes(cloudpickle.dumps(task))

    def close(self) -> None:
        self._client.close()


def _refused(reason: OtherCode) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_exception(reason)
    return future


def _set_up_worker(jobs: int) -> None:
    """Leave Ctrl-C to the parent, end with it even if it is killed, and leave room for the other workers."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        parent = multiprocessing.parent_process()
        if parent is not None:
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    hardware.share_gpu(jobs)
