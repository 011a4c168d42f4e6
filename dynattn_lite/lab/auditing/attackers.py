"""The attack that an audit runs under each name."""

from dataclasses import replace
from importlib.util import find_spec

from ..attacks import Recipe
from ..attacks.recipe import ATTACKS
from ..data import lexicons
from ..support.validation import check_name

QUICK_QUERIES = 80
PATIENCE = 10  # survivors are attacked with so many times the budget


def recipe_for(name: str, lexicon: str | None) -> Recipe:
    """Any wrong label is a success, whichever attack is named. The paper's 0.6 would miss most of three classes'."""
    name = str(name).lower()
    check_name("attack", name, ["quick", *(each for each in ATTACKS if each != "preamble")])
    if name == "quick":
        return Recipe("greedy", lexicon, max_queries=QUICK_QUERIES)
    if name == "greedy":
        return Recipe("greedy", lexicon)
    return Recipe(name, lexicon, confidence=0, margin=True)


def check_can_run(recipe: Recipe) -> None:
    """Fail now, and not after calibration or training."""
    if recipe.needs_textattack and find_spec("textattack") is None:
        raise ModuleNotFoundError(
            f"{recipe.name} needs TextAttack: install this project with its [attack] extra, or leave out --attack"
        )
    lexicons.file_of(recipe.lexicon)


def patient(recipe: Recipe) -> Recipe:
    assert recipe.max_queries is not None
    return replace(recipe, max_queries=PATIENCE * recipe.max_queries)
