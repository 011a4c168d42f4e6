"""Texts that share batches, as on a GPU, must get the records that they get one at a time."""

import re
import threading
from dataclasses import replace

import pytest
import tiny
import torch

from dynattn_lite import DynamicAttention
from dynattn_lite.lab import Attack, Data, Victim, load_victim
from dynattn_lite.lab.data import Text
from dynattn_lite.lab.experiments.base import Case
from dynattn_lite.lab.experiments.probes import AttentiveTokens, SwappedAttention
from dynattn_lite.lab.experiments.sweeps import Sweep
from dynattn_lite.lab.experiments.triggers import TriggerRanks
from dynattn_lite.lab.serving import Client, serve
from dynattn_lite.lab.serving.service import GPU_TEXTS_AT_ONCE

on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
ATTACK = Attack(Victim("any"), Data("sample"), "pwws", n=1)
SWEEP = Sweep(ATTACK, (DynamicAttention(0, (0.1, 0.9)), DynamicAttention(0.3, (0.2, 0.6))))
EXPERIMENTS = {
    "sweep": SWEEP,
    "attentive": AttentiveTokens(ATTACK, layers=2),
    "swapped": SwappedAttention(ATTACK),
    "ranks": TriggerRanks(ATTACK.victim, ATTACK.data, "q", 0, n=1),
}


def batch_sizes(module):
    sizes = []
    module.register_forward_hook(lambda _module, _inputs, output: sizes.append(len(output[0])))
    return sizes


def swapped(text):
    word = re.search(r"\b(the|a|and|of|is|w1\d)\b", text.text)
    return Case(text, {"outcome": "success", "edits": [[*word.span(), "film"]]} if word else {"outcome": "failure"})


def apart_and_together(experiment, service, cases, sizes):
    for service.fills_batches in (False, True):
        sizes.clear()
        yield experiment.measure(service, cases, None), sizes.copy()


@pytest.mark.parametrize(
    ("tuning", "device"),
    [("fine", "cpu"), ("prefix", "cpu"), ("prompt", "cpu"), pytest.param("prefix", "cuda", marks=pytest.mark.gpu)],
)
@pytest.mark.parametrize("name", EXPERIMENTS)
def test_batches_save_passes_and_change_no_record(name, tuning, device, victim, sample):
    model, tokenizer = load_victim(victim if tuning == "fine" else replace(victim, tuning=tuning, train_texts=32))
    service, cases = serve(model.to(device), tokenizer), list(map(swapped, sample.texts(40)))
    (apart, ones), (together, sizes) = apart_and_together(EXPERIMENTS[name], service, cases, batch_sizes(model))
    assert together == ([pytest.approx(each, abs=2e-4) for each in apart] if name == "attentive" else apart)
    assert set(ones) == {1}
    assert sum(sizes) == len(ones) >= 5 * len(sizes)
    assert EXPERIMENTS[name].measure(service, [], None) == []


@on_each_device
def test_a_swap_of_maps_ignores_padding(device):
    """A sharp random model, whose label turns on any leak."""
    model = tiny.model().to(device)
    service, logits = serve(model, tiny.tokenizer()), []
    model.register_forward_hook(lambda _module, _inputs, output: logits.extend(output.logits))
    cases = [swapped(Text(f"w11 {tiny.text(length, length)}", 0)) for length in (20, 12)]
    (_, apart), (_, together) = apart_and_together(EXPERIMENTS["swapped"], service, cases, logits)
    torch.testing.assert_close(together[::2] + together[1::2], apart, atol=1e-4, rtol=0)


def test_a_generators_sweep_batches_its_texts():
    model = tiny.model("bart")
    service = serve(model, tiny.tokenizer(), task="w1 ")
    cases = [swapped(Text(f"w11 {tiny.text(length, length)}")) for length in (5, 6, 7, 8)]
    (apart, _), (together, sizes) = apart_and_together(SWEEP, service, cases, batch_sizes(model.get_encoder()))
    assert together == apart
    assert sizes == [8] * 3
    assert len({score for record in apart for score in record["clean"]}) > 1


def test_a_text_that_ends_makes_room_for_the_next():
    model = tiny.model()
    service, sizes, width = serve(model, tiny.tokenizer()), batch_sizes(model), GPU_TEXTS_AT_ONCE
    rounds = [4] + [1] * (4 * (width - 1))  # in groups of a fixed size, the first text would spend three rounds alone

    def search(i):
        client = Client(service, seed=i)
        return [client([tiny.text(8, i)])[0] for _ in range(rounds[i])]

    with service.defended(tiny.DEFENCES["fusion"]):
        apart = list(map(search, range(len(rounds))))
        service.fills_batches, sizes[:] = True, []
        torch.testing.assert_close(service.for_each(search, range(len(rounds))), apart, atol=1e-4, rtol=0)
    assert sizes == [width] * 4


@pytest.mark.parametrize("failing", [0, 40])
def test_an_error_ends_the_texts_under_way_and_those_that_wait(failing):
    service, threads = serve(tiny.model(), tiny.tokenizer(), fills_batches=True), threading.active_count()

    def search(i):
        service.ask(["w1"])
        while i > failing:
            service.ask(["w1"])
        return 1 / (i - failing)

    with pytest.raises(ZeroDivisionError):
        service.for_each(search, range(200))
    assert threading.active_count() <= threads


@pytest.mark.parametrize("message", ["MPS backend out of memory (MPS allocated: 9 GB)", "Invalid buffer size: 20 GB"])
def test_a_probe_halves_its_batch_when_memory_runs_out(message):
    model, error = tiny.model(), RuntimeError(message)
    service, sizes = serve(model, tiny.tokenizer(), fills_batches=True), batch_sizes(model)
    cases = [swapped(Text(f"w11 {tiny.text(9, seed)}", 0)) for seed in range(8)]
    expected = EXPERIMENTS["swapped"].measure(service, cases, None)

    def limit(_module, _args, kwargs):
        if len(kwargs["input_ids"]) > 2:
            raise error

    model.register_forward_pre_hook(limit, with_kwargs=True)
    sizes.clear()
    assert EXPERIMENTS["swapped"].measure(service, cases, None) == expected
    assert set(sizes) == {2}
    service.batch_tokens, error = 1000, RuntimeError("another fault")
    with pytest.raises(RuntimeError, match="another fault"):
        EXPERIMENTS["swapped"].measure(service, cases, None)
