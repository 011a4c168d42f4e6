"""The lab and `harden` on a CUDA device, real or emulated."""

import copy
from dataclasses import replace

import pytest
import tiny
import torch
import transformers

from dynattn_lite import DefensiveDropout, DynamicAttention
from dynattn_lite.lab import Attack, Data, Lab, Predict, Recipe, Replay, Victim, harden, load_victim, metrics, serve
from dynattn_lite.lab.experiments import Noisy
from dynattn_lite.lab.experiments.base import Case
from dynattn_lite.lab.runner import estimate
from dynattn_lite.lab.support import hardware

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def untimed(monkeypatch):
    """The forecast times a product that would take the emulator many seconds."""
    monkeypatch.setattr(estimate, "operations_per_second", lambda: 1e13)


@pytest.fixture(scope="module")
def victim(small_bert):
    """It is trained on the GPU, in half precision."""
    return Victim(small_bert, Data("sample", max_words=16), epochs=12, learning_rate=5e-3, train_texts=64)


def accuracy(model, tokenizer, rows):
    texts, labels = zip(*rows, strict=True)
    logits = torch.stack(serve(model, tokenizer).ask(texts))
    return (logits.argmax(1) == torch.tensor(labels)).float().mean().item()


def test_a_victim_learns_and_predicts_as_on_a_cpu(victim, sample, tmp_path):
    records = Lab(tmp_path).run(Predict(victim, sample, n=20))
    assert records.attrs["made_by"]["precision"] == hardware.precision() != "float32"
    model, tokenizer = load_victim(victim)
    assert model.device.type == "cuda"
    assert accuracy(model, tokenizer, sample.part("train").texts(64)) > 0.8

    model.cpu()
    for (text, label), p_true in zip(sample.texts(20), records.p_true, strict=True):
        expected = tiny.logits(model, tokenizer(text, return_tensors="pt")).softmax(-1)[0, label]
        assert p_true == pytest.approx([expected.item()], abs=0.03)


@pytest.mark.parametrize("recipe", ["textfooler", "a2t"])  # both run a sentence encoder, and A2T takes gradients
def test_attacks_run_and_their_examples_fool_the_model_again(recipe, victim, sample, lab):
    attack = Attack(victim, sample, Recipe(recipe, lexicon="wordnet"), n=4)
    replay = Replay(attack, successes_only=True)
    records = lab.run({"attack": attack, "replay": replay, "defended": replace(attack, defence=DynamicAttention())})
    assert records["attack"].queries.max() > 2
    if recipe == "textfooler":  # A2T changes too few words to fool this model
        assert metrics.transfer_success(records["replay"]).value == 1
    assert records["defended"].queries.sum() > 4


def test_a_language_model_that_overflows_is_measured_in_float32(sample, tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "precision", lambda: "float16")  # as on a T4
    model = tiny.model("gpt2", transformers.AutoModelForCausalLM, n_layer=1)
    model.transformer.h[0].mlp.c_fc.weight.data *= 1e5
    model.save_pretrained(tmp_path / "model")
    tiny.tokenizer().save_pretrained(tmp_path / "model")
    predict = Predict(Victim(str(tmp_path / "model"), task="w1 w2 w3 "), sample, DefensiveDropout(0.5), n=2)

    expected = Lab(tmp_path / "full", precision="float32").run(predict).bleu.tolist()
    assert Lab(tmp_path / "auto").run(predict).bleu.tolist() == expected != [[1.0], [1.0]]
    with pytest.raises(FloatingPointError):
        Lab(tmp_path / "half", precision="float16").run(predict)


def test_noisy_takes_smaller_batches_and_gives_the_same_records(victim, sample, gpu_memory):
    noisy = Noisy(victim, sample, 0.2, (0, 0.1), DefensiveDropout(0.05), n=3, copies=30)
    service, cases = serve(*load_victim(victim)), [Case(text) for text in sample.texts(3)]
    expected, tokens = noisy.measure(service, cases, None), service.batch_tokens
    gpu_memory(20_000)
    assert noisy.measure(service, cases, None) == expected
    assert service.batch_tokens < tokens
    gpu_memory(100)
    with pytest.raises(torch.OutOfMemoryError):
        noisy.measure(service, cases, None)


def test_harden_trains_on_the_gpu_and_brings_the_model_back(victim, sample):
    model, tokenizer = load_victim(victim)
    before, devices = copy.deepcopy(model.cpu()), set()
    model.classifier.register_forward_hook(lambda _module, _inputs, logits: devices.add(logits.device.type))
    texts, labels = zip(*sample.part("train").texts(48), strict=True)
    harden(model, tokenizer, texts, labels, epochs=1)
    assert devices == {"cuda"}
    assert (model.device.type, model.dtype) == ("cpu", torch.float32)
    assert not torch.equal(model.classifier.weight, before.classifier.weight)
    assert accuracy(model, tokenizer, zip(texts, labels, strict=True)) > 0.8
