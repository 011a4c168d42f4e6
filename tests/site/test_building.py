"""The scorecard, the repository's address and a book from a re-run, each on a book of two small chapters."""

import csv
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from bs4 import BeautifulSoup
from sitetools import claims, repository
from sitetools.assemble import assemble
from sitetools.results import Results
from sphinx.errors import ConfigError

from dynattn_lite.lab.analysis.scorecard import COLUMNS, gather

ROOT = Path(__file__).resolve().parents[2]
ODD = "a | b <i>less</i> *c* & $d$ dropout's"
FIRST = ["Table IV", ODD, -0.25, -0.125, -0.2, -0.05, 37, "partly"]
SECOND = ["Table IV", "more queries", 271.23, "", "", "", 0, "inconclusive"]
UNLISTED = ["Sec. VI", "something new", 0.5, 0.5, 0.4, 0.6, 10, "reproduced"]


def write_claims(file, *rows):
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w", newline="") as stream:
        csv.writer(stream).writerows([COLUMNS, *rows])


def write_chapter(folder, name, **metadata):
    """A chapter with the real set-up cell."""
    set_up = nbformat.read(ROOT / "notebooks" / "01_quick_start.ipynb", 4).cells[1]
    cells = [nbformat.v4.new_markdown_cell(f"# Chapter {name}"), set_up]
    folder.mkdir(parents=True, exist_ok=True)
    metadata["language_info"] = {"name": "python"}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=metadata), folder / f"{name}.ipynb")


@pytest.fixture
def book(tmp_path):
    root = tmp_path / "checkout"
    shutil.copytree(ROOT / "book", root / "book", ignore=shutil.ignore_patterns("*.md"))
    shutil.copy(ROOT / "_config.yml", root)
    (root / "book" / "index.md").write_text("# Front\n\n{{ colab_link }}\n\n## Claims\n\n<!-- results: details -->\n")
    (root / "book" / "running.md").write_text("# Running\n\n## On Colab\n")
    pages = ["book/running", "notebooks/01_first", "notebooks/02_second"]
    (root / "_toc.yml").write_text(f"format: jb-book\nroot: book/index\nchapters: {[{'file': p} for p in pages]}")
    (root / "data" / "results" / "benchmarks").mkdir(parents=True)
    write_chapter(root / "notebooks", "01_first")
    write_chapter(root / "notebooks", "02_second")
    write_claims(root / claims.CLAIMS / "first.csv", FIRST)
    write_claims(root / claims.CLAIMS / "second.csv", SECOND, UNLISTED)
    return root


def build(root):
    subprocess.run([Path(sys.executable).with_name("jupyter-book"), "build", root, "-W", "-q"], check=True)
    return root / "_build" / "html"


def test_a_build_with_an_address(book, monkeypatch):
    monkeypatch.setenv("DYNATTN_REPOSITORY", "https://github.com/OWNER/NAME.git")
    site = build(book)

    button = f"{repository.COLAB}/github/OWNER/NAME/blob/colab/notebooks/01_first.ipynb"
    assert BeautifulSoup((site / "notebooks/01_first.html").read_bytes(), "html.parser").find("a", href=button)
    filled = 'repository = "https://github.com/OWNER/NAME"'
    assert filled in nbformat.read(site / "_sources/notebooks/01_first.ipynb", 4).cells[1].source
    assert 'repository = ""' in nbformat.read(book / "notebooks/01_first.ipynb", 4).cells[1].source

    rows = BeautifulSoup((site / "book/index.html").read_bytes(), "html.parser").select("table.claims tbody tr")
    assert [[cell.get_text(" ") for cell in row("td")] for row in rows[:2]] == [
        [ODD.replace("'", "’"), "−0.250", "−0.125 −0.200 to −0.050 n=37", "partly"],
        ["more queries", "271.2", "no data", "inconclusive"],
    ]
    assert [Path(row.a["href"]).stem for row in rows] == ["01_first", "02_second", "02_second"]


def test_a_build_without_an_address_points_nowhere(book, monkeypatch):
    monkeypatch.delenv("DYNATTN_REPOSITORY", raising=False)
    page = BeautifulSoup((build(book) / "notebooks/01_first.html").read_bytes(), "html.parser")
    assert not page.select("a[href*='colab.research'], a[href*='github.com']")


@pytest.mark.parametrize("given", ["OWNER/NAME", "git@github.com:OWNER/NAME", 'https://github.com/OWNER/"NAME'])
def test_an_address_that_colab_cannot_open_is_refused(given, monkeypatch):
    monkeypatch.setenv("DYNATTN_REPOSITORY", given)
    with pytest.raises(ConfigError, match="OWNER/NAME for Colab"):
        repository.address()


def test_a_table_is_unmeasured_until_it_has_a_row(book):
    def table_ix():
        return next(line for line in Results(book).overview().splitlines() if line.startswith("| Table IX "))

    assert "not yet measured" in table_ix()
    write_claims(book / claims.CLAIMS / "first.csv", ["Table IX", *FIRST[1:]], ["Table IX", *SECOND[1:]])
    assert "not yet measured" not in table_ix()
    assert "1 partly" in table_ix() and "1 inconclusive" in table_ix()


def test_a_claim_from_no_chapter_outlives_a_rerun(book, tmp_path):
    write_claims(book / claims.CLAIMS / "timing.csv", ["Abstract, cost", "timed", *FIRST[2:]])
    write_chapter(tmp_path / "run" / "notebooks", "01_first", dynattn={"profile": "book", "changed": [], "claims": ""})
    assemble(book, tmp_path / "run")
    kept = [row["claim"] for row in claims.with_chapters(tmp_path / "run" / "site")]
    assert kept == ["timed", "more queries", "something new"]
    assert "[timed](speed.md)" in Results(book).details()


def test_a_rerun_replaces_its_own_chapters_claims_and_says_so(book, tmp_path):
    run, changed = tmp_path / "run", ["Table IV", "another claim", *FIRST[2:]]
    write_claims(run / "claims" / "first.csv", changed)
    made = {"profile": "book", "changed": ["beta"], "claims": (run / "claims" / "first.csv").read_text()}
    write_chapter(run / "notebooks", "01_first", dynattn=made)
    write_claims(run / "claims" / "first.csv", ["Table IV", "a later trial's", *FIRST[2:]])
    write_chapter(run / "notebooks", "02_second.unfinished")
    write_claims(run / "claims" / "second.csv", ["Table V", *FIRST[1:]])
    assemble(book, run)

    found = {row["claim"]: row["chapter"] for row in claims.with_chapters(run / "site")}
    assert found == {"another claim": "01_first", "more queries": "02_second", "something new": "02_second"}
    assert "another `beta`" in Results(run / "site").origin()
    assert not Results(book).origin()
    with pytest.raises(ValueError, match="no executed chapter"):
        assemble(book, tmp_path / "misspelt")
    write_chapter(run / "notebooks", "02_second")
    with pytest.raises(ValueError, match="does not list its claims"):
        assemble(book, run)


@pytest.mark.parametrize(
    ("question", "words"),
    [("clean accuracy", "clean accuracy"), ("bottleneck", "trained defences"), ("easier", "above fine-tuning")],
)
def test_the_front_page_finds_by_their_fields_the_claims_that_a_reader_would(question, words):
    line = next(line for line in Results(ROOT).findings().splitlines() if question in line)
    with (ROOT / "data/results/scorecard.csv").open() as stream:
        worded = [
            row for row in csv.DictReader(stream) if row["ref"] in ("Table IV", "Table V") and words in row["claim"]
        ]
    assert sum(map(int, re.findall(r'">(\d+) ', line))) == len(worded) > 0


def test_the_published_scorecard_is_the_chapters_claims(tmp_path):
    shutil.copytree(ROOT / claims.CLAIMS, tmp_path / "claims")
    gather(tmp_path)
    assert (tmp_path / "scorecard.csv").read_text() == (ROOT / "data/results/scorecard.csv").read_text()
