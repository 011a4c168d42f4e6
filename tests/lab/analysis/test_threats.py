"""The tables and figures of the threat models, on rates that can be checked by hand."""

from itertools import product

import matplotlib.pyplot as plt
import pandas as pd
import pytest

from dynattn_lite.lab import Profile, metrics
from dynattn_lite.lab.pages import bars, threats
from dynattn_lite.lab.studies import Claim, paper_rows, threat_claims, verdicts
from dynattn_lite.lab.studies.profiles import SHIPPED

QUERIED = ["ASR_D", "ASR_Q", "Query", "ACC under attack"]
THEIRS = paper_rows("amazon")


def out_of(total, count):
    return metrics.share([1] * count + [0] * (total - count))


def tenths(count):
    return out_of(10, count)


@pytest.fixture
def ours(tidy):
    """Each defence adds a tenth, prefixes add one, and PWWS adds two. The tuned prefix met no queries from PWWS."""
    cells = {}
    for victim, (place, name) in product(("fine", "prefix"), enumerate(threats.DEFENCES)):
        cells[victim, "", name, "ACC"] = tenths((9, 5, 8, 7, 4)[place])
        for attack, measure in product(("textfooler", "pwws"), ["ASR_S", "ASR_M", *QUERIED]):
            cells[victim, attack, name, measure] = tenths(place + (victim == "prefix") + 2 * (attack == "pwws"))
    return unqueried(tidy(cells), "tuned")


def unqueried(ours, *defences):
    return ours[
        ~(
            (ours.victim == "prefix")
            & (ours.attack == "pwws")
            & ours.defence.isin(defences)
            & ours.measure.isin(QUERIED)
        )
    ]


def test_a_mean_over_attacks_counts_each_text_once_and_needs_every_attack(ours):
    row = ours.grid(victim="prefix").loc["tuned"]
    assert (row["ASR_S"].value, row["ASR_S"].n) == (pytest.approx(0.4), 10)
    assert pd.isna(row["ASR_Q"])
    with pytest.raises(ValueError, match="met different attacks"):
        ours.change("ASR_Q", "tuned", victim="prefix")
    assert ours.change("ASR_Q", "tuned", victim="prefix", attack="textfooler").value == pytest.approx(0.2)


def test_only_attacks_are_ever_averaged(ours):
    with pytest.raises(ValueError, match="differ in their victim"):
        ours.one("ASR_S", defence="none")
    with pytest.raises(ValueError, match="differ in their defence"):
        ours.grid("victim")
    with pytest.raises(KeyError, match="no ASR_S"):
        ours.one("ASR_S", defence="misspelt")


def test_no_claim_rests_on_a_query_attack_that_was_not_run(ours):
    def claimed(*spared):
        its = unqueried(ours, *spared)
        return {each.claim for each in threat_claims("", its, THEIRS, "prefix")}

    assert claimed() - claimed("dropout", "fusion") == {
        "prefix, pwws: with dropout added, fewer adversarial examples work on a fresh draw (ASR_D)",
    }
    assert claimed("dropout", "fusion") - claimed("dropout", "fusion", "dynamic attention") == {
        "prefix, pwws: fewer adversarial examples from query attacks work on a fresh draw (ASR_D)",
        "prefix, pwws: fewer query attacks succeed (ASR_Q)",
        "prefix, pwws: an attack needs more queries",
    }


@pytest.fixture
def judged(tidy):
    """Table V's claims on e-mails, for a setting that stops 80% of transfer attacks and loses so many points."""

    def judged(points_lost):
        cells = {
            ("fine", "", "none", "ACC"): out_of(500, 490),
            ("fine", "", "dynamic attention", "ACC"): out_of(500, 490 - round(5 * points_lost)),
            ("fine", "pwws", "none", "ASR_S"): out_of(100, 100),
            ("fine", "pwws", "dynamic attention", "ASR_S"): out_of(100, 20),
        }
        return {each.measure: each for each in threat_claims("Table V", tidy(cells), paper_rows("enron"), "fine")}

    return judged


def test_a_gain_on_a_ruined_model_is_inconclusive(judged):
    sound, ruined = judged(points_lost=10)["ASR_S"], judged(points_lost=27)["ASR_S"]
    assert sound.ours == ruined.ours
    assert (sound.verdict, sound.reason) == ("reproduced", "")
    assert (ruined.verdict, ruined.reason) == ("inconclusive", "the setting loses 27 points of clean accuracy")


def test_a_clear_loss_does_not_count_as_keeping_accuracy(judged):
    kept = judged(points_lost=2.6)["ACC"]
    assert kept.ours.value == pytest.approx(-0.026)
    assert kept._replace(doubt="").verdict == "reproduced"  # its interval reaches the paper's loss of 1.5 points
    assert kept.verdict == "inconclusive" and "the loss is clear" in kept.reason
    assert judged(points_lost=0.4)["ACC"].verdict == "reproduced"


def test_a_doubt_does_not_soften_a_failure(judged):
    kept = judged(points_lost=27)["ACC"]
    assert kept.doubt
    assert (kept.verdict, kept.reason) == ("not reproduced", "")


def test_verdicts_are_counted_over_attacks_for_each_victim():
    claims = [
        Claim("", "it helps", 0.5, tenths(5), victim="fine", subject="one"),
        *[Claim("", "it helps", 0.99, tenths(5), victim="fine", subject="another")] * 2,
        *[Claim("", "it is: easier", 0.99, tenths(0), victim="prefix", subject="not its name")] * 2,
        Claim("", "of no one victim", 0.5, tenths(5)),
    ]
    assert verdicts(claims).stack().dropna().to_dict() == {
        ("it helps", "fine"): "2\xa0partly, 1\xa0reproduced",
        ("it is: easier", "prefix"): "2\xa0not reproduced",
    }
    assert verdicts(claims[2:4]).stack().dropna().tolist() == ["partly", "not reproduced"]
    assert verdicts([]).empty


def test_tunings_are_compared_on_amazon_with_the_profiles_models_alone():
    book = Profile.named("book")
    assert {*book.kinds("amazon"), *SHIPPED} == set(paper_rows("amazon").index.unique(0))
    assert book.kinds("enron") == book.kinds("amazon", "my/model") == ("fine",)


def test_the_figure_compares_defences_under_the_attacks_that_all_of_them_met(ours, monkeypatch):
    monkeypatch.setattr(threats, "_names", lambda _: {})
    figure = threats.figure(unqueried(ours, "dynamic attention", "dropout", "fusion"), THEIRS, "prefix")
    _, transfer, queries = ([bar.get_width() for bar in ax.patches] for ax in figure.axes)
    plt.close(figure)
    assert transfer == pytest.approx([0.2, 0.3, 0.4, 0.5])  # the mean of TextFooler and PWWS
    assert queries == pytest.approx([0.1, 0.2, 0.3, 0.4])  # TextFooler alone


def test_the_first_victim_is_spared_no_query_attack():
    smoke = Profile.named("smoke")
    assert smoke.spared("prefix", lead="fine") == {"tuned": (), "fusion": ()}
    assert smoke.spared("prompt", lead="fine") == {"tuned": ()}
    assert smoke.spared("prefix", lead="prefix") == smoke.spared("larger", lead="prefix") == {}


@pytest.mark.parametrize("setting", [(0, None, None), (None, 0.0, None), (None, None, 0.15)])
def test_a_setting_of_ones_own_is_not_forced_on_the_other_victims(setting):
    book = Profile.named("book")
    assert book.kinds("amazon", None, setting) == ("fine",)
    assert book.kinds("amazon", None, (None,) * 3) == book.amazon_tunings


def test_a_missing_bar_cannot_pass_for_zero():
    figure, ax = plt.subplots()
    bars(pd.DataFrame({"none": [tenths(0), None, metrics.share([])]}), label="ASR_Q", ax=ax)
    plt.close(figure)
    assert [(text.get_position()[1], text.get_text().strip()) for text in ax.texts] == [(1, "not run"), (2, "no data")]
    assert max(ax.get_ylim()) > 2.4


@pytest.mark.parametrize("corpus", ["amazon", "twitter", "enron"])
def test_the_larger_bert_stands_beside_the_papers_fine_tuned_rows(corpus):
    rows = paper_rows(corpus)
    pd.testing.assert_frame_equal(rows.loc["larger"], rows.loc["fine"])
