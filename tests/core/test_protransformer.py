import math

import pytest
import tiny
import torch

from dynattn_lite import DynamicAttention, ProTransformer, defend
from dynattn_lite.engine import sdpa


def naive_mean(attention, values, gamma, steps, epsilon):
    weights = attention
    for _ in range(steps + 1):
        mean = [
            sum(w * v[d] for w, v in zip(weights, values, strict=True)) / sum(weights) for d in range(len(values[0]))
        ]
        nearness = [max(1 / (math.dist(mean, v) + epsilon) - 1 / gamma, epsilon) for v in values]
        weights = [a * w for a, w in zip(attention, nearness, strict=True)]
    return mean


@pytest.mark.parametrize("settings", [(4.0, 3, 0.01), (6.0, 1, 0.05)])
@pytest.mark.parametrize("backend", ["sdpa", "eager"])
def test_equals_the_equations_written_with_loops(backend, settings):
    net, inputs = tiny.model(backend=backend), tiny.batch(9)

    def by_loops(module, arguments, output):
        q, k, v = (
            part(arguments[0][0]).view(-1, 4, 8).transpose(0, 1) for part in (module.query, module.key, module.value)
        )
        maps = (q @ k.mT / math.sqrt(8)).softmax(-1).tolist()
        means = [[naive_mean(row, v[head].tolist(), *settings) for row in maps[head]] for head in range(4)]
        return torch.tensor(means).transpose(0, 1).reshape(output[0].shape), *output[1:]

    with defend(net, ProTransformer(*settings)):
        actual = tiny.logits(net, inputs)
    tiny.assert_differs(actual, tiny.logits(net, inputs))
    for layer in net.bert.encoder.layer:
        layer.attention.self.register_forward_hook(by_loops)
    tiny.assert_close(actual, tiny.logits(net, inputs))


@pytest.mark.parametrize("kind", tiny.CONFIGS)
def test_neither_the_backend_nor_padding_nor_a_split_map_matters(kind, monkeypatch):
    def logits(backend, inputs):
        net = tiny.model(kind, backend=backend)
        with defend(net, ProTransformer(decoder=kind in tiny.GENERATORS)):
            return tiny.logits(net, inputs)[0]

    alone = logits("eager", tiny.batch(9))
    tiny.assert_differs(alone, tiny.logits(tiny.model(kind), tiny.batch(9))[0])
    monkeypatch.setattr(sdpa, "CPU_BUDGET", 300)
    for backend in (None, "eager"):
        torch.testing.assert_close(logits(backend, tiny.batch(9, 20)), alone, atol=2e-3, rtol=2e-3)


def test_an_outlier_barely_moves_the_mean():
    values, maps = torch.tensor([[0.0], [0.2], [0.4], [9.0]]), torch.full((1, 4), 0.25)
    assert 0 < ProTransformer().mix_values(maps, values) < 0.5 < maps @ values


def test_a_cache_changes_no_generated_token():
    net, inputs = tiny.model("bart"), tiny.batch(12)
    with defend(net, ProTransformer(decoder=True)):
        outputs = [net.generate(**inputs, max_new_tokens=6, use_cache=cache) for cache in (True, False)]
    assert torch.equal(*outputs)


@pytest.mark.parametrize("settings", [{"gamma": 0}, {"steps": 0}, {"epsilon": math.nan}, {"gamma": 0.005}])
def test_a_setting_that_could_not_work_is_refused(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        ProTransformer(**settings)


def test_it_is_not_combined():
    with pytest.raises(ValueError, match="would undo"):
        defend(tiny.model(), ProTransformer(), DynamicAttention(), tokenizer=tiny.tokenizer())
