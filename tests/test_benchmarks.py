import csv
import importlib
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def benchmarks_on_the_path(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")


@pytest.fixture
def save(tmp_path, monkeypatch):
    report = importlib.import_module("report")
    monkeypatch.setattr(report, "RESULTS", tmp_path)

    def save(row, **options):
        report.show("times", [row], save=True, **options)
        return (tmp_path / "benchmarks" / "times.csv").read_text().splitlines()

    return save


def test_replaced_rows_leave_no_column_behind(save):
    save({"device": "a CPU", "old": "1"})
    assert save({"device": "another CPU", "new": "2"}) == ["device,new", "another CPU,2"]


def test_a_new_cpu_row_keeps_the_gpus(save):
    save({"device": "a GPU", "time": "1"})
    save({"device": "a CPU", "time": "2"})
    assert save({"device": "a CPU", "time": "3"}) == ["device,time", "a CPU,3", "a GPU,1"]


def test_a_run_of_one_case_keeps_the_other_cases(save):
    for words, minutes in ((20, 1), (230, 2), (20, 3)):
        lines = save({"device": "CPU", "words": words, "minutes": minutes}, cases="words")
    assert sorted(lines[1:]) == ["CPU,20,3", "CPU,230,2"]


@pytest.mark.gpu
def test_the_gpu_check_writes_its_tables(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["gpu_check.py", str(tmp_path), "--tiny"])
    importlib.import_module("gpu_check").main()
    for name in ("gpu_time", "peak_memory"):
        rows = list(csv.DictReader((tmp_path / f"{name}.csv").read_text(encoding="utf-8").splitlines()))
        assert len(rows) == 2
        assert all(rows[0].values())
