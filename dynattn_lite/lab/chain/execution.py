"""Executing chapters with papermill. The chapters themselves are only ever read."""

import json
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import nbformat
import papermill

from ..support import notebook, paths
from ..support.notebook import chapters
from ..support.validation import check_name
from .kernel import Kernel, new_kernel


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
    accepted = {path: notebook.defaults(notebook.read(path)).keys() for path in selected}
    for name in given:
        check_name("parameter", name, sorted(set().union(*accepted.values())))
    if (out / "notebooks").resolve() == paths.bundled("notebooks").resolve():
        raise ValueError("this output folder would overwrite the chapters themselves: choose another")
    (out / "notebooks").mkdir(parents=True, exist_ok=True)

    with new_kernel() if one_kernel else nullcontext() as shared:
        for number, path in enumerate(selected, 1):
            print(f"[{number}/{len(selected)}] {path.stem}", flush=True)
            start = time.monotonic()
            parameters = {name: value for name, value in {**common, **given}.items() if name in accepted[path]}
            about = {"profile": common["profile"], "changed": sorted(given.keys() & parameters.keys())}
            with nullcontext(shared) if shared else new_kernel() as kernel:
                _execute(path, out / "notebooks", kernel=kernel, parameters=parameters, about=about)
            print(f"      {path.stem} took {time.monotonic() - start:.0f} s", flush=True)


def _execute(source: Path, folder: Path, *, kernel: Kernel, parameters: dict[str, Any], about: dict[str, Any]) -> None:
    """Only a success replaces the chapter that an earlier run has finished in `folder`."""
    finished = folder / source.name
    draft = finished.with_suffix(".unfinished.ipynb")
    if kernel.has_kernel:
        kernel.forget_variables()
    kernel.receipt.write_text(json.dumps({"claims": "", "records": {}}))
    try:
        executed = papermill.execute_notebook(
            str(source),
            str(draft),
            parameters,
            kernel_name="python3",
            progress_bar=False,
            stderr_file=sys.stderr,
            km=kernel,
        )
    except papermill.PapermillExecutionError as error:
        raise ChapterError(
            f"chapter {source.stem} failed in cell {error.exec_count}: {error.ename}: {error.evalue}\n"
            f"The traceback is in {draft}"
        ) from error

    receipt = json.loads(kernel.receipt.read_text())
    if "out" not in parameters:  # it keeps no records
        receipt["records"] = {}
    _tidy(executed, parameters)
    executed.metadata["dynattn"] = about | receipt
    nbformat.write(executed, draft)
    draft.replace(finished)


def _tidy(executed: Any, parameters: Mapping[str, Any]) -> None:
    """Leave a chapter that anyone can run again. Progress went to the terminal, and timings would make runs differ."""
    for cell in notebook.tagged(executed, "injected-parameters"):  # it would override whatever a reader sets
        executed.cells.remove(cell)
    notebook.set_defaults(executed, {name: each for name, each in parameters.items() if name not in notebook.RUNNING})
    executed.metadata.pop("papermill", None)
    executed.metadata.pop("widgets", None)
    for cell in executed.cells:
        cell.metadata.pop("papermill", None)
        cell.metadata.pop("execution", None)
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if not _is_progress(output)]


def _is_progress(output: Any) -> bool:
    return output.get("name") == "stderr" or "application/vnd.jupyter.widget-view+json" in output.get("data", ())
