"""A shipped adapter is the victim itself: it is never trained again, and its records count on any machine."""

import shutil
from dataclasses import replace

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from dynattn_lite.lab import BadNets, Data, Lab, Predict, Profile, load_victim
from dynattn_lite.lab.runner import lineage
from dynattn_lite.lab.runner.ledger import Ledger
from dynattn_lite.lab.studies.profiles import SHIPPED
from dynattn_lite.lab.support import paths
from dynattn_lite.lab.support.keys import fingerprint
from dynattn_lite.lab.victims import shipped, store
from dynattn_lite.lab.victims.train import train

WEIGHTS = paths.bundled("data", "weights")


@pytest.fixture
def own_weights(tmp_path, monkeypatch):
    """An empty data/weights, and an empty cache."""
    real = paths.bundled

    def bundled(*parts):
        return tmp_path.joinpath(*parts[1:]) if parts[:2] == ("data", "weights") else real(*parts)

    monkeypatch.setattr(paths, "bundled", bundled)
    monkeypatch.setenv("DYNATTN_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def lora(victim, own_weights):
    return replace(victim, tuning="lora", epochs=1, train_texts=48, learning_rate=0.02)


def logits(model, tokenizer):
    return model.cpu()(**tokenizer(["a good film", "dull"], padding=True, return_tensors="pt")).logits


@pytest.mark.parametrize("tuning", ["lora", "prefix", "prompt"])
def test_a_shipped_victim_answers_as_the_trained_one_did_and_is_not_trained(lora, tuning, monkeypatch):
    victim = replace(lora, tuning=tuning)
    expected = logits(*train(victim))
    assert not torch.allclose(expected, logits(*train(replace(victim, learning_rate=0.0))), atol=1e-3)

    shipped.ship(victim)
    monkeypatch.setattr(store, "train", None)
    torch.testing.assert_close(logits(*load_victim(victim)), expected)


def test_lora_is_merged_into_a_gpt2_whose_weights_are_transposed(lora, small_bert, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        small_bert, model_input_names=["input_ids", "attention_mask"]
    )
    config = transformers.GPT2Config(vocab_size=len(tokenizer), n_embd=32, n_layer=2, n_head=2, n_positions=128)
    transformers.GPT2Model(config).save_pretrained(tmp_path / "gpt")
    tokenizer.save_pretrained(tmp_path / "gpt")
    victim = replace(lora, model=tmp_path / "gpt")

    merged, tokenizer = load_victim(victim)
    assert type(merged) is transformers.GPT2ForSequenceClassification
    torch.testing.assert_close(logits(merged, tokenizer), logits(*train(victim)))


def test_a_re_run_on_a_new_machine_reads_old_records_and_adds_to_them(lora, sample, tmp_path, monkeypatch):
    file = shipped.ship(lora)
    old = Lab(tmp_path / "out", precision="float32").run(Predict(lora, sample, n=4))

    monkeypatch.setenv("DYNATTN_CACHE_DIR", str(tmp_path / "new cache"))
    monkeypatch.setattr(store, "train", None)
    lab = Lab(tmp_path / "out", precision="float32", ledger=Ledger(retrain=True))
    assert lab.run(Predict(lora, sample, n=4)).equals(old)
    assert not (tmp_path / "new cache" / "victims").exists()

    more = lab.run(Predict(lora, sample, n=8))
    assert more.head(4).equals(old)
    assert more.attrs["made_by"][lineage.weights_name(lora)] == fingerprint(file)


def test_an_adapter_is_refused_on_other_weights_than_it_was_trained_on(lora, monkeypatch):
    shipped.ship(lora)
    load_classifier = shipped.load_classifier

    def with_one_weight_changed(*arguments):
        model, tokenizer = load_classifier(*arguments)
        model.bert.encoder.layer[1].output.dense.weight.data[3, 5] += 1e-6
        return model, tokenizer

    monkeypatch.setattr(shipped, "load_classifier", with_one_weight_changed)
    with pytest.raises(ValueError, match="trained on other weights"):
        load_victim(lora)


def test_an_adapter_that_lacks_a_weight_is_refused(lora):
    file = shipped.ship(lora)
    adapter = load_file(file)
    adapter.popitem()
    save_file({name: each.clone() for name, each in adapter.items()}, file.with_suffix(".new"), shipped._metadata(file))
    shutil.move(file.with_suffix(".new"), file)
    with pytest.raises(ValueError, match="other names"):
        load_victim(lora)


def test_other_training_texts_under_the_same_name_train_a_new_victim(lora, monkeypatch):
    shipped.ship(lora)
    assert not shipped.needs_training(lora)
    monkeypatch.setattr(Data, "fingerprint", lambda _: "other texts")
    assert shipped.needs_training(lora)


def test_what_cannot_be_shipped(lora):
    with pytest.raises(ValueError, match="never shipped"):
        shipped.ship(replace(lora, backdoor=BadNets()))
    with pytest.raises(ValueError, match="no adapter"):
        shipped.ship(replace(lora, tuning="fine"))
    shipped.ship(lora)
    with pytest.raises(FileExistsError):
        shipped.ship(lora)


def test_each_published_record_of_a_shipped_victim_names_its_adapter(published):
    book = Profile.named("book")
    adapters = {kind: shipped.find(book.victim("amazon", kind)) for kind in SHIPPED}
    assert set(WEIGHTS.iterdir()) == set(filter(None, adapters.values()))
    assert sum(file.stat().st_size for file in WEIGHTS.iterdir()) <= 12e6

    for kind, victim in SHIPPED.items():
        named = set()
        for file, lines in published.items():
            if file.startswith(f"{victim.name}/"):
                named.add(lines[0]["made_by"][lineage.weights_name(victim)])
        if adapters[kind]:
            assert named == {fingerprint(adapters[kind])}
        else:
            assert not named


def test_a_shipped_kind_takes_no_other_model():
    with pytest.raises(ValueError, match="a model of its own"):
        Profile.named("book").trained("amazon", "bert-large", "my/model")
