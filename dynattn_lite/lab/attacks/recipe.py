"""The settings of an attack."""

import math
import re
from dataclasses import dataclass
from typing import Any

from ..data.lexicons import LEXICONS
from ..support.validation import check_count, check_name

# A2T asks for a cosine of 0.8 between swapped words, which only the smaller list guarantees.
DEFAULT_LEXICONS = {
    "textbugger": "counter-fitted-large",
    "textfooler": "counter-fitted-large",
    "pwws": "wordnet",
    "a2t": "counter-fitted",
}
THRESHOLDS = {"overlap": 0.8, "flat": 1.5}  # the paper's
_QUERIES_PER_WORD = {"pwws": 8, "textbugger": 2.5, "textfooler": 2, "a2t": 1}  # rounded means over the book's texts
# PWWS tries every candidate of every word, so its cost follows the list of swaps. The others stop early.
_PWWS_WITH = {"erase": 2.5, "common": 5}

Parts = tuple[list[Any], Any, Any]  # TextAttack's constraints, transformation and search method


@dataclass(frozen=True)
class Recipe:
    """One of TextAttack's recipes, with the paper's goal.

    For an attack of your own, subclass it as a frozen dataclass, give `name` a default, and override `parts`.

    Args:
        name: ``pwws``, ``textfooler``, ``textbugger`` or ``a2t``.
        lexicon: ``wordnet``, ``counter-fitted`` or ``counter-fitted-large``. ``stock`` has TextAttack
            download its own vectors and sentence encoder. Default: the list nearest to the published attack.
        max_changed: The largest share of a text's words that may change, rounded down.
        confidence: An attack on a classifier succeeds when a wrong label's probability exceeds this.
        max_queries: The most queries per text. Default: no limit.
        strict: Add TextFooler's part-of-speech and sentence-similarity checks to the recipe's own.
        draws: The attacker sends each candidate so many times, and averages a classifier's probabilities.
            Every one counts as a query.
        adaptive: Keep only candidates whose most-attended tokens ``overlap`` the original's by more than
            `threshold`, or whose attention is ``flat``, with a deviation under it. For classifiers.
        threshold: Default: the paper's 0.8 for overlap, and 1.5 for flat attention.
        confirm: Before it trusts a success, the attacker sends that text so many more times, and stops only if
            their mean meets the goal too. Every one counts as a query.
        common: Swap in only words that the victim's training texts hold at least so often.
        erase: In place of the recipe's swaps and constraints, misspell words so that `KnownWords` hides them.
        margin: Rank a classifier's candidates by its logits, so that overconfidence hides nothing from the search.
            With ``confidence=0``, the logits' scale then makes no difference at all.

    >>> modest = Recipe("pwws", max_changed=0.1, max_queries=50)
    >>> records = lab.run(Attack(victim, reviews, modest, n=20))
    """

    name: str
    lexicon: str | None = None
    max_changed: float = 0.2
    confidence: float = 0.6
    max_queries: int | None = None
    strict: bool = False
    draws: int = 1
    adaptive: str | None = None
    threshold: float | None = None
    confirm: int = 0
    common: int = 0
    erase: bool = False
    margin: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", str(self.name).lower())
        if not self.is_custom:
            check_name("attack", self.name, DEFAULT_LEXICONS)
        elif not re.fullmatch(r"\w[\w .+-]*", self.name):  # it names the files of its records
            raise ValueError(f"an attack's name takes letters, digits, spaces and . + - _, not {self.name!r}")
        if self.lexicon is None or (self.name, self.lexicon) == ("pwws", "stock"):  # the embedded WordNet is stock
            object.__setattr__(self, "lexicon", DEFAULT_LEXICONS.get(self.name))
        if self.lexicon is not None:
            check_name("lexicon", self.lexicon, (*LEXICONS, "stock"))
        if not 0 < self.max_changed <= 1:
            raise ValueError(f"max_changed must be above 0 and at most 1, not {self.max_changed!r}")
        if not 0 <= self.confidence < 1:
            raise ValueError(f"confidence must be at least 0 and below 1, not {self.confidence!r}")
        check_count("draws", self.draws)
        check_count("confirm", self.confirm, least=0)
        if self.confirm and self.max_queries is not None:
            raise ValueError("confirm cannot be combined with max_queries: apply a budget to the records instead")
        if self.max_queries is not None:
            check_count("max_queries", self.max_queries, least=self.draws)
        for name in ("max_changed", "confidence"):
            object.__setattr__(self, name, float(getattr(self, name)))
        self._check_adaptive()
        self._check_knowledge()

    def parts(self, tools: Any) -> Parts:
        """New constraints, a transformation and a search method, for one text. `tools` is a `Toolkit`."""
        return getattr(tools, self.name)()

    @property
    def is_custom(self) -> bool:
        return type(self).parts is not Recipe.parts

    @property
    def queries_per_word(self) -> float:
        """Roughly, for the forecast of a run's time. An unknown attack counts as the dearest."""
        narrowed = [rate for option, rate in _PWWS_WITH.items() if self.name == "pwws" and getattr(self, option)]
        return min(narrowed, default=_QUERIES_PER_WORD.get(self.name, _QUERIES_PER_WORD["pwws"]))

    @property
    def reads_training_texts(self) -> bool:
        return bool(self.common) or self.erase

    @property
    def word_lists(self) -> tuple[str, ...]:
        """Those of our lists that it reads."""
        return tuple(name for name in LEXICONS if name == self.lexicon)

    def _check_knowledge(self) -> None:
        check_count("common", self.common, least=0)
        for name in ("erase", "margin"):
            if not isinstance(getattr(self, name), bool):
                raise TypeError(f"{name} must be True or False, not {getattr(self, name)!r}")
        if self.erase and self.common:
            raise ValueError("erase makes words unknown and common keeps to known ones: choose one")

    def _check_adaptive(self) -> None:
        if self.adaptive is None:
            if self.threshold is not None:
                raise ValueError("a threshold needs adaptive='overlap' or adaptive='flat'")
            return
        check_name("adaptive attack", self.adaptive, THRESHOLDS)
        threshold = float(THRESHOLDS[self.adaptive] if self.threshold is None else self.threshold)
        if not (0 <= threshold < 1 if self.adaptive == "overlap" else 0 < threshold < math.inf):
            raise ValueError(f"threshold={threshold} is out of range for {self.adaptive}")
        object.__setattr__(self, "threshold", threshold)
