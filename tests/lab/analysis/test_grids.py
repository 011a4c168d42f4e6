import numpy as np
import pandas as pd
import pytest

from dynattn_lite import DynamicAttention
from dynattn_lite.lab import Attack, Data, Victim
from dynattn_lite.lab.analysis.grids import Grid
from dynattn_lite.lab.experiments.sweeps import Sweep, classifier_grid

PAPERS = DynamicAttention()
TWO = (PAPERS, DynamicAttention(0.5, (0.2, 0.4)))


def grid_of(clean, adversarial, settings):
    attack = Attack(Victim("any"), Data("sample"), "pwws", n=len(clean))
    records = pd.DataFrame({"text": map(str, range(len(clean))), "clean": clean, "adversarial": adversarial})
    return Grid(Sweep(attack, settings), records)


def test_m_adds_two_accuracies_with_their_own_denominators():
    grid = grid_of([[1, 1, 0], [1, 1, 1], [1, 0, 0], [0, 1, 0]], [[0, 1, 1], [0, 0, 1], np.nan, np.nan], TWO)
    assert {name: each.value for name, each in grid.at(TWO[0]).items()} == {
        "adversarial": 0.5,
        "clean": 0.75,
        "M": 1.25,
    }
    assert grid.at(TWO[1])["adversarial"].n == 2
    assert grid.at(None)["M"].value == 0.75


def test_a_setting_that_both_halves_choose_is_still_uncertain():
    settings = classifier_grid((0.1, 0.2, 0.4), [0])
    behind = grid_of([[1, 1, 0, 0]] * 20, [[0, 1, 0, 0]] * 20, settings).shortfall(settings[0])
    assert behind.value == 0
    assert behind.high == -behind.low == pytest.approx(0.161, abs=0.001)  # Wilson's bound for 0 of 20
    few = grid_of([[1, 1, 0, 0]] * 200, [[0, 1, 0, 0]] * 20 + [np.nan] * 180, settings).shortfall(settings[0])
    assert few.high == pytest.approx(behind.high)  # more clean texts say nothing of the adversarial ones


def test_the_held_out_best_is_not_flattered_by_luck():
    """All 50 settings are coin tosses, so the best is worth M = 1 however good it looks."""
    settings, generator = classifier_grid((0, 0.1, 0.2, 0.4, 0.7), (0, 0.2, 0.4, 0.6, 0.8)), np.random.default_rng(0)
    grids = [grid_of(*(generator.integers(2, size=(40, 51)).tolist() for _ in range(2)), settings) for _ in range(12)]
    assert np.mean([grid.at(grid.best())["M"].value for grid in grids]) > 1.2
    assert np.mean([grid.held_out()["M"].value for grid in grids]) == pytest.approx(1, abs=0.1)


def test_half_the_texts_can_choose_a_poor_rival_that_a_direct_comparison_shows_to_be_as_good():
    settings = (PAPERS, DynamicAttention(0, (0.2, 0.4)), DynamicAttention(0, (0.4, 0.7)))
    # Each range rescues half the texts, but each rival only those of the half that chooses it.
    rescued = [[0, place % 4 < 2, place % 2, 1 - place % 2] for place in range(400)]
    grid = grid_of([[1] * 4] * 400, rescued, settings)
    assert grid.shortfall(PAPERS).value == pytest.approx(0.5)
    assert grid.shortfall(PAPERS, settings[1]).value == 0
