"""A reader who types in a chapter's exercise must not meet a NameError."""

import ast
import builtins
import re
from contextlib import suppress
from pathlib import Path

import nbformat
import pytest

CHAPTERS = sorted((Path(__file__).resolve().parents[3] / "notebooks").glob("*.ipynb"))


def nodes(sources):
    for source in sources:
        with suppress(SyntaxError):  # some spans are values or fragments
            yield from ast.walk(ast.parse(source))


@pytest.mark.parametrize("path", CHAPTERS, ids=lambda path: path.stem)
def test_an_exercise_calls_only_what_it_or_its_chapter_defines(path):
    cells = nbformat.read(path, 4).cells
    (exercise,) = (cell.source for cell in cells if cell.source.startswith("**Try it.**"))
    typed = list(nodes(code for _, code in re.findall(r"(`+)(?:python\n)?(.+?)\1", exercise, re.DOTALL)))
    known = set(dir(builtins))
    for node in [*typed, *nodes(cell.source for cell in cells if cell.cell_type == "code")]:
        if isinstance(node, ast.alias):
            known.add(node.asname or node.name)
        elif isinstance(node, ast.FunctionDef):
            known.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            known.add(node.id)
    called = {node.func.id for node in typed if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)}
    assert called - known <= {"model", "tokenizer"}  # the reader's own
