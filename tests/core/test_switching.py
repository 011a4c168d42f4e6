"""Switching while calls are under way. `row_seeds` gives each defence one right answer."""

import copy
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial

import peft
import pytest
import tiny
import torch
import transformers

from dynattn_lite import (
    DefensiveDropout,
    DynamicAttention,
    KnownWords,
    UnsupportedModelError,
    defend,
    record_attention,
    replace_attention,
)
from dynattn_lite.engine.draws import row_seeds

INPUTS = tiny.batch(14)
STEPS = {"max_new_tokens": 3, "min_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}


class OwnHead(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.between, self.dropout = tiny.model().bert, torch.nn.Identity(), torch.nn.Dropout().eval()

    def forward(self, **inputs):
        return self.dropout(self.between(self.body(**inputs).pooler_output))


def classify(net):
    return tiny.logits(net, INPUTS)


def generate(net):
    return torch.stack(net.generate(**INPUTS, **STEPS).logits)


def prefixed():
    return peft.get_peft_model(tiny.model(), peft.PrefixTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=2)).eval()


# A model, a call, and the module after which the call is held up.
CASES = {
    "before the layers": (tiny.model, classify, "bert.embeddings"),
    "inside attention": (tiny.model, classify, "bert.encoder.layer.1.attention.self.key"),
    "before the head": (tiny.model, classify, "bert"),
    "before a peft head": (prefixed, classify, "base_model.bert"),
    "before a user's head": (OwnHead, lambda net: net(**INPUTS), "between"),
    "a bare forward": (lambda: tiny.model().bert, lambda net: net.forward(**INPUTS)[0], "encoder.layer.0"),
    "between two halves": (lambda: tiny.model("t5"), classify, "encoder"),
}


def switch_on(net, rate=0.2):
    both = any(name.endswith("decoder") for name, _ in net.named_modules())
    defences = DynamicAttention(0.3, m=(0.2, 0.5), decoder=both), DefensiveDropout(rate, decoder=both)
    return defend(net, *defences, tokenizer=tiny.tokenizer())


def seeded(call, net):
    with row_seeds([7]), torch.no_grad():
        return call(net)


def answers(call, net):
    """Undefended, and under two defences."""
    found = [seeded(call, net)]
    for rate in (0.2, 0.4):
        with switch_on(net, rate):
            found.append(seeded(call, net))
        tiny.assert_differs(found[-1], found[-2])
    return found


def is_stock(net):
    return not any("forward" in vars(module) for module in net.modules())


@contextmanager
def held_up(call, net, place):
    """Another thread's call, which waits at a place until the function that this yields is called."""
    arrived, go = threading.Event(), threading.Event()

    def wait(*_):
        if not arrived.is_set():
            arrived.set()
            assert go.wait(20)

    with net.get_submodule(place).register_forward_hook(wait), ThreadPoolExecutor(1) as thread:
        future = thread.submit(seeded, call, net)
        try:
            assert arrived.wait(20)
            yield lambda: go.set() or future.result()
        finally:
            go.set()


each_case = pytest.mark.parametrize(("make", "call", "place"), CASES.values(), ids=CASES)


@each_case
@pytest.mark.parametrize("recorded", [False, True])
def test_a_call_that_began_undefended_ends_so(make, call, place, recorded):
    plain, defended, _ = answers(call, net := make())
    with record_attention(net) if recorded else nullcontext(), held_up(call, net, place) as finish:
        switch_on(net, 0.4).remove()
        with switch_on(net):
            assert torch.equal(seeded(call, net), defended)
            assert torch.equal(finish(), plain)
    assert is_stock(net)


@each_case
@pytest.mark.parametrize("replaced", [False, True])
def test_a_call_that_began_defended_ends_so(make, call, place, replaced):
    plain, defended, other = answers(call, net := make())
    handle = switch_on(net)
    with held_up(call, net, place) as finish:
        seeded(call, net)  # its draws must not reach this thread's next head
        handle.remove()
        handle.remove()
        with switch_on(net, 0.4) if replaced else nullcontext():
            assert torch.equal(seeded(call, net), other if replaced else plain)
            assert torch.equal(finish(), defended)
        assert is_stock(net)


@each_case
def test_recording_and_replacing_leave_other_threads_alone(make, call, place):
    plain = seeded(call, net := make())
    with (
        held_up(call, net, place) as finish,
        record_attention(net) as seen,
        replace_attention(net, {-1: torch.zeros(1, 4, 16, 16)}),
    ):
        assert torch.equal(finish(), plain)
    assert not seen.maps
    assert is_stock(net)


@pytest.mark.parametrize("case", ["inside attention", "before the head", "between two halves"])
def test_a_hook_can_remove_the_defence_of_its_own_call(case):
    make, call, place = CASES[case]
    defended = answers(call, net := make())[1]
    handle = switch_on(net)
    with net.get_submodule(place).register_forward_hook(lambda *_: handle.remove()):
        assert torch.equal(seeded(call, net), defended)
    assert is_stock(net)


def test_layers_that_are_called_outside_a_pass_are_refused():
    def call_layers():
        return net.bert.encoder(torch.ones(1, 4, 32))

    net = tiny.model()
    with ThreadPoolExecutor(1) as earlier_thread, ThreadPoolExecutor(1) as later_thread:
        earlier_thread.submit(call_layers).result()
        with switch_on(net):
            earlier_thread.submit(call_layers).result()  # cannot be told from the end of an undefended pass
            for thread in (earlier_thread, later_thread):
                assert isinstance(thread.submit(call_layers).exception(), UnsupportedModelError)
            with pytest.raises(UnsupportedModelError, match="outside its forward pass"):
                call_layers()


def test_generating_from_a_cache_survives_removal_and_refuses_a_new_defence():
    def switch_on_attention():
        return defend(net, tokenizer=tiny.tokenizer())

    net = tiny.model("gpt2", transformers.AutoModelForCausalLM)
    handle = switch_on_attention()
    defended = seeded(generate, net)
    with held_up(generate, net, "") as finish:
        handle.remove()
        assert torch.equal(finish(), defended)
    with held_up(generate, net, "") as finish, switch_on_attention(), pytest.raises(UnsupportedModelError):
        finish()


def test_a_copy_made_during_a_call_can_be_restored():
    handle = switch_on(net := tiny.model())
    copies = []
    with net.bert.embeddings.register_forward_hook(lambda *_: copies.append(copy.deepcopy((net, handle)))):
        classify(net)
    copied, copied_handle = copies[0]
    copied_handle.remove()
    assert is_stock(copied)


def test_a_users_forward_can_defend_itself():
    class SelfDefending(OwnHead):
        def forward(self, **inputs):
            self.between(None)
            with switch_on(self):
                return super().forward(**inputs)

    call = CASES["before a user's head"][1]
    defended, net = answers(call, OwnHead())[1], SelfDefending()
    with held_up(call, net, "between") as finish:
        assert torch.equal(seeded(call, net), defended)
        assert torch.equal(finish(), defended)
    assert is_stock(net)


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_switch_leaves_a_shared_tokenizers_settings_alone(side):
    net, tokenizer, found = tiny.model(), tiny.tokenizer(side), []
    embeds = net.get_input_embeddings()(INPUTS["input_ids"]) + 0.01
    for options in ({}, {"padding": "max_length", "truncation": True, "max_length": 9}):
        tokenizer("w1", **options)
        backend = tokenizer.backend_tokenizer
        before = backend.padding, backend.truncation
        defend(net, KnownWords(["w1"]), tokenizer=tokenizer).remove()
        with defend(net, DynamicAttention(), tokenizer=tokenizer, seed=0):
            found.append(net(inputs_embeds=embeds).logits)
        assert (backend.padding, backend.truncation) == before
    assert torch.equal(*found)


@pytest.mark.parametrize("kind", ["bert", "t5"])
def test_calls_among_many_switches(kind):
    net = tiny.model(kind)
    switches = [
        partial(defend, net, DynamicAttention(0.3), tokenizer=tiny.tokenizer()),
        partial(record_attention, net),
        partial(defend, net, DynamicAttention(0.6), tokenizer=tiny.tokenizer()),
    ]
    right = [seeded(classify, net)]
    for switch in switches[::2]:
        with switch():
            right.append(seeded(classify, net))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(2) as threads:
            futures = [threads.submit(seeded, classify, net) for _ in range(40)]
            while not futures[-1].done():
                for switch in switches:
                    with switch():
                        threading.Event().wait(0.002)
    finally:
        sys.setswitchinterval(interval)
    assert all(any(torch.equal(future.result(), each) for each in right) for future in futures)
    assert is_stock(net)
