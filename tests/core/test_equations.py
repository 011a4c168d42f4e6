"""The module against the paper's equations, written out again with loops and ordinary hooks."""

import math
import re
from fractions import Fraction
from itertools import count

import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st

from dynattn_lite import DynamicAttention, defend, record_attention, rectify
from dynattn_lite.engine import sdpa

VALUE_LAYER = re.compile(r"\.(value|v_lin|value_proj|v_proj|v)$")
FUSED_LAYER = re.compile(r"\.(c_attn|Wqkv)$")


def naive_choice(heads, ids, first, m):
    size = len(ids)
    received = [sum(head[i][j] for head in heads for i in range(size)) for j in range(size)]
    words = [j for j in range(size) if ids[j] not in (tiny.CLS, tiny.SEP)]
    return sorted(words, key=lambda j: -received[j])[first:m]


def naive_logits(kind, ids, beta, first, ms):
    """Find each layer's tokens from the stock model's own maps, then scale their values from then on."""
    net = tiny.model(kind, backend="eager")
    stack = net.get_encoder() if kind in tiny.GENERATORS else net
    inputs = {"input_ids": torch.tensor([ids]), "attention_mask": torch.ones(1, len(ids), dtype=torch.long)}
    choices = []

    def weaken(fused):
        def hook(_module, _inputs, output):
            layer = next(calls)
            for token in choices[layer] if layer < len(choices) else []:
                output[0, token, 2 * output.shape[-1] // 3 if fused else 0 :] *= beta

        return hook

    for name, module in stack.named_modules():
        if VALUE_LAYER.search(name) or FUSED_LAYER.search(name):
            module.register_forward_hook(weaken(bool(FUSED_LAYER.search(name))))
    for layer, m in enumerate(ms):
        calls = count()
        with torch.no_grad():
            heads = stack(**inputs, output_attentions=True).attentions[layer][0].tolist()
        choices.append(naive_choice(heads, ids, first, m))
    calls = count()
    return tiny.logits(net, inputs), choices


@pytest.mark.parametrize("backend", [None, "eager"])
@pytest.mark.parametrize(("beta", "keep"), [(0.0, 0.0), (0.6, 0.1)])
@pytest.mark.parametrize("kind", tiny.CONFIGS)
def test_equals_the_naive_version(kind, beta, keep, backend):
    net, inputs, lengths = tiny.model(kind, backend=backend), tiny.batch(20, 13), (20, 13)
    defence = DynamicAttention(beta=beta, keep=keep, m=(0.3, 0.5))
    with defend(net, defence, tokenizer=tiny.tokenizer(), seed=0), record_attention(net) as seen:
        actual = tiny.logits(net, inputs)
    for row, n in enumerate(lengths):
        chosen = [layer[row].nonzero().flatten().tolist() for layer in seen.chosen]
        first = math.floor(keep * n)
        ms = [first + len(tokens) for tokens in chosen]
        assert all(n * 3 // 10 <= m <= n // 2 for m in ms)
        expected, choices = naive_logits(kind, inputs["input_ids"][row, : n + 2].tolist(), beta, first, ms)
        assert chosen == [sorted(tokens) for tokens in choices]
        tiny.assert_close(actual[row], expected[0])
    tiny.assert_differs(actual, tiny.logits(net, inputs))


@pytest.mark.parametrize("kind", tiny.CONFIGS)
def test_beta_one_is_the_stock_model(kind):
    net, inputs = tiny.model(kind), tiny.batch(20, 9, 1)
    stock = tiny.logits(net, inputs)
    with defend(net, DynamicAttention(beta=1, decoder=kind in tiny.GENERATORS), tokenizer=tiny.tokenizer()):
        tiny.assert_close(tiny.logits(net, inputs), stock)


@pytest.mark.parametrize("budget", [300, 2500])
@pytest.mark.parametrize("defences", [*tiny.DEFENCES.values(), (DynamicAttention(ranking="released"),)])
@pytest.mark.parametrize("kind", ["bert", "modernbert", "gpt2", "llama"])
@pytest.mark.parametrize("lengths", [(20, 13, 17), (20, 20)])
def test_a_map_built_in_pieces_gives_the_same_result(kind, defences, budget, lengths, monkeypatch):
    net, inputs = tiny.model(kind), tiny.batch(*lengths)
    with defend(net, *defences, tokenizer=tiny.tokenizer(), seed=0):
        whole = tiny.logits(net, inputs)
    monkeypatch.setattr(sdpa, "CPU_BUDGET", budget)
    with defend(net, *defences, tokenizer=tiny.tokenizer(), seed=0):
        tiny.assert_close(tiny.logits(net, inputs), whole)


@pytest.mark.parametrize("defences", tiny.DEFENCES.values(), ids=tiny.DEFENCES)
@pytest.mark.parametrize("kind", ["bert", "modernbert", "gpt2", "llama"])
def test_a_gpus_portable_path_gives_the_same_result(kind, defences, monkeypatch):
    net, inputs, found = tiny.model(kind), tiny.batch(20, 13), []
    for on_cpu in (True, False):
        monkeypatch.setattr(sdpa, "on_cpu", lambda _, on_cpu=on_cpu: on_cpu)
        with defend(net, *defences, tokenizer=tiny.tokenizer(), seed=0):
            found.append(tiny.logits(net, inputs))
    tiny.assert_close(*found)


def test_a_long_text_never_has_its_whole_map_in_memory(monkeypatch):
    monkeypatch.setattr(sdpa, "CPU_BUDGET", 2**14)
    net, inputs = tiny.model("llama"), tiny.batch(510)
    with (
        defend(net, DynamicAttention(), tokenizer=tiny.tokenizer()),
        torch.profiler.profile(profile_memory=True) as run,
    ):
        tiny.logits(net, inputs)
    one_head = 512 * 512 * 4
    assert 0 < max(event.self_cpu_memory_usage for event in run.events()) < one_head


@pytest.mark.parametrize("backend", ["sdpa", "eager"])
def test_released_ranking_of_an_encoder_ignores_special_tokens(backend):
    net, inputs = tiny.model(backend=backend), tiny.batch(20)
    with defend(net, DynamicAttention(ranking="released"), tokenizer=tiny.tokenizer()), record_attention(net) as seen:
        tiny.logits(net, inputs)
    for maps, scores in zip(seen.maps, seen.scores, strict=True):
        words = maps[0, :, 1:-1, 1:-1]
        tiny.assert_close(scores[0, 1:-1], (words / words.sum(-1, keepdim=True)).sum((0, 1)))


def test_released_ranking_of_a_causal_model_sums_raw_scores():
    net, inputs = tiny.model("gpt2"), tiny.batch(20)
    projected = []
    net.transformer.h[0].attn.c_attn.register_forward_hook(lambda _m, _i, output: projected.append(output[0]))
    with defend(net, DynamicAttention(ranking="released"), tokenizer=tiny.tokenizer()), record_attention(net) as seen:
        tiny.logits(net, inputs)
    query, key, _ = projected[0].chunk(3, dim=-1)
    tiny.assert_close(seen.scores[0][0], (query @ key.T).sum(0) / 8**0.5)


@given(st.integers(0, 1000), st.integers(0, 100_000))
def test_shares_round_down_exactly(thousandths, n):
    exact = math.floor(Fraction(thousandths, 1000) * n)
    assert rectify.floor_share(thousandths / 1000, torch.tensor(n)) == exact


def test_29_percent_of_100_is_29():
    assert rectify.floor_share(0.29, torch.tensor(100)) == 29


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("kind", ["bert", "llama", "t5"])
def test_half_precision_keeps_its_dtype_and_scores_in_float32(kind, dtype):
    net = tiny.model(kind).to(dtype)
    with defend(net, *tiny.DEFENCES["fusion"], tokenizer=tiny.tokenizer()), record_attention(net) as seen:
        output = tiny.logits(net, tiny.batch(100, 5, side="left"))
    assert output.dtype == dtype
    assert output.isfinite().all()
    assert seen.scores[0].dtype == torch.float32
    assert len(seen.scores[0][0].unique()) > 95
