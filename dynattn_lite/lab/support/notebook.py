"""A chapter as a file: where it lies, and its parameters."""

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


def named(name: str) -> Any:
    """The book's chapter on this topic, or None."""
    for path in chapters():
        if topic(path) == name:
            return read(path)
    return None


def tagged(notebook: Any, tag: str) -> list[Any]:
    return [cell for cell in notebook.cells if tag in cell.metadata.get("tags", ())]


def defaults(notebook: Any) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for cell in tagged(notebook, "parameters"):
        exec(cell.source, {}, values)
    return values


def set_defaults(notebook: Any, values: Mapping[str, Any]) -> None:
    """Write values into the cell of parameters, and keep its comments."""
    old = defaults(notebook)
    for cell in tagged(notebook, "parameters"):
        lines = cell.source.encode().split(b"\n")  # ast counts columns in bytes
        for statement in reversed(ast.parse(cell.source).body):
            if not isinstance(statement, ast.Assign):
                continue
            name = ast.unparse(statement.targets[0])
            if name in values and values[name] != old[name]:
                rows = slice(statement.lineno - 1, statement.end_lineno)
                comment = lines[rows][-1][statement.end_col_offset :]
                lines[rows] = [f"{name} = {values[name]!r}".encode() + comment]
        cell.source = b"\n".join(lines).decode()
