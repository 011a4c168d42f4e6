"""Every defence, ours or a user's, goes through the same hooks."""

import json
from dataclasses import asdict, dataclass

import pytest
import tiny
import torch

from dynattn_lite import (
    Defence,
    DefensiveDropout,
    DynamicAttention,
    KnownWords,
    ProTransformer,
    defences,
    defend,
    record_attention,
)


@dataclass(frozen=True)
class HalveSome(Defence):
    share: float = 0.5
    layers: tuple[int, ...] | None = None
    draws_at_random = True

    def weigh_keys(self, scores, layer):
        return torch.where(layer.text & (layer.uniform() < self.share), 0.5, 1)


@dataclass(frozen=True)
class Respell(Defence):
    def edit_inputs(self, batch):
        return {"input_ids": batch.inputs["input_ids"].masked_fill(batch.text, 9)}


@dataclass(frozen=True)
class Sharpen(Defence):
    def mix_values(self, maps, values):
        return maps.square() @ values


@dataclass(frozen=True)
class Clip(Defence):
    def at_dropout(self, x, site):
        return x.clamp(-0.5, 0.5)


OURS = [DynamicAttention(0.3, (0.2, 0.5)), DefensiveDropout(), ProTransformer(), KnownWords(tiny.text(60, 1).split())]


def test_all_of_ours_are_listed():
    assert {type(each).__name__ for each in OURS} == {*defences.__all__} - {"Defence", "Ranker"}


@pytest.mark.parametrize("kind", ["bert", "llama"])
@pytest.mark.parametrize("defence", [*OURS, HalveSome(), Respell(), Sharpen(), Clip()], ids=lambda d: type(d).__name__)
def test_what_every_defence_does(defence, kind):
    def answers(net, inputs, defence=defence):
        with defend(net, defence, tokenizer=tiny.tokenizer(), seed=0):
            return [tiny.logits(net, inputs)[0] for _ in range(2)]

    net, alone = tiny.model(kind), tiny.batch(20)
    stock = tiny.logits(net, alone)[0]
    first, second = answers(net, alone)
    tiny.assert_differs(first, stock)
    assert torch.equal(first, second) != defence.draws_at_random
    assert torch.equal(tiny.logits(net, alone)[0], stock)
    assert torch.equal(answers(net, alone, type(defence)(**json.loads(json.dumps(asdict(defence)))))[0], first)
    for other, inputs in [(net, tiny.batch(20, 30, 4)), (tiny.model(kind, backend="eager"), alone)]:
        torch.testing.assert_close(answers(other, inputs)[0], first, atol=2e-3, rtol=2e-3)


def test_factors_scale_the_values_of_the_named_layers():
    net, inputs = tiny.model(), tiny.batch(20, 9)
    with defend(net, HalveSome(layers=(-1,)), tokenizer=tiny.tokenizer()), record_attention(net) as seen:
        actual = tiny.logits(net, inputs)
    assert [bool(each.any()) for each in seen.chosen] == [False, False, True]
    values = net.bert.encoder.layer[-1].attention.self.value
    values.register_forward_hook(lambda _m, _i, output: output * (1 - seen.chosen[-1][..., None] / 2))
    tiny.assert_close(actual, tiny.logits(net, inputs))


def test_a_defence_that_would_do_nothing_or_nonsense_is_refused():
    class OnlyPrepares(Defence):
        def prepare(self, batch):
            return 1

    class Forgets(Defence):
        def weigh_keys(self, scores, layer):
            scores.zero_()

    with pytest.raises(TypeError, match="OnlyPrepares overrides none"):
        defend(tiny.model(), OnlyPrepares())
    with pytest.raises(ValueError, match="both use weigh_keys"):
        defend(tiny.model(), HalveSome(), DynamicAttention(), tokenizer=tiny.tokenizer())
    with defend(net := tiny.model(), Forgets()), pytest.raises(ValueError, match="weigh_keys must return"):
        tiny.logits(net, tiny.batch(9))
