"""Runs one of TextAttack's recipes on one text."""

from collections import Counter
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import Any

import textattack
from textattack.constraints.pre_transformation import RepeatModification
from textattack.goal_function_results import GoalFunctionResultStatus

from ...serving import Client
from ..edits import edit_between, most_changed_words
from ..recipe import Recipe
from . import constraints, embedded_stopwords, seeding, swaps
from .adaptive import AttentionRule
from .goals import ByMargin, ConfidentlyWrong, LowestBleu
from .text import QuickText
from .toolkit import Toolkit


def search(recipe: Recipe, client: Client, text: str, truth: int | str, lexicon: Path | None) -> dict[str, Any]:
    """Attack a text whose true label, or whose reference output, is `truth`."""
    attacked = QuickText(text.replace(QuickText.SPLIT_TOKEN, QuickText.SPLIT_TOKEN.lower()))  # or it crashes
    with ExitStack() as stack:
        if recipe.is_custom:  # the built-in recipes seed each typo themselves
            stack.enter_context(seeding.seeded(client.seed))
        attack = build(recipe, client, attacked.num_words, lexicon)
        # `attack.attack` does the same, and then throws away the steps that led to its text.
        last = attack.search_method(attack.goal_function.init_attack_example(attacked, truth)[0])
    steps = constraints.steps(last.attacked_text)
    if recipe.is_custom:
        _check_budget(recipe, attacked, last.attacked_text)
        if steps[0] != attacked.text:  # a transformation made its text from nothing
            steps.insert(0, attacked.text)
    record = {
        "queries": client.queries,
        "words": attacked.num_words,
        "edits": [edit_between(*pair) for pair in pairwise(steps)],
    }
    if recipe.adaptive:
        record |= {"candidates": attack.constraints[-1].candidates, "rejected": attack.constraints[-1].rejected}
    if client.service.generates:
        return record | {"outcome": "minimised", "bleu": round(1 - last.score, 4)}
    outcome = "success" if last.goal_status == GoalFunctionResultStatus.SUCCEEDED else "failure"
    confidence = attack.goal_function.probabilities(last.raw_output).max()
    return record | {"outcome": outcome, "confidence": round(float(confidence), 4)}


def build(recipe: Recipe, client: Client, words: int, lexicon: Path | None) -> Any:
    """The attack on a text of so many words."""
    tools = Toolkit(recipe, client, lexicon)
    with ExitStack() as stack:
        if recipe.is_custom:
            stack.enter_context(embedded_stopwords())
        checks, transformation, method = recipe.parts(tools)
    if recipe.erase:  # a reader still sees the same word, so even a stop word may change
        checks, transformation = [RepeatModification()], swaps.Stretch(client.service.training.common_words(1))
    checks = [*checks, constraints.WordBudget(words, recipe.max_changed)]
    if recipe.common:  # first, because it is the cheapest
        checks.insert(0, constraints.CommonWords(client.service.training.common_words(recipe.common)))
    if recipe.strict:
        checks += tools.strict_checks()
    if recipe.adaptive:  # last, because it is the dearest
        checks.append(AttentionRule(recipe, client))
    if client.service.generates:
        goal = LowestBleu(tools.model, recipe.max_queries)
    else:
        kind = ByMargin if recipe.margin else ConfidentlyWrong
        goal = kind(
            tools.model, recipe.confidence, max_queries=recipe.max_queries, draws=recipe.draws, confirm=recipe.confirm
        )
    return textattack.Attack(goal, checks, transformation, method)


def _check_budget(recipe: Recipe, original: Any, last: Any) -> None:
    """The budget counts a search's steps, so one that changes several words at once could slip past it."""
    changed = (Counter(original.words) - Counter(last.words)).total()
    if changed > most_changed_words(original.num_words, recipe.max_changed):
        raise ValueError(
            f"{recipe.name} changed {changed} of a text's {original.num_words} words: "
            f"change one word a step, or raise max_changed from {recipe.max_changed}"
        )
