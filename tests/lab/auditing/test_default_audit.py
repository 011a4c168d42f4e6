import io
import json
import shutil
import sys
from dataclasses import replace

import pytest
import torch
import transformers
from test_audit import Page, write

from dynattn_lite import DynamicAttention, defend, is_defended
from dynattn_lite.defences.recommended import FOR_CLASSIFIERS
from dynattn_lite.lab import Audit, Data, audit, load_victim
from dynattn_lite.lab.auditing import attackers, stopping
from dynattn_lite.lab.cli import main
from dynattn_lite.lab.runner.records import read_lines
from dynattn_lite.lab.victims.store import weights

CONTROLS = "\u202e\u2067\x1b\x08"


@pytest.fixture(scope="module")
def model(victim, tmp_path_factory):
    return str(shutil.copytree(weights(victim), tmp_path_factory.mktemp("user") / "model"))


@pytest.fixture(scope="module")
def rows():
    return Data("sample", "train", 14).texts(100)


@pytest.fixture(scope="module")
def decided(model, rows, tmp_path_factory):
    folder = tmp_path_factory.mktemp("decided")
    file = write(folder / f"é{CONTROLS}.csv", [(f"{CONTROLS} {text}", label) for text, label in rows])
    return file, folder / "out", audit(model, file, max_drop=0.05, out=folder / "out")


def pasted(report, loaded=False, **names):
    exec(replace(report, verdict=report.verdict._replace(name="use")).code(loaded), names)
    return names["model"]


def test_it_decides_and_attacks_no_more_texts_than_that_takes(decided):
    _, out, summary = decided
    assert summary["recommendation"]["verdict"] in ("use", "transfer_only", "do_not_use")
    assert summary["n"] in stopping.looks(summary["n_at_most"], classes=2)
    attacked = []
    for file in out.glob("records/*/greedy-*.jsonl"):
        header, *lines = read_lines(file)
        if header["experiment"]["recipe"]["max_queries"] == attackers.QUICK_QUERIES:  # the survivors get more
            attacked.append(sum("outcome" in line for line in lines))
    assert attacked == [summary["n"]] * 2
    assert DynamicAttention(**summary["setting"]) == FOR_CLASSIFIERS
    assert summary["defences"]["none"]["asr_m"] == 1


def test_a_clear_answer_ends_it_at_the_first_look(decided, model, tmp_path, monkeypatch):
    monkeypatch.setattr(stopping, "decide", lambda *_, **__: "do_not_use")
    summary = audit(model, decided[0], max_drop=0.05, out=shutil.copytree(decided[1], tmp_path / "out"))
    assert summary["n"] == 40 < summary["n_at_most"]


def test_no_control_character_acts_in_the_report(decided):
    page = (decided[1] / "report.html").read_text(encoding="utf-8")
    assert not set(CONTROLS) & set(page)
    assert page.count(r"\u202e\u2067\u001b\u0008") > 1  # in the file's name, and in the examples


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_a_finished_audit_exits_with_0_on_any_terminal(decided, model, tmp_path, monkeypatch, encoding):
    out = shutil.copytree(decided[1], tmp_path / "好")
    monkeypatch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), encoding))
    assert main(["audit", model, decided[0], "--max-drop", "0.05", "--jobs", "1", "--out", str(out)]) == 0
    shown = terminal.buffer.getvalue()
    assert rb"\u597d" in shown
    assert shown.count(b"\\u") == 1  # a minus sign stays readable


def test_a_trial_is_announced_and_replaces_no_larger_report(decided, model, tmp_path, capfd):
    out = shutil.copytree(decided[1], tmp_path / "out")
    before = {file: file.read_bytes() for file in out.glob("*.*")}
    summary = audit(model, decided[0], max_drop=0.05, n=2, out=out)
    said = capfd.readouterr().err
    assert said.index("needs an --n of 40") < said.index("Checking the model")
    assert (summary["recommendation"]["verdict"], summary["report"]) == ("too_few", "n2/report.html")
    assert json.loads((out / "n2/summary.json").read_text()) == summary
    assert {file: file.read_bytes() for file in out.glob("*.*")} == before
    with pytest.raises(ValueError, match="differs in its kind"):
        audit(model, decided[0], max_drop=0.05, out=out, full=True, attack="quick")


@pytest.mark.parametrize(("full", "needed"), [(False, 300), (True, 500)])
def test_the_number_of_texts_that_it_asks_for_is_enough(model, tmp_path, full, needed):
    def shortage(count):
        return Audit.of(model, write(tmp_path / "a.csv", Data("sample", "train").texts(count)), full=full).shortage

    assert f"needs {needed} distinct texts" in shortage(needed - 20)
    assert shortage(needed) is None


def test_fewer_long_texts_are_attacked_and_each_within_the_budget(model, rows, tmp_path, lab):
    long = [(" ".join(text for text, _ in rows[start : start + 9]), 1) for start in range(90)]
    many = write(tmp_path / "a.csv", [(f"{count} {text}", label) for count in range(4) for text, label in long])
    assert stopping.LEAST_TEXTS <= Audit.of(model, many).duel.sample.most < stopping.MOST_TEXTS
    spent = Audit.of(model, many, n=3).run(lab).outcome.scores["none"].table["queries"]
    assert 0 < spent.max() <= attackers.QUICK_QUERIES


def test_a_loaded_model_is_audited_as_its_folder_is(victim, model, rows, tmp_path, lab):
    file, (loaded, tokenizer) = write(tmp_path / "a.csv", rows[:8]), load_victim(victim)
    found = audit(loaded, file, tokenizer=tokenizer, n=2, out=tmp_path / "out")
    assert found["defences"]["none"] == audit(model, file, n=2, out=tmp_path / "other")["defences"]["none"]
    assert not is_defended(loaded)
    assert audit(loaded, file, tokenizer=tokenizer, n=2, out=tmp_path / "out") == found
    assert is_defended(pasted(Audit.of(model, file, n=1).run(lab), True, model=loaded, tokenizer=tokenizer))
    with pytest.raises(TypeError, match="tokenizer="):
        audit(loaded, file)


@pytest.mark.filterwarnings("error::dynattn_lite.lab.victims.store.SavedDefenceWarning")
def test_a_stored_setting_is_audited_in_place_of_the_recommended_one(victim, rows, tmp_path, monkeypatch, lab):
    monkeypatch.chdir(tmp_path)
    loaded, tokenizer = load_victim(victim)
    with defend(loaded, DynamicAttention(0.7, (0.3, 0.3)), tokenizer=tokenizer):
        loaded.save_pretrained("mine")
    summary = audit("mine", write(tmp_path / "a.csv", rows[:8]), n=2)
    assert (summary["setting"]["beta"], summary["setting"]["m"]) == (0.7, [0.3, 0.3])
    assert "comes with a defence on" in Page(tmp_path / "audit/report.html").words
    assert "with its saved defence" in summary["exposure"]
    with pytest.warns(match="saved with a defence"):
        assert is_defended(pasted(Audit.of("mine", "a.csv", n=1).run(lab)))


@pytest.mark.parametrize(
    "text",
    [
        "Das Hotel war sehr schön, aber die Bedienung hat uns lange warten lassen",
        "La chambre était propre, mais nous avons attendu longtemps notre repas",
        "房间很干净，但是我们等了很久",  # noqa: RUF001
        "방이 매우 깨끗 했다",
    ],
)
def test_texts_that_are_not_english_stop_it_before_any_work(model, tmp_path, text):
    file = write(tmp_path / "a.csv", [(f"{text} {count}", count % 2) for count in range(6)])
    assert "these texts are not" in audit(model, file, dry_run=True)["warnings"][0]
    with pytest.raises(ValueError, match="word lists are English, and these texts are not"):
        audit(model, file, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("kind", ["xlnet", "bart"])
def test_a_model_that_embeds_its_tokens_its_own_way_is_attacked(kind, small_bert, rows, tmp_path, lab):
    tokenizer = transformers.AutoTokenizer.from_pretrained(small_bert)
    sizes = {"vocab_size": len(tokenizer), "d_model": 16, "pad_token_id": 0}
    if kind == "xlnet":
        sizes |= {"n_layer": 2, "n_head": 2, "d_inner": 16, "initializer_range": 0.3}
    else:
        sizes |= {"encoder_layers": 1, "decoder_layers": 1, "eos_token_id": tokenizer.sep_token_id}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, num_labels=2, **sizes)
    stock = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    for each in (stock, tokenizer):
        each.save_pretrained(tmp_path / kind)
    answers = [
        (text, int(stock(tokenizer(text, return_tensors="pt").input_ids).logits.argmax())) for text, _ in rows[:6]
    ]
    study = Audit.of(tmp_path / kind, write(tmp_path / "a.csv", answers), n=2, label_column="Label")
    assert study.inputs.describe()["cut_texts"] == 0
    assert study.run(lab).before.estimate("queries").value > 1
