"""What `compare` returns, on a scripted spam filter whose rates can be checked by hand."""

import shutil
import subprocess
import warnings
from dataclasses import replace
from types import SimpleNamespace

import pandas as pd
import pytest
from scipy.stats import binomtest

from dynattn_lite import DynamicAttention
from dynattn_lite.lab import Attack, Data, Lab, Predict, Victim, compare, metrics
from dynattn_lite.lab.analysis.checks import ClassLossWarning
from dynattn_lite.lab.data import OwnData, Text
from dynattn_lite.lab.runner.lineage import weights_name

pytestmark = pytest.mark.filterwarnings("ignore::dynattn_lite.lab.InvalidEvaluationWarning")
MAIL = OwnData.of([Text(f"mail {i}", int(i % 8 == 0)) for i in range(800)], ["ham", "spam"], "test")
FILTER = Victim("filter", Data("sample"))
DEFENCES = {"none": (), "mine": DynamicAttention()}


def scripted(missed_spam=12, weights="published"):
    """Undefended, the filter blocks 14 of 700 hams. A defence lets those through, and also so many of 100 spams.

    Every attack succeeds on every other text, by changing one word of ten.
    """

    def answer(experiment):
        rows = []
        for place, text in enumerate(experiment.data.texts(experiment.n)):
            if experiment.defence:
                wrong = text.label == 1 and place < 8 * missed_spam
            else:
                wrong = place % 8 == 1 and place < 8 * 14
            row = {"text": text.id, "label": text.label, "outcome": "failure" if place % 2 else "success"}
            if isinstance(experiment, Attack):
                row |= {"queries": 30, "words": 10, "edits": [[0, 4, "post"]]}
            else:
                row |= {"predicted": [text.label ^ wrong] * experiment.draws, "p_true": [1.0] * experiment.draws}
            rows.append(row)
        records = pd.DataFrame(rows)
        records.attrs["made_by"] = {weights_name(experiment.victim): weights}
        return records

    return SimpleNamespace(run=lambda plan: {key: answer(each) for key, each in plan.items()})


def test_a_rare_classs_loss_is_not_hidden_by_a_gain_on_average():
    with pytest.warns(ClassLossWarning, match=r"'spam' clearly loses.* from 100.0% to 88.0%") as caught:
        table = compare(scripted(), FILTER, MAIL, DEFENCES, n=800, measures="clean")
    assert len(caught) == 1

    recall = table.by_class().one("ACC", defence="mine", label="spam")
    wilson = binomtest(88, 100).proportion_ci(method="wilson")
    assert (recall.value, recall.low, recall.high, recall.n) == pytest.approx((0.88, wilson.low, wilson.high, 100))
    changes = table.changes()["ACC"]["mine"]
    assert {label: each.value for label, each in changes.items()} == pytest.approx(
        {"all": 2 / 800, "ham": 14 / 700, "spam": -12 / 100}
    )
    assert changes["spam"] == table.by_class().change("ACC", "mine", label="spam")
    for shown in (repr(table), table._repr_html_()):
        assert str(recall) in shown and "clearly loses" in shown


def test_a_loss_that_may_be_chance_raises_no_alarm():
    with warnings.catch_warnings(action="error", category=ClassLossWarning):
        compare(scripted(missed_spam=2), FILTER, MAIL, DEFENCES, n=800, measures="clean")


def test_two_sets_of_weights_of_one_victim_are_never_paired():
    options = {"attacks": ["pwws", "textfooler"], "n": 40, "measures": ["ACC", "ASR_S"]}
    published = compare(scripted(), FILTER, MAIL, {"none": ()}, **options)
    local = compare(scripted(weights="local"), FILTER, MAIL, {"mine": DynamicAttention()}, **options)
    joined = pd.concat([published, local])
    attempts = [
        lambda: joined.change("ACC", "mine"),
        lambda: joined.change("ASR_S", "mine"),  # each side is first averaged over the attacks
        lambda: joined.by_class().change("ACC", "mine", label="spam"),
        lambda: local.one("ACC") - published.one("ACC"),
        lambda: metrics.accuracy(local.one("ACC").records) - metrics.accuracy(published.one("ACC").records),
        joined.grid,
        joined.changes,
        joined.latex,
    ]
    for attempt in attempts:
        with pytest.raises(ValueError, match="two sets of weights of filter-sample-fine"):
            attempt()
    assert "mine" in repr(joined)

    another = compare(scripted(weights="local"), replace(FILTER, epochs=9), MAIL, {"longer": ()}, **options)
    assert pd.concat([published, another]).change("ACC", "longer").value == 0


def test_a_labs_records_name_their_weights(victim, sample, tmp_path):
    estimate = metrics.accuracy(Lab(tmp_path).run(Predict(victim, sample, n=2)))
    assert list(estimate.weights) == [weights_name(victim)]


def test_a_grid_says_when_it_averages_over_attacks():
    table = compare(scripted(), FILTER, MAIL, DEFENCES, ["pwws", "textfooler"], n=40)
    for shown in (repr(table.grid()), table.grid()._repr_html_(), repr(table.changes())):
        assert "averaged over pwws, textfooler" in shown
    for grid in (table.grid(attack="pwws"), table.grid(["attack", "defence"]), table.grid(measure="ACC")):
        assert "averaged" not in repr(grid)


def test_names_stay_text_in_a_notebook_and_a_reshaped_table_still_displays():
    table = compare(scripted(), FILTER, MAIL, {"none": (), "<b>x": DynamicAttention()}, n=800, measures="clean")
    assert "<b>" not in table._repr_html_()
    for reshaped in (table[["defence", "value"]], table.head(0), table.T, table.describe(), table.by_class()):
        assert repr(reshaped) and reshaped._repr_html_()


ODD_NAMES = {"none": (), "[β = 0.6] 50% & #1_a": DynamicAttention(0.6), r"\input{x} ~$^<": DynamicAttention()}


def test_the_latex_table_has_the_papers_columns_and_escapes_names():
    lines = compare(scripted(), FILTER, MAIL, ODD_NAMES, ["pwws"], n=40).latex(intervals=False).splitlines()
    headings = r"Attack & Defence & ACC & ASR$_Q$ & Query & ASR$_D$ & ASR$_S$ & ASR$_M$ & \shortstack{Words\\changed}"
    assert lines[2] == headings + r" \\"
    rates = r"87.5\% & 50.0\% & 30 & 25.0\% & 25.0\% & 25.0\% & 10.0\% \\"
    assert lines[5] == r"pwws & {[}$\beta$ = 0.6] 50\% \& \#1\_a & " + rates
    assert r"\textbackslash{}input\{x\} \textasciitilde{}\$\textasciicircum{}$<$" in lines[6]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_tables_compile(tmp_path):
    measures = ["clean", "transfer", "query", "σ_ADV"]
    table = compare(scripted(), FILTER, MAIL, ODD_NAMES, ["pwws", "textfooler"], n=40, measures=measures)
    tables = [table.latex(), table.by_class().latex(intervals=False), table.latex(measure="ACC")]
    body = "\n\n".join(tables)
    (tmp_path / "table.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}")
    subprocess.run(["pdflatex", "-halt-on-error", "table.tex"], cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / "table.pdf").stat().st_size
