"""The set-up cell, with a stand-in for Colab and for pip."""

import importlib.util
import os
import subprocess
import sys
import tarfile
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import nbformat
import pytest
from sitetools import archive

from dynattn_lite.lab import colab
from dynattn_lite.lab.chain import execution as chain
from dynattn_lite.lab.support import paths


def set_up_cell(path):
    return next(cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code")


CELL = set_up_cell(chain.find(["three_threat_models"])[0]).source


@pytest.fixture
def pip(monkeypatch):
    """A runtime without the project, whose pip notes what it is asked."""
    pip = SimpleNamespace(returncode=0, stdout="", target=None, constraints=None)

    def run(command, **_):
        pip.command = command
        pip.target, pip.constraints = command[-1], Path(command[command.index("-c") + 1]).read_text().split()
        return pip

    monkeypatch.setattr(colab, "subprocess", SimpleNamespace(run=run, PIPE=None, STDOUT=None))
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *a: None if name == "dynattn_lite" else find(name, *a)
    )
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.delitem(sys.modules, "transformers", raising=False)
    return pip


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A project whose set-up says where it lies, and a cell that takes `tmp_path` for Colab's folder."""
    script = tmp_path / "dynattn-lite" / "dynattn_lite" / "lab" / "colab.py"
    script.parent.mkdir(parents=True)
    script.write_text("def set_up(source, keep_on_drive): print(__file__.removeprefix(source), keep_on_drive)")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    return tmp_path / "dynattn-lite", CELL.replace('"/content/', f'"{tmp_path}/')


@pytest.mark.parametrize("path", chain.chapters(), ids=lambda path: path.stem)
def test_every_chapter_starts_alike(path):
    cell = set_up_cell(path)
    assert cell.source == CELL
    assert "remove-cell" in cell.metadata.tags


def test_the_cell_runs_a_clones_set_up_on_colab_alone(project, monkeypatch, capfd):
    folder, cell = project
    for command in ("init", "add .", "-c user.name=test -c user.email= commit -m test"):
        subprocess.run(["git", *command.split()], cwd=folder, check=True, capture_output=True)
    filled = cell.replace('repository = ""', f'repository = "{folder.as_uri()}"')

    exec(filled, {})
    assert capfd.readouterr() == ("", "")
    monkeypatch.setitem(sys.modules, "google.colab", SimpleNamespace())
    exec(filled, {})
    assert capfd.readouterr().out == "/dynattn_lite/lab/colab.py False\n"


def test_without_an_address_the_cell_takes_the_uploaded_archive(project, monkeypatch, capfd):
    folder, cell = project
    monkeypatch.setitem(sys.modules, "google.colab", SimpleNamespace())
    with pytest.raises(ValueError, match=f"upload {archive.FILE}"):
        exec(cell, {})

    (folder / "_toc.yml").write_text("root: index")
    archive.write(folder, folder.with_name(archive.FILE))
    if not hasattr(tarfile, "data_filter"):  # Colab's Python has it, and Debian's 3.11.2 does not
        cell = cell.replace(', filter="data"', "")
    exec(cell, {})
    assert capfd.readouterr().out == "/dynattn_lite/lab/colab.py False\n"


def test_the_set_up_loads_nothing_that_it_must_replace():
    check = "import runpy, sys; runpy.run_path(sys.argv[1]); assert not {'torch', 'transformers'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check, colab.__file__], check=True)


def test_torch_and_loaded_packages_are_kept(pip):
    colab.set_up("/a/clone")
    assert pip.target == "/a/clone[attack]"
    assert {f"{name}=={metadata.version(name)}" for name in ("torch", "nbformat")} <= set(pip.constraints)
    assert not [line for line in pip.constraints if line.startswith("transformers==")]


def test_a_failed_installation_shows_why(pip):
    pip.returncode, pip.stdout = 1, "Collecting a\nERROR: Cannot install b\nThe conflict is caused by: c"
    with pytest.raises(RuntimeError, match=r"first\.\nERROR: Cannot install b\nThe conflict is caused by: c"):
        colab.set_up("/a/clone")
    assert "--quiet" not in pip.command  # it drops pip's account of a conflict


def test_a_chardet_that_requests_loaded_is_replaced(pip, monkeypatch):
    for module in [name for name in sys.modules if name.startswith("chardet")]:
        monkeypatch.delitem(sys.modules, module)
    for module in ("chardet", "chardet.enums"):
        monkeypatch.setitem(sys.modules, module, SimpleNamespace())
    colab.set_up("/a/clone")
    assert not [line for line in pip.constraints if line.startswith("chardet")]
    assert not any(isinstance(sys.modules.get(name), SimpleNamespace) for name in ("chardet", "chardet.enums"))


def test_a_loaded_transformers_5_asks_for_a_restart(pip, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", SimpleNamespace())
    monkeypatch.setattr(colab, "metadata", SimpleNamespace(version=lambda _: "5.1.0"))
    with pytest.raises(RuntimeError, match="restart"):
        colab.set_up("/a/clone")
    assert pip.target is None


def test_records_and_weights_go_to_drive(pip, tmp_path, monkeypatch):
    drive = SimpleNamespace(mount=lambda folder: Path(folder, "MyDrive").mkdir())
    monkeypatch.setitem(sys.modules, "google.colab.drive", drive)
    monkeypatch.chdir(tmp_path)
    colab.set_up("/a/clone", keep_on_drive=True, drive=tmp_path)
    assert Path.cwd() == tmp_path / "MyDrive" / "dynattn-lite"
    assert paths.cache().is_relative_to(Path.cwd())
