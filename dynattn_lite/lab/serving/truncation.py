"""The part of a long text that a model reads."""

import re
from bisect import bisect_right
from typing import Any

_CHARACTERS_PER_TOKEN = 8  # a first guess, about twice the rate of English
_LONGEST_WORD = 100  # a longer run of characters is cut anywhere, as in a language without spaces


def readable_part(tokenizer: Any, text: str, limit: int) -> str:
    """The words of a text that fit in `limit` tokens, special ones included. A text that fits is returned whole.

    These are the first words, or the last if the tokenizer truncates on the left.
    """
    start, end = readable_span(tokenizer, text, limit)
    return text[start:end]


def readable_span(tokenizer: Any, text: str, limit: int) -> tuple[int, int]:
    """Where `readable_part` starts and ends in the text."""
    room = max(1, limit - tokenizer.num_special_tokens_to_add())

    # A huge text is never tokenized whole. The window grows until it holds more tokens than the model reads.
    size = _CHARACTERS_PER_TOKEN * room + _LONGEST_WORD
    count = _characters_that_fit(tokenizer, _window(tokenizer, text, size), room)
    while size < len(text) and count > size - _LONGEST_WORD:
        size *= 2
        count = _characters_that_fit(tokenizer, _window(tokenizer, text, size), room)
    if count == len(text):
        return 0, len(text)

    # The token at the cut may be split differently once its neighbour is gone, so the result is checked.
    while True:
        count = _whole_words(tokenizer, text, count)
        fitting = _characters_that_fit(tokenizer, _window(tokenizer, text, count), room)
        if fitting == count:
            break
        count = fitting
    if tokenizer.truncation_side == "left":
        return len(text) - count, len(text)
    return 0, count


def _window(tokenizer: Any, text: str, size: int) -> str:
    """`size` characters, from the side that the tokenizer keeps."""
    return text[-size:] if tokenizer.truncation_side == "left" else text[:size]


def _characters_that_fit(tokenizer: Any, text: str, room: int) -> int:
    """How many characters, from the side that is kept, make at most `room` tokens. At least one is kept."""
    if not tokenizer.is_fast:  # it gives no offsets

        def tokens_in(size: int) -> int:
            size = _whole_words(tokenizer, text, size)  # half a word may take more tokens than all of it
            return len(tokenizer.tokenize(_window(tokenizer, text, size)))

        if len(tokenizer.tokenize(text)) <= room:
            return len(text)
        return max(1, bisect_right(range(1, len(text)), room, key=tokens_in))

    offsets = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)["offset_mapping"]
    if len(offsets) <= room:
        return len(text)
    if tokenizer.truncation_side == "left":
        _, end_of_dropped = offsets[-room - 1]
        return max(1, len(text) - max(1, end_of_dropped))
    start_of_dropped, _ = offsets[room]
    return max(1, min(start_of_dropped, len(text) - 1))


def _whole_words(tokenizer: Any, text: str, count: int) -> int:
    """Lower a count of characters, so that the cut splits no word and leaves no space beside it."""
    window = _window(tokenizer, text, count + 1)  # with the first character that is dropped
    if tokenizer.truncation_side == "right":
        window = window[::-1]  # so that it starts at the cut
    broken_word = re.match(rf"\S{{0,{_LONGEST_WORD}}}\s+(?=\S)", window)
    return len(window) - broken_word.end() if broken_word else count
