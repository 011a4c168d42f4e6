"""A greedy black-box search over synonyms and typos, on plain strings.

The search keeps an estimate of each swap's *harm*: how far it lowers the true label's margin. Each step tries the
swaps with the highest estimates on the current text, and makes the best one. The search ends when the model is
fooled, or when no more words may change.

With enough queries, the first step tries every swap. With fewer, the first estimates come from deleting words, and
the steps share what is left of the budget. The search checks neither grammar nor meaning.
"""

import math
import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from ..data import lexicons
from .candidates import WORD, candidates
from .edits import edit_between, most_changed_words
from .scoring import Score, Scorer

SWAPS_PER_STEP = 48  # after a first step that has tried them all
RANKING_SHARE = 0.25  # of a tight budget, to find the words that matter
STOP_WORD_WEIGHT = 0.02  # a stop word seldom explains the harm of deleting it with its neighbours
UNREAD_CHARACTERS = 10_000  # sent beyond the part that the model reads, since a swap can move the cut

Swap = tuple[int, str]  # a word's place among the pieces of a text, and what replaces it


@dataclass
class Attempt:
    """A text on its way from the original to an adversarial example."""

    pieces: list[str]  # words, and what lies between them
    score: Score
    history: list[str]  # the original, and the text after each swap
    swaps: list[Swap] = field(default_factory=list)  # those that were made, in order
    most_harm: dict[Swap, float] = field(default_factory=dict)  # of each swap that was tried, over all steps

    def text_with(self, swaps: Iterable[Swap]) -> str:
        pieces = self.pieces.copy()
        for place, word in swaps:
            pieces[place] = word
        return "".join(pieces)


def greedy_attack(
    scorer: Scorer, text: str, *, read: tuple[int, int], neighbours: Mapping[str, Sequence[str]], seed: int
) -> dict[str, Any]:
    """The record of an attack on one text. `read` is the range of its characters that the model reads."""
    rng = random.Random(seed)
    offset, pieces = split(text, read)
    text = "".join(pieces)
    places = range(1, len(pieces), 2)
    max_swaps = most_changed_words(len(places), scorer.recipe.max_changed)

    clean_score = scorer.confirmed(text, scorer([text])[0])
    best = Attempt(pieces, clean_score, [text])
    while max_swaps and scorer.texts_left and not best.score.fooled:
        options = {place: candidates(pieces[place], neighbours, rng) for place in places}
        if not any(options.values()):
            break
        attempt = Attempt(pieces.copy(), clean_score, [text])
        search(scorer, attempt, options, max_swaps)
        if attempt.score.fooled or attempt.score.margin < best.score.margin:
            best = attempt
        if scorer.recipe.max_queries is None:  # what is left of a budget goes to new attempts, with other typos
            break

    edits = []
    for before, after in pairwise(best.history):
        start, end, new = edit_between(before, after)
        edits.append([offset + start, offset + end, new])
    return {
        "queries": scorer.client.queries,
        "words": len(places),
        "edits": edits,
        "outcome": "success" if best.score.fooled else "failure",
        "confidence": round(best.score.confidence, 4),
    }


def search(scorer: Scorer, attempt: Attempt, options: dict[int, list[str]], max_swaps: int) -> None:
    """Make up to `max_swaps` swaps in the attempt. `options` holds the candidates for each place."""
    n_options = sum(map(len, options.values()))
    can_try_all = scorer.texts_left >= n_options + SWAPS_PER_STEP * (max_swaps - 1)
    if can_try_all:
        harm = {(place, word): 0.0 for place, words in options.items() for word in words}
    else:
        harm = _estimate_harm(scorer, attempt, options)

    swaps_left = max_swaps
    while harm and swaps_left and scorer.texts_left and not attempt.score.fooled:
        if not can_try_all:  # the steps narrow evenly, and the last one empties the budget
            width = math.ceil(2 * scorer.texts_left / (swaps_left + 1))
        elif swaps_left == max_swaps:
            width = n_options
        else:
            width = int(min(SWAPS_PER_STEP, scorer.texts_left))

        swaps = sorted(harm, key=harm.__getitem__, reverse=True)[:width]
        texts = [attempt.text_with([swap]) for swap in swaps]
        scores = scorer(texts)
        for swap, score in zip(swaps, scores, strict=True):
            harm[swap] = attempt.score.margin - score.margin
            attempt.most_harm[swap] = max(harm[swap], attempt.most_harm.get(swap, -math.inf))

        best = min(range(len(swaps)), key=lambda i: (not scores[i].fooled, scores[i].margin))
        if scores[best].fooled or harm[swaps[best]] > 0:
            place, word = swaps[best]
            attempt.pieces[place] = word
            attempt.score = scorer.confirmed(texts[best], scores[best])
            attempt.history.append(texts[best])
            attempt.swaps.append(swaps[best])
            swaps_left -= 1
            for other in options[place]:  # a word changes only once
                harm.pop((place, other), None)
        else:
            for swap in swaps:
                del harm[swap]
            if scorer.may_be_random and scorer.texts_left:  # the margin to beat may have been a lucky draw
                text = attempt.history[-1]
                attempt.score = scorer.confirmed(text, scorer([text])[0])


def _estimate_harm(scorer: Scorer, attempt: Attempt, options: dict[int, list[str]]) -> dict[Swap, float]:
    """Guess each swap's harm from the harm of deleting its word. A long text loses a run of words at a time."""
    places = [place for place, words in options.items() if words]
    n_runs = min(len(places), math.ceil(RANKING_SHARE * scorer.texts_left))
    borders = [len(places) * i // n_runs for i in range(n_runs + 1)]
    runs = [places[start:end] for start, end in pairwise(borders)]
    shortened = [attempt.text_with((place, "") for place in run) for run in runs]

    harm = {}
    for run, score in zip(runs, scorer(shortened), strict=True):
        for place in run:
            importance = max(attempt.score.margin - score.margin, 1e-6)
            if len(run) > 1 and attempt.pieces[place].lower() in lexicons.stopwords():
                importance *= STOP_WORD_WEIGHT
            # Each further candidate for a word promises less, so that other words get their turn.
            # In a long run it promises far less, because the harm probably comes from another word.
            for rank, word in enumerate(options[place], start=1):
                harm[place, word] = importance * rank ** -len(run)
    return harm


def split(text: str, read: tuple[int, int]) -> tuple[int, list[str]]:
    """Where the part that is sent begins, and its pieces. The words that the model reads are at the odd places."""
    offset = max(0, read[0] - UNREAD_CHARACTERS)
    text = text[offset : read[1] + UNREAD_CHARACTERS]
    start, end = read[0] - offset, read[1] - offset
    pieces = []
    position = 0
    for word in WORD.finditer(text):
        if start <= word.start() and word.end() <= end:
            pieces += [text[position : word.start()], word.group()]
            position = word.end()
    return offset, [*pieces, text[position:]]
