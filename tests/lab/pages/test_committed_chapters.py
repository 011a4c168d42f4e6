"""The committed chapters are executed and clean, and a reader can paste what they show."""

import builtins
import re
import symtable

import pytest

from dynattn_lite.lab.support import notebook, paths

HIDDEN = {"hide-input", "remove-input", "remove-cell"}


@pytest.fixture(params=notebook.chapters(), ids=lambda path: path.stem)
def code(request):
    return [cell for cell in notebook.read(request.param).cells if cell.cell_type == "code"]


def globals_read(table):
    """The module's names that a scope reads, with those that its functions and comprehensions read."""
    names = {each.get_name() for each in table.get_symbols() if each.is_global() and each.is_referenced()}
    return names.union(*map(globals_read, table.get_children()))


def test_it_is_executed_and_clean(code):
    assert all(cell.execution_count for cell in code)
    assert sum("parameters" in cell.metadata.get("tags", []) for cell in code) == 1
    outputs = [output for cell in code for output in cell.outputs]
    assert not [each for each in outputs if each.output_type == "error" or each.get("name") == "stderr"]


def test_the_visible_cells_need_no_hidden_one(code):
    known = set(dir(builtins)) | {"display"}
    for cell in code:
        if not HIDDEN.intersection(cell.metadata.get("tags", ())):
            table = symtable.symtable(cell.source, "cell", "exec")
            known |= {each.get_name() for each in table.get_symbols() if each.is_assigned() or each.is_imported()}
            assert not globals_read(table) - known, cell.source


def test_the_files_are_numbered_in_the_order_of_the_contents():
    listed = re.findall(r"notebooks/(\w+)", paths.bundled("_toc.yml").read_text())
    assert listed == [path.stem for path in notebook.chapters()]
    assert [int(name[:2]) for name in listed] == list(range(1, len(listed) + 1))
