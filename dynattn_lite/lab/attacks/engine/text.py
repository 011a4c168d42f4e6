"""TextAttack's text, with a cheaper way to change one word. A search makes one such text for every query."""

import re
from collections import OrderedDict
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any

from textattack.shared import AttackedText
from textattack.shared.utils import words_from_text

# Left to TextAttack: Chinese, which it segments by context, two letters with an odd lower case, and its own marker.
_UNUSUAL = re.compile("[\u4e00-\u9fffİΣ]|SPLIT")


@lru_cache(maxsize=2**16)
def words_of(piece: str) -> list[str]:
    """TextAttack's words of a short piece of text. The list is shared."""
    if piece.isascii() and piece.isalnum():
        return [piece]
    return list(words_from_text(piece))


class QuickText(AttackedText):
    """One text, never a pair. TextAttack would rebuild it from all its words, and then split the result again."""

    text = ""  # a plain attribute, in place of TextAttack's property
    _swapped: tuple["QuickText", int] | None = None  # the text that it differs from by one whole word, and where

    def __init__(self, text: str, attack_attrs: dict[str, Any] | None = None) -> None:
        self.text = text
        if attack_attrs is None:
            super().__init__(text)
        else:  # they are complete, so no words need counting
            self._text_input, self.attack_attrs = OrderedDict(text=text), attack_attrs
            self._words = self._words_per_input = self._pos_tags = self._ner_tags = None

    @cached_property
    def words(self) -> list[str]:
        if _UNUSUAL.search(self.text):
            return list(words_from_text(self.text))
        return list(chain.from_iterable(map(words_of, self.text.split())))

    def replace_word_at_index(self, index: int, new_word: str) -> Any:
        if not 0 <= index < len(self._starts) or _UNUSUAL.search(new_word):
            return super().replace_word_at_index(index, new_word)
        index, old_word, new_words = int(index), self.words[index], words_of(new_word)
        before, after = self.text[: self._starts[index]], self.text[self._starts[index] + len(old_word) :]
        if not new_words and after:  # a deleted word takes a space with it
            if index:
                before = before.removesuffix(" ")
            else:
                after = after.removeprefix(" ")

        # A word that is deleted or split moves the words after it.
        modified, places = self.attack_attrs["modified_indices"], self.attack_attrs["original_index_map"].copy()
        shift = len(new_words) - 1
        if shift:
            modified = {each + shift if each > index else each for each in modified - {index}}
            if not new_words:
                places[places == index] = -1
            if new_words[:1] == [old_word]:
                places[places > index] += shift
            else:
                places[places >= index] += shift

        newly = set()
        if new_word != old_word:
            newly = set(range(index, index + len(new_words)))
        attrs = {
            "newly_modified_indices": newly,
            "previous_attacked_text": self,
            "modified_indices": modified | newly,
            "original_index_map": places,
        }
        changed = QuickText(before + new_word + after, attrs)
        if new_words == [new_word]:
            changed._swapped, changed.words = (self, index), self.words.copy()
            changed.words[index] = new_word
        return changed

    def _text_index_of_word_index(self, i: int) -> int:
        if 0 <= i < len(self._starts):
            return self._starts[i]
        return int(super()._text_index_of_word_index(i))

    @cached_property
    def _starts(self) -> list[int]:
        """Where each word starts. Empty if the text is left to TextAttack."""
        if self._swapped:
            source, index = self._swapped
            longer = len(self.text) - len(source.text)
            return source._starts[: index + 1] + [start + longer for start in source._starts[index + 1 :]]
        if _UNUSUAL.search(self.text):
            return []
        starts, end = [], 0
        for word in self.words:
            starts.append(self.text.index(word, end))
            end = starts[-1] + len(word)
        return starts
