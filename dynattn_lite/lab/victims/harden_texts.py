"""The texts that `harden` is given: reading them, and holding some out."""

import random
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from ..data import Text, labelled
from ..data.userdata import is_table, read_labelled

_UNBALANCED_RATIO = 1.5  # of the largest class to the smallest
_MOST_HELD_OUT = 300  # of each class


def read_rows(texts: Any, labels: Iterable[Any] | None, classes: Sequence[str]) -> list[Text]:
    """Checked rows from two lists, from a table, or from a list of (text, label)."""
    if is_table(texts):
        if labels is not None:
            raise ValueError("a table holds its own labels: pass the table alone, or two of its columns")
        table = read_labelled(texts, classes)
        if table.first_texts is not None:
            raise ValueError("the table holds sentence pairs, and harden trains on single texts")
        for note in table.notes:  # they name the columns that were taken, and any rows left out
            print(note, file=sys.stderr)
        return labelled(table.texts, table.labels, classes)
    if labels is None:
        rows = list(texts)
        if not all(isinstance(row, tuple | list) and len(row) == 2 for row in rows):
            raise ValueError("give texts and their labels, a DataFrame, a Dataset, or a list of (text, label)")
        texts = [text for text, _ in rows]
        labels = [label for _, label in rows]
    return labelled(texts, labels, classes)


def is_unbalanced(rows: Sequence[Text]) -> bool:
    counts = Counter(row.label for row in rows).values()
    return max(counts) > _UNBALANCED_RATIO * min(counts)


def choose_held_out(rows: Sequence[Text], seed: int) -> list[Text]:
    """A random tenth of each class. Unbalanced classes give more, because those texts also set the threshold."""
    distinct: dict[int | None, dict[str, Text]] = defaultdict(dict)
    for row in rows:
        distinct[row.label].setdefault(_normalized(row.text), row)
    smallest = min(map(len, distinct.values()))
    rng = random.Random(f"held out {seed}")
    held_out = []
    for by_text in distinct.values():
        size = len(by_text)
        if not is_unbalanced(rows):
            count = size // 10
        elif size < 4 * smallest:
            count = size // 4
        else:
            count = size // 2  # an epoch would not draw all of this class's texts anyway
        held_out += rng.sample(list(by_text.values()), min(count, _MOST_HELD_OUT))
    return held_out


def without(rows: Sequence[Text], held_out: Sequence[Text]) -> list[Text]:
    """The rows that are not held out, nor copies of one that is."""
    held = {_normalized(row.text) for row in held_out}
    return [row for row in rows if _normalized(row.text) not in held]


def _normalized(text: str) -> str:
    return " ".join(text.lower().split())
