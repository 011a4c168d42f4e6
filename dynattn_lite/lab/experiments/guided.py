"""Attacks that a second model guides: one experiment on the guide, and a follow-up on each victim."""

import math
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, ClassVar

from ...defences import Defence
from ..attacks import Recipe, apply_edits, guided
from ..attacks.edits import most_changed_words
from ..attacks.running import extra_synonyms, part_read
from ..attacks.scoring import Scorer
from ..serving import Client, Service
from ..support.validation import check_name
from ..victims import Victim
from .base import Case, Record
from .queries import Attack, FollowUp, judge

METHODS = ("guided search", "random copies")
_SEARCH_QUERIES_PER_WORD, _COPIES_SENT = 4, 250  # typical of MiniLM on short reviews


@dataclass(frozen=True)
class Guide(Attack):
    """Rank each text's swaps by their harm to a model, with the greedy search. The arguments are `Attack`'s."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.recipe.name != "greedy" or self.recipe.is_custom:
            raise ValueError(f"a guide runs the greedy search, not {self.recipe.name}")

    @property
    def name(self) -> str:
        return f"guide-{self.data.name}"

    def measure_one(self, service: Service, case: Case, truth: Any, lexicon: Path | None) -> Record:
        text = case.text
        return guided.rank_swaps(
            Scorer(self.recipe, Client(service, self.seed_for(text)), truth),
            text.text,
            read=part_read(service, text.text),
            neighbours=extra_synonyms(self.recipe, lexicon),
            seed=self.typo_seed(text),
        )


@dataclass(frozen=True)
class Guided(FollowUp):
    """Attack a victim with a guide's swaps, and judge the last text on draws that the attack never saw.

    Args:
        attack: The `Guide`.
        defence: The defence that answers. Default: none.
        victim: The model that answers.
        method: ``guided search`` or ``random copies``.
        recipe: The attacker's goal and budget.
        draws: How often the last text is judged.
    """

    defence: tuple[Defence, ...] = ()
    _: KW_ONLY
    victim: Victim
    method: str
    recipe: Recipe
    draws: int = 1
    texts_per_task: ClassVar[int] = 1

    def __post_init__(self) -> None:
        if not isinstance(self.attack, Guide):
            raise TypeError(f"Guided starts from a Guide, not {self.attack!r}")
        check_name("method", self.method, METHODS)
        super().__post_init__()

    def expected_queries(self, words: int) -> float:
        """Roughly how many queries a text of this many words takes."""
        texts = _SEARCH_QUERIES_PER_WORD * words if self.method == "guided search" else _COPIES_SENT
        return min(texts * self.recipe.draws, self.recipe.max_queries or math.inf)

    def measure_one(self, service: Service, case: Case, truth: Any, lexicon: Path | None) -> Record:
        assert case.attack is not None
        text, ranking = case.text.text, case.attack["ranking"]
        max_swaps = most_changed_words(case.attack["words"], self.recipe.max_changed)
        scorer = Scorer(self.recipe, Client(service, self.seed_for(case.text)), truth)
        if self.method == "guided search":
            record = guided.guided_search(scorer, text, ranking, max_swaps)
        else:
            record = guided.random_copies(scorer, text, ranking, max_swaps, seed=self.attack.typo_seed(case.text))
        last_text = apply_edits(text, record["edits"])
        return record | judge(Client(service, self.seed_for(case.text, "judging")), [last_text] * self.draws, truth)
