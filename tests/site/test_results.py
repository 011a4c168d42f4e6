"""The scorecard, and the results that the book's pages take from its chapters."""

import shutil
from itertools import combinations_with_replacement
from pathlib import Path

import nbformat
import pytest
from bs4 import BeautifulSoup
from sitetools import claims
from sitetools.results import Results, verdict

from dynattn_lite.lab import Estimate, pages
from dynattn_lite.lab.analysis.scorecard import RISES, Claim, gather, save

ROOT = Path(__file__).resolve().parents[2]
ODD = "a | b <i>less</i> *c* & $d$ dropout's"
SMALLER = Claim("Table IV", ODD, -0.25, Estimate(-0.125, -0.2, -0.05, 37, "points"))
DOUBTED = Claim("Table IV", "more queries", RISES, Estimate(12.4, 3, 20, 9, "queries"), doubt="the model is ruined")


@pytest.fixture
def book(tmp_path):
    (tmp_path / "book").mkdir()
    (tmp_path / "notebooks").mkdir()
    shutil.copy(ROOT / "book" / "paper.yml", tmp_path / "book")
    html = '<details><figure><span id="table-iv"></span>\n<p>ours</p></figure></details><span id="claims"></span>'
    cell = nbformat.v4.new_code_cell(outputs=[nbformat.v4.new_output("display_data", {"text/html": html})])
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), tmp_path / "notebooks" / "01_first.ipynb")
    save([SMALLER, DOUBTED, SMALLER._replace(ref="Sec. VI")], tmp_path / claims.CLAIMS / "first.csv")
    return tmp_path


def rows(markdown):
    found = BeautifulSoup(markdown, "html.parser").select("tbody tr")
    return [([cell.get_text(" ") for cell in row("td")], row.a and row.a["href"]) for row in found]


def test_a_row_has_both_values_one_verdict_and_a_link_to_the_very_table(book):
    found = {cells[0]: (cells[1:], link) for cells, link in rows(Results(book).overview())}
    assert found["Table IV partly 0 of 2 reproduced"] == (
        [f"Three threat models, on Amazon reviews {ODD}", "−25.0 points", "−12.5 points −20.0 to −5.0 n=37"],
        "../notebooks/01_first.html#table-iv",
    )
    assert found["Sec. VI partly"][1] == "../notebooks/01_first.html#claims"
    assert found["Table IX not measured"][1] is None


def test_each_claim_links_to_its_own_row_of_the_chapters_table(book, monkeypatch):
    shown = []
    monkeypatch.setattr(pages.tables, "show_html", lambda html, _folded_under: shown.append(html))
    made = [SMALLER._replace(ref="Sec. VI", says="the first"), DOUBTED, SMALLER]
    pages.Chapter("first", "smoke", out=str(book / "data" / "results")).score(made)
    cell = nbformat.v4.new_code_cell(outputs=[nbformat.v4.new_output("display_data", {"text/html": shown[0]})])
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), book / "notebooks" / "01_first.ipynb")

    chapter, results = BeautifulSoup(shown[0], "html.parser"), Results(book)
    links = BeautifulSoup(results.details(), "html.parser")("a")
    assert len(links) == len(made)
    for link in links:
        assert chapter.find("tr", id=link["href"].partition("#")[2]).th.get_text() == link.get_text()
    assert rows(results.overview())[-1][1] == "../notebooks/01_first.html#claim-1"  # Sec. VI has no table of its own


def test_a_doubt_is_shown_beside_its_verdict(book):
    expected = ["more queries But the model is ruined.", "inconclusive", "a direction alone", "12 queries 3 to 20 n=9"]
    assert rows(Results(book).details())[1][0] == expected


def test_a_summary_is_never_kinder_than_its_claims():
    order = ["not reproduced", "inconclusive", "partly", "reproduced"]
    for some in combinations_with_replacement(order, 3):
        whole = verdict([{"verdict": each} for each in some])
        assert order.index(whole) <= max(map(order.index, some))
        assert (whole == "reproduced") == (set(some) == {"reproduced"})


def test_a_page_takes_a_figure_from_its_chapter_or_the_build_fails(book):
    assert Results(book).output("first", "table-iv").splitlines()[1].endswith("<p>ours</p></figure>")
    with pytest.raises(ValueError, match="shows nothing at #answer"):
        Results(book).output("first", "answer")


def test_each_published_row_leads_to_its_own_table_or_figure():
    for cells, link in rows(Results(ROOT).overview()):
        assert link and link.partition("#")[2] not in ("", "claims"), cells[0]


def test_the_published_scorecard_is_the_chapters_claims(tmp_path):
    shutil.copytree(ROOT / claims.CLAIMS, tmp_path / "claims")
    gather(tmp_path)
    assert (tmp_path / "scorecard.csv").read_text() == (ROOT / "data/results/scorecard.csv").read_text()
