"""Each parameter of each chapter, changed alone, must reach the call that it claims to change.

A chapter's cells run in this process, from its parameters on and with the published records, until a spy sees
the new value.
"""

import json
from contextlib import suppress
from itertools import dropwhile

import matplotlib.pyplot as plt
import nbformat
import papermill
import pytest

import dynattn_lite
from dynattn_lite import DynamicAttention
from dynattn_lite.lab import Audit, Lab, pages, studies, victims
from dynattn_lite.lab.chain import execution as chain
from dynattn_lite.lab.data import origins
from dynattn_lite.lab.pages import display
from dynattn_lite.lab.runner.ledger import Ledger
from dynattn_lite.lab.studies import profiles
from dynattn_lite.lab.support.keys import describe
from dynattn_lite.lab.victims.store import weights

# A new value, and how it looks once it has arrived. A chapter's name overrides the common meaning.
CHANGES = {
    "model": ("other/model", '"model": "other/model"'),
    "n": (137, '"n": 137'),
    "seed": (41, '"seed": 41'),
    "beta": (0.35, '"beta": 0.35'),
    "m_low": (0.15, '"m": [0.15, '),
    "m_high": (0.55, ", 0.55]"),
    "data": ("enron", '"name": "enron"'),
    "tuning": ("prefix", '"tuning": "prefix"'),
    "tunings": ("prefix", '"tuning": "prefix"'),
    "attack": ("a2t", '"name": "a2t"'),
    "attacks": ("a2t", '"name": "a2t"'),
    "unseen": ("a2t", '"name": "a2t"'),
    "chosen_against": ("a2t", '"name": "a2t"'),
    "layers": (5, '"layers": 5'),
    "copies": (3, '"copies": 3'),
    "tasks": ("summary", '"task": "summarize: "'),
    "keep": (0.05, '"keep": 0.05'),
    "victims": ("prompt", '"tuning": "prompt"'),
    "betas": ("0.35", '"beta": 0.35'),
    "bounds": ("0.15,0.55", '"m": [0.15, 0.55]'),
    "shares": ("0.35", '"share": 0.35'),
    "overlap": (0.35, '"adaptive": "overlap", "threshold": 0.35'),
    "deviation": (0.35, '"adaptive": "flat", "threshold": 0.35'),
    "max_drop": (0.35, '"max_drop": 0.35'),
    "text_column": ("words", '"text_column": "words"'),
    "label_column": ("stars", '"label_column": "stars"'),
    "label_map": ("no=0,yes=1", '"label_map": {"no": "0", "yes": "1"}'),
    ("fragile_texts", "data"): ("twitter", '"name": "twitter"'),
    ("quick_start", "data"): ("amazon", '"name": "amazon"'),
    ("stability", "data"): ("sample", '"name": "sample"'),
    ("stability", "tuning"): ("head", '"tuning": "head"'),
    ("dataset_shift", "data"): ("sample", '"name": "sample"'),
    ("dataset_shift", "trained_on"): ("sample", '"name": "sample", "split": "train"'),
    ("training_it_in", "all_recipes"): (True, '"kind": "FreeLB"'),
    ("your_own_model", "data"): ("mine.csv", '"data": "mine.csv"'),
    ("your_own_model", "attack"): ("a2t", '"attack": "a2t"'),
    ("your_own_model", "full"): (True, '"full": true'),
}
# These choose from a default that holds the new value already, so the rest of it must be gone.
LEFT_OUT = {"tunings": '"tuning": "fine"', "victims": '"tuning": "fine"', "tasks": "French"}
RUNNING = {
    "profile": ("paper", lambda chapter: chapter.profile.name),
    "out": ("/elsewhere", lambda chapter: str(chapter.lab.out)),
    "jobs": (7, lambda chapter: chapter.lab.jobs),
    "scheduler": ("never-dialled", lambda chapter: chapter.lab.measurer._scheduler),
    "fresh": (True, lambda chapter: len(chapter.lab.folders) == 1),
}
CASES = [
    pytest.param(path, name, id=f"{path.stem}-{name}")
    for path in chain.chapters()
    for name in papermill.inspect_notebook(str(path))
]


class Arrived(BaseException):
    """No Exception, which a chapter might catch."""


def execute(path, parameters):
    names = {}
    cells = nbformat.read(path, 4).cells
    try:
        for cell in dropwhile(lambda cell: "parameters" not in cell.metadata.get("tags", ()), cells):
            if cell.cell_type == "code":
                exec(cell.source, names)
                names |= parameters if "parameters" in cell.metadata.get("tags", ()) else {}
    finally:
        plt.close("all")


@pytest.fixture
def watch(monkeypatch, tmp_path):
    """Makes the chapter stop with `Arrived` when its calls into the project show the given text."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(display, "display", lambda *_, **__: None)
    monkeypatch.setattr(origins, "download", lambda name, *_: pytest.fail(f"the chapter went on to download {name}"))
    monkeypatch.setattr(profiles, "is_classifier", lambda model: False)
    monkeypatch.setattr(plt, "show", lambda: None)
    # A re-run would train each victim before its first step. Here the published records serve those steps.
    monkeypatch.setattr(Ledger, "retrain", property(lambda _: False, lambda *_: None), raising=False)
    # The search for a tuned setting would see the model and the seed before the chapter's own experiments do.
    monkeypatch.setattr(studies, "choose_setting", lambda *_: studies.settings.Choice(DynamicAttention(0.4), None))

    def watch(sign, left_out=None):
        def spy(owner, name, seen, otherwise=None):
            real = otherwise or getattr(owner, name)

            def call(*args, **options):
                shown = json.dumps(seen(*args, **options))
                assert not left_out or left_out not in shown
                if sign in shown:
                    raise Arrived
                return real(*args, **options)

            monkeypatch.setattr(owner, name, call)

        def experiments(_lab, asked):
            return [describe(each) | {"n": each.n} for each in (asked.values() if isinstance(asked, dict) else [asked])]

        spy(Lab, "run", experiments)
        spy(dynattn_lite, "defend", lambda _model, *defences, seed, **_: [describe(defences), {"seed": seed}])
        spy(victims.store, "weights", describe)
        spy(Audit, "of", lambda model, data, **more: {"model": model, "data": data, **more})

    return watch


@pytest.mark.parametrize(("path", "name"), [case for case in CASES if case.values[1] not in RUNNING])
def test_a_parameter_reaches_the_experiment(path, name, watch, victim):
    topic = path.stem.split("_", 1)[1]
    value, sign = CHANGES.get((topic, name)) or CHANGES[name]
    parameters = {name: value}
    if topic == "quick_start":  # it keeps no records, so it gets a small model to attack
        parameters = {"model": str(weights(victim)), "n": 8, "jobs": 1, "profile": "smoke"} | parameters
    if topic == "choosing_m_and_beta":  # or the default would show every victim
        parameters = {"victims": "fine"} | parameters
    if (topic, name) == ("attention_under_attack", "layers"):  # an earlier cell has records for BERT-large alone
        parameters = {"data": "amazon", "tunings": "bert-large", "attacks": "textfooler"} | parameters
    if (topic, name) == ("a_harder_test", "chosen_against"):  # likewise
        parameters = {"tuning": "bert-large"} | parameters
    if topic == "generation":
        parameters = {"tasks": "french"} | parameters
    if topic == "the_default_setting":  # here its published classifier would pass for a model to train
        parameters = {"model": profiles.MINILM} | parameters
    watch(sign, LEFT_OUT.get(name))
    with pytest.raises(Arrived):
        execute(path, parameters)


@pytest.mark.parametrize(("path", "name"), [case for case in CASES if case.values[1] in RUNNING])
def test_a_parameter_reaches_the_lab(path, name, monkeypatch):
    value, read = RUNNING[name]
    found = []

    def stop(chapter, *_, **__):
        found.append(read(chapter))
        raise Arrived

    monkeypatch.setattr(pages.Chapter, "_begin", stop)
    with suppress(Arrived):
        execute(path, {name: value})
    assert found == [value]
