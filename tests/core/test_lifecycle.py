"""Putting a defence on, taking it off, and being refused."""

import functools

import pytest
import tiny
import torch
import transformers

from dynattn_lite import (
    DefensiveDropout,
    DynamicAttention,
    UnsupportedModelError,
    active_defences,
    defend,
    is_defended,
    record_attention,
)
from dynattn_lite.defences.recommended import FOR_CLASSIFIERS, FOR_GENERATORS


def state(net):
    return [(name, sorted(vars(module)), module.training) for name, module in net.named_modules()], net.config.to_dict()


@pytest.mark.parametrize("interruption", [None, RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize("kind", ["bert", "albert", "gpt2", "t5"])
def test_removal_restores_the_model_exactly(kind, interruption):
    net, inputs = tiny.model(kind), tiny.batch(20, 9)
    stock, before = tiny.logits(net, inputs), state(net)
    inside_attention = next(m for name, m in net.named_modules() if name.endswith((".key", ".c_attn", ".k")))

    def interrupt(*_):
        if interruption:
            raise interruption

    try:
        with (
            inside_attention.register_forward_hook(interrupt),
            defend(net, *tiny.DEFENCES["fusion"], tokenizer=tiny.tokenizer()),
            record_attention(net),
        ):
            tiny.logits(net, inputs)
    except (RuntimeError, KeyboardInterrupt) as error:
        assert type(error) is interruption
    assert state(net) == before
    assert not torch.overrides.has_torch_function((stock,))
    assert torch.equal(tiny.logits(net, inputs), stock)


def test_a_defence_that_stays_on_survives_ctrl_c():
    net, inputs = tiny.model(), tiny.batch(20)
    defend(net, DynamicAttention(m=(0.5, 0.5)), tokenizer=tiny.tokenizer())
    expected = tiny.logits(net, inputs)

    def interrupt(*_):
        raise KeyboardInterrupt

    with (
        net.bert.encoder.layer[1].attention.self.key.register_forward_hook(interrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        tiny.logits(net, inputs)
    assert torch.equal(tiny.logits(net, inputs), expected)


def test_another_librarys_forward_is_kept():
    net, calls = tiny.model(), []
    original = net.bert.forward

    @functools.wraps(original)
    def theirs(*args, **kwargs):
        calls.append(1)
        return original(*args, **kwargs)

    net.bert.forward = theirs
    with defend(net, DynamicAttention(), tokenizer=tiny.tokenizer()) as handle:
        tiny.logits(net, tiny.batch(20))
    handle.remove()
    assert calls == [1]
    assert net.bert.forward is theirs


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"beta": 1.1}, "beta"),
        ({"beta": -0.1}, "beta"),
        ({"beta": float("nan")}, "beta"),
        ({"m": (0.3, 0.2)}, "lower bound"),
        ({"m": (3, 7)}, "m must be a number from 0 to 1"),
        ({"m": 0.2}, "pair"),
        ({"m": "(0.1, 0.2)"}, "pair"),
        ({"m": (0, 0)}, "no token"),
        ({"keep": 0.15}, "keep"),
        ({"layers": []}, "layers"),
        ({"layers": 3}, "layers"),
        ({"cap": 0}, "cap"),
        ({"cap": (9, 5)}, "cap"),
        ({"ranking": "code"}, "ranking"),
    ],
)
def test_bad_settings(settings, cause):
    with pytest.raises(ValueError, match=cause):
        DynamicAttention(**settings)


@pytest.mark.parametrize("rate", [1, -0.1, "0.1"])
def test_bad_rate(rate):
    with pytest.raises(ValueError, match="rate"):
        DefensiveDropout(rate)


@pytest.mark.parametrize(
    ("defences", "options", "error", "cause"),
    [
        ((), {"tokenizer": None}, ValueError, "needs tokenizer"),
        ((DynamicAttention,), {}, TypeError, "needs DynamicAttention"),
        ((DynamicAttention(), DynamicAttention()), {}, ValueError, "one DynamicAttention"),
        ((DynamicAttention(),), {"tokenizer": None}, ValueError, "needs tokenizer"),
        ((DynamicAttention(),), {"tokenizer": "bert"}, TypeError, "tokenizer"),
        ((DynamicAttention(),), {"seed": 0.5}, TypeError, "seed"),
        ((DynamicAttention(layers=[3]),), {}, ValueError, "no layer 3"),
        ((DynamicAttention(decoder=True),), {}, ValueError, "encoder-decoder"),
    ],
)
def test_a_refused_defence_leaves_no_trace(defences, options, error, cause):
    net = tiny.model()
    before = state(net)
    with pytest.raises(error, match=cause):
        defend(net, *defences, **{"tokenizer": tiny.tokenizer()} | options)
    assert state(net) == before


def test_a_model_is_defended_once():
    net = tiny.model()
    with defend(net, DefensiveDropout()):
        for part in (net, net.bert):
            with pytest.raises(ValueError, match="already defended"):
                defend(part, DynamicAttention(), tokenizer=tiny.tokenizer())
    defend(net, DynamicAttention(), tokenizer=tiny.tokenizer())


def test_models_without_text_attention_are_refused():
    vision = transformers.ViTModel(transformers.ViTConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=1))
    for net, cause in [(torch.nn.Linear(2, 2), "no Hugging Face attention"), (vision, "only text models")]:
        with pytest.raises(UnsupportedModelError, match=cause):
            defend(net, DynamicAttention(), tokenizer=tiny.tokenizer())


def test_a_hidden_backend_is_refused():
    net = tiny.model("llama")
    net.config._attn_implementation = "flash_attention_2"
    with pytest.raises(UnsupportedModelError, match="flash_attention_2"):
        defend(net, DynamicAttention(), tokenizer=tiny.tokenizer())


def test_a_backend_switched_in_later_is_refused():
    transformers.AttentionInterface.register("blind", lambda _module, query, *_, **__: (query.transpose(1, 2), None))
    net = tiny.model("llama")
    with defend(net, DynamicAttention(), tokenizer=tiny.tokenizer()):
        net.config._attn_implementation = "blind"
        with pytest.raises(UnsupportedModelError, match="0 attention maps"):
            tiny.logits(net, tiny.batch(20))


def test_banded_attention_is_refused():
    net = tiny.model("longformer", attention_window=4)
    with (
        defend(net, DynamicAttention(), tokenizer=tiny.tokenizer()),
        pytest.raises(UnsupportedModelError, match="shape"),
    ):
        tiny.logits(net, tiny.batch(22))


def test_gradient_checkpointing_is_refused():
    net = tiny.model().train()
    net.gradient_checkpointing_enable()
    with (
        defend(net, DynamicAttention(), tokenizer=tiny.tokenizer()),
        pytest.raises(UnsupportedModelError, match="checkpoint"),
    ):
        net(**tiny.batch(20)).logits.sum().backward()


@pytest.mark.parametrize(
    ("kind", "auto", "writes"),
    [
        ("bert", None, False),
        ("bert", transformers.AutoModel, False),
        ("bert", transformers.AutoModelForMaskedLM, False),
        ("gpt2", None, False),
        ("gpt2", transformers.AutoModelForCausalLM, True),
        ("t5", None, True),
    ],
)
def test_the_default_suits_the_kind_of_model(kind, auto, writes):
    net, inputs, found = tiny.model(kind, auto), tiny.batch(30, 12), []
    inputs |= {"decoder_input_ids": inputs["input_ids"]} if kind == "t5" else {}
    for defences in [(), (FOR_GENERATORS if writes else FOR_CLASSIFIERS,)]:
        with defend(net, *defences, tokenizer=tiny.tokenizer(), seed=0):
            assert active_defences(net) == (FOR_GENERATORS if writes else FOR_CLASSIFIERS,)
            found.append(net(**inputs)[0])
    assert not is_defended(net)
    assert torch.equal(*found)
    tiny.assert_differs(found[0], net(**inputs)[0])


def test_the_setting_for_classifiers_is_refused_on_a_language_model():
    with pytest.raises(ValueError, match=r"gibberish. Call defend\(model, tokenizer=tokenizer\)"):
        defend(tiny.model("llama", transformers.AutoModelForCausalLM), DynamicAttention(), tokenizer=tiny.tokenizer())
