import runpy
from pathlib import Path

import pytest


@pytest.fixture
def save(tmp_path):
    show = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "report.py"))["show"]
    show.__globals__["RESULTS"] = tmp_path

    def save(row, **options):
        show("times", [row], save=True, **options)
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
