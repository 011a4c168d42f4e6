"""Runs one of TextAttack's recipes on one text."""

import math
from functools import partial
from itertools import pairwise
from pathlib import Path
from types import FunctionType
from typing import Any

import textattack
from textattack import attack_recipes, transformations
from textattack.constraints.pre_transformation import RepeatModification
from textattack.goal_function_results import GoalFunctionResultStatus
from textattack.shared import AttackedText

from ...serving import Client
from ...variants.proofreading import proofreader_of
from ..edits import edit_between
from ..recipe import Recipe
from . import constraints, swaps
from .adaptive import AttentionRule
from .goals import ConfidentlyWrong, LowestBleu
from .wrapper import TextAttackWrapper

_RECIPES = {
    "pwws": attack_recipes.PWWSRen2019,
    "textfooler": attack_recipes.TextFoolerJin2019,
    "textbugger": attack_recipes.TextBuggerLi2018,
    "a2t": attack_recipes.A2TYoo2021,
}
_TYPOS = ("WordSwapRandomCharacterInsertion", "WordSwapRandomCharacterDeletion", "WordSwapNeighboringCharacterSwap")


def search(recipe: Recipe, client: Client, text: str, truth: int | str, lexicon: Path | None) -> dict[str, Any]:
    """Attack a text whose true label, or whose reference output, is `truth`."""
    attacked = AttackedText(text.replace(AttackedText.SPLIT_TOKEN, AttackedText.SPLIT_TOKEN.lower()))  # or it crashes
    attack = build(recipe, client, attacked.num_words, lexicon)
    # `attack.attack` does the same, and then throws away the steps that led to its text.
    last = attack.search_method(attack.goal_function.init_attack_example(attacked, truth)[0])
    record = {
        "queries": client.queries,
        "words": attacked.num_words,
        "edits": [edit_between(*pair) for pair in pairwise(constraints.steps(last.attacked_text))],
    }
    if recipe.adaptive:
        record |= {"candidates": attack.constraints[-1].candidates, "rejected": attack.constraints[-1].rejected}
    if client.service.generates:
        return record | {"outcome": "minimised", "bleu": round(1 - last.score, 4)}
    outcome = "success" if last.goal_status == GoalFunctionResultStatus.SUCCEEDED else "failure"
    return record | {"outcome": outcome, "confidence": round(float(last.raw_output.max()), 4)}


def build(recipe: Recipe, client: Client, words: int, lexicon: Path | None) -> Any:
    """The attack on a text of so many words."""
    wrapper = TextAttackWrapper.of(client)
    local = _local_parts(recipe, client, lexicon)
    checks, transformation, method = _published_parts(recipe.name, wrapper, local)
    if recipe.erase:  # a reader still sees the same word, so even a stop word may change
        checks, transformation = [RepeatModification()], swaps.Stretch(client.service.training.common_words(1))
    if recipe.misspell:
        checks, transformation = (
            [RepeatModification()],
            swaps.Misspell(proofreader_of(client.service.training, math.inf)),
        )
    checks.append(constraints.WordBudget(words, recipe.max_changed))
    if recipe.common:  # first, because it is the cheapest
        checks.insert(0, constraints.CommonWords(client.service.training.common_words(recipe.common)))
    if recipe.unnoticed is not None:
        checks.insert(0, constraints.Unnoticed(proofreader_of(client.service.training, recipe.unnoticed)))
    if recipe.strict:
        extra = _published_parts("textfooler", wrapper, local)[0]
        checks += [c for c in extra if isinstance(c, constraints.PartOfSpeech | constraints.SentenceEncoder)]
    if recipe.adaptive:  # last, because it is the dearest
        checks.append(AttentionRule(recipe, client))
    if client.service.generates:
        goal = LowestBleu(wrapper, recipe.max_queries)
    else:
        goal = ConfidentlyWrong(wrapper, recipe.confidence, recipe.max_queries, recipe.draws, recipe.confirm)
    return textattack.Attack(goal, checks, transformation, method)


def _published_parts(name: str, wrapper: TextAttackWrapper, local: dict[str, Any]) -> tuple[list[Any], Any, Any]:
    """Run the stock recipe's own code with some of its names rebound, so every published setting is kept."""
    stock = _RECIPES[name].build
    names = {**stock.__globals__, **local, "UntargetedClassification": _nothing, "Attack": lambda *parts: parts}
    _, checks, transformation, method = FunctionType(stock.__code__, names, argdefs=stock.__defaults__)(wrapper)
    return [check for check in checks if check is not None], transformation, method


def _local_parts(recipe: Recipe, client: Client, lexicon: Path | None) -> dict[str, Any]:
    parts: dict[str, Any] = {
        "StopwordModification": constraints.Stopwords,
        "PartOfSpeech": constraints.SamePartOfSpeech,
        "WordSwapHomoglyphSwap": swaps.HomoglyphSwap,
    }
    parts |= {name: partial(swaps.SeededTypo, getattr(transformations, name), client.seed) for name in _TYPOS}
    if lexicon is None:  # TextAttack's own vectors and sentence encoders
        return parts | {"UniversalSentenceEncoder": constraints.SharedUSE, "SBERT": constraints.SharedSBERT}
    swap = partial(swaps.WordNetSwap if recipe.lexicon == "wordnet" else swaps.NeighbourSwap, lexicon)
    similar = partial(constraints.SimilarSentence, client.service)
    return parts | {
        "WordSwapWordNet": swap,
        "WordSwapEmbedding": swap,
        "WordEmbeddingDistance": _nothing,  # a neighbour list holds only words within its distance
        "UniversalSentenceEncoder": similar,
        "SBERT": similar,
    }


def _nothing(*_args: Any, **_kwargs: Any) -> None:
    return None
