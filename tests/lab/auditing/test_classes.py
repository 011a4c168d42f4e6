"""An audit of a filter whose texts are 12% spam. The stock model is the oracle."""

import json
import random
from collections import Counter
from dataclasses import replace

import datasets
import pandas as pd
import pytest
import toy_filter
import transformers
from test_audit import Page

from dynattn_lite import DynamicAttention
from dynattn_lite.lab import Audit, Lab, audit
from dynattn_lite.lab.auditing import attackers
from dynattn_lite.lab.auditing.inputs import read_inputs
from dynattn_lite.lab.auditing.sample import Sample
from dynattn_lite.lab.auditing.verdict import Verdict
from dynattn_lite.lab.cli import main
from dynattn_lite.lab.data import Text

ROWS = toy_filter.messages(300, spam_share=0.12)


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mail")
    toy_filter.save(folder / "filter")
    toy_filter.write(folder / "mail.csv", ROWS)
    return folder


@pytest.fixture(scope="module")
def study(place):
    return Audit.of(place / "filter", place / "mail.csv")


@pytest.fixture(scope="module")
def report(place, study):
    return study.run(Lab(place / "out", precision="float32"))


def test_both_classes_are_attacked_alike_and_have_figures_of_their_own(report, place):
    summary = report.save(place / "out")
    for figures in summary["defences"].values():
        for each in figures["by_class"].values():
            assert each.keys() == figures.keys() - {"by_class"}
    ham, spam = (summary["defences"]["none"]["by_class"][name] for name in toy_filter.CLASSES)
    assert ham["texts"]["accuracy_under_confirming"] == spam["texts"]["accuracy_under_confirming"] >= 20
    assert (ham["texts"]["accuracy"], spam["texts"]["accuracy"]) == (264, 36)
    answers = toy_filter.answers(place / "filter", [text for text, label in ROWS if label])
    assert spam["accuracy"] == pytest.approx(sum(answers) / 36)
    change = summary["changes"]["by_class"]["spam"]["accuracy"]
    assert change == pytest.approx(summary["defences"]["calibrated"]["by_class"]["spam"]["accuracy"] - spam["accuracy"])


def test_accuracy_after_each_changed_word_is_what_the_examples_show(report, place):
    found = report.examples().query("defence == 'none' and attacker == 'confirming' and label == 'spam'")
    assert len(found) > 5
    assert not any(toy_filter.answers(place / "filter", found["adversarial"]))
    kept = [len(set(row.original.split()) & set(row.adversarial.split())) for row in found.itertuples()]
    table = report.table("spam")["undefended"]
    attacked = table["Query attack"].n
    assert table["No attack"].value == 1 > table["Query attack, 1 word"].value > table["Query attack"].value
    assert table["Query attack, 1 word"].value == pytest.approx(1 - kept.count(9) / attacked)
    assert (
        table["Query attack, 2 words"].value == table["Query attack"].value == pytest.approx(1 - len(kept) / attacked)
    )
    assert report.frame().query("label == 'spam' and measure == 'Query attack'")["n"].tolist() == [attacked] * 3


def test_the_report_opens_with_exposure_and_has_code_only_for_a_setting_that_it_recommends(report, tmp_path):
    for name, has_code in (("do_not_use", False), ("too_few", False), ("transfer_only", True)):
        replace(report, verdict=Verdict(name, "The headline", ["A reason."], "A step.")).save(tmp_path)
        page = Page(tmp_path / "report.html")
        assert page.words.index(report.exposure) < page.words.index("The headline")
        assert ("defend(" in page.code) == has_code
    assert "“spam”" in report.exposure


def test_survivors_meet_ten_times_the_budget_before_a_verdict_of_use(study, lab):
    duel = replace(study.duel, recipe=replace(study.duel.recipe, max_queries=3))
    duel = replace(duel, sample=replace(duel.sample, places=duel.sample.places[:8]))
    duel = replace(duel, after=duel.after._replace(defence=(DynamicAttention(0.6, m=(0.2, 0.2)),)))
    seen = []

    def judge(outcome, last):
        seen.append(outcome)
        return Verdict("use" if outcome.budget == 3 else "transfer_only", "", [], "")

    outcome, verdict = duel.decide(lab, judge)
    assert (verdict.name, [each.budget for each in seen]) == ("transfer_only", [3, 30])
    for name in ("none", "calibrated"):
        hasty, patient = (each.scores[name].table.dropna(subset="queries") for each in seen)
        fooled = hasty.index[hasty["asr_q"] == 1]
        assert patient.loc[fooled, "queries"].equals(hasty.loc[fooled, "queries"])
        assert 3 < patient["queries"].max() <= 30
        assert patient["asr_q"].sum() > hasty["asr_q"].sum()
    transferred = outcome.scores["calibrated"].estimate("asr_s").n
    assert transferred == outcome.scores["none"].table["asr_q"].sum()


def test_only_class_attacks_one_class_and_the_terminal_opens_with_its_exposure(place, tmp_path, capfd):
    command = [
        "audit",
        str(place / "filter"),
        str(place / "mail.csv"),
        "--n",
        "4",
        "--jobs",
        "1",
        "--out",
        str(tmp_path),
    ]
    assert main([*command, "--only-class", "Spam"]) == 0
    opening = capfd.readouterr().out.splitlines()[0]
    assert opening.startswith("Under attack, the model misclassifies")
    assert "spam" in opening and "ham" not in opening
    ham, spam = json.loads((tmp_path / "summary.json").read_text())["defences"]["none"]["by_class"].values()
    assert (ham["texts"]["accuracy_under_confirming"], spam["texts"]["accuracy_under_confirming"]) == (0, 4)
    assert ham["texts"]["accuracy"] > 0
    for more, cause in ((["--only-class", "spma"], "Did you mean 'spam'"), ([], "differs in its classes")):
        assert main([*command, *more]) == 1
        assert cause in capfd.readouterr().err


def test_a_class_with_too_few_texts_is_named(place, tmp_path):
    file = toy_filter.write(tmp_path / "rare.csv", toy_filter.messages(400, spam_share=0.03))
    assert "“spam” has 12" in Audit.of(place / "filter", file).shortage
    assert Audit.of(place / "filter", file, only_class="ham").shortage is None


@pytest.mark.parametrize("seed", range(10))
def test_any_prefix_of_the_attacked_texts_is_balanced(place, seed):
    rng, inputs = random.Random(seed), read_inputs(place / "filter", place / "mail.csv")
    inputs.classes = list("abcd")
    sizes = {label: rng.choice([20, 45, 150, 3000]) for label in range(rng.randint(2, 4))}
    texts = [Text(f"{label} {place}", label) for label, size in sizes.items() for place in range(size)]
    rng.shuffle(texts)
    sample = Sample.draw(inputs, texts, clean=300, n=200)
    assert [sample.clean.rows[place] for place in sample.places] == list(sample.attacked.rows)
    assert list(sample.clean.rows[: sample.typical]) == texts[:300]
    for n in range(len(sizes), sample.most + 1):
        counts = Counter(row.label for row in sample.attacked.rows[:n])
        assert len(counts) == len(sizes) and max(counts.values()) - min(counts.values()) <= 1
    measured = Counter(row.label for row in sample.clean.rows)
    assert all(measured[label] >= min(size, 300 / (len(sizes) + 1)) for label, size in sizes.items())


@pytest.mark.parametrize("attack", ["quick", "pwws"])
def test_any_wrong_label_counts_whichever_attack_is_named(attack, tmp_path, lab):
    """An untrained model of three classes never gives any of them a probability of 0.6."""
    reader = toy_filter.tokenizer()
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    transformers.set_seed(0)
    config = transformers.BertConfig(vocab_size=len(reader), num_labels=3, initializer_range=0.5, **sizes)
    model = transformers.BertForSequenceClassification(config)
    model.classifier.weight.data /= 50
    for each in (model, reader):
        each.save_pretrained(tmp_path / "model")
    texts = [text for text, _ in ROWS[:12]]
    table = pd.DataFrame({"text": texts, "label": toy_filter.answers(tmp_path / "model", texts)})
    figures = Audit.of(tmp_path / "model", table, attack=attack, n=6).run(lab).table()["undefended"]
    assert figures["ASR_Q"].value == pytest.approx(1 - figures["Query attack"].value)
    assert figures["ASR_Q"].value > 0


def test_a_table_is_read_as_its_file_is(study, place):
    frame = pd.read_csv(place / "mail.csv")
    for table in (frame, datasets.Dataset.from_pandas(frame)):
        assert Audit.of(place / "filter", table).identity() == study.identity()


def test_a_model_that_reads_the_end_of_a_text_is_measured_and_attacked_there(tmp_path):
    folder = toy_filter.save(tmp_path / "filter", truncation_side="left", model_max_length=12)
    rows = [(f"{'please ' * 30}{text}", label) for text, label in toy_filter.messages(20)]
    file = toy_filter.write(tmp_path / "long.csv", rows)
    figures = audit(folder, file, n=4, out=tmp_path / "out")["defences"]["none"]
    assert figures["accuracy"] == 1
    assert 0 < figures["queries"] <= attackers.QUICK_QUERIES
    originals = pd.read_csv(tmp_path / "out/adversarial.csv")["original"]
    assert len(originals) and all(any(text.endswith(each) for text, _ in rows) for each in originals)
