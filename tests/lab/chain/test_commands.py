"""`dynattn run` and `dynattn publish`, on a checkout of two small chapters."""

import json
import signal
import subprocess
import sys
import tarfile
from dataclasses import replace

import nbformat
import pytest

from dynattn_lite.lab import Data, Predict, metrics
from dynattn_lite.lab.analysis.scorecard import Claim, save
from dynattn_lite.lab.cli import main
from dynattn_lite.lab.pages import Chapter
from dynattn_lite.lab.runner import packs
from dynattn_lite.lab.runner.records import read_lines
from dynattn_lite.lab.support import notebook, paths

CHAPTERS = {
    "01_sums": [
        'profile = "book"\nout = ""\nbeta = 0.0  # β',
        "import sys, wave\nprint('progress', file=sys.stderr)\nprint(repr(beta), profile)\n1 / (beta != 9)",
    ],
    "02_other_topic": [
        'profile = "book"\nout = ""',
        "import sys\nprint('variable:', 'beta' in dir(), 'module:', 'wave' in sys.modules)",
    ],
}


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    (tmp_path / "notebooks").mkdir()
    (tmp_path / "pyproject.toml").touch()
    for name, sources in CHAPTERS.items():
        cells = [nbformat.v4.new_code_cell(source) for source in sources]
        cells[0].metadata["tags"] = ["parameters"]
        kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
        nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), tmp_path / "notebooks" / f"{name}.ipynb")
    sample = paths.bundled("data", "sample")
    monkeypatch.setattr(
        paths, "bundled", lambda *parts: sample / parts[2] if "sample" in parts else tmp_path.joinpath(*parts)
    )
    monkeypatch.chdir(tmp_path)
    return tmp_path


def committed(checkout):
    return {path: path.read_bytes() for folder in ("notebooks", "data") for path in (checkout / folder).rglob("*.*")}


def printed(path):
    return "".join(o.get("text", "") for cell in nbformat.read(path, 4).cells for o in cell.outputs)


def test_a_parameter_reaches_the_chapters_that_have_it(checkout, capfd):
    before = committed(checkout)
    assert main(["run", "--profile", "smoke", "-p", "beta", "(0.1, 0.2)"]) == 0
    assert printed(checkout / "runs/smoke/notebooks/01_sums.ipynb") == "[0.1, 0.2] smoke\n"
    terminal = capfd.readouterr()
    assert "[2/2] 02_other_topic" in terminal.out
    assert "progress" in terminal.err
    assert committed(checkout) == before


@pytest.mark.parametrize("shared", [False, True])
def test_chapters_share_modules_only_in_one_kernel_and_never_variables(checkout, shared):
    assert main(["run", *(["--one-kernel"] if shared else [])]) == 0
    second = checkout / "runs/book/notebooks/02_other_topic.ipynb"
    assert printed(second) == f"variable: False module: {shared}\n"
    assert nbformat.read(second, 4).cells[0].execution_count == 1


def test_a_chapter_keeps_its_figures_under_a_headless_backend(checkout, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "Agg")
    executed = rewrite_second_chapter(checkout, "import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()")
    assert main(["run", "2"]) == 0
    (figure,) = nbformat.read(executed, 4).cells[-1].outputs
    assert "image/png" in figure.data


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["run", "-p", "bta", "1"], "Did you mean 'beta'"),
        (["run", "1", "other_topik"], "Did you mean '02_other_topic'"),
        (["run", "2", "-p", "beta", "1"], "unknown parameter 'beta'"),
        (["run", "--out", "."], "would overwrite"),
        (["publish"], "no successful run"),
    ],
)
def test_a_mistake_fails_before_anything_runs(checkout, capfd, arguments, hint):
    before = committed(checkout)
    assert main(arguments) == 1
    assert hint in capfd.readouterr().err
    assert not (checkout / "runs").exists()
    assert committed(checkout) == before


def test_a_failed_cell_names_its_chapter_and_leaves_the_finished_one(checkout, capfd):
    assert main(["run", "sums"]) == 0
    assert main(["run", "-p", "beta", "9"]) == 1
    assert "chapter 01_sums failed in cell 3: ZeroDivisionError" in capfd.readouterr().err
    assert printed(checkout / "runs/book/notebooks/01_sums.ipynb") == "0.0 book\n"


def rewrite_second_chapter(checkout, code):
    chapter = notebook.read(source := checkout / "notebooks/02_other_topic.ipynb")
    chapter.cells[1].source = code
    nbformat.write(chapter, source)
    return checkout / "runs/book/notebooks" / source.name


def test_a_shared_kernel_is_of_this_python_and_can_start_workers(checkout, monkeypatch):
    other = checkout / "jupyter/kernels/python3/kernel.json"
    other.parent.mkdir(parents=True)
    other.write_text(json.dumps({"argv": ["no-such-python"], "display_name": "Another", "language": "python"}))
    monkeypatch.setenv("JUPYTER_PATH", str(checkout / "jupyter"))
    code = "import multiprocessing, sys\nwith multiprocessing.get_context('spawn').Pool(1) as pool:\n"
    executed = rewrite_second_chapter(checkout, code + "    print(pool.apply(abs, [-2]), sys.prefix)")
    assert main(["run", "--one-kernel"]) == 0
    assert printed(executed) == f"2 {sys.prefix}\n"


def test_ctrl_c_ends_in_one_line(checkout):
    rewrite_second_chapter(checkout, "import sys, time\nprint('working', file=sys.stderr, flush=True)\ntime.sleep(600)")
    command = (
        "import pathlib, sys; from dynattn_lite.lab import cli; from dynattn_lite.lab.support import paths; "
        "paths.bundled = pathlib.Path.cwd().joinpath; sys.exit(cli.main(['run', '2']))"
    )
    with subprocess.Popen([sys.executable, "-c", command], stderr=subprocess.PIPE, text=True) as process:
        assert any("working" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert process.stderr.read() == "dynattn: stopped. The same command will resume.\n"
    assert process.returncode == 130


def test_publishing(checkout, capfd):
    assert main(["run", "1", "-p", "beta", "0.5"]) == 0
    assert main(["publish", "1"]) == 1
    assert "its own parameters" in capfd.readouterr().err
    assert main(["run", "1"]) == main(["publish", "1"]) == main(["publish", "1"]) == 0
    chapter = checkout / "notebooks/01_sums.ipynb"
    assert printed(chapter) == "0.0 book\n"
    assert str(checkout) not in chapter.read_text()
    chapter.write_text(chapter.read_text().replace("beta = 0.0", "beta = 0.1"))
    assert main(["publish", "1"]) == 1
    assert "edited since" in capfd.readouterr().err


def test_an_executed_chapter_holds_its_values_where_a_reader_can_change_them(checkout):
    assert main(["run", "1", "--profile", "smoke", "--fresh", "-p", "beta", "0.5"]) == 0
    executed = notebook.read(checkout / "runs/smoke/notebooks/01_sums.ipynb")
    expected = ["profile = 'smoke'\nout = \"\"\nbeta = 0.5  # β", CHAPTERS["01_sums"][1]]
    assert [cell.source for cell in executed.cells] == expected


def test_only_what_the_run_itself_claimed_and_read_is_published(checkout, victim):
    asked = Predict(victim, Data("sample"), n=3)
    chapter = notebook.read(source := checkout / "notebooks/02_other_topic.ipynb")
    chapter.cells[1].source = f"""
from dynattn_lite.lab import Data, Predict, Victim, metrics
from dynattn_lite.lab.pages import Chapter
from dynattn_lite.lab.studies import Claim

chapter = Chapter("other_topic", profile, out, jobs=1)
chapter.lab.run({asked!r})
chapter.score([Claim("Table I", "it helps", 0.5, metrics.share([1, 0, 1, 0]))])"""
    nbformat.write(chapter, source)
    (checkout / "data/results/claims").mkdir(parents=True)
    for topic in ("sums", "other_topic"):
        save([Claim("Table I", f"from {topic}", 1, metrics.share([]))], checkout / f"data/results/claims/{topic}.csv")
    assert main(["run", "2"]) == 0

    trial = Chapter("other_topic", "book", jobs=1)  # in the same folder, as under plain papermill
    trial.lab.run({"longer": replace(asked, n=5), "private": replace(asked, data=Data("sample", "train"))})
    trial.score([Claim("Table I", "a trial", 0.5, metrics.share([1, 1]))])
    (checkout / "runs/book/records").rename(checkout / "lost")
    assert main(["publish", "2"]) == 1
    (checkout / "lost").rename(checkout / "runs/book/records")
    assert main(["publish", "2"]) == main(["publish", "2"]) == 0

    (pack,) = checkout.glob("data/results/*.tar.xz")
    with tarfile.open(pack) as archive:
        archive.extractall(checkout / "unpacked")
    (file,) = checkout.glob("unpacked/*/*.jsonl")
    assert [line.get("index") for line in read_lines(file)] == [None, 0, 1, 2]
    header, row, kept = (checkout / "data/results/scorecard.csv").read_text().splitlines()
    compared = "data,victim,attack,defence,against,measure"
    assert header == f"ref,claim,paper,ours,low,high,n,verdict,{compared},unit,reason,model"
    assert row.startswith("Table I,it helps,0.5,0.5,0.150039,0.849961,4,reproduced,")
    assert kept.startswith("Table I,from sums,")

    packs.write(pack.parent, "unread", {"unread/predict-sample-0-0.jsonl": b""})
    assert main(["publish", "2"]) == 0 and len(packs.victims(pack.parent)) == 2
    before = pack.read_bytes()
    assert main(["run", "1"]) == main(["publish"]) == 0
    assert list(pack.parent.glob("*.tar.xz")) == [pack] and pack.read_bytes() == before
