"""Training that is interrupted must end with the very weights of an unbroken run."""

import signal
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from dynattn_lite import DynamicAttention
from dynattn_lite.lab import Data, Recipe, Victim
from dynattn_lite.lab.support.keys import fingerprint
from dynattn_lite.lab.victims import checkpoint, train
from dynattn_lite.lab.victims.backdoors import POR
from dynattn_lite.lab.victims.hardening import AdversarialTraining, Bottleneck, Practice
from dynattn_lite.lab.victims.store import weights

PER_EPOCH, STEPS = 3, 9
KINDS = {
    "fine": {},
    "prefix": {"tuning": "prefix"},
    "prompt": {"tuning": "prompt"},
    "bottleneck": {"hardening": Bottleneck(width=8, steps=2)},
    "adversarial": {"hardening": AdversarialTraining(Recipe("pwws", confidence=0), share=0.15)},
    "backdoor": {"backdoor": POR(Data("sample"), steps=2)},
    "practice": {"hardening": Practice(DynamicAttention(0, (0.1, 0.6)))},
}


@pytest.fixture
def short(victim):
    return Victim(weights(victim), Data("sample", max_words=16), "fine", 3, 1e-3, PER_EPOCH * train.BATCH)


@pytest.fixture
def run(monkeypatch):
    """Calls a function that trains, saving after every step. Gives its result and how many steps it took."""
    monkeypatch.setattr(checkpoint, "LEAST_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "_WORK_PER_SAVE", 0)
    backward = train._backward

    def run(work, *given, stop_after=None):
        taken = []

        def counted(*args):
            if len(taken) == stop_after:
                raise KeyboardInterrupt
            taken.append(backward(*args))

        monkeypatch.setattr(train, "_backward", counted)
        if stop_after is None:
            return work(*given), len(taken)
        with pytest.raises(KeyboardInterrupt):
            work(*given)

    return run


def assert_same(one, other):
    torch.testing.assert_close(one[0].state_dict(), other[0].state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_three_interruptions_change_no_weight(kind, short, run, tmp_path):
    victim, file = replace(short, **KINDS[kind]), tmp_path / "progress"
    for steps in (PER_EPOCH, 1, 3):  # between two epochs, and within each later one
        run(train.train, victim, file, stop_after=steps)
    resumed, left = run(train.train, victim, file)
    assert left == (PER_EPOCH if kind == "practice" else 2)
    assert_same(resumed, run(train.train, victim)[0])


def test_the_cache_resumes_and_then_keeps_the_weights_alone(short, run, tmp_path, monkeypatch):
    unbroken = weights(short)
    monkeypatch.setenv("DYNATTN_CACHE_DIR", str(tmp_path / "[cache]"))
    run(weights, short, stop_after=5)
    folder, left = run(weights, short)
    assert left == STEPS - 5 and fingerprint(folder) == fingerprint(unbroken)
    assert not list(folder.parent.glob("*progress*"))


def test_kill_9_in_the_middle_of_a_save(short, run, tmp_path):
    script = f"""
import os, pathlib, torch
from dynattn_lite.lab import Data, Victim
from dynattn_lite.lab.victims import checkpoint, train
torch.set_num_threads({torch.get_num_threads()})
checkpoint.LEAST_SECONDS = checkpoint._WORK_PER_SAVE = 0
saves, save = [], checkpoint.save_file
def save_then_die(tensors, file, notes):
    saves.append(save(tensors, file, notes))
    if len(saves) == 5:
        os.truncate(file, 1000)
        os.kill(os.getpid(), 9)
checkpoint.save_file = save_then_die
train.train({short!r}, pathlib.Path("progress"))
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=False).returncode == -signal.SIGKILL
    resumed, left = run(train.train, short, tmp_path / "progress")
    assert left == STEPS - 4
    assert_same(resumed, train.train(short))


def test_a_damaged_save_starts_again(short, run, tmp_path):
    file = tmp_path / "progress"
    run(train.train, short, file, stop_after=5)
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.warns(UserWarning, match="progress is damaged"):
        again, steps = run(train.train, short, file)
    assert steps == STEPS
    assert_same(again, train.train(short))


@pytest.mark.parametrize("name", ["missing/progress", "progress"])
def test_training_outlives_a_save_that_fails(name, short, run, tmp_path):
    (tmp_path / "progress.draft").mkdir()  # can be neither written nor removed
    with pytest.warns(UserWarning, match="cannot save its progress"):
        trained, _ = run(train.train, short, tmp_path / name)
    assert_same(trained, train.train(short))
