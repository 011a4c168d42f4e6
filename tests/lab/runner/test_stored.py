"""Stored records open by their own headers, whatever has become of the classes and models that made them."""

import json
import tarfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

from dynattn_lite import DynamicAttention, KnownWords
from dynattn_lite.lab import Attack, Data, Lab, Predict, Replay, Victim, load_records, metrics
from dynattn_lite.lab.runner import packs, pools
from dynattn_lite.lab.runner.records import RecordError, read_lines
from dynattn_lite.lab.support import paths
from dynattn_lite.lab.support.keys import digest, fingerprint
from dynattn_lite.lab.variants import HideRare
from dynattn_lite.lab.victims import store

STORED = Path(__file__).parents[1] / "stored"


def unpacked(name, folder):
    with tarfile.open(STORED / name) as archive:
        for member in archive:
            if member.isfile():
                (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
                (folder / member.name).write_bytes(archive.extractfile(member).read())
    return folder


@pytest.mark.parametrize("archive", sorted(path.name for path in STORED.glob("*.tar.xz")))
def test_every_line_that_a_release_stored_is_there(archive, tmp_path):
    stored = load_records(unpacked(archive, tmp_path))
    files = sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("records/*/*.jsonl"))
    assert list(stored.index) == files
    for file in files:
        header, *lines = map(json.loads, (tmp_path / file).read_text().splitlines())
        assert stored.made_by[file] == header["made_by"]
        for line in (line for line in lines if "index" in line):
            row = stored.records[file].loc[line["index"]]
            assert all(row[name] == line[name] for name in line.keys() - {"format", "run", "index"})


def test_an_old_header_gets_the_defaults_of_its_time(tmp_path):
    stored = load_records(unpacked("format_1.tar.xz", tmp_path) / "lab")  # its keys hold a model's path
    (replay,) = stored.query("experiment == 'Replay'").itertuples()
    described = replay.victim, replay.data, replay.attack, replay.attack_defence, replay.n
    assert described == ("model-sample-fine", "sample", "pwws", "none", 4)
    assert replay.defence == "DynamicAttention(beta=0.0, m=[0.1, 0.2], keep=0.0, ranking='paper')"
    assert replay.settings["attack"]["recipe"]["confidence"] == 0.6
    assert replay.settings["victim"]["epochs"] == 1


def test_a_folder_of_the_last_release_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(unpacked("release_0_3_1.tar.xz", tmp_path))
    victim, sample = Victim("model"), Data("sample", max_words=14)
    trained = Victim("model", Data("sample"), epochs=1, train_texts=16)
    plan = {
        "clean": Predict(victim, sample, DynamicAttention(0.6), n=4, draws=2),
        "transfer": Replay(Attack(victim, sample, "pwws", n=4), DynamicAttention(0), draws=2),
        "known words": Predict(trained, sample, HideRare(1), n=4),
    }
    # The cached copy of a model notes the version of transformers, so its fingerprint is this machine's.
    (file,) = Path("lab").glob(f"records/*/*-{digest(plan['clean'])}-*")
    (then,) = (value for name, value in read_lines(file)[0]["made_by"].items() if name.startswith("weights"))
    for each in Path("lab").glob("records/*/*.jsonl"):
        each.write_text(each.read_text().replace(then, fingerprint(store.weights(victim))))
    measured, perform = [], pools.perform
    monkeypatch.setattr(pools, "perform", lambda task: measured.extend(task.cases) or perform(task))

    lab = Lab("lab", precision="float32")
    before = lab.run(plan)["clean"]
    assert not measured
    assert lab.run(replace(plan["clean"], n=6))[:4].equals(before)
    assert measured == [4, 5]
    again = Lab("fresh", precision="float32").run(plan["clean"])  # the same seeds give the same draws
    assert np.allclose(again.p_true.tolist(), before.p_true.tolist(), atol=2e-3)
    assert {"Proofread(odds=10.0)", "Halve()"} < set(load_records("lab").defence)


def test_a_labs_folder_gives_what_the_lab_gave(victim, sample, lab):
    @dataclass(frozen=True)
    class Mine(DynamicAttention):
        power: float = 4.0

    frame = lab.run(Predict(victim, sample, (Mine(), KnownWords(["private"])), n=3))
    (lab.out / "texts.jsonl").write_text('{"format": 7, "text": "a file of the user"}')
    (file,) = lab.out.glob("records/*/*.jsonl")
    assert "private" not in file.read_text()
    with file.open("a") as stream:
        stream.write('{"format":1,"run":"cut o')
    for folder in (lab.out, lab.out / "records", file.parent):
        (row,) = load_records(folder).itertuples()
        assert row.records.equals(frame)
        assert (row.victim, row.made_by) == (victim.name, frame.attrs["made_by"])
        assert row.settings["defence"][1].items() >= {"kind": "Mine", "power": 4.0, "keep": 0.0}.items()


def test_a_published_pack_opens_and_feeds_the_metrics():
    results = paths.bundled("data", "results")
    stored = load_records(results / "albert-base-v2-amazon-fine.tar.xz")
    assert list(stored.index) == sorted(packs.read(results, "albert-base-v2-amazon-fine"))
    clean = stored.query("experiment == 'Predict' and defence == 'none'").records.iloc[0]
    assert metrics.accuracy(clean).value > 0.8


def test_a_wrong_place_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="no folder"):
        load_records(tmp_path / "typo")
    with pytest.raises(RecordError, match="holds no records"):
        load_records(tmp_path)
    with pytest.raises(RecordError, match="neither a folder nor a pack"):
        load_records(__file__)
