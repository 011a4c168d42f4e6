"""A defence that hides every word that is not on a list."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from numbers import Integral
from typing import Any, Self

from torch.nn.functional import pad

from ..engine.batch import Batch
from ..engine.hooks import Defence, Target
from ..engine.refusals import UnsupportedModelError
from ..engine.tokens import virtual_tokens
from .words import WordList, words_in

_word_list = lru_cache(maxsize=4)(WordList)


@dataclass(frozen=True)
class KnownWords(Defence):
    """This did not work: a rule that hides words gives the attacker a lever, since a misspelling hides any word.

    It hides every word that is not on a list: the word's tokens are masked in every layer, and replaced by the unknown
    token. A decoder's first token is only replaced. Punctuation stays, unless it is read as the unknown token. Any
    other defence beside it sees the known words alone.

    A word is a run of letters and digits, or one Chinese or Japanese character. Other scripts without spaces, such as
    Thai, are not split, so most of such a text is hidden. Words are read on the CPU, so a GPU waits once a pass.

    Args:
        words: The known words. Case and accents are ignored, and ``don't`` counts as ``don`` and ``t``.

    >>> known = KnownWords.from_texts(["a warm film", "a dull film"], count=2)
    >>> known.words
    ('a', 'film')
    >>> handle = defend(model, known, tokenizer=tokenizer)
    """

    words: Sequence[str] = field(repr=False)

    def __post_init__(self) -> None:
        known = tuple(sorted(_count_words("words", self.words)))
        if not known:
            raise ValueError("words holds no word, so every word of a text would be hidden")
        object.__setattr__(self, "words", known)

    @classmethod
    def from_texts(cls, texts: Iterable[str], count: int) -> Self:
        """The words that the model's training texts hold at least `count` times."""
        if isinstance(count, bool) or not isinstance(count, Integral) or count < 1:
            raise ValueError(f"count must be a whole number of 1 or more, not {count!r}")
        common = [word for word, times in _count_words("texts", texts).items() if times >= count]
        if not common:
            raise ValueError(f"no word appears {count} times in these texts")
        return cls(common)

    def check(self, target: Target) -> None:
        if target.tokenizer is None:
            raise ValueError("KnownWords needs tokenizer=..., to tell which tokens spell a word")
        if target.stacks > 1:
            raise UnsupportedModelError("KnownWords needs one stack of layers: a decoder would still read hidden words")
        if virtual_tokens(target.model)[0]:
            raise UnsupportedModelError("KnownWords reads input_ids, and a tuned prompt turns them into embeddings")
        _word_list(target.tokenizer, self.words)  # now, and not while other threads use the tokenizer

    def edit_inputs(self, batch: Batch) -> dict[str, Any]:
        ids, mask = batch.inputs.get("input_ids"), batch.inputs.get("attention_mask")
        if ids is None:
            raise UnsupportedModelError("KnownWords reads input_ids, and this model is given embeddings")
        if batch.cache is not None:
            raise UnsupportedModelError("KnownWords cannot read the words in a cache; pass use_cache=False")
        known = _word_list(batch.tokenizer, self.words)
        unknown = known.missing(ids, batch.text)
        batch.text = batch.text & ~unknown

        hidden = unknown
        if batch.causal:  # a decoder's first token would have nothing left to attend to
            hidden = unknown & (batch.present.cumsum(1) > 1)
        if mask is None:
            mask = pad(batch.present.long(), (batch.prefix, 0), value=1)
        hidden = pad(hidden, (mask.shape[1] - hidden.shape[1], 0))  # a tuned prefix makes the mask longer
        return {
            "attention_mask": mask.to(ids.device).masked_fill(hidden, 0),
            "input_ids": ids.masked_fill(unknown, known.blank),  # a head may read a hidden token's own vector
        }


def _count_words(name: str, texts: Any) -> Counter[str]:
    if isinstance(texts, str) or not isinstance(texts, Iterable):
        raise TypeError(f"{name} must be a list of strings, not a {type(texts).__name__}")
    counts: Counter[str] = Counter()
    for text in texts:
        if not isinstance(text, str):
            raise TypeError(f"{name} must be a list of strings, and holds {text!r}")
        counts.update(words_in(text))
    return counts
