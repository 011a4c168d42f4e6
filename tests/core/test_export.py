"""The exported graph, run by ONNX Runtime, against `defend` in PyTorch."""

import json
from dataclasses import dataclass

import numpy as np
import onnxruntime
import peft
import pytest
import tiny
import torch
import transformers

from dynattn_lite import (
    DefensiveDropout,
    DynamicAttention,
    ProTransformer,
    UnsupportedModelError,
    defend,
    export,
    is_defended,
    record_attention,
)
from dynattn_lite.exporting import folder, graph

ENCODERS = ["bert", "roberta", "distilbert", "electra", "albert", "deberta-v2", "modernbert"]
FIXED = DynamicAttention(0.3, m=(0.3, 0.3))


def run(session, batch, output="logits"):
    return torch.from_numpy(session.run([output], {name: value.numpy() for name, value in batch.items()})[0])


def small(kind="bert", **settings):
    """One layer fewer to trace."""
    return tiny.model(kind, **{"n_layers" if kind == "distilbert" else "num_hidden_layers": 2}, **settings)


@pytest.mark.parametrize("kind", ENCODERS)
def test_each_family_gives_defends_logits_on_other_shapes_than_it_was_traced_with(kind, tmp_path):
    model = small(kind)
    with defend(model, FIXED, tokenizer=tiny.tokenizer()):
        session = onnxruntime.InferenceSession(export(model, tiny.tokenizer(), tmp_path))
        assert is_defended(model)
        for batch in (tiny.batch(90, 7, 1), tiny.batch(12)):
            tiny.assert_close(run(session, batch), tiny.logits(model, batch))
    tiny.assert_differs(run(session, batch), tiny.logits(model, batch))
    assert [each.name for each in session.get_inputs()] == ["input_ids", "attention_mask"]
    assert [each.name for each in session.get_outputs()] == ["logits"]


def test_a_lora_adapter_on_pairs_with_every_option_of_the_setting(tmp_path):
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tiny.tokenizer().backend_tokenizer,
        model_input_names=["input_ids", "token_type_ids", "attention_mask"],
        **tiny.tokenizer().special_tokens_map,
    )
    lora = peft.LoraConfig(task_type="SEQ_CLS", init_lora_weights=False)
    model = peft.get_peft_model(small(), lora).eval()
    batch = tokenizer([tiny.text(20), tiny.text(5)], [tiny.text(30, 1)] * 2, padding=True, return_tensors="pt")
    batch["token_type_ids"][:, 10:] = 1
    with defend(model, DynamicAttention(0.2, m=(0.5, 0.5), keep=0.1, cap=9, layers=[0]), tokenizer=tokenizer):
        session = onnxruntime.InferenceSession(export(model, tokenizer, tmp_path))
        tiny.assert_close(run(session, batch), tiny.logits(model, batch))
    assert transformers.AutoTokenizer.from_pretrained(tmp_path).backend_tokenizer.truncation is None
    assert json.loads((tmp_path / "config.json").read_text())["model_type"] == "bert"
    assert b"site-packages" not in (tmp_path / "model.onnx").read_bytes()


def test_m_is_uniform_for_each_text_layer_and_call_and_the_choice_is_pytorchs(tmp_path):
    model, batch = small(), dict(tiny.batch(*[20] * 300))
    with defend(model, tokenizer=tiny.tokenizer()):
        file = folder.write(model, tiny.tokenizer(), tmp_path, int8=False, adjustable=True)
    onnxruntime.set_seed(0)
    session = onnxruntime.InferenceSession(file)

    inputs = batch | graph.settings_as_inputs(DynamicAttention(0.5, m=(0.1, 0.25)), None)
    m = torch.cat([run(session, inputs, "chosen").sum(-1) for _ in range(2)])  # [calls and layers, texts]
    assert m.unique().tolist() == [2, 3, 4, 5]
    assert (m.flatten().bincount()[2:] / m.numel() - 0.25).abs().max() < 0.05
    assert (m.float().corrcoef() - torch.eye(4)).abs().max() < 0.2

    inputs = batch | graph.settings_as_inputs(FIXED, None)
    with defend(model, FIXED, tokenizer=tiny.tokenizer()), record_attention(model) as recording:
        tiny.logits(model, batch)
    tiny.assert_close(run(session, inputs, "scores")[0], recording.scores[0])
    assert (run(session, inputs, "chosen") == torch.stack(recording.chosen)).float().mean() > 0.999


@pytest.mark.parametrize("backend", ["sdpa", "eager"])
def test_dropout_spreads_the_logits_as_training_does(backend, tmp_path):
    rates = dict.fromkeys(("hidden_dropout_prob", "attention_probs_dropout_prob"), 0.2)
    model = small(backend=backend, **rates)
    batch = tiny.tokenizer()([tiny.text(10)] * 3000, return_tensors="pt")
    with defend(model, DefensiveDropout(0.2)):
        exported = run(onnxruntime.InferenceSession(export(model, tiny.tokenizer(), tmp_path)), batch)
    training = tiny.logits(model.train(), batch)
    torch.testing.assert_close(exported.mean(0), training.mean(0), atol=0.15 * float(training.std(0).max()), rtol=0)
    torch.testing.assert_close(exported.std(0), training.std(0), atol=0, rtol=0.08)


def test_int8_keeps_its_draws_and_a_seed_keeps_two_sessions_apart(tmp_path):
    model, batch = small(), tiny.batch(*[40] * 8)
    with defend(model, tokenizer=tiny.tokenizer()):
        file = export(model, tiny.tokenizer(), tmp_path, int8=True)
        expected = tiny.logits(model, batch)

    def first_answer(seed):
        onnxruntime.set_seed(seed)
        return run(onnxruntime.InferenceSession(file), batch)

    assert torch.equal(first_answer(1), first_answer(1))
    assert not torch.equal(first_answer(1), first_answer(2))
    assert np.corrcoef(first_answer(1).flatten(), expected.flatten())[0, 1] > 0.8


def test_a_plain_model_in_half_precision_exports_in_float32(tmp_path):
    model, batch = small().to(torch.bfloat16), tiny.batch(9, 4)
    session = onnxruntime.InferenceSession(export(model, tiny.tokenizer(), tmp_path))
    assert model.dtype == torch.bfloat16
    tiny.assert_close(run(session, batch), tiny.logits(model.float(), batch))


@pytest.mark.parametrize(
    ("owner", "name", "fault", "message"),
    [
        (graph._Weakener, "__init__", "skips a layer", "does not give PyTorch's logits"),
        (torch, "rand_like", "draws nothing", "draws are frozen"),
    ],
)
def test_a_faulty_graph_is_not_written(owner, name, fault, message, tmp_path, monkeypatch):
    real = getattr(owner, name)

    def skip_a_layer(self, *args, **options):
        real(self, *args, **options)
        self.defended_layers = {1}

    monkeypatch.setattr(owner, name, skip_a_layer if fault == "skips a layer" else torch.zeros_like)
    model = small()
    with defend(model, tokenizer=tiny.tokenizer()), pytest.raises(UnsupportedModelError, match=message):
        export(model, tiny.tokenizer(), tmp_path)
    assert not list(tmp_path.iterdir())


@dataclass(frozen=True)
class OwnRanker(DynamicAttention):
    pass


@pytest.mark.parametrize(
    ("kind", "defence"),
    [
        ("gpt2", FIXED),
        ("t5", FIXED),
        ("bert", ProTransformer()),
        ("bert", OwnRanker()),
        ("bert", DynamicAttention(ranking="released")),
    ],
)
def test_the_rest_is_refused_in_one_line(kind, defence, tmp_path):
    model = tiny.model(kind)
    with defend(model, defence, tokenizer=tiny.tokenizer()), pytest.raises(UnsupportedModelError) as error:
        export(model, tiny.tokenizer(), tmp_path / "out")
    assert "cannot be exported" in str(error.value) and "\n" not in str(error.value)
    assert not (tmp_path / "out").exists()


def test_a_saved_model_is_not_overwritten(tmp_path):
    model = small()
    model.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="holds a saved model"):
        export(model, tiny.tokenizer(), tmp_path)
