"""Which calls `defend` sends to the fused kernels, and that they answer as the portable path does."""

import pytest
import tiny
import torch
from test_fused import device, first_use, interpreter  # noqa: F401
from transformers import AutoModelForCausalLM

from dynattn_lite import DynamicAttention, defend, record_attention
from dynattn_lite.defences import fused


@pytest.mark.parametrize("name", ["attention", "fusion"])
@pytest.mark.parametrize("kind", ["bert", "llama"])
def test_the_fused_path_gives_the_portable_paths_answer(device, monkeypatch, kind, name):  # noqa: F811
    net, results = tiny.model(kind, backend="sdpa", num_hidden_layers=2).to(device).half(), []
    for switch in "01":
        monkeypatch.setenv("DYNATTN_FUSED", switch)
        with defend(net, *tiny.DEFENCES[name], tokenizer=tiny.tokenizer(), seed=0):
            results.append(tiny.logits(net, tiny.batch(20, 9).to(device)))
        assert bool(fused._checked) == (switch == "1")
    torch.testing.assert_close(*results, atol=0.03, rtol=0.02)


def test_whatever_the_kernels_would_ignore_stays_portable(interpreter, monkeypatch):  # noqa: F811
    class Ranked(DynamicAttention):
        def ranker(self, *_):
            return lambda scores, rows, layer: -scores

    class Weighed(DynamicAttention):
        def weigh_keys(self, scores, layer):
            return scores

    monkeypatch.setattr("dynattn_lite.defences.fused_kernels.launch", lambda *_: pytest.fail("the kernels ran"))
    net, inputs = tiny.model(backend="sdpa").half(), tiny.batch(20)
    for defence in (Ranked(), Weighed(), DynamicAttention(ranking="released")):
        with defend(net, defence, tokenizer=tiny.tokenizer()):
            tiny.logits(net, inputs)
    with defend(net, tokenizer=tiny.tokenizer()), record_attention(net):
        tiny.logits(net, inputs)
    with defend(net := tiny.model("llama", AutoModelForCausalLM).half(), tokenizer=tiny.tokenizer()):
        net.generate(**inputs, max_new_tokens=2)
