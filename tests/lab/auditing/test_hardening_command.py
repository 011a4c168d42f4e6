"""`dynattn harden`, on a filter whose texts are 20% spam."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import toy_filter
from test_audit import Page

from dynattn_lite import defend, load
from dynattn_lite.lab import load_records
from dynattn_lite.lab.auditing import hardening
from dynattn_lite.lab.cli import main
from dynattn_lite.lab.runner import measuring
from dynattn_lite.lab.victims import checkpoint

ROWS = toy_filter.messages(200, spam_share=0.2)


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def command(place, out, *more):
    model, data = str(place / "filter"), str(place / "mail.csv")
    return ["harden", model, data, "--out", str(out), "--epochs", "2", "--n", "6", "--jobs", "1", *more]


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    folder = tmp_path_factory.mktemp("harden")
    toy_filter.save(folder / "filter")
    toy_filter.write(folder / "mail.csv", ROWS)
    return folder


def run(arguments):
    """Runs the command, and gives the texts that training saw."""
    seen, harden = [], hardening.harden

    def spy(model, tokenizer, texts, **options):
        seen.extend(texts)
        return harden(model, tokenizer, texts, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hardening, "harden", spy)
        assert main(arguments) == 0
    return seen


@pytest.fixture(scope="module")
def trained_on(place):
    given = contents(place)
    seen = run(command(place, place / "out"))
    assert contents(place).items() > given.items()
    return seen


def test_the_report_compares_both_models_on_texts_that_were_held_out(place, trained_on):
    held_out = sorted(set(ROWS) - set(trained_on))
    assert [label for _, label in held_out].count(1) == 8
    summary = json.loads((place / "out/audit/summary.json").read_text())
    spam = [text for text, label in held_out if label]
    for name, folder in (("original", "filter"), ("hardened", "out")):
        figures = summary["defences"][name]
        assert figures["texts"]["accuracy"] == len(held_out) == 40
        assert figures["by_class"]["spam"]["accuracy"] == sum(toy_filter.answers(place / folder, spam)) / 8
    examples = pd.read_csv(place / "out/audit/adversarial.csv")
    assert set(examples["original"]) <= {text for text, _ in held_out}
    assert summary["recommendation"]["verdict"] == "too_few"
    page = Page(place / "out/report.html")
    order = ["the original model misclassifies", "the hardened model misclassifies", "“spam” has 8", "Examples"]
    assert sorted(order, key=page.words.index) == order
    assert contents(place / "out")[Path("model.safetensors")] != contents(place / "filter")[Path("model.safetensors")]
    load(place / "out")


def test_a_second_file_is_tested_on_and_never_trained_on(place, tmp_path):
    in_both = [(text.upper(), label) for text, label in ROWS[:3]]
    test_rows = toy_filter.messages(30, seed=1) + in_both
    test_file = toy_filter.write(tmp_path / "test.csv", test_rows)
    seen = run(command(place, tmp_path / "out", "--held-out", test_file, "--n", "2"))

    assert sorted(seen) == sorted(ROWS[3:])
    texts, labels = zip(*test_rows, strict=True)
    right = pd.Series(toy_filter.answers(place / "filter", list(texts))) == pd.Series(labels)
    original = json.loads((tmp_path / "out/audit/summary.json").read_text())["defences"]["original"]
    assert original["texts"]["accuracy"] == 33
    assert original["accuracy"] == pytest.approx(right.mean())
    words = Page(tmp_path / "out/report.html").words
    assert "not trained on: 3." in words
    assert "has seen the held-out ones" not in words


def test_one_forecast_covers_all_the_attacks(place, trained_on, tmp_path, monkeypatch):
    shutil.copytree(place / "out", tmp_path / "out", ignore=shutil.ignore_patterns("g*.jsonl", "replay*.jsonl"))
    foreseen = []

    def announce(missing, *_):
        foreseen.append({type(experiment).__name__ for experiment, places in missing if places})

    monkeypatch.setattr(measuring, "announce", announce)
    assert main(command(place, tmp_path / "out")) == 0
    (kinds,) = filter(None, foreseen)
    assert kinds >= {"Attack", "Guide", "Guided", "Replay"}


def test_the_query_attack_counts_each_text_by_its_worst_case(place, trained_on):
    summary = json.loads((place / "out/audit/summary.json").read_text())
    stored = load_records(place / "out/audit").query("victim == 'out' and data == 'own' and n == 6")
    replays = stored[stored["experiment"] == "Replay"]
    whole = [each["max_edits"] is None and not each["vary"] for each in replays["settings"]]
    attacks = pd.concat([stored[stored["experiment"] == "Guided"], replays[whole].query("attack == 'greedy'")])
    assert len(attacks) == 4
    right = pd.DataFrame([records["predicted"].str[0] == records["label"] for records in attacks["records"]])
    assert summary["defences"]["hardened"]["accuracy_under_confirming"] == right.all().mean()
    assert "counts by the worst" in summary["attacker"]


def test_a_finished_run_trains_and_measures_nothing_again(place, trained_on, tmp_path, monkeypatch):
    out = shutil.copytree(place / "out", tmp_path / "out")
    monkeypatch.setattr(hardening, "harden", None)
    assert main(command(place, out)) == 0
    assert contents(out) == contents(place / "out")


def test_a_run_that_is_stopped_while_training_resumes_to_the_same_model(place, trained_on, tmp_path, monkeypatch):
    steps, save = [], checkpoint.Checkpoint.save_if_due

    def stop_once(self):
        save(self)
        steps.append(self.step)
        if len(steps) == 1 and self.file:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint, "LEAST_SECONDS", 0)
    monkeypatch.setattr(checkpoint.Checkpoint, "save_if_due", stop_once)
    assert main(command(place, tmp_path)) == 130
    assert not (tmp_path / "config.json").exists()
    assert main(command(place, tmp_path)) == 0
    assert steps[:3] == [1, 2, 3]
    assert (tmp_path / "model.safetensors").read_bytes() == (place / "out/model.safetensors").read_bytes()


def test_a_mistake_gets_one_line_and_nothing_is_overwritten(place, trained_on, tmp_path, capfd):
    model, tokenizer = load(place / "out")
    with defend(model, tokenizer=tokenizer):
        model.save_pretrained(tmp_path / "defended")
    ham = toy_filter.write(tmp_path / "ham.csv", [row for row in ROWS if not row[1]])
    others = toy_filter.write(tmp_path / "others.csv", toy_filter.messages(30, seed=1))
    before, data, new = contents(place), place / "mail.csv", tmp_path / "new"
    capfd.readouterr()
    for arguments, cause in [
        (command(place, place / "filter"), "the model's own"),
        (command(place, place / "filter/inside"), "the model's own"),
        (["harden", place / "out", data, "--out", place / "out"], "the model's own"),
        (command(place, place), "already holds"),
        (command(place, data), "is a file"),
        (command(place, place / "out", "--epochs", "3"), "differs in its epochs"),
        (["harden", tmp_path / "defended", data, "--out", new], "saved with a defence"),
        (["harden", place / "filter", ham, "--out", new], "0 distinct texts of the class 'spam'"),
        (command(place, new, "--held-out", ham), "ham.csv has 0 distinct texts of the class 'spam'"),
        (command(place, new, "--held-out", data), "once those in --held-out are left out"),
        (command(place, new, "--held-out", tmp_path / "absent.csv"), "absent.csv"),
        (command(place, place / "out", "--held-out", others), "differs in its data"),
    ]:
        assert main(list(map(str, arguments))) == 1
        (line,) = capfd.readouterr().err.splitlines()
        assert cause in line
    assert contents(place) == before
    assert not new.exists()
