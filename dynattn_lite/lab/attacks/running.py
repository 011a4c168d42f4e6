"""Runs a recipe on one text, with our own search or with TextAttack's."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..data import lexicons
from ..serving import Client
from ..serving.truncation import readable_span
from .greedy import greedy_attack
from .recipe import Recipe
from .scoring import Scorer


def attack_text(
    recipe: Recipe, client: Client, text: str, truth: Any, lexicon: Path | None, *, typo_seed: int | None = None
) -> dict[str, Any]:
    """The record of an attack on a text whose true label, or whose reference output, is `truth`.

    `lexicon` is the file of the recipe's word list. `typo_seed` chooses the greedy search's candidates, which
    otherwise follow the client's seed.
    """
    if recipe.needs_textattack:
        from .engine.search import search

        return search(recipe, client, text, truth, lexicon)
    if recipe.name == "preamble":
        raise ValueError("preamble chooses its sentence on other texts, so it runs only through Attack")

    return greedy_attack(
        Scorer(recipe, client, truth),
        text,
        read=part_read(client.service, text),
        neighbours=extra_synonyms(recipe, lexicon),
        seed=client.seed if typo_seed is None else typo_seed,
    )


def extra_synonyms(recipe: Recipe, lexicon: Path | None) -> Mapping[str, Sequence[str]]:
    """Those that the greedy search adds to WordNet's."""
    if lexicon and recipe.lexicon in lexicons.COUNTER_FITTED:
        return lexicons.read(lexicon)
    return {}


def part_read(service: Any, text: str) -> tuple[int, int]:
    """The range of a text's characters that the model reads."""
    return service.exclusively(lambda: _readable_span(service, text))


def _readable_span(service: Any, text: str) -> tuple[int, int]:
    tokenizer, limit = service.tokenizer, service.max_tokens
    first = getattr(service, "first", None)
    if first is not None:  # the tokenizer shortens the longer text of a pair, so each keeps at least half the room
        room = limit - tokenizer.num_special_tokens_to_add(pair=True)
        first_ids = tokenizer(first, add_special_tokens=False, truncation=True, max_length=room)["input_ids"]
        limit = max(room - len(first_ids), room // 2) + tokenizer.num_special_tokens_to_add(pair=False)
    return readable_span(tokenizer, text, limit)
