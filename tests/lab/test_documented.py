"""The examples in the pages on the lab, run as a reader would paste them."""

import re

import pandas as pd
import pytest
import torch

from dynattn_lite.lab import Data, compare, load_victim
from dynattn_lite.lab.support import paths
from dynattn_lite.lab.victims.store import weights

pytestmark = pytest.mark.filterwarnings("ignore::dynattn_lite.lab.InvalidEvaluationWarning")


def examples(page):
    return re.findall(r"```python\n(.*?)```", paths.bundled("book", page).read_text(encoding="utf-8"), re.DOTALL)


def test_a_new_defence_meets_a_new_attack(victim, lab, sample):
    model, tokenizer = load_victim(victim)
    batch = tokenizer([text for text, _ in sample.texts(4)], padding=True, return_tensors="pt").to(model.device)
    names = {"model": model, "tokenizer": tokenizer, "batch": batch, "lab": lab, "victim": victim, "data": sample}
    for example in examples("extending.md"):
        exec(example, names := {"__name__": __name__} | names)
    assert not torch.allclose(names["logits"], model(**batch).logits)
    assert (names["records"].outcome == "success").any()

    table = compare(lab, victim, sample, {"none": (), "mine": names["HideTheLoud"]()}, [names["DeepWordBug"]()], n=10)
    assert set(table.attack) == {"", "deepwordbug"} and table.n.all()
    assert table.one("ACC", defence="mine").experiment.draws == 3  # it counts as random


def test_comparing_defences_on_a_file(victim, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(Data("sample", max_words=12).texts(30)).to_csv("reviews.csv", index=False)
    names = {}
    for example in examples("lab.md")[:2]:  # a tiny model and the embedded word list stand in
        example = re.sub(r'"distilbert/[^"]+"', repr(str(weights(victim))), example).replace("textfooler", "pwws")
        exec(example.replace("n=20", "n=6"), names)
    assert re.search(r"^mine .* points \(.*n=6\)", capsys.readouterr().out, re.DOTALL | re.MULTILINE)
