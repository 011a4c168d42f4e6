import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dynattn_lite.lab import Estimate, metrics
from dynattn_lite.lab.analysis.scorecard import FALLS, RISES, Claim, save

ATTACK = pd.DataFrame(
    {
        "text": list("abcde"),
        "outcome": ["success", "success", "failure", "skipped", "success"],
        "queries": [10, 20, 90, 0, 30],
    }
)
REPLAY = ATTACK[["text", "outcome"]].assign(
    label=[1, 0, 1, 1, 1],
    predicted=[[0, 0, 0, 0], [0, 0, 0, 1], [1, 1, 1, 1], [0, 0, 1, 1], [1, 1, 1, 1]],
    p_true=[[0.1] * 4, [0.8, 0.8, 0.8, 0.4], [0.9] * 4, [0.2, 0.2, 0.7, 0.7], [0.7] * 4],
)


@pytest.mark.parametrize(
    ("estimate", "value", "n"),
    [
        (metrics.attack_success(ATTACK), 3 / 4, 4),
        (metrics.queries(ATTACK), 37.5, 4),
        (metrics.queries(ATTACK, successes_only=True), 20, 3),
        (metrics.accuracy(REPLAY), (0 + 0.75 + 1 + 0.5 + 1) / 5, 5),
        (metrics.transfer_success(REPLAY), (1 + 0.25 + 0) / 3, 3),
        (metrics.resubmission_success(REPLAY, 3), 1 / 3, 3),
        (metrics.resubmission_success(REPLAY, 4), 2 / 3, 3),
        (metrics.spread(REPLAY), 0.2 / 3, 3),
        (metrics.bleu(ATTACK.assign(bleu=[[1, 0], [1, 1], [0, 0], [0.5, 0.5], [0.5, 0.5]])), 0.5, 5),
    ],
)
def test_values_and_denominators_worked_out_on_paper(estimate, value, n):
    assert (estimate.value, estimate.n) == (pytest.approx(value), n)
    assert estimate.low <= estimate.value <= estimate.high


@given(st.integers(0, 60), st.integers(1, 60))
def test_the_interval_of_a_share_is_wilsons(wins, losses):
    ours = metrics.share([1] * wins + [0] * losses)
    assert (ours.low, ours.high) == pytest.approx(
        stats.binomtest(wins, wins + losses).proportion_ci(method="wilson"), abs=1e-6
    )


def test_the_interval_of_a_mean_agrees_with_students():
    values = np.random.default_rng(0).normal(100, 20, 300)
    ours = metrics.mean(values)
    assert (ours.low, ours.high) == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval(), abs=0.25)


def test_repeating_a_draw_adds_no_confidence():
    once, often = (
        metrics.accuracy(REPLAY.assign(predicted=REPLAY.predicted.map(lambda p, k=k: p[:1] * k))) for k in (1, 100)
    )
    assert once == often


def test_a_difference_is_paired():
    base = np.arange(200) % 2
    one, other = metrics.share(base), metrics.share(np.where(np.arange(200) < 20, 0, base))
    assert one.low < other.high  # apart, they cannot be told from each other
    difference = one - other
    assert difference.value == pytest.approx(0.05)
    assert 0.01 < difference.low < difference.high < 0.09
    assert (one - one).low < 0 < (one - one).high
    with pytest.raises(ValueError, match="same texts"):
        one - metrics.share(base[:100])


def test_no_data_is_not_zero():
    skipped = pd.DataFrame({"text": ["a"], "label": [0], "outcome": ["skipped"], "queries": [0]})
    for measure in (
        metrics.attack_success,
        metrics.queries,
        metrics.transfer_success,
        metrics.resubmission_success,
        metrics.spread,
    ):
        assert str(measure(skipped)) == str(measure(skipped) - measure(skipped)) == "no data"
        assert np.isnan(measure(skipped).value)


def test_records_that_cannot_answer_are_refused():
    with pytest.raises(ValueError, match="4 draws"):
        metrics.resubmission_success(REPLAY, 10)
    with pytest.raises(ValueError, match="every text"):
        metrics.accuracy(ATTACK)


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (0.1, 0.4, "reproduced"),
        (0.5, 0.6, "reproduced"),
        (0.1, 0.2, "partly"),
        (-0.1, 0.4, "inconclusive"),
        (-0.1, 0.2, "not reproduced"),
        (-0.3, -0.1, "not reproduced"),
        (np.nan, np.nan, "inconclusive"),
    ],
)
def test_the_verdict_rule_in_both_directions(low, high, verdict):
    assert Claim("", "", 0.3, Estimate(0, low, high, 9)).verdict == verdict
    assert Claim("", "", 0.7, Estimate(0, 1 - high, 1 - low, 9), null=1).verdict == verdict


@pytest.mark.parametrize(
    ("low", "high", "verdict"), [(0.1, 0.2, "reproduced"), (-0.1, 0.1, "inconclusive"), (-0.2, -0.1, "not reproduced")]
)
def test_a_claim_with_a_direction_alone(low, high, verdict, tmp_path):
    claims = [Claim("", "", RISES, Estimate(0, low, high, 9)), Claim("", "", FALLS, Estimate(0, -high, -low, 9))]
    save(claims, tmp_path / "claims.csv")
    saved = pd.read_csv(tmp_path / "claims.csv")
    assert saved.verdict.tolist() == [verdict] * 2
    assert saved.paper.isna().all()


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [(1.01, 1.03, "reproduced"), (0.99, 1.06, "inconclusive"), (1.04, 1.07, "not reproduced")],
)
def test_a_claim_of_no_effect_is_judged_by_its_limit_and_names_it(low, high, verdict):
    claim = Claim("", "it takes no longer", 1, Estimate(1.02, low, high, 40), limit=1.05)
    assert (claim.verdict, claim.claim) == (verdict, "it takes no longer (tested as a value below 1.050)")


@pytest.mark.parametrize("bounds", [(0.1, 0.2), (-0.1, 0.1), (-0.2, -0.1)])
def test_no_measurement_settles_a_claim_that_lacks_the_papers_value(bounds):
    assert Claim("", "", np.nan, Estimate(0, *bounds, 9)).verdict == "inconclusive"


def test_a_ratio_of_paired_shares_has_scipys_bootstrap_interval():
    generator = np.random.default_rng(1)
    whole = generator.random(150) < 0.8
    part = whole & (generator.random(150) < 0.7)
    ours = metrics.joint(lambda a, b: a / b, metrics.share(part), metrics.share(whole), unit="%")
    theirs = stats.bootstrap((part, whole), lambda a, b: a.mean() / b.mean(), paired=True, method="percentile", rng=0)
    assert ours.value == pytest.approx(part.sum() / whole.sum())
    assert (ours.low, ours.high) == pytest.approx(theirs.confidence_interval, abs=0.01)
    assert metrics.joint(lambda a, b: a / b, metrics.share([1, 0]), metrics.share([0, 0])).short == "no data"
    assert metrics.joint(lambda a, b: a / b, metrics.share([1, 0]), metrics.share([1, 0])).interval == "no interval"


def four_shares():
    """Hard texts are hard for all four, and each leaves out texts of its own."""
    generator = np.random.default_rng(2)
    ease = generator.random(300)
    shares = [(ease + generator.normal(0, 0.15, 300) < level).astype(float) for level in (0.9, 0.4, 0.7, 0.5)]
    return [np.where(generator.random(300) < 0.1, np.nan, each) for each in shares]


@pytest.mark.parametrize(
    ("nested", "flat"),
    [
        (lambda a, b, c, d: (a - b) - (c - d), lambda a, b, c, d: a - b - c + d),
        (lambda a, b, c, d: a - (b - (c - d)), lambda a, b, c, d: a - b + c - d),
        (lambda a, b, c, d: (a - b) - (c - b), lambda a, b, c, d: a - c),
        (lambda a, b, c, d: metrics.joint(np.divide, c - d, a - b), lambda a, b, c, d: (c - d) / (a - b)),
        (lambda a, b, c, d: metrics.joint(np.divide, b, a) - d, lambda a, b, c, d: b / a - d),
    ],
)
def test_nested_estimates_have_scipys_paired_interval(nested, flat):
    def statistic(*columns, axis=-1):
        return flat(*(np.nanmean(each, axis) for each in columns))

    columns = four_shares()
    ours = nested(*map(metrics.share, columns))
    theirs = stats.bootstrap(columns, statistic, paired=True, method="percentile", rng=0)
    assert ours.value == pytest.approx(statistic(*columns))
    assert (ours.low, ours.high) == pytest.approx(theirs.confidence_interval, abs=0.012)


def test_a_difference_of_differences_is_cautious_beyond_100_points():
    ones, zeros = metrics.share([1] * 40), metrics.share([0] * 40)
    few = metrics.share([0] * 3 + [np.nan] * 37)
    found = (ones - few) - (zeros - metrics.share([1, np.nan] * 20))
    assert (found.value, found.n, found.unit) == (2, 40, "points")
    assert found.low == pytest.approx(2 - 0.5615, abs=1e-4)  # Wilson's upper bound for 0 of 3
    assert ((ones - few) - (ones - zeros)).high == pytest.approx(0.5615, abs=1e-4)
    assert ((ones - metrics.share([np.nan] * 40)) - (ones - zeros)).short == "no data"


def test_pooled_differences_are_each_texts_mean_difference():
    a, b, c, d = np.random.default_rng(3).normal(0, 1, (4, 300)) + 10 * np.arange(300)
    ours = metrics.pooled([metrics.mean(a) - metrics.mean(b), metrics.mean(c) - metrics.mean(d)])
    by_text = (a - b + c - d) / 2
    assert (ours.value, ours.n) == (pytest.approx(by_text.mean()), 300)
    assert (ours.low, ours.high) == pytest.approx(stats.ttest_1samp(by_text, 0).confidence_interval(), abs=0.012)


def test_what_cannot_be_paired_or_pooled_is_refused():
    a, b, other, bare = *map(metrics.share, ([1, 0, 1], [1, 1, 0], [1, 0])), Estimate(0.5, 0.4, 0.6, 100)
    with pytest.raises(ValueError, match="same texts"):
        (a - b) - (other - other)
    for parts in ([a - b, a], [metrics.joint(np.divide, a, b)] * 2):
        with pytest.raises(ValueError, match="differences alone"):
            metrics.pooled(parts)
    for use in (lambda: bare - bare, lambda: metrics.pooled([bare, a])):
        with pytest.raises(ValueError, match="per_text"):
            use()


def test_pooling_counts_a_text_once():
    found = metrics.pooled([metrics.share([1, 0, np.nan]), metrics.share([0, np.nan, np.nan])])
    assert (found.value, found.n, found.unit) == (0.25, 2, "%")


@pytest.mark.parametrize(("n", "lost", "step"), [(100, 0.05, 1), (50, 0.06, 1), (300, 0.02, 1 / 3)])
def test_a_paired_interval_covers_a_rare_loss(n, lost, step):
    base = metrics.share([1] * n)
    differences = [metrics.share([1 - step] * k + [1] * (n - k)) - base for k in range(16)]
    covers = [k for k, each in enumerate(differences) if each.low <= -lost * step <= each.high]
    assert sum(math.comb(n, k) * lost**k * (1 - lost) ** (n - k) for k in covers) >= 0.93  # counts are coarse
    assert differences[1].low < differences[0].low


def test_a_difference_is_no_surer_than_its_smaller_side():
    many = metrics.share([0.4] * 40)
    assert (metrics.share([0.8] + [np.nan] * 39) - many).interval == "no interval"
    few = metrics.share([0.8] * 3 + [np.nan] * 37) - many
    assert few.value == pytest.approx(0.4)
    assert few.low == pytest.approx(0.4 - 0.5615, abs=1e-4)  # Wilson's upper bound for 0 of 3
