"""An edit of a user's own class is measured anew, and an unchanged one resumes."""

import importlib
import os
import subprocess
import sys
from dataclasses import replace

import pytest

from dynattn_lite import DynamicAttention
from dynattn_lite.lab import Data, Lab, Predict, Victim
from dynattn_lite.lab.runner import pools
from dynattn_lite.lab.support.keys import digest
from dynattn_lite.lab.victims import store
from dynattn_lite.lab.victims.hardening import Practice

CELL = """
import functools, re, threading
from contextlib import contextmanager
from dataclasses import dataclass
import numpy as np
import torch
import helpers
from dynattn_lite import DynamicAttention
from dynattn_lite.lab import Attack, Data, Predict, Replay, Victim
from dynattn_lite.lab.variants import LabDefence
from dynattn_lite.lab.victims.hardening import Practice

SIGN, WORDS, LOCK, PATTERN = 1, {"good", "bad", "dull", "fine"}, threading.Lock(), re.compile("a+")
TABLE = {"tensor": torch.ones(2000), "array": np.zeros(2000)}

@functools.cache
def depth(layer, start=2):
    return depth(layer - 1) if layer else start

def scaled(factor):
    return lambda scores: scores * factor

triple = scaled(3)

@dataclass(frozen=True)
class Mine(DynamicAttention):
    power: float = 4.0
    offset = 5

    @torch.no_grad()
    def ranker(self, tokenizer, input_ids, text, keys):
        from late import shift
        assert WORDS and TABLE and LOCK and PATTERN and self.size and self.other()
        return lambda scores, rows, layer: SIGN * triple(scores) + depth(layer) + helpers.bias() + shift()

    @property
    def size(self):
        return 6

    @staticmethod
    def other():
        return 7

class Plain(LabDefence):
    def __init__(self, rewrite):
        self.rewrite = rewrite

    @contextmanager
    def around(self, service):
        yield 8

class Holder(DynamicAttention):
    def __init__(self, extra):
        super().__init__()
        self.extra = extra

@dataclass(frozen=True)
class WithFields(LabDefence):
    function: object
    weights: object

class Asked(Predict):
    def measure_one(self, *given):
        return {"mine": 9}

victim, data = Victim("hub/model", Data("sample")), Data("sample")
experiments = {
    "defence": Predict(victim, data, Mine(), n=2),
    "source": Replay(Attack(victim, data, "pwws", Mine(), n=2)),
    "hardening": Victim("hub/model", data, hardening=Practice(Mine())),
    "plain": Predict(victim, data, Plain(str.lower), n=2),
    "holder": Predict(victim, data, Holder(10), n=2),
    "fields": Predict(victim, data, WithFields(lambda x: x + 11, np.arange(12)), n=2),
    "experiment": Asked(victim, data, n=2),
}
"""
MINE = {"defence", "source", "hardening"}
RANKER = """
from dynattn_lite import DynamicAttention

seen = {}

def turn(scores):
    seen[len(seen)] = True
    return 1 * scores

class Mine(DynamicAttention):
    def ranker(self, tokenizer, input_ids, text, keys):
        return lambda scores, rows, layer: turn(scores)
"""
REVERSED = RANKER.replace("1 * scores", "-1 * scores")


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Writes a module of the user's, and has the next import read it."""
    monkeypatch.syspath_prepend(tmp_path)

    def write(name, source):
        (tmp_path / f"{name}.py").write_text(source)
        sys.modules.pop(name, None)
        importlib.invalidate_caches()

    write("helpers", "BIAS = 0\nUNUSED = 0\ndef bias(): return BIAS")
    write("late", "def shift(): return 0")
    yield write
    for file in tmp_path.glob("*.py"):
        sys.modules.pop(file.stem, None)


def run_cell(source):
    exec(compile(source, "<cell>", "exec"), names := {"__name__": "__main__"})
    return names


def keys(source=CELL):
    return {name: digest(each) for name, each in run_cell(source)["experiments"].items()}


def changed(before, after):
    return {name for name in before if before[name] != after[name]}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("SIGN * triple", "SIGN / triple", MINE),
        ("PATTERN = 1,", "PATTERN = -1,", MINE),
        ('"dull"', '"slow"', MINE),
        ("a+", "b+", MINE),
        ("torch.ones(2000)", "torch.ones(2000).index_fill(0, torch.tensor(1000), 2)", MINE),
        ("np.zeros(2000)", "np.eye(1, 2000, 1000)[0]", MINE),
        ("start=2", "start=0", MINE),
        ("layer - 1", "layer // 2", MINE),
        ("scaled(3)", "scaled(0)", MINE),
        ("= 4.0", "= 0.5", MINE),
        ("offset = 5", "offset = 0", MINE),
        ("return 6", "return 1", MINE),
        ("return 7", "return 1", MINE),
        ("yield 8", "yield 0", {"plain"}),
        ("str.lower", "str.upper", {"plain"}),
        ('"mine": 9', '"mine": 0', {"experiment"}),
        ("Holder(10)", "Holder(0)", {"holder"}),
        ("x + 11", "x - 11", {"fields"}),
        ("arange(12)", "arange(13)", {"fields"}),
        ("n=2", "n=3", set()),
        ("triple = ", "# a remark\nunrelated = 1\ntriple = ", set()),
    ],
)
def test_an_edit_changes_the_keys_that_it_reaches_and_no_others(module, old, new, expected):
    assert old in CELL
    assert changed(keys(), keys(CELL.replace(old, new))) == expected


def test_helpers_in_other_files_count(module):
    before = keys()
    module("helpers", "BIAS = 0\nUNUSED = 100\ndef bias(): return BIAS")
    assert keys() == before
    module("helpers", "BIAS = 10\ndef bias(): return BIAS")
    assert changed(before, after := keys()) == MINE
    module("late", "def shift(): return 10")
    assert changed(after, keys()) == MINE


def test_keys_are_the_same_in_another_process(module, tmp_path):
    module(
        "script", f"{CELL}\nfrom dynattn_lite.lab.support.keys import digest\nprint(*map(digest, experiments.values()))"
    )
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    printed = subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True, env=environment)
    assert printed.split() == list(keys().values())


def test_an_edited_ranker_is_measured_anew_and_an_unchanged_one_is_not(victim, sample, lab, monkeypatch):
    first, edited = (Predict(victim, sample, run_cell(each)["Mine"](), n=4) for each in (RANKER, REVERSED))
    before, after = lab.run(first), lab.run(edited)
    assert not after.p_true.equals(before.p_true)
    monkeypatch.setattr(pools, "perform", None)
    assert lab.run(edited).equals(after)  # though it has filled `seen`
    assert lab.run(replace(first, defence=run_cell(RANKER)["Mine"](), n=3)).equals(before[:3])


def test_a_class_with_the_name_of_ours_has_its_own_records(victim, sample, lab):
    namesake = run_cell(REVERSED.replace("class Mine", "class DynamicAttention"))["DynamicAttention"]
    records = lab.run({kind: Predict(victim, sample, kind(), n=4) for kind in (DynamicAttention, namesake)})
    assert not records[namesake].p_true.equals(records[DynamicAttention].p_true)


def test_an_edit_in_a_hardening_is_trained_anew(small_bert):
    def place(source):
        return store.place_of(Victim(small_bert, Data("sample"), hardening=Practice(run_cell(source)["Mine"]())))

    assert place(RANKER) == place(RANKER) != place(REVERSED)


def test_workers_run_the_code_that_is_loaded_here(victim, sample, module, tmp_path, capfd):
    warm = Lab(tmp_path / "warm", jobs=2, precision="float32")

    def agrees(kind, seed):
        experiment = Predict(victim, sample, kind(), n=4, seed=seed)
        return warm.run(experiment).p_true.equals(Lab(tmp_path / "alone", precision="float32").run(experiment).p_true)

    for source in (RANKER, REVERSED):
        module("mine", source)
        assert agrees(importlib.import_module("mine").Mine, 0)
    assert "this process measures" not in capfd.readouterr().err
    assert agrees(run_cell(RANKER)["Mine"], 1)
    assert "this process measures" in capfd.readouterr().err
    warm.close()
