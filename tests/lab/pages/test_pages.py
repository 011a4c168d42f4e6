import re

import nbformat
import pandas as pd
import pytest

from dynattn_lite import DefensiveDropout, DynamicAttention, ProTransformer
from dynattn_lite.lab import Profile, pages
from dynattn_lite.lab.chain import execution as chain
from dynattn_lite.lab.pages import display, plots, wording
from dynattn_lite.lab.pages.wording import briefly
from dynattn_lite.lab.support import paths
from dynattn_lite.lab.variants import HideRare, Keyed, LatentNoise, Vote

HOSTILE = '<script>alert("x")</script> & <b>'


def test_markup_in_a_text_stays_text(monkeypatch):
    shown = []
    monkeypatch.setattr(display, "display", shown.append)
    frame = pd.DataFrame(
        {HOSTILE: [HOSTILE, display.changes(HOSTILE, f"{HOSTILE} <img>")]}, [HOSTILE, "b"], dtype=object
    )
    pages.table(frame.rename_axis(index=HOSTILE, columns=HOSTILE), HOSTILE, folded_under=HOSTILE)
    pages.quote(display.changes("a", HOSTILE), HOSTILE)
    for page in shown:
        assert not re.search("<script|&amp; <b>|<img", page.data)
        assert "&lt;script&gt;" in page.data
        assert "<mark" in page.data


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ((DynamicAttention(0.4, (0.1, 0.2)), Keyed(), Vote(3)), "β 0.4, m 10–20%; 3 votes"),
        ((DynamicAttention(0, (0.3, 0.3), layers=(-2, -1)),), "β 0, m 30%, layers −2 −1"),
        ((HideRare(5), ProTransformer(6)), "count 5; γ 6"),
        ((DefensiveDropout(0.15), LatentNoise(3.2)), "rate 0.15; size 3.2"),
    ],
)
def test_a_setting_in_a_readers_words(setting, words):
    assert briefly(setting) == words


@pytest.mark.parametrize(
    "names",
    [
        ["none", "overlap", "flat", "third", "dropout"],
        ["none", "random tokens", "fusion", "dropout"],
        ["none", "fixed m", "latent noise", "ProTransformer", "a reader's own", "dropout"],
    ],
)
def test_every_series_has_a_colour_of_its_own(names):
    colours = plots._colours(pd.Index(names))
    assert len(set(colours.values())) == len(names)
    assert all(colours[name] == plots.COLOURS[name] for name in ("none", "dropout"))


def test_a_hue_means_one_defence():
    assert len({*plots.COLOURS.values(), *plots._NEUTRAL}) == len(plots.COLOURS) + len(plots._NEUTRAL)


def test_labels_follow_the_run():
    book = Profile.named("book")
    wording.name_victims(book, "someone/their-bert")
    assert pages.word("prefix") == "their-bert with a prefix"
    wording.name_victims(book)
    assert list(map(pages.word, ("prefix", "larger"))) == ["MiniLM with a prefix", "BERT-base"]


def test_the_published_records_are_few_files_and_small():
    sizes = [file.stat().st_size for file in paths.bundled("data", "results").rglob("*") if file.is_file()]
    assert len(sizes) <= 100 and sum(sizes) <= 15e6


def test_chapters_import_from_six_documented_modules():
    sources = (
        cell.source for path in chain.chapters() for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"
    )
    used = {
        name
        for source in sources
        for name in re.findall(r"^\s*(?:from|import) (dynattn_lite\S*)", source, re.MULTILINE)
    }
    documented = re.findall(r"^\| `(dynattn_lite\S*)` \|", paths.bundled("book", "lab.md").read_text(), re.MULTILINE)
    assert used == set(documented) and len(used) <= 6


def test_a_split_word_does_not_pair_the_words_after_it_wrongly():
    marked = display.changes("the room was clean , and warm", "the ro om wus white , and warm")
    assert re.findall(r">([^<]+)</(?:del|mark)>", marked) == ["room was clean", "ro om wus white"]
