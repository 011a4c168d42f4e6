"""What the lab makes of machines that are described to it by mocks."""

import os
from types import SimpleNamespace

import pytest
import torch

from dynattn_lite.lab.support import hardware

GB = 10**9
BERT_BASE, BERT_LARGE = 440 * 10**6, 1340 * 10**6


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def machine(gpu=None, bfloat16=False, cores=2, memory=13 * GB, on_gpu=16 * GB, works=True, system="Linux"):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu == "cuda")
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: gpu == "mps")
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: bfloat16)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=on_gpu))
        monkeypatch.setattr(hardware.psutil, "virtual_memory", lambda: SimpleNamespace(total=memory))
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores), raising=False)
        monkeypatch.setattr(hardware, "platform", SimpleNamespace(system=lambda: system, machine=lambda: "arm64"))
        if works:
            monkeypatch.setattr(hardware, "_fault_of", lambda _: None)

    monkeypatch.setattr(os, "environ", {"PATH": str(tmp_path)})
    hardware.device.cache_clear()
    yield machine
    hardware.device.cache_clear()


@pytest.mark.parametrize(
    ("gpu", "bfloat16", "precision"), [("cuda", True, "bfloat16"), ("cuda", False, "float16"), ("mps", True, "float32")]
)
def test_each_gpu_has_its_precision(gpu, bfloat16, precision, machine, capsys):
    machine(gpu, bfloat16)
    assert (hardware.device().type, hardware.precision()) == (gpu, precision)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("described", "weights", "jobs"),
    [
        ({"gpu": "cuda"}, BERT_BASE, 2),  # Colab
        ({"gpu": "cuda"}, 3 * GB, 1),
        ({"gpu": "cuda", "cores": 16, "memory": 128 * GB, "on_gpu": 80 * GB}, BERT_BASE, 16),
        ({"gpu": "cuda", "cores": 16, "memory": 128 * GB, "on_gpu": 80 * GB}, BERT_LARGE, 14),
        ({"gpu": "cuda", "cores": 16, "memory": 128 * GB}, 30 * GB, 1),
        ({"gpu": "cuda", "cores": 16, "on_gpu": 80 * GB}, BERT_BASE, 2),
        ({"gpu": "mps", "cores": 8, "memory": 16 * GB}, BERT_BASE, 2),
        ({"cores": 16, "memory": 32 * GB}, BERT_LARGE, 4),
        ({"cores": 16}, BERT_BASE, 4),
        ({"cores": 16}, BERT_LARGE, 2),
        ({"cores": 16, "memory": 16 * GB}, 6 * GB, 1),
    ],
)
def test_every_core_works_while_the_copies_fit(described, weights, jobs, machine):
    machine(**described)
    assert hardware.default_jobs(weights) == jobs


def test_workers_leave_each_other_room(machine, monkeypatch):
    machine("cuda")
    monkeypatch.setattr(torch.cuda, "set_per_process_memory_fraction", (shares := []).append)
    for _ in range(4):
        hardware.share_gpu(4)
    assert 0.5 < sum(shares) < 1


@pytest.mark.parametrize(
    ("listed", "visible", "said"), [("GPU 0: Tesla T4", None, 1), ("GPU 0: Tesla T4", "", 0), ("No devices", None, 0)]
)
def test_a_gpu_that_torch_does_not_see_is_named_once(listed, visible, said, machine, tmp_path, capsys):
    machine()
    (tool := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho {listed}")
    tool.chmod(0o755)
    if visible is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = visible
    for _ in range(2):
        assert hardware.device().type == "cpu"
        hardware.device.cache_clear()  # as in a worker
    assert capsys.readouterr().err.count("has a GPU, but torch") == said


def test_a_mac_without_mps_is_told(machine, capsys):
    machine(system="Darwin")
    assert hardware.device().type == "cpu"
    assert "update macOS" in capsys.readouterr().err


@pytest.mark.skipif(torch.backends.mps.is_available(), reason="needs a torch that fails on MPS")
def test_a_gpu_that_fails_its_first_sums_is_left_alone(machine, capsys):
    machine("mps", works=False)
    assert hardware.device().type == "cpu"
    assert "cannot use it (" in capsys.readouterr().err


def test_inexact_integers_are_noticed(monkeypatch):
    assert hardware._fault_of("cpu") is None
    mix, kinds = hardware.mix, iter([torch.float32, torch.int64])
    monkeypatch.setattr(hardware, "mix", lambda *given: mix(*given).to(next(kinds)).long())
    assert "wrongly" in hardware._fault_of("cpu")


def test_the_cpu_can_be_asked_for(machine):
    machine("mps")
    os.environ["DYNATTN_DEVICE"] = "cpus"
    with pytest.raises(ValueError, match="Did you mean 'cpu'"):
        hardware.device()
    os.environ["DYNATTN_DEVICE"] = "cpu"
    assert hardware.device().type == "cpu"
