"""The settings of an attack."""

import math
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..data.lexicons import LEXICONS
from ..support.validation import check_count, check_name


class _Traits(NamedTuple):
    lexicon: str | None  # the default
    queries_per_word: float  # a rounded mean over short reviews


ATTACKS = {
    "greedy": _Traits("wordnet", 9),
    "preamble": _Traits(None, 0),
    "pwws": _Traits("wordnet", 8),
    "textfooler": _Traits("counter-fitted-large", 2),
    "textbugger": _Traits("counter-fitted-large", 2.5),
    "a2t": _Traits("counter-fitted", 1),  # only the smaller list guarantees the cosine of 0.8 that A2T asks for
    "deepwordbug": _Traits(None, 2),
    "bae": _Traits(None, 3),
}
_PREAMBLE_QUERIES = 10  # a text's share of choosing the sentence, whatever its length
_UNKNOWN_ATTACK = _Traits(None, 8)
_OUR_ATTACKS = ("greedy", "preamble")
_PAPERS_ATTACKS = ("pwws", "textfooler", "textbugger", "a2t")
_PAPERS_CONFIDENCE = 0.6
THRESHOLDS = {"overlap": 0.8, "flat": 1.5}  # the paper's

Parts = tuple[list[Any], Any, Any]  # TextAttack's constraints, transformation and search method


@dataclass(frozen=True)
class Recipe:
    """An attack and its settings.

    For an attack of your own, subclass it as a frozen dataclass, give `name` a default, and override `parts`.

    Args:
        name: ``greedy`` or ``preamble``, which need no TextAttack. One of the paper's four: ``pwws``,
            ``textfooler``, ``textbugger`` or ``a2t``. Or ``deepwordbug`` or ``bae``.
        lexicon: ``wordnet``, ``counter-fitted`` or ``counter-fitted-large``. ``stock`` has TextAttack
            download its own vectors and sentence encoder. Default: the list nearest to the published attack.
            ``greedy`` always reads WordNet, and adds the list that you name.
        max_changed: The largest share of a text's words that may change, rounded down.
        confidence: An attack on a classifier succeeds when a wrong label comes first with a probability above this.
            Default: 0.6 for the paper's attacks and for subclasses. For the others it is 0: any wrong label counts.
        max_queries: The most queries per text. Default: no limit.
        strict: Add TextFooler's part-of-speech and sentence-similarity checks to the recipe's own.
        draws: The attacker sends each candidate this many times, and averages a classifier's answers.
            Every one counts as a query.
        adaptive: Keep only candidates whose most-attended tokens ``overlap`` the original's by more than
            `threshold`, or whose attention is ``flat``, with a deviation under it. For classifiers.
        threshold: Default: the paper's 0.8 for overlap, and 1.5 for flat attention.
        confirm: Before it trusts a success, the attacker sends that text this many more times, and stops only if
            their mean meets the goal too. Every one counts as a query.
        common: Swap in only words that the victim's training texts hold at least this often.
        erase: In place of the recipe's swaps and constraints, misspell words so that `KnownWords` hides them.
        margin: Rank a classifier's candidates by its logits, so that overconfidence hides nothing from the search.
            Default: only for ``greedy`` and ``preamble``.

    >>> modest = Recipe("greedy", max_changed=0.1, max_queries=50)
    >>> records = lab.run(Attack(victim, reviews, modest, n=20))
    """

    name: str
    lexicon: str | None = None
    max_changed: float = 0.2
    confidence: float = None  # type: ignore[assignment]  # the default depends on the attack
    max_queries: int | None = None
    strict: bool = False
    draws: int = 1
    adaptive: str | None = None
    threshold: float | None = None
    confirm: int = 0
    common: int = 0
    erase: bool = False
    margin: bool = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        self._set("name", str(self.name).lower())
        if not self.is_custom:
            check_name("attack", self.name, ATTACKS)
        elif not re.fullmatch(r"\w[\w .+-]*", self.name):  # it names the files of its records
            raise ValueError(f"an attack's name takes letters, digits, spaces and . + - _, not {self.name!r}")
        self._fill_in_defaults()
        self._check_goal()
        self._check_queries()
        self._check_words()
        self._check_adaptive()
        if not self.needs_textattack:
            self._refuse_textattacks_options()

    def parts(self, tools: Any) -> Parts:
        """New constraints, a transformation and a search method, for one text. `tools` is a `Toolkit`."""
        return getattr(tools, self.name)()

    @property
    def is_custom(self) -> bool:
        return type(self).parts is not Recipe.parts

    @property
    def needs_textattack(self) -> bool:
        return self.is_custom or self.name not in _OUR_ATTACKS

    @property
    def queries_per_word(self) -> float:
        """Roughly, for the forecast of a run's time."""
        # PWWS tries every candidate of every word, so its cost follows the list of swaps. The others stop early.
        if self.name == "pwws" and self.erase:
            return 2.5
        if self.name == "pwws" and self.common:
            return 5
        return ATTACKS.get(self.name, _UNKNOWN_ATTACK).queries_per_word

    def expected_queries(self, words: int) -> float:
        """Roughly how many queries a text of this many words takes."""
        if self.name == "preamble":
            return _PREAMBLE_QUERIES
        queries = max(1, words * self.queries_per_word) * self.draws
        return min(queries, self.max_queries or math.inf)

    @property
    def reads_training_texts(self) -> bool:
        return bool(self.common) or self.erase

    @property
    def word_lists(self) -> tuple[str, ...]:
        """Those of our lists that it reads."""
        used = {self.lexicon}
        if self.name == "greedy":
            used.add("wordnet")
        return tuple(name for name in LEXICONS if name in used)

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _fill_in_defaults(self) -> None:
        if self.lexicon is None or (self.name, self.lexicon) == ("pwws", "stock"):  # the embedded WordNet is stock
            self._set("lexicon", ATTACKS.get(self.name, _UNKNOWN_ATTACK).lexicon)
        if self.confidence is None:
            has_papers_goal = self.is_custom or self.name in _PAPERS_ATTACKS
            self._set("confidence", _PAPERS_CONFIDENCE if has_papers_goal else 0)
        if self.margin is None:
            self._set("margin", not self.needs_textattack)

    def _check_goal(self) -> None:
        if not 0 < self.max_changed <= 1:
            raise ValueError(f"max_changed must be above 0 and at most 1, not {self.max_changed!r}")
        if not 0 <= self.confidence < 1:
            raise ValueError(f"confidence must be at least 0 and below 1, not {self.confidence!r}")
        if not isinstance(self.margin, bool):
            raise TypeError(f"margin must be True or False, not {self.margin!r}")
        self._set("max_changed", float(self.max_changed))
        self._set("confidence", float(self.confidence))

    def _check_queries(self) -> None:
        check_count("draws", self.draws)
        check_count("confirm", self.confirm, least=0)
        if self.max_queries is None:
            return
        if self.confirm and self.needs_textattack:
            raise ValueError(
                f"{self.name} cannot combine confirm with max_queries: "
                "use the greedy attack, or apply a budget to the records"
            )
        check_count("max_queries", self.max_queries, least=self.draws + self.confirm)

    def _check_words(self) -> None:
        if self.lexicon is not None:
            check_name("lexicon", self.lexicon, (*LEXICONS, "stock"))
        check_count("common", self.common, least=0)
        if not isinstance(self.erase, bool):
            raise TypeError(f"erase must be True or False, not {self.erase!r}")
        if self.erase and self.common:
            raise ValueError("erase makes words unknown and common keeps to known ones: choose one")

    def _check_adaptive(self) -> None:
        if self.adaptive is None:
            if self.threshold is not None:
                raise ValueError("a threshold needs adaptive='overlap' or adaptive='flat'")
            return
        check_name("adaptive attack", self.adaptive, THRESHOLDS)
        threshold = float(THRESHOLDS[self.adaptive] if self.threshold is None else self.threshold)
        in_range = {"overlap": 0 <= threshold < 1, "flat": 0 < threshold < math.inf}
        if not in_range[self.adaptive]:
            raise ValueError(f"threshold={threshold} is out of range for {self.adaptive}")
        self._set("threshold", threshold)

    def _refuse_textattacks_options(self) -> None:
        for option in ("strict", "adaptive", "common", "erase"):
            if getattr(self, option):
                raise ValueError(f"{self.name} does not take {option}: use one of TextAttack's attacks, such as pwws")
        if self.lexicon == "stock":
            raise ValueError(f"{self.name} cannot read TextAttack's stock vectors: use lexicon='counter-fitted-large'")
