import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgba

from dynattn_lite import DynamicAttention
from dynattn_lite.lab import Attack, Data, Victim
from dynattn_lite.lab.analysis.grids import Grid, claims
from dynattn_lite.lab.experiments.sweeps import Sweep, classifier_grid
from dynattn_lite.lab.pages import COLOURS, heatmaps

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


def test_rescued_texts_prove_nothing_if_the_setting_ruins_the_model():
    def rescue(clean):
        (claim,) = claims("fine", grid_of([[1, clean, 1]] * 20, [[0, 1, 0]] * 20, TWO), PAPERS, "textfooler")
        return claim.ref, claim.verdict  # the one range at its β gives no claim about the best range

    assert rescue(clean=1) == ("Fig. 3", "reproduced")
    assert rescue(clean=0) == ("Fig. 3", "inconclusive")


def test_a_range_is_not_the_best_merely_because_half_the_texts_choose_a_poor_rival():
    settings = (PAPERS, DynamicAttention(0, (0.2, 0.4)), DynamicAttention(0, (0.4, 0.7)))

    def best_range(rescued):
        rows = [[0, *rescued(place)] for place in range(400)]
        return next(claims("fine", grid_of([[1] * 4] * 400, rows, settings), PAPERS, "pwws"))

    # Each range rescues half the texts, but each rival only those of the half that chooses it.
    tie = best_range(lambda place: [place % 4 < 2, place % 2, 1 - place % 2])
    assert tie.ours.low > 0
    assert (tie.verdict, tie.reason) == ("inconclusive", "m from 20% to 40% may be better by more than 0.05")
    assert best_range(lambda place: [1, place % 2, 0]).verdict == "reproduced"


def test_a_map_that_the_paper_lacks_or_that_lacks_its_setting_claims_nothing():
    grid = grid_of([[1, 1, 1]] * 2, [[0, 1, 0]] * 2, TWO)
    assert not [*claims("depth", grid, PAPERS, "pwws"), *claims("fine", grid, DynamicAttention(0.3), "pwws")]


def test_a_heat_map_puts_each_value_and_the_box_in_its_settings_cell():
    settings = classifier_grid((0.05, 0.1, 0.2), (0, 0.4))
    clean = [[1, *(int(each == PAPERS) for each in settings)]] * 2
    figure = heatmaps(grid_of(clean, [np.nan] * 2, settings), PAPERS, ["adversarial", "clean"])
    figure.canvas.draw()
    plt.close(figure)
    empty, ax = figure.axes
    assert {text.get_text() for text in empty.texts} == {"no data"}
    (place,) = (tuple(map(int, text.get_position())) for text in ax.texts if text.get_text() == "100%")
    (box,) = ax.patches
    assert place == box.get_xy()
    assert (ax.get_xticklabels()[place[0]].get_text(), ax.get_yticklabels()[place[1]].get_text()) == ("0", "10–20%")
    assert box.get_edgecolor() == to_rgba(COLOURS["dynamic attention"])
