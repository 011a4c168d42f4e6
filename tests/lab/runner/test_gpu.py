"""A lab that takes its device for a T4. Where there is a GPU, these run on it."""

from dataclasses import replace

import pytest
import tiny
import torch

from dynattn_lite.lab import Attack, Lab, Predict, Replay, Victim, load_victim
from dynattn_lite.lab.runner import measuring, pools
from dynattn_lite.lab.runner.records import read_logs
from dynattn_lite.lab.serving import Service
from dynattn_lite.lab.support import hardware


@pytest.fixture
def tasks(monkeypatch):
    done, perform = [], pools.perform
    monkeypatch.setattr(pools, "abilities", lambda: ("float16", True))
    monkeypatch.setattr(pools, "perform", lambda task: done.append(task) or perform(task))
    return done


@pytest.fixture(scope="module")
def overflowing(victim, tmp_path_factory):
    model, tokenizer = load_victim(victim)
    model.bert.encoder.layer[0].intermediate.dense.weight.data *= 1e5
    folder = tmp_path_factory.mktemp("overflowing")
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return Victim(str(folder))


def precision_of(records):
    return records.attrs["made_by"]["precision"]


def test_only_the_victim_that_overflows_goes_back_to_float32(victim, overflowing, sample, tasks, tmp_path, capsys):
    lab, risky = Lab(tmp_path / "auto"), Predict(overflowing, sample, n=4)
    records = lab.run({"safe": Predict(victim, sample, n=4), "risky": risky})
    assert list(map(precision_of, records.values())) == ["float16", "float32"]
    assert records["risky"].p_true.equals(Lab(tmp_path / "full", precision="float32").run(risky).p_true)
    assert precision_of(lab.run(replace(risky, seed=1))) == "float32"
    assert capsys.readouterr().err.count("float16 overflowed") == 1


def test_a_late_overflow_mixes_no_precisions_and_survives_an_interruption(victim, sample, tasks, tmp_path, monkeypatch):
    monkeypatch.setattr(measuring, "GPU_TEXTS_PER_TASK", 2)
    attack, logits, stop_at = Attack(victim, sample, "pwws", n=4), Service.logits, 5
    plan = {"attack": attack, "replay": Replay(attack)}

    def failing(service, batch):
        if len(tasks) == stop_at:
            raise KeyboardInterrupt
        if service.model.dtype == torch.float16 and isinstance(tasks[-1].experiment, Replay):
            raise FloatingPointError
        return logits(service, batch)

    monkeypatch.setattr(Service, "logits", failing)
    with pytest.raises(KeyboardInterrupt):
        Lab(tmp_path).run(plan)
    tasks[:], stop_at = [], None
    assert set(map(precision_of, Lab(tmp_path).run(plan).values())) == {"float32"}
    assert [sorted(task.cases) for task in tasks if task.experiment == attack] == [[2, 3]]
    assert {log.made_by["precision"] for log in read_logs(attack, [tmp_path / "records"])} == {"float16", "float32"}


def test_float16_by_name_never_falls_back(overflowing, sample, tasks, tmp_path):
    with pytest.raises(FloatingPointError, match="wider precision"):
        Lab(tmp_path, precision="float16").run(Predict(overflowing, sample, n=4))
    assert not list(tmp_path.glob("records/*/*.jsonl"))


def test_t5_is_kept_from_float16(sample, tasks, tmp_path):
    tiny.model("t5").save_pretrained(tmp_path / "t5")
    tiny.tokenizer().save_pretrained(tmp_path / "t5")
    predict = Predict(Victim(str(tmp_path / "t5"), task="w1 "), sample, n=1)
    with pytest.raises(ValueError, match="overflow unnoticed"):
        Lab(tmp_path, precision="float16").run(predict)
    assert precision_of(Lab(tmp_path).run(predict)) == "float32"
    assert [task.precision for task in tasks] == ["float32"]


@pytest.mark.parametrize(("workers", "sizes"), [(1, [128, 22]), (4, [38, 38, 38, 36])])
def test_tasks_are_large_but_leave_no_worker_idle(workers, sizes, victim, sample, tasks, lab, monkeypatch):
    monkeypatch.setattr(pools.Pool, "capacity", lambda _: workers)
    records = lab.run(Predict(victim, replace(sample, max_words=None), n=150))
    assert list(records.text) == [text.id for text in replace(sample, max_words=None).texts(150)]
    assert [len(task.cases) for task in tasks] == sizes
    lengths = [len(case.text.text) for case in tasks[0].cases.values()]
    assert lengths == sorted(lengths, reverse=True)


def test_the_number_of_processes_follows_the_models_size(victim, sample, tasks, tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "default_jobs", lambda weight_bytes=0: 2 if weight_bytes > 10**5 else 16)
    monkeypatch.setattr(measuring, "Processes", lambda jobs: pool_sizes.append(jobs) or pools.Pool())
    for jobs, expected in [(0, 2), (5, 5)]:
        pool_sizes = []
        Lab(tmp_path / str(jobs), jobs=jobs).run(Predict(victim, sample, n=2))
        assert pool_sizes[-1] == expected
