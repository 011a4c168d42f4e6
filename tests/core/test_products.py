"""The oneDNN products against the usual ones. The tests choose them on any CPU that has oneDNN."""

import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st

from dynattn_lite import defend
from dynattn_lite.engine import products

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


def choose_onednn(patch):
    patch.setattr(products, "_avx512_is_left_idle", lambda: True)
    patch.setattr(products, "WORTH_A_CALL", 1)
    patch.setattr(torch, "get_num_threads", lambda: 1)


def onednn_calls(work):
    with torch.profiler.profile() as run:
        work()
    return sum(event.name == "mkldnn::_linear_pointwise" for event in run.events())


@given(st.lists(st.integers(1, 9), min_size=5, max_size=5), st.integers(0, 1000))
def test_a_product_of_strided_heads_matches_float64(sizes, seed):
    texts, heads, rows, inner, columns = sizes
    source = torch.Generator().manual_seed(seed)
    left = torch.randn(texts, rows, heads, inner, generator=source).transpose(1, 2)
    right = torch.randn(texts, inner, heads, columns, generator=source).transpose(1, 2)
    with pytest.MonkeyPatch.context() as patch:
        choose_onednn(patch)
        result = products.product(left, right)
    torch.testing.assert_close(result, (left.double() @ right.double()).float())


@pytest.mark.parametrize("defences", tiny.DEFENCES.values(), ids=tiny.DEFENCES)
@pytest.mark.parametrize("kind", ["bert", "modernbert", "llama"])
def test_a_defended_model_gives_the_same_answers(kind, defences, monkeypatch):
    net, inputs, answers = tiny.model(kind), tiny.batch(20, 13), []

    def ask():
        with defend(net, *defences, tokenizer=tiny.tokenizer(), seed=0):
            answers.append(tiny.logits(net, inputs))

    assert onednn_calls(ask) == 0
    choose_onednn(monkeypatch)
    assert onednn_calls(ask) > 0
    tiny.assert_close(*answers)


def test_gradients_autocast_and_other_shapes_keep_the_usual_product(monkeypatch):
    choose_onednn(monkeypatch)
    left, right = torch.ones(2, 3, 4, 5), torch.ones(2, 3, 5, 6)
    with torch.autocast("cpu", torch.bfloat16):
        assert products.product(left, right).dtype == torch.bfloat16
    for pair in [(left, right[:1]), (left[0], right[0]), (left.double(), right.double())]:
        assert torch.equal(products.product(*pair), torch.matmul(*pair))
    with torch.enable_grad():
        products.product(left, right.requires_grad_()).sum().backward()
    assert torch.equal(right.grad, torch.full_like(right, 4))
