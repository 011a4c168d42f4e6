"""A user's class is measured anew unless it states a revision, and workers take it only at that revision."""

import importlib
import sys

import pytest
import torch

from dynattn_lite import DynamicAttention
from dynattn_lite.lab import Attack, Data, Lab, Predict, Replay, Victim
from dynattn_lite.lab.runner import pools
from dynattn_lite.lab.support import own_classes
from dynattn_lite.lab.support.keys import digest, refresh
from dynattn_lite.lab.victims.hardening import Practice

CELL = """
from dataclasses import dataclass
from dynattn_lite import DynamicAttention

@dataclass(frozen=True)
class Mine(DynamicAttention):
    power: object = 4.0

    def ranker(self, tokenizer, input_ids, text, keys):
        return lambda scores, rows, layer: 1 * scores
"""
REVERSED = CELL.replace("1 * scores", "-1 * scores")
VICTIM, DATA = Victim("hub/model", Data("sample")), Data("sample")


def stating(revision, cell=CELL):
    return f"{cell}\n    revision = {revision}\n"


def run_cell(source, name="Mine"):
    names = {"__name__": "__main__"}
    exec(compile(source, "<cell>", "exec"), names)
    return names[name]


def key(defence):
    return digest(Predict(VICTIM, DATA, defence, n=2))


@pytest.mark.parametrize(
    "holding",
    [
        lambda mine: Predict(VICTIM, DATA, mine, n=2),
        lambda mine: Replay(Attack(VICTIM, DATA, "pwws", mine, n=2)),
        lambda mine: Victim("hub/model", DATA, hardening=Practice(mine)),
    ],
)
def test_a_class_is_new_in_each_process_and_each_run_of_its_cell_unless_it_states_a_revision(holding, monkeypatch):
    plain, stated = run_cell(CELL), run_cell(stating(1))
    first, kept = digest(holding(plain())), digest(holding(stated()))
    assert digest(holding(plain())) == first != digest(holding(run_cell(CELL)()))
    monkeypatch.setattr(own_classes, "_tokens", {})  # as in a new process
    assert digest(holding(plain())) != first
    assert digest(holding(run_cell(stating(1))())) == kept != digest(holding(run_cell(stating(2))()))


def test_a_class_that_is_patched_in_place_is_new():
    mine = run_cell(CELL)
    experiment = Predict(VICTIM, DATA, mine(), n=2)
    before = digest(experiment)
    mine.ranker.__code__ = run_cell(REVERSED).ranker.__code__  # what IPython's autoreload does
    refresh(experiment)
    assert digest(experiment) != before


def test_a_revision_does_not_cover_a_child_and_a_parents_counts():
    child = "\nclass Child(Mine):\n    pass\n"
    assert key(run_cell(stating(1) + child, "Child")()) != key(run_cell(stating(1) + child, "Child")())
    one, same, two = (run_cell(stating(1, stating(revision) + child), "Child") for revision in (1, 1, 2))
    assert key(one()) == key(same()) != key(two())


def test_a_revision_does_not_hide_a_changed_value():
    mine = run_cell(stating(1))
    assert key(run_cell(stating(1, CELL.replace("4.0", "0.5")))()) != key(mine())
    values = [{"a": 1}, {"a": 2}, {"a"}, {"b"}, str.lower, str.upper, torch.ones(2), torch.zeros(2)]
    assert len({key(mine(power=value)) for value in values}) == len(values)
    assert key(mine(power={"a": {1, 2}})) == key(mine(power={"a": {2, 1}}))

    class Holder(DynamicAttention):
        revision = 1

        def __init__(self, extra):
            super().__init__()
            self.extra = extra

    assert key(Holder(1)) == key(Holder(1)) != key(Holder(2))


def test_a_users_follow_up_keeps_its_key_for_more_texts():
    class Asked(Replay):
        pass

    two, three = (digest(Asked(Attack(VICTIM, DATA, "pwws", n=n))) for n in (2, 3))
    assert two == three


def test_a_class_with_the_name_of_ours_has_its_own_records():
    namesake = run_cell(stating(1).replace("class Mine", "class DynamicAttention"), "DynamicAttention")
    assert key(namesake()) != key(DynamicAttention())


def test_an_edit_is_measured_anew_on_the_same_draws(victim, sample, lab, monkeypatch):
    first, again, edited = (Predict(victim, sample, run_cell(cell)(), n=4) for cell in (CELL, CELL, REVERSED))
    before = lab.run(first)
    assert lab.run(again).p_true.equals(before.p_true)
    assert not lab.run(edited).p_true.equals(before.p_true)
    monkeypatch.setattr(pools, "perform", None)
    assert lab.run(first).equals(before)


def test_workers_run_only_the_revision_that_is_loaded_here(victim, sample, tmp_path, monkeypatch, capfd):
    monkeypatch.syspath_prepend(tmp_path)
    warm = Lab(tmp_path / "warm", jobs=2, precision="float32")

    def imported(source):
        (tmp_path / "my_defence.py").write_text(source)
        sys.modules.pop("my_defence", None)
        importlib.invalidate_caches()
        return importlib.import_module("my_defence").Mine

    def notice(kind):
        experiment = Predict(victim, sample, kind(), n=4)
        alone = Lab(tmp_path / "alone", precision="float32").run(experiment)
        assert warm.run(experiment).p_true.equals(alone.p_true)
        return capfd.readouterr().err

    assert "Mine states no revision" in notice(imported(CELL))
    assert "this process measures" not in notice(imported(stating(1)))
    assert "cannot import" in notice(imported(stating(2, REVERSED)))
    assert "cannot import" in notice(run_cell(stating(3)))
    warm.close()
