"""The Jupyter kernel that executes chapters."""

import logging
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from jupyter_core.utils import run_sync

from ..support import notebook

# IPython's reset also deletes `__spec__`, which multiprocessing reads when it starts a worker.
_FORGET_VARIABLES = "get_ipython().reset(); __spec__ = None"


class Kernel(AsyncKernelManager):
    """Papermill leaves open both a kernel that it is lent and its connection to that kernel."""

    receipt: Path
    _connection: Any = None

    def client(self, **options: Any) -> Any:
        self.disconnect()
        self._connection = super().client(**options)
        return self._connection

    def disconnect(self) -> None:
        if self._connection:
            self._connection.stop_channels()
        self._connection = None

    def forget_variables(self) -> None:
        client = self.client()
        client.start_channels()
        run_sync(client.wait_for_ready)(timeout=60)
        run_sync(client.execute_interactive)(_FORGET_VARIABLES, silent=True, timeout=60)


@contextmanager
def new_kernel() -> Iterator[Kernel]:
    """A kernel of this Python, which starts with its first chapter."""
    with TemporaryDirectory() as sockets:
        # An installed kernel named python3 may belong to another environment. With none to find, Jupyter uses ours.
        kernel = Kernel(kernel_name="python3", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
        if os.name == "posix":  # files, unlike TCP ports, are closed to the machine's other users
            kernel.transport = "ipc"
            kernel.ip = f"{sockets}/kernel"
        assert kernel.kernel_spec
        # Servers often set another backend, with which a chapter would lose its figures without a word.
        kernel.kernel_spec.env["MPLBACKEND"] = "module://matplotlib_inline.backend_inline"
        kernel.receipt = Path(sockets, "receipt.json")
        kernel.kernel_spec.env[notebook.RECEIPT] = str(kernel.receipt)
        try:
            with _stopped_by_ctrl_c(kernel):
                yield kernel
        finally:
            kernel.disconnect()
            if kernel.has_kernel:
                run_sync(kernel.shutdown_kernel)()


@contextmanager
def _stopped_by_ctrl_c(kernel: Kernel) -> Iterator[None]:
    """Ctrl-C kills the kernel, and is raised once papermill has noticed. Records are safe from a kill.

    Raised at once, it would leave papermill's asyncio tasks behind, and each of them prints a traceback.
    """
    pressed = False

    def stop(*_: Any) -> None:
        nonlocal pressed
        pressed = True
        process = getattr(kernel.provisioner, "process", None)
        if not process:
            raise KeyboardInterrupt
        logging.getLogger("papermill").disabled = True  # or it reports that the kernel died
        process.kill()

    previous = signal.signal(signal.SIGINT, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if pressed:
            raise KeyboardInterrupt from None
