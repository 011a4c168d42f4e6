import copy
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import tiny
import torch

from dynattn_lite import DefensiveDropout, DynamicAttention, defend, record_attention
from dynattn_lite.engine.draws import row_seeds

# Pearson's statistic exceeds these once in a thousand fair trials.
CHI_SQUARE = {4: 18.47, 24: 51.18}


def counts_chosen(defence, inputs, calls=1):
    """[layer, text and call]"""
    net = tiny.model()
    with defend(net, defence, tokenizer=tiny.tokenizer(), seed=0), record_attention(net, maps=False) as seen:
        for _ in range(calls):
            tiny.logits(net, inputs)
    counts = torch.stack([layer.sum(1) for layer in seen.chosen]).view(calls, tiny.LAYERS, -1)
    return counts.transpose(0, 1).flatten(1)


def assert_uniform(outcomes, kinds):
    seen = Counter(outcomes)
    expected = seen.total() / kinds
    assert len(seen) == kinds
    assert sum((count - expected) ** 2 / expected for count in seen.values()) < CHI_SQUARE[kinds - 1]


def test_m_is_uniform_from_3_to_7_and_independent_across_layers_texts_and_calls():
    m = counts_chosen(DynamicAttention(), tiny.batch(*[36] * 100), calls=10)
    for layer in m.tolist():
        assert set(layer) == {3, 4, 5, 6, 7}
        assert_uniform(layer, 5)
    for first, second in [(m[0], m[1]), (m[1], m[2]), (m[0, ::2], m[0, 1::2]), (m[0, :-100], m[0, 100:])]:
        assert_uniform(zip(first.tolist(), second.tolist(), strict=True), 25)


@pytest.mark.parametrize(("cap", "expected"), [(4, {4}), ((5, 8), {5, 6, 7, 8}), (50, set(range(10, 21)))])
def test_cap(cap, expected):
    assert set(counts_chosen(DynamicAttention(cap=cap), tiny.batch(*[100] * 40)).flatten().tolist()) == expected


def test_only_the_named_layers_are_defended():
    m = counts_chosen(DynamicAttention(layers=[0, -1]), tiny.batch(36))
    assert (m > 0).flatten().tolist() == [True, False, True]


@pytest.mark.parametrize("defences", tiny.DEFENCES.values(), ids=tiny.DEFENCES)
@pytest.mark.parametrize("kind", tiny.CONFIGS)
def test_neighbours_and_padding_do_not_matter(kind, defences):
    net = tiny.model(kind)
    results = []
    for lengths in [(15,), (15, 30, 4), (15, 15)]:
        with defend(net, *defences, tokenizer=tiny.tokenizer(), seed=3):
            results.append(tiny.logits(net, tiny.batch(*lengths))[0])
    tiny.assert_close(results[1], results[0])
    tiny.assert_close(results[2], results[0])
    tiny.assert_differs(results[0], tiny.logits(net, tiny.batch(15))[0])


@pytest.mark.parametrize("backend", ["sdpa", "eager"])
@pytest.mark.parametrize("defences", tiny.DEFENCES.values(), ids=tiny.DEFENCES)
@pytest.mark.parametrize("kind", tiny.CAUSAL)
def test_left_padding_does_not_matter(kind, defences, backend):
    net, padded = tiny.model(kind, backend=backend), tiny.batch(15, 30, side="left")
    padded["position_ids"] = (padded["attention_mask"].cumsum(1) - 1).clamp(min=0)
    results = []
    for inputs in (tiny.batch(15), padded):
        with defend(net, *defences, tokenizer=tiny.tokenizer(), seed=3):
            results.append(tiny.logits(net, inputs)[0])
    tiny.assert_close(*results)


@pytest.mark.parametrize("defences", tiny.DEFENCES.values(), ids=tiny.DEFENCES)
def test_a_seed_gives_one_sequence_and_no_seed_ignores_torchs(defences):
    net, inputs = tiny.model(), tiny.batch(*[30] * 8)

    def two_calls(seed):
        torch.manual_seed(0)
        with defend(net, *defences, tokenizer=tiny.tokenizer(), seed=seed):
            return torch.stack([tiny.logits(net, inputs), tiny.logits(net, inputs)])

    assert torch.equal(two_calls(1), two_calls(1))
    tiny.assert_differs(*two_calls(1))
    tiny.assert_differs(two_calls(1), two_calls(2))
    tiny.assert_differs(two_calls(1), two_calls(-1))
    tiny.assert_differs(two_calls(None), two_calls(None))
    after = torch.rand(1)
    torch.manual_seed(0)
    assert after == torch.rand(1)


def test_row_seeds_follow_a_text_to_any_row():
    net, inputs = tiny.model(), tiny.batch(20, 30, 25)
    with defend(net, *tiny.DEFENCES["fusion"], tokenizer=tiny.tokenizer()):
        with row_seeds([7, 8, 9]):
            forwards = tiny.logits(net, inputs)
        with row_seeds([9, 8, 7]):
            backwards = tiny.logits(net, {name: value.flip(0) for name, value in inputs.items()})
    tiny.assert_close(backwards.flip(0), forwards)


@pytest.mark.parametrize("kind", ["bert", "distilbert", "gpt2"])
def test_dropout_has_the_spread_of_training_mode(kind):
    rates = {"seq_classif_dropout": 0.1} if kind == "distilbert" else {}
    net = tiny.model(kind, **rates)
    inputs = {name: value.expand(1500, -1) for name, value in tiny.batch(8).items()}
    with defend(net, DefensiveDropout(0.1), seed=0):
        ours = tiny.logits(net, inputs)
    assert not any(module.training for module in net.modules())
    theirs = tiny.logits(net.train(), inputs)
    assert ((ours.mean(0) - theirs.mean(0)).abs() < 4 * theirs.std(0) * (2 / 1500) ** 0.5).all()
    torch.testing.assert_close(ours.std(0), theirs.std(0), rtol=0.1, atol=0)


@pytest.mark.parametrize("backend", ["sdpa", "eager"])
def test_dropout_reaches_the_attention_map(backend):
    net = tiny.model(backend=backend)
    attention = net.bert.encoder.layer[0].attention.self
    attention.value.weight.data.zero_()
    attention.value.bias.data.fill_(1)  # so each output is the sum of a row of the map
    sums = []
    attention.register_forward_hook(lambda _m, _i, output: sums.append(output[0]))
    with defend(net, DefensiveDropout(0.3), seed=0):
        tiny.logits(net, tiny.batch(*[30] * 20))
    assert sums[0].mean() == pytest.approx(1, abs=0.03)
    assert sums[0].std() > 0.1


def test_two_threads_on_one_model():
    net = tiny.model()
    batches = [tiny.batch(12, 30), tiny.batch(25, 7, 9)]
    meeting = threading.Barrier(2, timeout=20)

    def call(inputs):
        with row_seeds(range(len(inputs["input_ids"]))), record_attention(net) as seen:
            output = tiny.logits(net, inputs)
        assert len(seen.maps) == tiny.LAYERS
        return output

    def meet(*_):
        meeting.wait()

    with defend(net, *tiny.DEFENCES["fusion"], tokenizer=tiny.tokenizer()):
        alone = [call(inputs) for inputs in batches]
        for layer in net.bert.encoder.layer:  # both threads are inside every attention module at once
            layer.attention.self.key.register_forward_hook(meet)
        with ThreadPoolExecutor(2) as threads:
            for together, expected in zip(threads.map(call, batches), alone, strict=True):
                assert torch.equal(together, expected)


def test_a_deep_copy_is_defended_and_uses_its_own_weights():
    net, inputs = tiny.model(), tiny.batch(30, 12)
    stock = tiny.logits(net, inputs)
    handle = defend(net, *tiny.DEFENCES["fusion"], tokenizer=tiny.tokenizer(), seed=0)
    twin, twins_handle = copy.deepcopy((net, handle))
    expected = tiny.logits(net, inputs)
    handle.remove()
    for weight in net.parameters():
        weight.data.zero_()
    assert torch.equal(tiny.logits(twin, inputs), expected)
    twins_handle.remove()
    assert torch.equal(tiny.logits(twin, inputs), stock)
