import csv
import json
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import peft
import pytest
import tiny
import torch
import transformers

from dynattn_lite import DynamicAttention
from dynattn_lite.lab import Audit, Data, Victim, audit, load_victim
from dynattn_lite.lab.auditing import report, snippet, suitability
from dynattn_lite.lab.auditing.inputs import read_inputs
from dynattn_lite.lab.cli import main
from dynattn_lite.lab.data import Text
from dynattn_lite.lab.runner import pools
from dynattn_lite.lab.victims.store import weights

MARKUP = "<img src=x onerror=alert(1)>"
OUTPUTS = ("report.html", "summary.json", "adversarial.csv")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.words, self.code = [], "", ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.words += data
        if [tag for tag, _ in self.tags[-2:]] == ["pre", "code"]:
            self.code += data


def pasted(model, file, **reading):
    """Runs the code that a report would recommend, and gives its names."""
    names = {}
    exec(snippet.defending(read_inputs(model, file, **reading), DynamicAttention(0.6), loaded=False), names)
    return names


def write(path, rows):
    with path.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows([("Review", "Label"), *rows])
    return str(path)


@pytest.fixture(scope="module")
def model(victim, tmp_path_factory):
    """The trained classifier as a user's folder, with markup and a formula for label names."""
    folder = shutil.copytree(weights(victim), tmp_path_factory.mktemp("user") / "model")
    config = json.loads((folder / "config.json").read_text())
    names = [f"=bad {MARKUP}", "good"]
    config |= {"id2label": dict(enumerate(names)), "label2id": {name: i for i, name in enumerate(names)}}
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


@pytest.fixture(scope="module")
def rows():
    return [(f"=1+1 <b> {text}", label) for text, label in Data("sample", "train", 14).texts(90)]


@pytest.fixture(scope="module")
def finished(model, rows, tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    file = write(folder / "my <i>.csv", [*rows, rows[0], ("", 1), ("no label", ""), ("good " * 500, 1)])
    command = [
        "audit",
        model,
        file,
        "--full",
        "--attack",
        "quick",
        "--n",
        "7",
        "--jobs",
        "1",
        "--out",
        str(folder / "out"),
    ]
    assert main(command) == 0
    return command, folder / "out"


def test_the_summary_holds_every_measure_with_its_interval(finished):
    summary = json.loads((finished[1] / "summary.json").read_text())
    assert (summary["format"], summary["n"]) == (1, 7)
    assert list(summary["defences"]) == ["none", "paper", "calibrated", "dropout", "fusion"]
    for measures in summary["defences"].values():
        assert {"accuracy", "asr_s", "asr_d", "asr_q", "asr_m", "accuracy_under_averaging"} <= set(measures["texts"])
        for name in filter(measures["texts"].get, measures["texts"]):
            low, high = measures[f"{name}_interval"]
            assert 0 <= low <= measures[name] <= high <= (np.inf if "queries" in name else 1)
    assert summary["defences"]["none"]["asr_s"] == 1
    assert summary["defences"]["calibrated"]["texts"]["accuracy_under_confirming"] == 7
    assert summary["defences"]["paper"]["queries_averaging"] > summary["defences"]["paper"]["queries"]
    counted = [summary["data"][key] for key in ("rows", "empty_texts", "empty_labels", "cut_texts")]
    assert counted == [92, 1, 1, 1]
    assert summary["recommendation"]["verdict"] == "too_few"


def test_accuracy_is_the_stock_models_on_texts_that_did_not_calibrate(finished, model):
    study = Audit.of(model, finished[0][2], full=True, n=7)
    assert not {text for text, _ in study.validation.rows} & {text for text, _ in study.duel.sample.clean.rows}
    texts, labels = zip(*study.duel.sample.clean.rows[: study.duel.sample.typical], strict=True)
    answers = transformers.pipeline("text-classification", model, device="cpu")(list(texts))
    right = np.mean([(answer["label"] == "good") == label for answer, label in zip(answers, labels, strict=True)])
    measured = json.loads((finished[1] / "summary.json").read_text())["defences"]["none"]["accuracy"]
    assert measured == pytest.approx(right, abs=0.03)  # one text may differ in half precision


def test_the_report_is_self_contained_and_markup_stays_text(finished):
    page = Page(finished[1] / "report.html")
    assert not {"script", "link", "img", "i"} & {tag for tag, _ in page.tags}
    assert {"mark", "del"} <= {tag for tag, _ in page.tags}
    assert all(each in page.words for each in (MARKUP, "<b>", "my <i>.csv", "repeat another's text: 1", "tokens: 1"))
    order = ["Under attack", "Too few texts to tell", "Next step", "Examples", "Cost and gains", "How the setting"]
    assert sorted(order, key=page.words.index) == order


def test_the_reports_code_defends_the_model(finished, model, monkeypatch):
    monkeypatch.chdir(Path(model).parent)
    names = pasted(model, finished[0][2])
    batch = names["tokenizer"]("a very good and very funny film " * 6, return_tensors="pt")
    assert len({names["model"](**batch).logits[0, 0].item() for _ in range(10)}) > 1


def test_the_spreadsheet_holds_real_adversarial_texts_and_no_formula(finished, model):
    table = pd.read_csv(finished[1] / "adversarial.csv", encoding="utf-8-sig")
    assert not table.map(lambda cell: str(cell).lstrip()[0] in "=+-@").any(axis=None)
    static = table[table.defence == "none"]
    texts = static.adversarial.str.removeprefix("'")  # a text that begins with a harmless sentence has no such guard
    answers = transformers.pipeline("text-classification", model, device="cpu")(texts.tolist())
    answers = pd.DataFrame(answers, index=static.index)
    is_fooled = (answers.label == "good") == (static.label != "good")
    assert is_fooled.sum() > 1
    assert (answers.score[~is_fooled] < 0.51).all()  # the audit may run in bfloat16, whose rounding can tip a near tie


@pytest.mark.parametrize(
    ("cell", "safe"),
    [
        ("-1", "'-1"),
        (" @x", "' @x"),
        ("a;=1", "a;'=1"),
        ("a\n+SUM(1)", "a\n'+SUM(1)"),
        ('a;"-2', "a;'\"-2"),
        ("1+1", "1+1"),
    ],
)
def test_a_formula_cannot_start_in_any_cell(cell, safe):
    assert report.as_text(cell) == safe


def test_an_interrupted_audit_resumes_to_the_same_outputs(finished, tmp_path, monkeypatch):
    command, reference = finished
    out = shutil.copytree(reference, tmp_path / "out", ignore=shutil.ignore_patterns(*OUTPUTS))
    for file in list(out.glob("records/*/greedy-*.jsonl"))[:2]:
        file.write_bytes(file.read_bytes()[:-20])
    tasks, perform = [], pools.perform
    monkeypatch.setattr(pools, "perform", lambda task: tasks.append(task) or perform(task))
    assert main([*command[:-1], str(out)]) == 0
    assert len(tasks) == 2
    assert all((out / name).read_bytes() == (reference / name).read_bytes() for name in OUTPUTS)


def test_a_mistake_gets_one_line_and_changes_nothing(finished, model, small_bert, rows, tmp_path, capfd):
    (_, _, file, *_), out = finished
    headless = shutil.copytree(small_bert, tmp_path / "headless")
    config = json.loads((headless / "config.json").read_text())
    (headless / "config.json").write_text(json.dumps(config | {"architectures": None}))
    pickled = shutil.copytree(model, tmp_path / "pickled")
    (pickled / "model.safetensors").rename(pickled / "pytorch_model.bin")
    damaged = shutil.copytree(model, tmp_path / "damaged")
    (damaged / "model.safetensors").write_text("version 1\noid sha256:0\n")
    fourier = shutil.copytree(model, tmp_path / "fourier")
    tiny.model("fnet").save_pretrained(fourier)
    capfd.readouterr()
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/report.html").write_text("mine")
    before, new = {path: path.read_bytes() for path in out.rglob("*.*") if path.is_file()}, tmp_path / "new"
    for arguments, cause in [
        ([model, tmp_path / "absent.csv", "--out", new], "no such file"),
        ([tmp_path / "absent", file, "--out", new], "unknown model"),
        ([tmp_path, file, "--out", new], "holds no model"),
        ([small_bert, file, "--out", new], "no trained classifier head"),
        ([headless, file, "--out", new], "no trained classifier head"),
        ([pickled, file, "--out", new], "safetensors"),
        ([damaged, file, "--out", new], "git-lfs"),
        ([fourier, file, "--out", new], "no Hugging Face attention layers"),
        ([model, file, "--out", f"{model}/audit"], "inside the model's"),
        ([model, file, "--attack", "pws", "--out", new], "Did you mean 'pwws'"),
        ([model, write(tmp_path / "two.csv", rows[:2]), "--out", new], "too few texts"),
        ([model, file, "--attack", "quick", "--seed", 1, "--out", out], "another run, which differs in its seed"),
        ([model, write(tmp_path / "other.csv", rows), "--out", out], "differs in its data"),
        ([model, file, "--out", tmp_path / "mine"], "another run's report.html"),
        ([model, file, "--out", file], "is a file"),
    ]:
        assert main(["audit", *map(str, arguments)]) == 1
        (line,) = capfd.readouterr().err.splitlines()
        assert cause in line
    assert {path: path.read_bytes() for path in out.rglob("*.*") if path.is_file()} == before
    assert not (new / "audit.json").exists()


def test_a_dry_run_needs_no_weights_and_writes_nothing(model, tmp_path, capfd, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bare = shutil.copytree(model, tmp_path / "bare", ignore=shutil.ignore_patterns("*.safetensors"))
    file = write(tmp_path / "a.csv", [("NA", "bad, very"), ("007", "fine"), ("null", "fine")])
    assert main(["audit", str(bare), file, "--dry-run", "--label-map", "bad, very=0,fine=good"]) == 0
    shown = json.loads(capfd.readouterr().out)
    assert (shown["rows"], shown["labels"], shown["first_texts"]) == (3, {"0": 1, "1": 2}, ["NA", "007", "null"])
    assert (shown["text_column"], shown["label_column"]) == ("Review", "Label")
    assert (shown["split"], shown["enough_texts"]) == ({"calibration": 0, "accuracy": 3, "attacked": 2}, False)
    assert re.search("no safetensors.*needs 300 distinct texts, and there are 3", " ".join(shown["warnings"]))
    assert shown["time"].startswith("very roughly")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "bare"]


def test_the_sample_follows_a_models_own_order_of_classes(model, tmp_path):
    config = transformers.AutoConfig.from_pretrained(model, id2label={0: "Positive", 1: "Neutral", 2: "Negative"})
    config.save_pretrained(tmp_path)
    assert audit(tmp_path, dry_run=True)["label_map"] == {"0": 2, "1": 0}


@pytest.mark.parametrize("text", ["good film " * 200, "." * 900, "a " + "好" * 900, "good\n" * 127])
def test_a_long_text_is_cut_to_what_the_model_reads(model, tmp_path, text):
    inputs = read_inputs(model, write(tmp_path / "a.csv", [(text, 1), ("a short one", 0)]))
    cut, short = (each.text for each in inputs.as_data(inputs.texts(), "test").rows)
    assert short == "a short one"
    assert text.startswith(cut)
    assert len(inputs.tokenizer(cut)["input_ids"]) <= 128
    assert text.startswith("a ") or len(inputs.tokenizer(cut)["input_ids"]) == 128


def test_swapped_labels_are_noticed(model, rows, tmp_path, capfd):
    file = write(tmp_path / "a.csv", [(text, 1 - label) for text, label in Data("sample", "train", 14).texts(200)])
    summary = audit(model, file, n=8, out=tmp_path / "out")
    assert summary["recommendation"]["verdict"] == "check_labels"
    assert re.search("look swapped.*--label-map=(0=1,1=0|1=0,0=1)", capfd.readouterr().err)


def test_a_weak_or_lopsided_model_is_not_taken_for_swapped_labels():
    def warning(labels, predicted, classes=2):
        frame = pd.DataFrame({"label": labels, "predicted": [[each] for each in predicted]})
        return suitability.swapped_labels(frame, {"so so": "skip"} | {str(i): i for i in range(classes)}, classes)

    assert warning([0, 1] * 50, [1, 0] * 27 + [0, 1] * 23) is None
    assert warning([0] * 90 + [1] * 10, [1] * 100) is None
    assert "--label-map='so so=skip,0=1,1=2,2=0'" in warning([0, 1, 2] * 10, [1, 2, 0] * 10, classes=3)


@pytest.mark.parametrize(
    "config",
    [
        peft.LoraConfig(task_type="SEQ_CLS", init_lora_weights=False),
        peft.PrefixTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=4),
        peft.PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=4),
    ],
    ids=["lora", "prefix", "prompt"],
)
def test_an_adapter_answers_as_it_did_when_it_was_saved(small_bert, sample, tmp_path, config, monkeypatch):
    monkeypatch.chdir(tmp_path)
    base = transformers.AutoModelForSequenceClassification.from_pretrained(small_bert, num_labels=3)
    adapted = peft.get_peft_model(base, config).eval()
    adapted.save_pretrained(tmp_path / "adapter")
    loaded, tokenizer = load_victim(Victim(tmp_path / "adapter"))
    batch = tokenizer(["a good film", "a dull and tired story"], padding=True, return_tensors="pt").to(loaded.device)
    assert torch.allclose(loaded(**batch).logits, adapted.to(loaded.device)(**batch).logits, atol=1e-5)
    file = write(tmp_path / "a.csv", [(text, i % 3) for i, (text, _) in enumerate(sample.texts(12))])
    summary = audit(tmp_path / "adapter", file, n=1, out=tmp_path / "out")
    assert summary["data"]["labels"] == {"0": 4, "1": 4, "2": 4}
    names = pasted(tmp_path / "adapter", file)
    assert names["model"](**batch.to("cpu")).logits.shape == (2, 3)


def test_an_adapter_may_add_tokens_and_follows_a_base_that_changes(small_bert, tmp_path):
    folder = shutil.copytree(small_bert, tmp_path / "base")
    base = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    base.resize_token_embeddings(base.config.vocab_size + 1, mean_resizing=False)
    adapted = peft.get_peft_model(base, peft.LoraConfig(task_type="SEQ_CLS")).eval()
    adapted.save_pretrained(tmp_path / "adapter", save_embedding_layers=True)
    ids = torch.tensor([[2, 70, base.config.vocab_size - 1, 3]])

    def logits():
        return load_victim(Victim(tmp_path / "adapter"))[0].cpu()(ids).logits

    assert torch.allclose(logits(), adapted(ids).logits, atol=1e-5)
    transformers.BertModel(transformers.AutoConfig.from_pretrained(folder)).save_pretrained(folder)
    assert not torch.allclose(logits(), adapted(ids).logits, atol=1e-3)


def test_texts_that_do_not_suit_the_model_are_named():
    clean = pd.DataFrame({"text": range(40), "label": [0] * 30 + [1] * 10, "predicted": [[0]] * 40})
    long, short = Text("one two three four five", 0), Text("too short", 0)
    chance, unattackable, alike = suitability.doubts(clean, [long, short, long], [short, long])
    assert "75.0%" in chance
    assert (unattackable[-7:], alike[-4:]) == ("1 of 2.", ": 1.")
    assert not list(suitability.doubts(clean.assign(predicted=clean.label.map(lambda x: [x])), [long], [long]))


def test_an_adapter_without_a_head_or_in_a_pickle_is_refused(small_bert, tmp_path):
    base = transformers.AutoModelForSequenceClassification.from_pretrained(small_bert)
    adapted = peft.get_peft_model(base, peft.LoraConfig())
    adapted.save_pretrained(tmp_path / "headless")
    adapted.save_pretrained(tmp_path / "pickled", safe_serialization=False)
    with pytest.raises(ValueError, match="no trained classifier head"):
        load_victim(Victim(tmp_path / "headless"))
    with pytest.raises(ValueError, match="pickled weights are never loaded"):
        audit(tmp_path / "pickled", dry_run=True)
