"""A graph would freeze one call, so only torch.compile may capture a defended model."""

import io
from contextlib import suppress

import pytest
import tiny
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

from dynattn_lite import DefensiveDropout, KnownWords, ProTransformer, UnsupportedModelError, defend, record_attention
from dynattn_lite.defences import dropout_masks

pytestmark = pytest.mark.filterwarnings("ignore")  # the tracers' own
DEFENCES = tiny.DEFENCES | {"known": (KnownWords([f"w{i}" for i in range(60)]),), "robust": (ProTransformer(),)}


class Logits(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = tiny.model(num_hidden_layers=1)

    def forward(self, ids):
        return self.net(input_ids=ids).logits


def in_fake_mode(net, ids):
    with FakeTensorMode(allow_non_fake_inputs=True):
        net(ids)


TRACERS = {
    "export": lambda net, ids: torch.export.export(net, (ids,), strict=False),
    "jit": lambda net, ids: torch.jit.trace(net, ids, check_trace=False),
    "onnx": lambda net, ids: torch.onnx.export(net, (ids,), io.BytesIO(), dynamo=False),
    "make_fx": lambda net, ids: make_fx(net)(ids),
    "make_fx before dispatch": lambda net, ids: make_fx(net, pre_dispatch=True)(ids),
    "fake mode": in_fake_mode,
    "fake input": lambda net, ids: net(FakeTensorMode(allow_non_fake_inputs=True).from_tensor(ids)),
    "meta": lambda net, ids: net.to("meta")(ids.to("meta")),
}


@pytest.fixture
def ids():
    return tiny.batch(30, 30)["input_ids"]


@pytest.fixture
def other_models_are_unharmed(ids):
    def answer():
        with defend(net := Logits(), DefensiveDropout(0.2), seed=0):
            return net(ids)

    expected = answer()
    dropout_masks.mask_table.cache_clear()
    yield
    found = answer()
    assert type(found) is torch.Tensor
    assert found.tolist() == expected.tolist()


@pytest.mark.parametrize("defences", DEFENCES.values(), ids=DEFENCES)
@pytest.mark.parametrize("trace", TRACERS.values(), ids=TRACERS)
def test_tracing_is_refused(trace, defences, ids, other_models_are_unharmed):
    with (
        defend(net := Logits(), *defences, tokenizer=tiny.tokenizer()),
        pytest.raises(UnsupportedModelError, match="cannot be exported"),
    ):
        trace(net, ids)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("part", ["net", "net.bert"])
def test_an_export_says_why_it_fails(part, strict, ids, other_models_are_unharmed):
    with defend(net := Logits(), DefensiveDropout(0.2)), pytest.raises(Exception, match="cannot be exported"):
        torch.export.export(net.get_submodule(part), (ids,), strict=strict)


def test_a_recording_and_a_head_alone_are_refused_too(ids):
    with record_attention(net := Logits()), pytest.raises(UnsupportedModelError, match="cannot be exported"):
        TRACERS["export"](net, ids)
    with defend(net, DefensiveDropout(0.2)):
        net(ids)
        with pytest.raises(UnsupportedModelError, match="cannot be exported"):
            TRACERS["export"](net.net.dropout, torch.ones(2, 32))


@pytest.mark.parametrize(
    "transform", [torch.func.functionalize, lambda net: torch.func.vmap(net, randomness="different")]
)
def test_torch_func_leaves_nothing_in_the_cache(transform, ids, other_models_are_unharmed):
    with defend(net := Logits(), DefensiveDropout(0.2)), suppress(RuntimeError):  # not every model can be transformed
        transform(lambda each: net(each.view(-1, 32)))(ids)


def test_a_model_exports_again_once_the_defence_is_off(ids):
    with defend(net := Logits(), DefensiveDropout()):
        net(ids)
    tiny.assert_close(TRACERS["export"](net, ids).module()(ids), net(ids))


def test_a_compiled_model_draws_as_a_plain_one_does(ids):
    torch.compiler.reset()
    net = Logits()
    compiled, found = torch.compile(net, backend="eager"), []
    with torch.no_grad():
        stock = compiled(ids)
        for run in (net, compiled):
            with defend(net, *DEFENCES["fusion"], *DEFENCES["known"], tokenizer=tiny.tokenizer(), seed=0):
                found.append(torch.stack([run(ids) for _ in range(3)]))
        tiny.assert_close(compiled(ids), stock)
    tiny.assert_close(*found)
    tiny.assert_differs(found[1][0], stock)
    tiny.assert_differs(found[1][1], found[1][2])


@pytest.mark.parametrize(
    ("kind", "name", "interrupted"),
    [("bert", "fusion", False), ("llama", "attention", False), ("bert", "fusion", True)],
)
def test_all_layers_compile_into_one_graph_and_another_librarys_break_does_no_harm(kind, name, interrupted):
    torch.compiler.reset()
    net, inputs, maps_in_graph, found = tiny.model(kind, num_hidden_layers=2), tiny.batch(20, 9), [], []
    if interrupted:
        net.bert.encoder.layer[0].attention.self.key.register_forward_hook(lambda *_: torch._dynamo.graph_break())

    def backend(graph, _examples):
        maps_in_graph.append(sum("softmax" in str(node.target) for node in graph.graph.nodes))
        return graph.forward

    for run in (net, torch.compile(net, backend=backend)):
        with defend(net, *DEFENCES[name], tokenizer=tiny.tokenizer(), seed=0):
            found.append(torch.stack([tiny.logits(run, inputs) for _ in range(3)]))
    tiny.assert_close(*found)
    tiny.assert_differs(found[1][1], found[1][2])
    assert interrupted or [count for count in maps_in_graph if count] == [2]
