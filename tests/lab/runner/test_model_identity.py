"""A model counts by its content: not by where it lies, and not by a name that has moved on."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

from dynattn_lite.lab import Data, Lab, Predict, Victim, audit
from dynattn_lite.lab.runner import pools
from dynattn_lite.lab.runner.measuring import Workers
from dynattn_lite.lab.victims import folders, store

SAMPLE = Data("sample", max_words=14)


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    """Works among a tiny model, an adapter and a file of texts."""
    with tarfile.open(Path(__file__).parents[1] / "stored/format_1.tar.xz") as archive:
        for member in (each for each in archive if each.isfile()):
            (tmp_path / member.name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / member.name).write_bytes(archive.extractfile(member).read())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DYNATTN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(pools, "abilities", lambda: ("float32", False))


@pytest.fixture
def measured(monkeypatch):
    indices, perform = [], pools.perform
    monkeypatch.setattr(pools, "perform", lambda task: indices.extend(task.cases) or perform(task))
    return indices


def retrain(folder):
    weights = load_file(file := Path(folder, "model.safetensors"))
    save_file({name: 0.9 * each for name, each in weights.items()}, file, {"format": "pt"})


def rebase(adapter, base):
    file = Path(adapter, "adapter_config.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"base_model_name_or_path": str(base)}))


def contents(folder):
    return {path.name: path.read_text("utf-8") for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("kind", ["model", "adapter"])
def test_an_audit_is_the_same_from_any_folder_and_writes_no_path(kind, tmp_path, monkeypatch, measured):
    elsewhere = tmp_path / "private"
    other = {name: shutil.copytree(name, elsewhere / f"other-{name}") for name in ("model", "adapter")}
    (other[kind] / "README.md").write_text("notes")
    shutil.copytree("model", other[kind] / "checkpoint-1")
    rebase("adapter", tmp_path / "model")
    rebase(other["adapter"], other["model"])
    shutil.copy("texts.jsonl", elsewhere)
    monkeypatch.setenv("HOME", str(tmp_path))
    first = audit(kind, tmp_path / "texts.jsonl", n=1, out="first")
    monkeypatch.setenv("DYNATTN_CACHE_DIR", str(tmp_path / "another cache"))
    second = audit(other[kind], "~/private/texts.jsonl", n=1, out="second")
    assert json.dumps(second).replace("other-", "") == json.dumps(first)
    one, two = contents("first"), contents("second")
    assert one.keys() == two.keys()
    assert all(one[name] == two[name] for name in ("audit.json", "adversarial.csv"))
    assert not any(str(tmp_path) in text or "private" in text for text in (*one.values(), *two.values()))
    measured.clear()
    assert audit(other[kind], elsewhere / "texts.jsonl", n=1, out="first") == second
    assert not measured


def test_a_victim_trained_from_a_renamed_folder_is_not_trained_again():
    place = store.weights(Victim("model", Data("sample"), epochs=1, train_texts=16))
    assert store.place_of(Victim(Path("model").rename("renamed"), Data("sample"), epochs=1, train_texts=16)) == place


@pytest.mark.parametrize("name", ["model", "adapter"])
def test_new_weights_in_a_folder_or_under_an_adapter_are_measured_anew(name, lab):
    experiment = Predict(Victim(name), SAMPLE, n=4)
    before = lab.run(experiment)
    retrain("model")
    after = lab.run(experiment)
    assert not after.p_true.equals(before.p_true)
    assert after.p_true.equals(Lab("fresh").run(Predict(Victim(name), SAMPLE, n=4)).p_true)


def test_a_worker_drops_weights_that_were_made_again_under_their_name(lab):
    experiment = Predict(Victim("model"), SAMPLE, n=4)
    before = lab.run(experiment)
    folder = store.weights(experiment.victim)
    retrain(folder)
    folders.seal(folder)
    assert not Lab("again").run(experiment).p_true.equals(before.p_true)


@pytest.mark.parametrize("adapted", [False, True])
def test_a_hub_model_that_has_moved_is_measured_anew(adapted, lab, tmp_path, monkeypatch, measured):
    name = f"someone/{tmp_path.name}"
    repository = tmp_path / "hub" / f"models--{name.replace('/', '--')}"
    monkeypatch.setattr("transformers.utils.hub.TRANSFORMERS_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("transformers.utils.hub._is_offline_mode", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    def publish(commit):
        shutil.copytree("model", repository / "snapshots" / (commit * 40))
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs/main").write_text(commit * 40)

    rebase("adapter", name)
    experiment = Predict(Victim("adapter" if adapted else name), SAMPLE, n=4)
    publish("a")
    before = lab.run(experiment)
    publish("b")
    assert lab.run(experiment).equals(before)
    retrain("model")
    publish("c")
    after = lab.run(experiment)
    assert not after.p_true.equals(before.p_true)
    shutil.rmtree(repository)
    monkeypatch.setattr(Workers, "_resume", None)
    assert len(lab.run(experiment)) == 4  # records need no weights
    assert len(measured) == 8
