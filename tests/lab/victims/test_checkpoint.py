"""Training that is interrupted must end with the very weights of an unbroken run."""

import signal
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from dynattn_lite import DynamicAttention
from dynattn_lite.lab import Data, Recipe, Victim, load_victim
from dynattn_lite.lab.support import hardware
from dynattn_lite.lab.support.keys import fingerprint
from dynattn_lite.lab.victims import checkpoint, train, train_step
from dynattn_lite.lab.victims.backdoors import POR
from dynattn_lite.lab.victims.batches import BATCH
from dynattn_lite.lab.victims.hardening import AdversarialTraining, Bottleneck, Practice, Sparring
from dynattn_lite.lab.victims.store import weights
from dynattn_lite.lab.victims.train_step import TrainStep

PER_EPOCH, STEPS = 3, 9
KINDS = {
    "fine": {},
    "prefix": {"tuning": "prefix"},
    "prompt": {"tuning": "prompt"},
    "bottleneck": {"hardening": Bottleneck(width=8, steps=2)},
    "adversarial": {"hardening": AdversarialTraining(Recipe("pwws", confidence=0), share=0.15)},
    "backdoor": {"backdoor": POR(Data("sample"), steps=2)},
    "sparring": {"hardening": Sparring(push=0.5)},
    "practice": {"hardening": Practice(DynamicAttention(0, (0.1, 0.6)))},
}


@pytest.fixture
def short(victim):
    return Victim(weights(victim), Data("sample", max_words=16), "fine", 3, 1e-3, PER_EPOCH * BATCH)


@pytest.fixture
def run(monkeypatch):
    """Calls a function that trains, saving after every step. Gives its result and how many steps it took."""
    monkeypatch.setattr(checkpoint, "LEAST_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "_WORK_PER_SAVE", 0)
    backward = TrainStep.backward

    def run(work, *given, stop_after=None):
        taken = []

        def counted(*args, **how):
            if len(taken) == stop_after:
                raise KeyboardInterrupt
            taken.append(backward(*args, **how))

        monkeypatch.setattr(TrainStep, "backward", counted)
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


def test_no_checkpoint_is_deleted_or_replaced_with_its_bytes(short, run, monkeypatch):
    """Google Drive would keep each in its bin. A hard link stands in for the bin."""
    binned, save = [], checkpoint.Checkpoint._save

    def save_and_link(self, file):
        save(self, file)
        binned.append(file.with_name(f"bin-{len(binned)}"))
        binned[-1].hardlink_to(file)
        assert binned[-1].stat().st_size

    monkeypatch.setattr(checkpoint.Checkpoint, "_save", save_and_link)
    run(weights, replace(short, epochs=1))
    assert [file.stat().st_size for file in binned] == [0] * PER_EPOCH


def test_a_kill_after_the_last_save_was_emptied_loses_nothing(short, run, tmp_path):
    file = tmp_path / "progress"
    run(train.train, short, file, stop_after=5)
    file.rename(tmp_path / "progress.draft")
    file.touch()
    assert run(train.train, short, file)[1] == STEPS - 5


@pytest.mark.parametrize("hardening", [None, Sparring(changed=0, push=0.5)])
def test_a_batch_too_large_for_the_memory_gives_its_gradient_in_parts(victim, hardening):
    model, tokenizer = load_victim(victim)
    rows, sizes = Data("sample", "train", 16).texts(13), []
    step = TrainStep(model.requires_grad_(), tokenizer, hardening)

    def limit(_module, _args, inputs):
        sizes.append(len(inputs["input_ids"]))
        if sizes[-1] > most or len(sizes) == fails_at:
            raise torch.OutOfMemoryError

    def gradients():
        sizes.clear()
        step.compute_gradients(rows, 0, with_copies=True)
        return [weight.grad.clone() for weight in step.weights]

    model.register_forward_pre_hook(limit, with_kwargs=True)
    most, fails_at = 13, None
    whole = gradients()
    most, fails_at = 6, 3  # after a part has already added its gradient
    torch.testing.assert_close(gradients(), whole, atol=2e-3 if hardware.precision() != "float32" else 1e-5, rtol=0.05)
    assert sizes[:3] == [13, 6, 6] and max(sizes[3:]) == 3
    most = 0
    with pytest.raises(torch.OutOfMemoryError):
        gradients()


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


@pytest.fixture
def t4(short, monkeypatch):
    """Trains in float16, from a scale that is too high. Gives the precision and the scale of each try at a batch."""
    monkeypatch.setattr(hardware, "precision", lambda: "float16")
    monkeypatch.setattr(train_step, "_FIRST_SCALE", 2**24)
    monkeypatch.setattr(train_step, "_STEPS_PER_DOUBLING", 4)
    tries, backward = [], TrainStep.backward

    def noted(*args, **how):
        tries.append((how["precision"], how["scale"]))
        backward(*args, **how)

    monkeypatch.setattr(TrainStep, "backward", noted)
    return tries


@pytest.mark.parametrize("kind", ["fine", "bottleneck", "adversarial", "sparring"])
def test_float16_resumes_at_its_scale(kind, short, t4, run, tmp_path):
    victim, file = replace(short, **KINDS[kind]), tmp_path / "progress"
    unbroken, count = run(train.train, victim)
    tries = t4.copy()
    assert count > STEPS and {precision for precision, _ in tries} == {"float16"}
    t4.clear()
    run(train.train, victim, file, stop_after=count - 1)
    resumed, left = run(train.train, victim, file)
    assert t4[-left:] == tries[-left:] and left <= 2
    assert_same(resumed, unbroken)


@pytest.mark.parametrize("kind", ["fine", "bottleneck"])
def test_float16_has_the_gradients_of_float32(kind, short, t4, monkeypatch):
    victim, seen = replace(short, epochs=1, train_texts=BATCH, **KINDS[kind]), []
    clip, backward = torch.nn.utils.clip_grad_norm_, TrainStep.backward
    monkeypatch.setattr(TrainStep, "backward", lambda *args, **how: torch.manual_seed(0) and backward(*args, **how))

    def watch(weights, most):
        seen.append(torch.cat([weight.grad.flatten() for weight in weights]))
        return clip(weights, most)

    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", watch)
    train.train(victim)
    monkeypatch.setattr(hardware, "precision", lambda: "float32")
    train.train(victim)
    assert 0 < (seen[-2] - seen[-1]).norm() < 0.02 * seen[-1].norm()


def test_a_model_that_overflows_float16_is_trained_and_attacked_in_float32(short, t4, run, tmp_path, capsys):
    model, tokenizer = load_victim(Victim(short.model))
    model.bert.encoder.layer[0].intermediate.dense.weight.data *= 1e5
    model.save_pretrained(tmp_path / "large")
    tokenizer.save_pretrained(tmp_path / "large")
    victim, file = replace(short, model=str(tmp_path / "large"), **KINDS["adversarial"]), tmp_path / "progress"
    run(train.train, victim, file, stop_after=25 + 2)  # every scale, and two steps
    t4.clear()
    (trained, _), _ = run(train.train, victim, file)
    assert t4 == [("float32", 1)] * (STEPS - 2)
    assert all(weight.isfinite().all() for weight in trained.parameters())
    assert capsys.readouterr().err.count("goes on in float32") == 1


@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_a_gpus_random_state_is_saved_and_another_device_passes_it_over(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "LEAST_SECONDS", 0)
    state, restored = torch.arange(4, dtype=torch.uint8), []
    monkeypatch.setattr(getattr(torch, kind), "get_rng_state", lambda _: state)
    monkeypatch.setattr(getattr(torch, kind), "set_rng_state", lambda given, _: restored.append(given.tolist()))
    on_gpu, on_cpu = (checkpoint.Checkpoint(tmp_path / "file", torch.optim.AdamW([torch.ones(1)])) for _ in range(2))
    on_gpu._device, on_gpu.step = torch.device(kind), 3
    on_gpu.save_if_due()
    on_gpu.resume()
    on_cpu.resume()
    assert (restored, on_cpu.step) == ([state.tolist()], 3)
