"""A language model that generates from its cache, against one that reads the whole text again at each step."""

import copy
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import peft
import pytest
import tiny
import torch
from test_equations import FUSED_LAYER, VALUE_LAYER, naive_choice
from transformers import AutoModelForCausalLM

from dynattn_lite import DefensiveDropout, DynamicAttention, UnsupportedModelError, defend
from dynattn_lite.engine import sdpa
from dynattn_lite.engine.draws import row_seeds

FIXED = DynamicAttention(0.3, (0.5, 0.5), keep=0.1)
STEPS = {"max_new_tokens": 5, "min_new_tokens": 5, "output_logits": True, "return_dict_in_generate": True}
SEARCHES = {
    "greedy": {},
    "beams": {"num_beams": 3, "num_return_sequences": 2},
    "samples": {"do_sample": True, "num_return_sequences": 2},
}


def language_model(kind, backend=None, **settings):
    return tiny.model(kind, AutoModelForCausalLM, backend, **settings)


def generate(net, inputs, **options):
    torch.manual_seed(0)
    return net.generate(**inputs, **STEPS | options)


def naive_generate(net, inputs, **options):
    """Choose from the stock model's own maps of each prompt alone, and scale those values at every uncached step."""
    chosen = [[[] for _ in inputs["input_ids"]] for _ in range(tiny.LAYERS)]
    prompts = range(len(chosen[0]))

    def weaken(layer, fused, _module, _inputs, output):
        for row in range(len(output)):
            prompt = prompts[row * len(prompts) // len(output)]
            places = [padding[prompt] + token for token in chosen[layer][prompt]]
            output[row, places, 2 * output.shape[-1] // 3 if fused else 0 :] *= FIXED.beta

    values = [
        (name, each) for name, each in net.named_modules() if VALUE_LAYER.search(name) or FUSED_LAYER.search(name)
    ]
    with ExitStack() as hooks, torch.no_grad():
        for layer, (name, module) in enumerate(values):
            hooks.enter_context(module.register_forward_hook(partial(weaken, layer, FUSED_LAYER.search(name))))
        padding = [0] * len(prompts)
        for row, (ids, mask) in enumerate(zip(inputs["input_ids"], inputs["attention_mask"], strict=True)):
            prompts, ids = [row], ids[mask.bool()]
            for layer in range(tiny.LAYERS):
                heads, n = net(ids[None], output_attentions=True).attentions[layer][0].tolist(), len(ids) - 2
                chosen[layer][row] = naive_choice(heads, ids.tolist(), n // 10, n // 2)
        prompts, padding = range(len(padding)), (1 - inputs["attention_mask"]).sum(1).tolist()
        return generate(net, inputs, use_cache=False, **options)


def assert_same(actual, expected):
    assert torch.equal(actual.sequences, expected.sequences)
    tiny.assert_close(torch.stack(actual.logits), torch.stack(expected.logits))


@pytest.mark.parametrize("search", SEARCHES.values(), ids=SEARCHES)
@pytest.mark.parametrize("kind", tiny.CAUSAL)
def test_equals_the_naive_version(kind, search, monkeypatch):
    inputs = tiny.batch(20, 11, side="left")
    expected = naive_generate(language_model(kind, "eager"), inputs, **search)
    for backend, budget in [("sdpa", sdpa.CPU_BUDGET), ("sdpa", 900), ("eager", 900)]:
        monkeypatch.setattr(sdpa, "CPU_BUDGET", budget)
        with defend(net := language_model(kind, backend), FIXED, tokenizer=tiny.tokenizer()):
            assert_same(generate(net, inputs, **search), expected)
    tiny.assert_differs(generate(net, inputs, **search).logits[1], expected.logits[1])


def test_a_sliding_window_keeps_the_factors_of_the_tokens_that_it_holds():
    window, inputs = {"use_sliding_window": True, "sliding_window": 14, "max_window_layers": 1}, tiny.batch(20)
    with defend(net := language_model("qwen2", **window), FIXED, tokenizer=tiny.tokenizer()):
        assert_same(generate(net, inputs), naive_generate(language_model("qwen2", "eager", **window), inputs))


@pytest.mark.parametrize("config", [peft.PrefixTuningConfig, peft.PromptTuningConfig])
def test_virtual_tokens_and_dropout_decode_too(config):
    net = peft.get_peft_model(language_model("llama"), config(task_type="CAUSAL_LM", num_virtual_tokens=3)).eval()
    stock = generate(net, inputs := tiny.batch(20))
    with defend(net, DynamicAttention(1.0), DefensiveDropout(0), tokenizer=tiny.tokenizer()):
        assert_same(generate(net, inputs), stock)
    with defend(net, tokenizer=tiny.tokenizer()):
        tiny.assert_differs(generate(net, inputs).logits[0], stock.logits[0])


def test_threads_keep_their_own_choices():
    def call(seed):
        with row_seeds([seed]):
            return generate(net, tiny.batch(15 + seed % 2))

    with defend(net := language_model("llama"), tokenizer=tiny.tokenizer()), ThreadPoolExecutor(4) as threads:
        for together, alone in zip(list(threads.map(call, range(8))), map(call, range(8)), strict=True):
            assert_same(together, alone)


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_a_reused_cache_is_right_or_refused(kind):
    def go_on(output, *more):
        ids = torch.cat([output.sequences, torch.tensor([more], dtype=torch.long)], 1)
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        return generate(net, inputs, past_key_values=copy.deepcopy(output.past_key_values))

    net, inputs = language_model(kind), tiny.batch(20)
    undefended = generate(net, inputs)
    with defend(net, FIXED, tokenizer=tiny.tokenizer()):
        begun, whole = generate(net, inputs), generate(net, inputs, max_new_tokens=10, min_new_tokens=10)
        tiny.assert_close(torch.stack(go_on(begun).logits), torch.stack(whole.logits[5:]))
        with pytest.raises(UnsupportedModelError, match="would go undefended"):
            go_on(begun, 9, 10)
        with pytest.raises(UnsupportedModelError, match="no prompt that this defence"):
            go_on(undefended)
        with pytest.raises(ValueError, match=r"static cache|use_cache=False"):
            generate(net, inputs, cache_implementation="static")
    with defend(net, tokenizer=tiny.tokenizer()), pytest.raises(UnsupportedModelError, match="no prompt that this"):
        go_on(begun)
