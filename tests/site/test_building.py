"""Builds with and without the repository's address, the source archive and a re-run, on a book of two chapters."""

import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import nbformat
import pytest
from bs4 import BeautifulSoup
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output
from sitetools import archive, claims, repository
from sitetools.assemble import assemble
from sphinx.errors import ConfigError

ROOT = Path(__file__).resolve().parents[2]
PROSE = "[`a` page](../book/running.md#the-readers-own), [two](02_second.ipynb), [b](https://a.test/a.md), `[c](a.md)`"
STRAYS = ["runs/book/records/a.py", "reviews.csv", ".env", "data/mine.csv", "book/notes.md", "notebooks/01_copy.ipynb"]


def write(file, text=""):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def write_chapter(folder, name, **metadata):
    """A chapter with the real set-up cell, links in its prose and outputs, and folded code."""
    set_up = nbformat.read(ROOT / "notebooks" / "07_three_threat_models.ipynb", 4).cells[1]
    shown = [
        {"text/markdown": "See [two](02_second.ipynb)."},
        {"text/html": '<table><tr><td>walrus</td><td><a href="../book/running.html#install">how</a></td></tr></table>'},
    ]
    outputs = [new_output("display_data", each) for each in shown]
    folded = new_code_cell("aardvark = 1", metadata={"tags": ["hide-input"]}, outputs=outputs)
    cells = [new_markdown_cell(f"# Chapter {name}\n\n{PROSE}"), set_up, folded, new_code_cell("zebra = 2")]
    metadata["language_info"] = {"name": "python"}
    write(folder / f"{name}.ipynb", nbformat.writes(new_notebook(cells=cells, metadata=metadata)))


def write_run(run, claimed="claim\n"):
    write_chapter(run / "notebooks", "01_first", dynattn={"profile": "book", "changed": ["beta"], "claims": claimed})


@pytest.fixture
def book(tmp_path):
    """A checkout in which git tracks the project and a careless `reviews.csv`, but no other stray file."""
    root = tmp_path / "checkout"
    shutil.copytree(ROOT / "book", root / "book", ignore=shutil.ignore_patterns("*.md", "__pycache__"))
    shutil.copy(ROOT / "_config.yml", root)
    write(root / "book" / "index.md", "# Front\n\n{{ how_to_run }}\n")
    manual = (ROOT / "book" / "running.md").read_text().split("## Other settings")[0]
    write(root / "book" / "running.md", f"{manual}## The reader's own\n")
    pages = ["book/running", "notebooks/01_first", "notebooks/02_second"]
    write(root / "_toc.yml", f"format: jb-book\nroot: book/index\nchapters: {[{'file': p} for p in pages]}")
    for name in ("data/results/benchmarks/time.csv", "dynattn_lite/api.py", "reviews.csv"):
        write(root / name)
    for name in ("01_first", "02_second"):
        write_chapter(root / "notebooks", name)
        write(root / claims.CLAIMS / claims.file_of(name), "claim\npublished\n")
    write(root / claims.CLAIMS / "timing.csv", "claim\ntimed\n")
    for command in ("init", "add ."):
        subprocess.run(["git", *command.split()], cwd=root, check=True, capture_output=True)
    for name in (*STRAYS, "dynattn_lite/passwords.py"):
        write(root / name, "{}")
    return root


def build(root):
    subprocess.run([Path(sys.executable).with_name("jupyter-book"), "build", root, "-W", "-q"], check=True)
    return root / "_build" / "html"


def read(site, name):
    return BeautifulSoup((site / f"{name}.html").read_bytes(), "html.parser")


def downloaded(site):
    """The first chapter's prose and outputs, and its set-up cell."""
    prose, set_up, folded, _ = nbformat.read(site / "_sources/notebooks/01_first.ipynb", 4).cells
    return [prose.source.splitlines()[-1], *(text for x in folded.outputs for text in x.data.values())], set_up.source


def contents(file):
    with tarfile.open(file) as sources:
        return {each.name: sources.extractfile(each).read() for each in sources}


def test_a_build_with_an_address(book, monkeypatch):
    monkeypatch.setenv("DYNATTN_REPOSITORY", "https://github.com/OWNER/NAME.git")
    site = build(book)

    on_colab, chapter = f"{repository.COLAB}/github/OWNER/NAME/blob/colab/notebooks", read(site, "notebooks/01_first")
    assert chapter.find("a", href=f"{on_colab}/01_first.ipynb")
    assert chapter.select_one(".cell_output p a")["href"] == "02_second.html"
    assert read(site, "book/index").article.find("a", href=f"{on_colab}/01_quick_start.ipynb")
    manual = read(site, "book/running").article.get_text()
    assert "git+https://github.com/OWNER/NAME" in manual and "rocket button" in manual and "Download" not in manual

    (prose, said, table), set_up = downloaded(site)
    online = "https://owner.github.io/NAME"
    assert prose == PROSE.replace("../book/running.md#the-readers", f"{online}/book/running.html#the-reader-s").replace(
        "02_second.ipynb", f"{online}/notebooks/02_second.html"
    )
    assert read(site, "book/running").find(id="the-reader-s-own")
    assert said == f"See [two]({online}/notebooks/02_second.html)."
    assert f'<a href="{online}/book/running.html#install">how</a>' in table
    assert 'repository = "https://github.com/OWNER/NAME"' in set_up
    assert 'repository = ""' in nbformat.read(book / "notebooks/01_first.ipynb", 4).cells[1].source

    terms = json.loads((site / "searchindex.js").read_text().removeprefix("Search.setIndex(")[:-1])["terms"]
    assert {"aardvark", "walru", "zebra"} & terms.keys() == {"walru", "zebra"}  # as they are stemmed
    assert "dynattn-lite/dynattn_lite/api.py" in contents(site / archive.FILE)


def test_a_rerun_built_from_an_unpacked_archive_without_an_address(book, tmp_path, monkeypatch):
    monkeypatch.delenv("DYNATTN_REPOSITORY", raising=False)
    archive.write(book, tmp_path / archive.FILE)
    shutil.unpack_archive(tmp_path / archive.FILE, tmp_path)
    unpacked = tmp_path / "dynattn-lite"
    for name in (*STRAYS, "dynattn_lite/passwords.py"):
        write(unpacked / name, "{}")
    write_run(unpacked / "runs" / "mine")
    assemble(unpacked, unpacked / "runs" / "mine")
    site = build(unpacked / "runs" / "mine" / "site")

    assert contents(site / archive.FILE) == contents(tmp_path / archive.FILE)
    assert not read(site, "notebooks/01_first").select("a[href*='colab.research'], a[href*='github.com']")
    front, manual = (read(site, f"book/{name}").article for name in ("index", "running"))
    for page in (front, manual):
        assert page.find("a", href=f"../{archive.FILE}") and "button" not in page.get_text()
    assert f'pip install "./{archive.FILE}[attack]"' in manual.get_text()

    texts, set_up = downloaded(site)
    assert texts == [
        "`a` page, two, [b](https://a.test/a.md), `[c](a.md)`",
        "See two.",
        "<table><tr><td>walrus</td><td>how</td></tr></table>",
    ]
    assert 'repository = ""' in set_up


def test_the_archive_takes_no_stray_file(book):
    (book / "dynattn_lite" / "api.py").unlink()
    (book / "dynattn_lite" / "api.py").symlink_to(book / ".env")
    own = set(archive.own_files(book))
    assert {"book/index.md", "notebooks/02_second.ipynb", "data/results/claims/first.csv"} <= own
    assert not own & {*STRAYS, "dynattn_lite/passwords.py", "dynattn_lite/api.py"}

    shutil.rmtree(book / ".git")  # with no list, only a file's kind and place can tell
    assert set(archive.own_files(book)) == own | {"dynattn_lite/passwords.py"}


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")
def test_the_archive_holds_the_whole_project():
    tracked = subprocess.run(["git", "ls-files"], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert archive.own_files(ROOT) == sorted(name for name in tracked.splitlines() if (ROOT / name).exists())


@pytest.mark.parametrize("given", ["OWNER/NAME", "git@github.com:OWNER/NAME", 'https://github.com/OWNER/"NAME'])
def test_an_address_that_colab_cannot_open_is_refused(given, monkeypatch):
    monkeypatch.setenv("DYNATTN_REPOSITORY", given)
    with pytest.raises(ConfigError, match="OWNER/NAME for Colab"):
        repository.address()


def test_an_owners_own_site_has_no_folder(monkeypatch):
    monkeypatch.setenv("DYNATTN_REPOSITORY", "https://github.com/Owner/owner.github.io")
    assert repository.pages_address() == "https://owner.github.io"


def test_a_rerun_replaces_its_own_chapters_claims_and_no_others(book, tmp_path):
    run = tmp_path / "run"
    write_run(run, "claim\nmeasured again\n")
    write(run / "claims" / "first.csv", "claim\na later trial's\n")
    write_chapter(run / "notebooks", "02_second.unfinished")
    write(run / "claims" / "second.csv", "claim\nunfinished\n")
    assemble(book, run)

    found = {file.stem: file.read_text().splitlines()[1] for file in (run / "site" / claims.CLAIMS).iterdir()}
    assert found == {"first": "measured again", "second": "published", "timing": "timed"}
    with pytest.raises(ValueError, match="no executed chapter"):
        assemble(book, tmp_path / "misspelt")
    write_chapter(run / "notebooks", "02_second")
    with pytest.raises(ValueError, match="does not list its claims"):
        assemble(book, run)
