"""The lab's names are imported on first use, and must be the same for a type checker as for Python."""

import ast
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from dynattn_lite import lab


def test_a_type_checker_sees_every_public_name_as_the_object_that_it_is():
    typed = {}
    for node in ast.walk(ast.parse(Path(lab.__file__).read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            (alias,) = node.names
            typed[alias.asname] = import_module(f".{node.module or ''}", lab.__name__), alias.name
    public = {name: getattr(lab, name) for name in lab.__all__}
    assert public == {name: getattr(module, attribute) for name, (module, attribute) in typed.items()}


def test_a_module_among_them_can_be_the_first_import():
    code = "from dynattn_lite.lab import lexicons, metrics; assert 'the' in lexicons.stopwords()"
    subprocess.run([sys.executable, "-c", code], check=True)
