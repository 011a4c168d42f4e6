import pytest
import tiny
import torch

from dynattn_lite import DynamicAttention, defend, record_attention, replace_attention


@pytest.mark.parametrize("kind", tiny.CONFIGS)
def test_recorded_maps_are_those_of_eager_attention(kind):
    net, eager, inputs = tiny.model(kind), tiny.model(kind, backend="eager"), tiny.batch(14)
    stock = tiny.logits(net, inputs)
    with record_attention(net, tokenizer=tiny.tokenizer()) as seen:
        tiny.assert_close(tiny.logits(net, inputs), stock)
    stack = eager.get_encoder() if kind in tiny.GENERATORS else eager
    expected = stack(**inputs, output_attentions=True).attentions
    assert len(expected) == tiny.LAYERS
    for maps, scores, theirs in zip(seen.maps, seen.scores, expected, strict=True):
        tiny.assert_close(maps, theirs)
        tiny.assert_close(scores, theirs.sum((1, 2)))
    assert seen.candidates[0].tolist() == [[False, *[True] * 14, False]]
    assert not any(layer.any() for layer in seen.chosen)


@pytest.mark.parametrize("kind", tiny.CONFIGS)
def test_replacement(kind):
    net, own = tiny.model(kind), tiny.batch(14)
    other = tiny.tokenizer()(tiny.text(14, seed=5), return_tensors="pt")
    with record_attention(net) as seen:
        stock = tiny.logits(net, own)
    with replace_attention(net, seen.maps):
        tiny.assert_close(tiny.logits(net, own), stock)
        transplanted = tiny.logits(net, other)
    tiny.assert_differs(transplanted, tiny.logits(net, other))


@pytest.mark.parametrize("backend", ["sdpa", "eager"])
def test_an_identity_map_hands_each_token_its_own_value(backend):
    net, seen = tiny.model(backend=backend), {}
    attention = net.bert.encoder.layer[-1].attention.self
    attention.value.register_forward_hook(lambda _m, _i, output: seen.update(value=output))
    attention.register_forward_hook(lambda _m, _i, output: seen.update(mixed=output[0]))
    with replace_attention(net, {-1: torch.eye(16).expand(1, 4, 16, 16)}):
        tiny.logits(net, tiny.batch(14, 14))
    tiny.assert_close(seen["mixed"], seen["value"])


def test_a_defence_ranks_the_replaced_map():
    net, maps = tiny.model(), torch.zeros(1, 4, 12, 12)
    maps[..., 7] = 1
    with (
        record_attention(net) as seen,
        defend(net, DynamicAttention(m=(0.1, 0.1)), tokenizer=tiny.tokenizer()),
        replace_attention(net, [maps] * tiny.LAYERS),
    ):
        tiny.logits(net, tiny.batch(10))
    assert [layer[0].nonzero().item() for layer in seen.chosen] == [7] * tiny.LAYERS


@pytest.mark.parametrize(
    ("maps", "cause"),
    [
        ([torch.ones(1, 4, 16, 16)], "1 maps for 3 layers"),
        ({7: torch.ones(1, 4, 16, 16)}, "no layer 7"),
        ({0: torch.ones(16, 16)}, "tensor"),
        ({0: torch.ones(1, 4, 9, 9)}, "same number of tokens"),
    ],
)
def test_maps_that_do_not_fit_are_refused(maps, cause):
    net = tiny.model()
    with pytest.raises(ValueError, match=cause), replace_attention(net, maps):
        tiny.logits(net, tiny.batch(14))
