"""Every committed chapter has the shape that a reader is promised."""

import re

import pytest
from bs4 import BeautifulSoup

from dynattn_lite.lab.support import notebook, paths

CODE_WORDS = r"\bASR_?[A-Z]*\b|\bACC\b|σ_[A-Z]+|^(fine|larger|gpt|none)\b"


@pytest.fixture(params=notebook.chapters(), ids=lambda path: path.stem)
def cells(request):
    return notebook.read(request.param).cells


def outputs(cells, kind):
    return [each.data[kind] for cell in cells for each in cell.get("outputs", ()) if kind in each.get("data", ())]


def page(cells):
    return BeautifulSoup("".join(outputs(cells, "text/html")), "html.parser")


def test_it_is_executed_and_clean(cells):
    code = [cell for cell in cells if cell.cell_type == "code"]
    assert all(cell.execution_count for cell in code)
    assert sum("parameters" in cell.metadata.get("tags", []) for cell in code) == 1
    assert {output.output_type for cell in code for output in cell.outputs} == {"display_data"}


def test_the_answer_comes_first(cells):
    assert [cell.cell_type for cell in cells[:4]] == ["markdown", "code", "code", "code"]
    in_short, picture = (each.data for each in cells[3].outputs[:2])
    assert in_short["text/markdown"].startswith("**In short.** ")
    assert len(re.findall(r"(?<![\w.-])\d[\d.,]*", in_short["text/markdown"])) <= 3
    assert 'id="answer"' in picture["text/html"] and "<img" in picture["text/html"]


def test_it_ends_with_the_way_to_run_it_again(cells):
    assert "**Cost.**" in cells[-3].source and cells[-1].source.startswith("**Try it.**")
    assert outputs(cells[-2:], "text/markdown")[0].startswith("```bash\ndynattn run ")
    assert all(row("td")[-1].text for row in page(cells[-2:]).select("tbody tr"))


def test_it_is_short(cells):
    assert max(len(cell.source.splitlines()) for cell in cells if cell.cell_type == "code") <= 30
    prose = [cell.source for cell in cells if cell.cell_type == "markdown"] + outputs(cells, "text/markdown")
    assert len(" ".join(prose).split()) <= 1100


def test_figures_and_tables_have_captions_and_readers_words(cells):
    assert not outputs(cells, "image/png")
    shown = page(cells)
    assert all(each.find_parent("figure").figcaption.text for each in shown.select("table, img"))
    assert not [each.text for each in shown.select("th") if re.search(CODE_WORDS, each.text)]


def test_the_files_are_numbered_in_the_order_of_the_contents():
    listed = re.findall(r"notebooks/(\w+)", paths.bundled("_toc.yml").read_text())
    assert listed == [path.stem for path in notebook.chapters()]
    assert [int(name[:2]) for name in listed] == list(range(1, len(listed) + 1))


def test_the_readme_is_short():
    assert len(paths.bundled("README.md").read_text().split()) <= 600
