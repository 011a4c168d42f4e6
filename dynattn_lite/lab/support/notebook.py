"""A chapter as a file: its parameters, and the cells that plan its experiments."""

import ast
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nbformat

from . import paths

RECEIPT = "DYNATTN_RECEIPT"  # names the file in which a running chapter lists its claims and the records that it read
RUNNING = ("out", "jobs", "scheduler", "fresh")  # the parameters that say how to run, and not what to measure


def chapters() -> list[Path]:
    return sorted(paths.bundled("notebooks").glob("[0-9]*.ipynb"))


def topic(path: Path) -> str:
    return path.stem.split("_", 1)[1]


def read(path: Path) -> Any:
    return nbformat.read(path, as_version=4)


def tagged(notebook: Any, tag: str) -> list[Any]:
    return [cell for cell in notebook.cells if tag in cell.metadata.get("tags", ())]


def defaults(notebook: Any) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for cell in tagged(notebook, "parameters"):
        exec(cell.source, {}, values)
    return values


def set_defaults(notebook: Any, values: Mapping[str, Any]) -> None:
    """Write values into the cell of parameters, and keep its comments."""
    changed = {
        name: values[name] for name, default in defaults(notebook).items() if values.get(name, default) != default
    }
    for cell in tagged(notebook, "parameters"):
        lines = cell.source.encode().split(b"\n")  # ast counts columns in bytes
        for line in reversed(ast.parse(cell.source).body):
            if isinstance(line, ast.Assign) and (name := ast.unparse(line.targets[0])) in changed:
                rows = slice(line.lineno - 1, line.end_lineno)
                lines[rows] = [f"{name} = {changed[name]!r}".encode() + lines[rows][-1][line.end_col_offset :]]
        cell.source = b"\n".join(lines).decode()
