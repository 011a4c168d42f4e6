"""Whatever interrupts a run, and however it is spread, the records come out the same."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from itertools import count

import pandas as pd
import pytest

from dynattn_lite import DefensiveDropout, DynamicAttention
from dynattn_lite.lab import Attack, Data, Lab, Predict, Recipe, Replay, Victim
from dynattn_lite.lab.runner import measuring
from dynattn_lite.lab.runner.ledger import Ledger
from dynattn_lite.lab.runner.records import RecordError, Writer, read_lines, read_logs
from dynattn_lite.lab.support.keys import fingerprint
from dynattn_lite.lab.victims import store

N = 40
FUSION = (DynamicAttention(), DefensiveDropout())
SCRIPT = """
import sys
from dynattn_lite import DefensiveDropout, DynamicAttention
from dynattn_lite.lab import Attack, Data, Lab, Recipe, Victim
if __name__ == "__main__":
    {prelude}
    Lab(sys.argv[1], jobs={jobs}, precision="float32").run({experiment!r})
"""


@pytest.fixture(scope="module")
def attack(victim, sample):
    return Attack(victim, sample, Recipe("pwws"), FUSION, n=N)


@pytest.fixture(scope="module")
def unbroken(attack, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    return Lab(out, precision="float32").run(attack), out


def assert_same(records, expected):
    pd.testing.assert_frame_equal(records.drop(columns="seconds"), expected.drop(columns="seconds"))


def files(out):
    return list(out.glob("records/*/*.jsonl"))


def written(out):
    return [line["index"] for file in files(out) for line in read_lines(file) if "index" in line]


def start(experiment, out, jobs=1, prelude="pass"):
    script = out.with_name(f"{out.name}.py")
    script.write_text(SCRIPT.format(experiment=experiment, jobs=jobs, prelude=prelude))
    return subprocess.Popen([sys.executable, script, out], stderr=subprocess.PIPE, text=True)


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_kill_9(attack, unbroken, lab):
    prelude = (
        "import os; from dynattn_lite.lab.runner.records import Writer; add = Writer.add; "
        "Writer.add = lambda self, *new: os.kill(os.getpid(), 9) if len(self.log.records) == 8 else add(self, *new)"
    )
    process = start(attack, lab.out, jobs=2, prelude=prelude)
    process.communicate(timeout=300)  # returns only when the orphaned workers have let go of the pipe
    assert process.returncode == -signal.SIGKILL
    assert len(written(lab.out)) == 8
    assert_same(lab.run(attack), unbroken[0])
    assert sorted(written(lab.out)) == list(range(N))


def test_a_full_disk(attack, unbroken, lab):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))"
    assert "the same command will resume" in start(attack, lab.out, prelude=limit).communicate()[1]
    assert 0 < len(written(lab.out)) < N
    assert_same(lab.run(attack), unbroken[0])
    assert sorted(written(lab.out)) == list(range(N))


@pytest.mark.parametrize("cut", [1, 2, 40, 700, -30])
def test_a_cut_off_file(attack, unbroken, lab, cut):
    shutil.copytree(unbroken[1], lab.out)
    (file,) = files(lab.out)
    file.write_bytes(file.read_bytes()[:-cut])
    assert_same(lab.run(attack), unbroken[0])
    assert sorted(written(lab.out)) == list(range(N))


def test_two_runs_on_one_folder(attack, unbroken, lab):
    processes = [start(attack, lab.out) for _ in range(2)]
    assert [process.communicate() and process.returncode for process in processes] == [0, 0]
    (file,) = files(lab.out)
    assert all(json.loads(line) for line in file.read_text().splitlines())
    before = file.read_bytes()
    assert_same(lab.run(attack), unbroken[0])
    assert file.read_bytes() == before


def test_more_texts_cost_only_the_new_ones(attack, unbroken, lab):
    assert len(lab.run(replace(attack, n=5))) == len(written(lab.out)) == 5
    assert_same(lab.run(attack), unbroken[0])
    assert written(lab.out) == list(range(N))
    assert not lab.run(replace(attack, seed=1)).edits.equals(unbroken[0].edits)


def test_texts_that_share_batches_as_on_a_gpu(attack, unbroken, lab, monkeypatch):
    from dynattn_lite.lab.runner import worker

    weights = store.weights(attack.victim)
    service = worker._service(*worker._model(weights, False, "float32", fingerprint(weights)), None, None)
    monkeypatch.setattr(service, "fills_batches", True)
    monkeypatch.setattr(Attack, "texts_per_task", 8)
    pd.testing.assert_frame_equal(
        lab.run(attack).drop(columns="seconds"), unbroken[0].drop(columns="seconds"), atol=2e-4
    )


def test_a_cluster_that_shares_no_disk_and_loses_a_worker(attack, unbroken, tmp_path, monkeypatch, capsys):
    def dask(*arguments, **environment):
        command = [sys.executable, "-m", "dask", *map(str, arguments), "--host", "127.0.0.1", "--no-dashboard"]
        command += ["--dashboard-address", "127.0.0.1:0"]
        return subprocess.Popen(command, env=os.environ | environment, stderr=subprocess.DEVNULL, cwd=tmp_path)

    contact = tmp_path / "scheduler.json"
    processes = [dask("scheduler", "--port", 0, "--scheduler-file", contact)]
    try:
        wait_for(lambda: contact.exists() and contact.read_text().endswith("}"))
        address = json.loads(contact.read_text())["address"]
        disks = [tmp_path / "one", tmp_path / "two"]
        processes += [dask("worker", address, "--no-nanny", "--nthreads", 1, DYNATTN_CACHE_DIR=str(d)) for d in disks]
        lab = Lab(tmp_path / "out", scheduler=address, precision="float32")
        lab.measurer._started()._client.wait_for_workers(2, timeout=120)
        add = Writer.add

        def add_then_kill(writer, *new):
            add(writer, *new)
            if len(writer.log.records) == 10:
                processes[1].kill()

        seeds = count(1)  # until both workers have taken part
        wait_for(lambda: len(lab.run(replace(attack, n=4, seed=next(seeds)))) and all(map(os.path.exists, disks)))
        notebooks_class = type("Mine", (DynamicAttention,), {"__module__": "__main__", "revision": 1})
        lab.run(Predict(attack.victim, attack.data, notebooks_class(), n=2))
        assert "this process measures" not in capsys.readouterr().err
        shutil.rmtree(lab.out)
        monkeypatch.setattr(Writer, "add", add_then_kill)
        assert_same(lab.run(attack), unbroken[0])
        assert processes[1].wait(timeout=60) == -signal.SIGKILL
        lab.close()
    finally:
        for process in processes:
            process.kill()
            process.wait()
    assert sorted(written(tmp_path / "out")) == list(range(N))
    assert all(list(disk.glob("received/*/model.safetensors")) for disk in disks)


def test_a_newer_format_is_refused_and_left_alone(attack, unbroken, lab):
    shutil.copytree(unbroken[1], lab.out)
    (file,) = files(lab.out)
    file.write_text(newer := file.read_text().replace('"format":1', '"format":2'))
    with pytest.raises(RecordError, match=r"format 2.*upgrade"):
        lab.run(attack)
    assert file.read_text() == newer


def test_a_record_says_what_made_it_and_holds_no_text(attack, unbroken):
    (file,) = files(unbroken[1])
    run, first, *_ = read_lines(file)
    assert run["experiment"]["recipe"].items() >= {"name": "pwws", "max_changed": 0.2, "draws": 1}.items()
    assert run["experiment"]["defence"][0] == {"kind": "DefensiveDropout", "rate": 0.1, "decoder": False}
    assert {name.split()[0] for name in run["made_by"]} == {"weights", "data", "folder", "lexicon", "precision"}
    assert run["versions"]["textattack"]
    assert first["seconds"] > 0
    assert not any(text[:15] in file.read_text() for text, _ in attack.data.texts(N))


def test_a_log_knows_its_file(victim, sample, lab):
    predict = Predict(victim, sample, n=2)
    (new,) = lab.measurer.measure([[predict]], Ledger()).values()
    (read,) = read_logs(predict, [lab.out / "records"])
    assert [lab.out / "records" / new.file] == [lab.out / "records" / read.file] == files(lab.out)


@pytest.fixture
def on_amazon(put, small_bert):
    for split in ("train", "test"):
        put(f"amazon_{split}.jsonl.gz", [text._asdict() for text in Data("sample", split).texts(60)])
    return Victim(small_bert, Data("amazon"), epochs=1)


def test_with_its_records_a_run_needs_no_weights_and_no_corpus(on_amazon, lab, monkeypatch, tmp_path):
    plan = {"replay": Replay(Attack(on_amazon, Data("amazon"), "pwws", n=3), FUSION)}
    expected = lab.run(plan)["replay"]
    monkeypatch.delenv("DYNATTN_DATA_DIR")
    monkeypatch.setenv("DYNATTN_CACHE_DIR", str(tmp_path / "empty"))
    monkeypatch.setattr(measuring.Workers, "_resume", None)
    assert_same(Lab(lab.out).run(plan)["replay"], expected)
    assert not (tmp_path / "empty").exists()


def test_a_table_never_mixes_two_trainings_of_one_victim(on_amazon, lab, monkeypatch, tmp_path):
    plain, defended = (Predict(on_amazon, Data("amazon"), defence, n=4) for defence in ((), FUSION))
    old = lab.run(plain)
    train = store.train
    monkeypatch.setenv("DYNATTN_CACHE_DIR", str(tmp_path / "another machine"))
    monkeypatch.setattr(store, "train", lambda victim, _: train(replace(victim, seed=9)))
    assert lab.run(plain).attrs == old.attrs
    table = lab.run({"plain": plain, "defended": defended})
    assert table["plain"].attrs == table["defended"].attrs != old.attrs
    assert not table["plain"].p_true.equals(old.p_true)


def test_changed_data_and_precision_are_measured_anew(on_amazon, lab, put):
    predict = Predict(on_amazon, Data("amazon"), n=4)
    first = lab.run(predict)
    halved = Lab(lab.out, precision="bfloat16").run(predict)
    assert halved.attrs["made_by"]["precision"] == "bfloat16"
    assert not halved.p_true.equals(first.p_true)
    put("amazon_test.jsonl.gz", [text._asdict() for text in Data("sample").texts()[100:120]])
    assert set(lab.run(predict).text).isdisjoint(first.text)


def test_nothing_is_stored_from_a_corpus_that_is_replaced_midway(on_amazon, lab, put, monkeypatch):
    add = Writer.add

    def add_then_replace(writer, *new):
        add(writer, *new)
        put("amazon_test.jsonl.gz", [text._asdict() for text in Data("sample").texts()[100:140]])

    monkeypatch.setattr(Writer, "add", add_then_replace)
    with pytest.raises(ValueError, match="replaced during the run"):
        lab.run(Predict(on_amazon, Data("amazon"), n=40))
    assert len(written(lab.out)) == Predict.texts_per_task
