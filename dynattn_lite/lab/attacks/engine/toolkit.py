"""The published recipes, and the parts that any attack may be made of."""

import ast
import inspect
from pathlib import Path
from typing import Any

from textattack import transformations
from textattack.attack_recipes import TextFoolerJin2019
from textattack.constraints.overlap import LevenshteinEditDistance
from textattack.constraints.pre_transformation import (
    InputColumnModification,
    MaxModificationRate,
    RepeatModification,
    StopwordModification,
)
from textattack.constraints.semantics import WordEmbeddingDistance
from textattack.search_methods import GreedyWordSwapWIR

from ...data import lexicons
from ...serving import Client
from ..recipe import Parts, Recipe
from . import constraints, swaps
from .wrapper import TextAttackWrapper


class Toolkit:
    """What `Recipe.parts` builds from, for one text. Only with ``lexicon="stock"`` does TextAttack download anything.

    Attributes:
        model: The victim, as a TextAttack model wrapper.
    """

    def __init__(self, recipe: Recipe, client: Client, file: Path | None) -> None:
        self.model = TextAttackWrapper.of(client)
        self._client, self._lexicon, self._file = client, recipe.lexicon, file

    def stock(self, recipe: Any, **options: Any) -> Parts:
        """The parts of one of TextAttack's recipe classes, without its goal."""
        attack = recipe.build(self.model, **options)
        return attack.pre_transformation_constraints + attack.constraints, attack.transformation, attack.search_method

    def pwws(self) -> Parts:
        return _each_content_word_once(), self.synonyms(), GreedyWordSwapWIR("weighted-saliency")

    def textfooler(self) -> Parts:
        checks = [RepeatModification(), StopwordModification(_TEXTFOOLERS_STOPWORDS), _not_the_premise()]
        return [*checks, *self._near_words(0.5), *self.strict_checks()], self.synonyms(50), GreedyWordSwapWIR("delete")

    def textbugger(self) -> Parts:
        inside = {"seed": self._client.seed, "skip_first_char": True, "skip_last_char": True}
        bugs = [
            swaps.SeededTypo(transformations.WordSwapRandomCharacterInsertion, letters_to_insert=" ", **inside),
            swaps.SeededTypo(transformations.WordSwapRandomCharacterDeletion, **inside),
            swaps.SeededTypo(transformations.WordSwapNeighboringCharacterSwap, **inside),
            swaps.HomoglyphSwap(),
            self.synonyms(5),
        ]
        checks = [*_each_content_word_once(), self.similar_sentence(0.8)]
        return checks, swaps.AnyOf(bugs), GreedyWordSwapWIR("delete")

    def a2t(self) -> Parts:
        if self._lexicon == "stock":
            similar = constraints.SharedSBERT("stsb-distilbert-base", threshold=0.9, metric="cosine")
        else:
            similar = self.similar_sentence(0.9, metric="cosine")
        checks = [
            *_each_content_word_once(),
            _not_the_premise(),
            constraints.SamePartOfSpeech(allow_verb_noun_swap=False),
            MaxModificationRate(max_rate=0.1, min_threshold=4),
            similar,
            *self._near_words(0.8),
        ]
        return checks, self.synonyms(20), GreedyWordSwapWIR("gradient", truncate_words_to=self.model.max_length)

    def deepwordbug(self) -> Parts:
        kinds = [
            transformations.WordSwapNeighboringCharacterSwap,
            transformations.WordSwapRandomCharacterSubstitution,
            transformations.WordSwapRandomCharacterDeletion,
            transformations.WordSwapRandomCharacterInsertion,
        ]
        typos = [swaps.SeededTypo(kind, self._client.seed) for kind in kinds]
        checks = [*_each_content_word_once(), LevenshteinEditDistance(30)]
        return checks, swaps.AnyOf(typos), GreedyWordSwapWIR("unk")

    def bae(self) -> Parts:
        window = {"window_size": 15, "skip_text_shorter_than_window": True, "compare_against_original": True}
        checks = [
            *_each_content_word_once(),
            constraints.SamePartOfSpeech(allow_verb_noun_swap=True),
            self.similar_sentence(0.936338023, "cosine", **window),
        ]
        return checks, swaps.MaskedWordSwap(), GreedyWordSwapWIR("delete")

    def synonyms(self, most: int | None = None) -> Any:
        """A transformation that swaps a word for one of its first so many in the recipe's lexicon."""
        if self._lexicon == "stock":
            options = {"max_candidates": most} if most else {}
            return transformations.WordSwapEmbedding(**options)
        if self._file is None:
            raise ValueError("synonyms need a word list: give the recipe a lexicon, such as 'wordnet'")
        if self._lexicon == "wordnet":
            return swaps.WordNetSwap(self._file, most)
        return swaps.NeighbourSwap(self._file, most)

    def similar_sentence(self, threshold: float, metric: str = "angular", **options: Any) -> Any:
        """A constraint with the options of TextAttack's ``SentenceEncoder``."""
        if self._lexicon == "stock":
            return constraints.SharedUSE(threshold=threshold, metric=metric, **options)
        return constraints.SimilarSentence(self._client.service, threshold=threshold, metric=metric, **options)

    def strict_checks(self) -> list[Any]:
        """TextFooler's constraints on the part of speech, and on the meaning of the words around a swap."""
        window = {"window_size": 15, "skip_text_shorter_than_window": True, "compare_against_original": False}
        return [
            constraints.SamePartOfSpeech(allow_verb_noun_swap=True),
            self.similar_sentence(0.840845057, "angular", **window),
        ]

    def _near_words(self, cosine: float) -> list[Any]:
        """A list of neighbours needs no such check: it holds only words within its distance."""
        if self._lexicon == "stock":
            return [WordEmbeddingDistance(min_cos_sim=cosine)]
        return []


def _each_content_word_once() -> list[Any]:
    return [RepeatModification(), StopwordModification(lexicons.stopwords())]


def _not_the_premise() -> Any:
    return InputColumnModification(["premise", "hypothesis"], {"premise"})


def _textfoolers_stopwords() -> frozenset[str]:
    """TextAttack keeps them only inside its recipe, as the longest list in that source."""
    nodes = ast.walk(ast.parse(inspect.getsource(TextFoolerJin2019)))
    longest = max((node for node in nodes if isinstance(node, ast.List)), key=lambda node: len(node.elts))
    return frozenset(ast.literal_eval(longest))


_TEXTFOOLERS_STOPWORDS = _textfoolers_stopwords()  # now, because Python 3.11 cannot parse in two threads at once
