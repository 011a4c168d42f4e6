"""Pairs of texts, single logits and multi-label models, in the lab and in the audit. The stock model is the oracle."""

import pickle

import pandas as pd
import peft
import pytest
import torch
import transformers
from test_audit import pasted

from dynattn_lite import DynamicAttention
from dynattn_lite.lab import (
    Attack,
    Data,
    Predict,
    Recipe,
    Replay,
    TextAttackWrapper,
    Victim,
    apply_edits,
    audit,
    compare,
    one_output,
    serve,
)
from dynattn_lite.lab.experiments import Noisy, PredictByRules

NLI = ["entailment", "neutral", "contradiction"]


@pytest.fixture
def saved(small_bert, tmp_path):
    def saved(names, kind=transformers.BertConfig, **more):
        tokenizer, base = (
            each.from_pretrained(small_bert) for each in (transformers.AutoTokenizer, transformers.AutoConfig)
        )
        sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.5}
        config = kind(
            vocab_size=base.vocab_size, id2label=dict(enumerate(names)), intermediate_size=16, **sizes, **more
        )
        torch.manual_seed(0)
        model = transformers.AutoModelForSequenceClassification.from_config(config).eval()
        for each in (model, tokenizer):
            each.save_pretrained(tmp_path / "model")
        return tmp_path / "model", lambda *texts: model(**tokenizer(*texts, return_tensors="pt")).logits[0].detach()

    return saved


@pytest.fixture
def texts(sample):
    return [text for text, _ in sample.texts(9)]


def file_of(folder, **columns):
    pd.DataFrame(columns).to_csv(folder / "a.csv", index=False)
    return folder / "a.csv"


@pytest.fixture
def pairs(saved, texts, tmp_path):
    """Each second text comes with two first ones, under the label that the model gives the pair."""
    folder, logits = saved(NLI)
    firsts, seconds = texts[:2] * 4, [text for text in texts[2:6] for _ in range(2)]
    labels = [int(logits(*pair).argmax()) for pair in zip(firsts, seconds, strict=True)]
    return folder, logits, file_of(tmp_path, a=firsts, b=seconds, label=labels)


@pytest.mark.parametrize("recipe", ["pwws", Recipe("greedy", max_queries=40)])
def test_the_model_reads_both_texts_and_the_attack_edits_the_second(pairs, lab, recipe):
    folder, logits, file = pairs
    victim = Victim(folder)
    data = Data.from_file(file, NLI, pair_columns="a,b")
    attack = Attack(victim, data, recipe, n=8)
    found = lab.run({"clean": Predict(victim, data, n=8), "attack": attack, "replay": Replay(attack)})
    assert found["clean"]["text"].nunique() == 8
    assert (found["attack"]["outcome"] == "success").any()
    for index, row in enumerate(pickle.loads(pickle.dumps(data.texts()))):
        for name, second in (("clean", row.text), ("replay", apply_edits(row.text, found["attack"]["edits"][index]))):
            expected = logits(row.first, second).softmax(-1)[row.label].item()
            assert found[name]["p_true"][index][0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.filterwarnings("ignore::dynattn_lite.lab.InvalidEvaluationWarning")
def test_whatever_cannot_take_pairs_says_so(pairs, lab):
    victim, data = (
        Victim(pairs[0]),
        Data.from_file(pairs[2], NLI, pair_columns="a,b"),
    )
    assert (
        compare(lab, victim, data, {"mine": DynamicAttention()}, [Recipe("greedy", max_queries=40)], 2)
        .one("ACC under attack")
        .n
        == 2
    )
    for refused in (
        lambda: PredictByRules(victim, data, n=2),
        lambda: Noisy(victim, data, n=2, share=0.1, distances=(1.0,)),
        lambda: Attack(victim, data, "a2t", n=2),
        lambda: Victim(pairs[0], data),
    ):
        with pytest.raises(ValueError, match="pair"):
            refused()


def test_pairs_are_audited(pairs, tmp_path):
    summary = audit(pairs[0], pairs[2], pair_columns="a,b", n=4, out=tmp_path / "out")
    assert (summary["data"]["rows"], summary["data"]["pairs"], summary["defences"]["none"]["accuracy"]) == (8, True, 1)
    found, given = pd.read_csv(tmp_path / "out/adversarial.csv"), pd.read_csv(pairs[2])
    assert len(found) == len(found.merge(given, left_on=["first_text", "original"], right_on=["a", "b"])) > 0


@pytest.mark.parametrize(
    ("names", "column", "more"),
    [(["LABEL_0"], "label", {}), (["rude", "toxic", "spam"], "toxic", {"problem_type": "multi_label_classification"})],
)
def test_one_output_is_two_classes_by_its_sign(saved, texts, tmp_path, lab, monkeypatch, names, column, more):
    monkeypatch.chdir(tmp_path)
    folder, logits = saved(names, **more)
    file = file_of(tmp_path, text=texts, **{column: [index % 2 for index in range(len(texts))]})
    victim = Victim(one_output(folder, column) if more else folder)
    experiment = Predict(victim, Data.from_file(file, label_column=column), n=len(texts))
    yes = {text: float(logits(text)[len(names) // 2].sigmoid()) for text in texts}
    expected = [yes[text] if label else 1 - yes[text] for text, label in experiment.data.texts()]
    assert lab.run(experiment)["p_true"].str[0].tolist() == pytest.approx(expected, abs=1e-3)
    summary = audit(folder, file, label_column=column, n=2)
    assert summary["defences"]["none"]["accuracy"] == pytest.approx(sum(p > 0.5 for p in expected) / len(texts))
    assert pasted(folder, file, label_column=column)["model"].config.num_labels == len(names)


def test_a_multi_label_model_is_never_read_as_one_choice(saved, texts, tmp_path, lab, sample):
    folder, _ = saved(["rude", "toxic"], problem_type="multi_label_classification")
    with pytest.raises(ValueError, match=r"multi-label.*one_output"):
        lab.run(Predict(Victim(folder), sample, n=2))
    with pytest.raises(ValueError, match=r"multi-label.*--label-column.*rude, toxic"):
        audit(folder, file_of(tmp_path, text=texts[:2], label=[0, 1]), dry_run=True)


def test_a_tuned_prompt_with_one_logit_is_two_classes_too(saved, sample, tmp_path, lab):
    folder, _ = saved(["LABEL_0"])
    base, tokenizer = transformers.BertForSequenceClassification, transformers.AutoTokenizer.from_pretrained(folder)
    tuning = peft.PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=2)
    (tuned := peft.get_peft_model(base.from_pretrained(folder), tuning).eval()).save_pretrained(tmp_path / "prompt")
    ((text, label),) = sample.texts(1)
    yes = tuned(**tokenizer(text, return_tensors="pt")).logits.sigmoid().item()
    (found,) = lab.run(Predict(Victim(tmp_path / "prompt"), sample, n=1))["p_true"][0]
    assert found == pytest.approx(yes if label else 1 - yes, abs=1e-3)


def test_xlnet_answers_a_padded_batch_as_it_answers_each_text(saved, texts):
    folder, logits = saved(["no", "yes"], transformers.XLNetConfig, d_model=16, n_head=2, d_inner=16)
    model, tokenizer = (
        transformers.XLNetForSequenceClassification.from_pretrained(folder),
        transformers.AutoTokenizer.from_pretrained(folder),
    )
    answers = serve(model, tokenizer).ask(texts)
    assert torch.allclose(torch.stack(answers), torch.stack(list(map(logits, texts))), atol=1e-3)
    assert len(TextAttackWrapper(model, tokenizer).get_grad(texts[0])["gradient"]) == len(tokenizer(texts[0]).input_ids)
