"""Executing chapters with papermill. The chapters themselves are only ever read."""

import json
import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nbformat
import papermill
from jupyter_client.manager import AsyncKernelManager
from jupyter_core.utils import run_sync

from ..support import notebook, paths
from ..support.notebook import chapters
from ..support.validation import check_name


class ChapterError(RuntimeError):
    """A chapter's cell failed."""


def find(names: Sequence[str]) -> list[Path]:
    """Chapters by file name, number or topic, in the order of their numbers. No names means all of them."""
    spellings: dict[str, Path] = {}
    for path in chapters():
        number, topic = path.stem.split("_", 1)
        spellings |= dict.fromkeys((path.stem, topic, number, str(int(number))), path)
    stems = [Path(name).name.removesuffix(".ipynb") for name in names]
    for stem in stems:
        if stem not in spellings:
            check_name("chapter", stem, [path.stem for path in chapters()])
    return sorted({spellings[stem] for stem in stems}) or chapters()


def run(
    selected: Sequence[Path], out: Path, common: Mapping[str, Any], given: Mapping[str, Any], one_kernel: bool = False
) -> None:
    """Execute chapters into `out`. Each gets those of the common and the given parameters that it has.

    With `one_kernel`, a chapter inherits the imported modules of those before it, but none of their variables.
    """
    accepted = {path: papermill.inspect_notebook(str(path)) for path in selected}
    for name in given:
        check_name("parameter", name, sorted({each for names in accepted.values() for each in names}))
    if (out / "notebooks").resolve() == paths.bundled("notebooks").resolve():
        raise ValueError("this output folder would overwrite the chapters themselves: choose another")
    (out / "notebooks").mkdir(parents=True, exist_ok=True)
    with _kernel() if one_kernel else nullcontext() as shared:
        for number, path in enumerate(selected, 1):
            print(f"[{number}/{len(selected)}] {path.stem}", flush=True)
            start = time.monotonic()
            parameters = {name: value for name, value in {**common, **given}.items() if name in accepted[path]}
            settings = {"profile": common["profile"], "changed": sorted(set(given) & set(parameters))}
            _execute(path, out, parameters, settings, shared)
            print(f"      {path.stem} took {time.monotonic() - start:.0f} s", flush=True)


class _Kernel(AsyncKernelManager):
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
        run_sync(client.execute_interactive)("get_ipython().reset()", silent=True, timeout=60)


@contextmanager
def _kernel() -> Iterator[_Kernel]:
    """A kernel that starts with its first chapter."""
    with TemporaryDirectory() as sockets:
        # Files, unlike TCP ports, are closed to the machine's other users.
        private = {"transport": "ipc", "ip": f"{sockets}/kernel"} if os.name == "posix" else {}
        kernel = _Kernel(kernel_name="python3", **private)
        assert kernel.kernel_spec
        # Servers often set another backend, with which a chapter would lose its figures without a word.
        kernel.kernel_spec.env["MPLBACKEND"] = "module://matplotlib_inline.backend_inline"
        kernel.receipt = Path(sockets, "receipt.json")
        kernel.kernel_spec.env[notebook.RECEIPT] = str(kernel.receipt)
        try:
            yield kernel
        finally:
            kernel.disconnect()
            if kernel.has_kernel:
                run_sync(kernel.shutdown_kernel)()


def _execute(
    source: Path, out: Path, parameters: dict[str, Any], settings: dict[str, Any], shared: _Kernel | None
) -> None:
    finished = out / "notebooks" / source.name
    draft = finished.with_suffix(".unfinished.ipynb")
    finished.unlink(missing_ok=True)  # an earlier success must not pass for this run's
    try:
        with nullcontext(shared) if shared else _kernel() as kernel:
            if kernel.has_kernel:
                kernel.forget_variables()
            options = {"kernel_name": "python3", "progress_bar": False, "stderr_file": sys.stderr, "km": kernel}
            kernel.receipt.write_text(json.dumps({"claims": "", "records": {}}))
            executed = papermill.execute_notebook(str(source), str(draft), parameters, **options)
            settings = settings | json.loads(kernel.receipt.read_text())
            if "out" not in parameters:  # it keeps no records
                settings["records"] = {}
    except papermill.PapermillExecutionError as error:
        raise ChapterError(
            f"chapter {source.stem} failed in cell {error.exec_count}: {error.ename}: {error.evalue}\n"
            f"The traceback is in {draft}"
        ) from error
    _tidy(executed, parameters)
    executed.metadata["dynattn"] = settings
    nbformat.write(executed, finished)
    draft.unlink()


def _tidy(executed: Any, parameters: Mapping[str, Any]) -> None:
    """Leave a chapter that anyone can run again. Progress went to the terminal, and timings would make runs differ."""
    injected = notebook.tagged(executed, "injected-parameters")  # it would override whatever a reader sets
    executed.cells = [cell for cell in executed.cells if cell not in injected]
    notebook.set_defaults(executed, {name: each for name, each in parameters.items() if name not in notebook.RUNNING})
    executed.metadata.pop("papermill", None)
    executed.metadata.pop("widgets", None)
    for cell in executed.cells:
        for name in ("papermill", "execution"):
            cell.metadata.pop(name, None)
        if cell.cell_type == "code":
            kept = (output for output in cell.outputs if output.get("name") != "stderr")
            cell.outputs = [o for o in kept if "application/vnd.jupyter.widget-view+json" not in o.get("data", ())]
