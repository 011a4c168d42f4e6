"""The tables and figures of the threat models, on rates that can be checked by hand."""

import matplotlib.pyplot as plt
import pandas as pd
import pytest

from dynattn_lite import DynamicAttention
from dynattn_lite.lab import Profile, metrics
from dynattn_lite.lab.analysis.scorecard import Claim
from dynattn_lite.lab.pages import bars, threats

MEASURES = ["ACC", "ASR_S", "ASR_Q", "ACC under attack"]


def tenths(count):
    return metrics.share([1] * count + [0] * (10 - count))


@pytest.fixture
def ours():
    """Each defence adds a tenth, prefixes add one, and PWWS adds two. The tuned prefix met no queries from PWWS."""
    rows = {
        (tuning, attack, name): dict.fromkeys(MEASURES, tenths(place + (tuning == "prefix") + 2 * (attack == "pwws")))
        for tuning in ("fine", "prefix")
        for attack in ("textfooler", "pwws")
        for place, name in enumerate(threats.ORDER)
    }
    rows["prefix", "pwws", "tuned"] = dict.fromkeys(MEASURES[:2], tenths(5))
    return pd.DataFrame(rows).T


def test_a_mean_over_attacks_counts_each_text_once_and_needs_every_attack(ours):
    row = threats.averaged(ours).loc["prefix", "tuned"]
    assert (row["ASR_S"].value, row["ASR_S"].n) == (pytest.approx(0.4), 10)
    assert pd.isna(row["ASR_Q"])


def test_findings_say_nothing_of_an_attack_that_was_not_run(ours):
    ours.loc[("prefix", "pwws", "dropout"), "ASR_Q"] = tenths(2)
    paper, tuned, dropout = threats.findings(ours, "prefix", DynamicAttention()).splitlines()[2:]
    assert "and accuracy by +10.0 points" in paper and "and accuracy by +30.0 points" in dropout
    assert "ASR_Q by +10.0 points" in paper and "ASR_Q by +10.0 points" in dropout
    assert "40.0%" in tuned and "query" not in tuned


def test_claims_on_queries_average_the_same_attacks_on_both_sides(ours):
    claims = threats.claims_on_queries("Table IV", ours, threats.paper_rows("amazon"))
    (claim,) = (each for each in claims if "fine-tuning's" in each.claim)
    assert claim.paper == pytest.approx((0.7848 + 0.8819) / 2 - (0.4753 + 0.6129) / 2)  # without TextBugger
    assert claim.ours.value == pytest.approx(0.1)
    assert [each.ours.value for each in claims if each is not claim] == pytest.approx([0.2, 0.2])


def test_no_claim_rests_on_a_query_attack_that_was_not_run(ours):
    ours["ASR_D"] = ours["Query"] = ours["ASR_Q"]
    theirs = threats.paper_rows("amazon")

    def claimed():
        return {each.claim for find in (threats.claims, threats.claims_on_queries) for each in find("", ours, theirs)}

    everything = claimed()
    for name in ("dropout", "fusion"):
        ours.loc[("prefix", "pwws", name), ["ASR_D", "ASR_Q", "Query"]] = None
    assert everything - claimed() == {
        "prefix pwws: fusion's ASR_D is below dynamic attention's",
        "prefix: dropout's ASR_Q is below dynamic attention's",
    }
    before = claimed()
    ours.loc[("prefix", "pwws", "dynamic attention"), ["ASR_D", "ASR_Q", "Query"]] = None
    assert before - claimed() == {
        f"prefix pwws: dynamic attention {words}" for words in ("lowers ASR_D", "lowers ASR_Q", "raises Query")
    }


def test_verdicts_are_counted_over_attacks_for_each_victim():
    claims = [
        Claim("", "fine pwws: it helps", 0.5, tenths(5)),
        Claim("", "fine textfooler: it helps", 0.99, tenths(5)),
        Claim("", "fine textbugger: it helps", 0.99, tenths(5)),
        Claim("", "prefix: it is easier", 0.99, tenths(0)),
        Claim("", "prefix, trained defences: it is easier", 0.99, tenths(0)),
        Claim("", "of no one victim", 0.5, tenths(5)),
    ]
    assert threats.verdicts(claims).stack().dropna().to_dict() == {
        ("it helps", "fine"): "2\xa0partly, 1\xa0reproduced",
        ("it is easier", "prefix"): "2\xa0not reproduced",
    }
    assert threats.verdicts(claims[2:4]).stack().dropna().tolist() == ["partly", "not reproduced"]
    assert threats.verdicts([]).empty


def test_tunings_are_compared_on_amazon_with_the_profiles_models_alone():
    book = Profile.named("book")
    assert set(book.tunings("amazon")) == set(threats.paper_rows("amazon").index.unique(0))
    assert book.tunings("enron") == book.tunings("amazon", "my/model") == ("fine",)


def test_the_first_victim_is_spared_no_query_attack():
    smoke = Profile.named("smoke")
    assert smoke.spared("prefix", lead="fine") == {"tuned", "fusion"}
    assert smoke.spared("prompt", lead="fine") == {"tuned"}
    assert smoke.spared("prefix", lead="prefix") == smoke.spared("larger", lead="prefix") == set()


@pytest.mark.parametrize("setting", [(0, None, None), (None, 0.0, None), (None, None, 0.15)])
def test_a_setting_of_ones_own_is_not_forced_on_the_other_victims(setting):
    book = Profile.named("book")
    assert book.tunings("amazon", None, setting) == ("fine",)
    assert book.tunings("amazon", None, (None,) * 3) == book.amazon_tunings


def test_a_comparison_is_worded_in_the_papers_direction(ours):
    prompt = ours.rename({"prefix": "prompt"})
    claims = threats.claims_on_queries("Table IV", prompt, threats.paper_rows("amazon"))
    assert [each.claim for each in claims if "dropout" in each.claim] == [
        "fine: dropout's ASR_Q is below dynamic attention's",
        "prompt: dropout's ASR_Q is above dynamic attention's",
    ]


def test_a_victims_figure_shows_what_each_defence_costs_with_no_attack(ours):
    ours["ASR_D"], ours["ACC"] = ours["ASR_Q"], [tenths(count) for count in (9, 5, 8, 7, 4)] * 4
    threats.draw(ours, threats.paper_rows("amazon"), "fine")
    ax = plt.gcf().axes[-1]
    plt.close()
    assert [each.get_text() for each in ax.get_xticklabels()] == ["clean", "textfooler", "pwws"]
    assert [group[0].get_height() for group in ax.containers] == pytest.approx([0.9, 0.5, 0.8, 0.7, 0.4])
    assert [bar.get_height() for bar in ax.containers[1]] == pytest.approx([0.5, 0.1, 0.3])
    assert ax.lines[0].get_ydata()[0] == pytest.approx(0.93)  # the paper's undefended model


def test_a_missing_bar_cannot_pass_for_zero():
    figure, ax = plt.subplots()
    bars(pd.DataFrame({"none": [tenths(0), None, metrics.share([])]}), label="ASR_Q", ax=ax)
    plt.close(figure)
    assert [(text.get_position()[0], text.get_text().strip()) for text in ax.texts] == [(1, "not run"), (2, "no data")]
    assert ax.get_xlim()[1] > 2.4


@pytest.mark.parametrize("corpus", ["amazon", "twitter", "enron"])
def test_the_larger_bert_stands_beside_the_papers_fine_tuned_rows(corpus):
    rows = threats.paper_rows(corpus)
    pd.testing.assert_frame_equal(rows.loc["larger"], rows.loc["fine"])


def test_the_paper_is_not_credited_with_comparing_two_fine_tuned_models(ours):
    claims = threats.claims_on_queries("", ours.rename({"prefix": "larger"}), threats.paper_rows("amazon"))
    assert [each.claim for each in claims] == [
        f"{victim}: dropout's ASR_Q is below dynamic attention's" for victim in ("fine", "larger")
    ]


def test_resubmission_is_shown_once_for_each_defence(ours, monkeypatch):
    shown = []
    monkeypatch.setattr(threats.views, "table", lambda frame, paper: shown.append(frame))
    threats.show(ours.assign(ASR_M=ours["ASR_S"]), None, "fine")
    summary, *by_attack = shown
    assert [each.value for each in summary.loc["ASR_M, mean of attacks"]] == pytest.approx([0.1, 0.2, 0.3, 0.4, 0.5])
    assert [list(each) for each in by_attack] == [MEASURES[1:]] * 2
