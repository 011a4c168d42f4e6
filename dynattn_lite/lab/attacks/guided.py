"""Two attacks that need no signal from their victim, because a plainly trained model, the *guide*, shows the way.

The greedy search follows its victim's margin, so a model whose margin barely moves blinds it. Here the search runs on
the guide, which ranks the words and their swaps. The victim is only asked whether a text fools it.
"""

import math
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..support.sampling import sample_without_replacement
from . import greedy
from .candidates import candidates
from .edits import apply_edits, edit_between, most_changed_words
from .scoring import Scorer

SPARE_WORDS = 4  # ranked beyond the number that may change
SWAPS_PER_WORD = 4
COPIES = 600
_SHORT_COPIES = (2, 3)  # a sixth of the copies change each of these numbers of words, and the rest all that they may
_NEVER = math.nextafter(1, 0)  # a confidence that no answer exceeds

Edit = list[Any]  # [start, end, new], within the original text
Ranking = Sequence[Sequence[Edit]]  # for each word, its swaps; both come in order of harm


def rank_swaps(
    scorer: Scorer, text: str, *, read: tuple[int, int], neighbours: Mapping[str, Sequence[str]], seed: int
) -> dict[str, Any]:
    """The guide's record of a text. The arguments are `greedy_attack`'s.

    The search goes on after the guide is fooled, because a hardened model takes more swaps. The swaps that it makes
    rank first, in their order.
    """
    scorer = Scorer(replace(scorer.recipe, confidence=_NEVER), scorer.client, scorer.label)
    rng = random.Random(seed)
    offset, pieces = greedy.split(text, read)
    text = "".join(pieces)
    options = {place: candidates(pieces[place], neighbours, rng) for place in range(1, len(pieces), 2)}
    max_swaps = most_changed_words(len(options), scorer.recipe.max_changed)

    attempt = greedy.Attempt(pieces.copy(), scorer([text])[0], [text])
    if max_swaps and scorer.texts_left and any(options.values()):
        greedy.search(scorer, attempt, options, max_swaps)

    by_harm = sorted(attempt.most_harm, key=attempt.most_harm.__getitem__, reverse=True)
    by_word = defaultdict(list)
    for place, word in dict.fromkeys([*attempt.swaps, *by_harm]):
        by_word[place].append(word)
    ranking = []
    for place, words in list(by_word.items())[: max_swaps + SPARE_WORDS]:
        word_start = offset + sum(map(len, pieces[:place]))
        edits = []
        for word in words[:SWAPS_PER_WORD]:
            start, end, new = edit_between(pieces[place], word)
            edits.append([word_start + start, word_start + end, new])
        ranking.append(edits)
    return {"queries": scorer.client.queries, "words": len(options), "ranking": ranking}


def guided_search(scorer: Scorer, text: str, ranking: Ranking, max_swaps: int) -> dict[str, Any]:
    """The greedy search, in which the guide makes each step. The victim is asked about the alternatives too."""
    width = int(min(greedy.SWAPS_PER_STEP, max(1, scorer.texts_left / max(1, max_swaps))))

    def steps() -> Iterator[list[list[Edit]]]:
        for n_made in range(min(max_swaps, len(ranking))):
            made = [swaps[0] for swaps in ranking[:n_made]]
            further = [swap for swaps in ranking[n_made:] for swap in swaps]
            yield [[*made, swap] for swap in further[:width]]

    return _try_in_turn(scorer, text, steps())


def random_copies(scorer: Scorer, text: str, ranking: Ranking, max_swaps: int, seed: int) -> dict[str, Any]:
    """Random sets of the guide's swaps. A word is drawn with a weight of one over its rank."""
    rng = random.Random(seed)
    weights = [1 / rank for rank in range(1, len(ranking) + 1)]
    most = min(max_swaps, len(ranking))
    n_copies = int(min(COPIES, scorer.texts_left)) if most else 0
    sizes = [size for size in _SHORT_COPIES if size < most for _ in range(n_copies // 6)]
    sizes += [most] * (n_copies - len(sizes))

    def batches() -> Iterator[list[list[Edit]]]:
        for start in range(0, len(sizes), 50):
            copies = []
            for size in sizes[start : start + 50]:
                words = sample_without_replacement(range(len(ranking)), weights, k=size, rng=rng)
                copies.append([rng.choice(ranking[word]) for word in words])
            yield copies

    return _try_in_turn(scorer, text, batches())


def _try_in_turn(scorer: Scorer, text: str, batches: Iterable[list[list[Edit]]]) -> dict[str, Any]:
    """Send batches of edited texts until one fools the victim. The record holds that text, or else the nearest miss."""
    best_edits: list[Edit] = []
    best = scorer.confirmed(text, scorer([text])[0])
    for batch in batches:
        if best.fooled or not scorer.texts_left:
            break
        # Edits are made from the text's end, so that none moves the place of another.
        tries = [sorted(edits, reverse=True) for edits in batch[: int(min(len(batch), scorer.texts_left))]]
        texts = [apply_edits(text, edits) for edits in tries]
        scores = scorer(texts)
        fooling = [i for i, score in enumerate(scores) if score.fooled]
        if fooling:
            chosen = min(fooling, key=lambda i: (len(tries[i]), scores[i].margin))
        else:
            chosen = min(range(len(scores)), key=lambda i: scores[i].margin)
        score = scorer.confirmed(texts[chosen], scores[chosen])
        if score.fooled or score.margin < best.margin:
            best, best_edits = score, tries[chosen]
    return {"queries": scorer.client.queries, "edits": best_edits, "outcome": "success" if best.fooled else "failure"}
