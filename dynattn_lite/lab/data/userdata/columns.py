"""Which columns hold the texts and the labels: by flag, by name, or as the only column left. A tie is an error."""

import re
from collections.abc import Callable, Collection, Sequence
from statistics import mode
from typing import NamedTuple

from ..sources import DataError
from . import vocabulary as usual
from .labels import Matcher
from .table import Table, listing, show
from .vocabulary import is_unnamed, key, last_word

Wanted = str | int | Sequence[str | int] | None
_SENTENCE = re.compile(r"[^\W\d_]\W* \W*\w|[^\W\x00-\x7f]")
_SAMPLE = 2000  # rows, spread over the file because it may be sorted by label


class Choice(NamedTuple):
    texts: list[int]
    paired: bool  # two texts that stay apart, and not parts of one text
    label: int


class Columns:
    def __init__(self, table: Table, matcher: Matcher) -> None:
        self.table, self.matcher = table, matcher
        self.names = table.names
        step = len(table.rows) // _SAMPLE | 1  # odd, so that alternating labels are both seen
        self.sample = Table(table.rows[::step])
        self.values = [list(filter(None, self.sample.column(index))) for index in range(len(self.names))]

    def choose(self, text_column: Wanted, pair_columns: Wanted, label_column: Wanted) -> Choice:
        if len(self.names) < 2:
            raise DataError("it has one column, and needs texts and labels")
        texts = self._asked(text_column, "--text-column")
        pair = self._asked(pair_columns, "--pair-columns")
        labels = self._asked(label_column, "--label-column")
        if (pair and (texts or len(pair) != 2)) or len(labels) > 1:
            raise DataError("--label-column takes one column, and --pair-columns takes two in place of --text-column")
        asked = [*texts, *pair, *labels]
        if len(set(asked)) < len(asked):
            raise DataError(f"two choices of column both name {show(self.table.title(mode(asked)))}")

        free = [index for index in range(len(self.names)) if index not in asked and not self._is_aside(index)]
        if not texts and not pair:
            pair = self._usual_pair(free)
        texts = texts or pair or [self._only(self._text_candidates(free), "--text-column")]
        free = [index for index in free if index not in texts]
        label = self._only(labels or self._label_candidates(free), "--label-column")
        self._check_single_label(label)
        return Choice(texts, bool(pair), label)

    def _asked(self, wanted: Wanted, flag: str) -> list[int]:
        if wanted is None:
            return []
        if isinstance(wanted, str) and key(wanted) not in map(key, self.names):
            wanted = wanted.split(",")
        if isinstance(wanted, str | int):
            wanted = [wanted]
        return [self._column(str(name), flag) for name in wanted]

    def _column(self, wanted: str, flag: str) -> int:
        titles = list(map(self.table.title, range(len(self.names))))
        is_name = self.table.names_before_numbers and wanted in titles
        if not is_name and re.fullmatch(r" *[0-9]{1,6} *", wanted) and 1 <= int(wanted) <= len(titles):
            return int(wanted) - 1
        if titles.count(wanted) == 1:
            return titles.index(wanted)
        found = [index for index, title in enumerate(titles) if key(title) == key(wanted)]
        if not found:
            raise DataError(f"it has no column {show(wanted)}; choose with {flag} from {self._choices()}")
        return self._only(found, flag)

    def _usual_pair(self, free: list[int]) -> list[int]:
        named = {key(self.names[index]): index for index in free}
        for first, second in usual.PAIR_NAMES:
            if first in named and second in named and "text" not in named:
                return [named[first], named[second]]
        return []

    def _text_candidates(self, free: list[int]) -> list[int]:
        """A column such as "email" or "n_reviews" may hold addresses or numbers, so its name is not enough."""
        free = [index for index in free if not self._is_label_name(key(self.names[index]))]
        prose = list(filter(self._holds_sentences, free))
        return (
            self._called(free, ["text"])
            or self._called(prose, usual.TEXT_NAMES)
            or self._called(prose, usual.TEXT_NAMES, form=last_word)
            or prose
            or self._called(free, usual.TEXT_NAMES)
            or free
        )

    def _label_candidates(self, free: list[int]) -> list[int]:
        named = []
        for index in free:
            name, values = self.names[index], self.values[index]
            # A "sub_topic" whose values do not recur holds no classes.
            recur = 0 < len(set(values)) <= min(max(2, len(values) / 2), max(20, 2 * len(self.matcher.classes)))
            if self._is_label_name(key(name)) or (recur and self._is_label_name(last_word(name))):
                named.append(index)
        return self._called(free, ["label", "labels"]) or named or [index for index in free if self.values[index]]

    def _check_single_label(self, label: int) -> None:
        """Where each class has a column of yes and no, a 1 in such a column is not a class's index."""
        matcher, name = self.matcher, self.names[label]
        marks = [i for i, values in enumerate(self.values) if values and usual.MARKS.issuperset(map(key, values))]
        if label not in marks or set(map(key, self.values[label])) <= set(matcher.given):
            return
        own = matcher.marked(name)
        if len(matcher.classes) > 2:
            several = own is not None or (len(marks) > 1 and name != "" and last_word(name) not in usual.LABEL_NAMES)
        else:
            others = {matcher.marked(self.names[index]) for index in marks} - {own, None}
            several = own is not None and bool(others) and matcher.keys[1 - own] != f"not{matcher.keys[own]}"
        if several:
            raise DataError(
                f"it looks multi-label: {listing(map(self.table.title, marks))} say yes or no, and the model chooses "
                f"one of {listing(matcher.classes)}; choose another --label-column, or give a --label-map"
            )

    def _only(self, found: list[int], flag: str) -> int:
        if found and all(self.values[index] == self.values[found[0]] for index in found):
            return found[0]
        what = "labels" if flag == "--label-column" else "texts"
        if found:
            raise DataError(f"several columns may hold the {what}; choose with {flag} from {self._choices(found)}")
        raise DataError(f"no column seems to hold the {what}; choose with {flag} from {self._choices()}")

    def _choices(self, columns: Sequence[int] = ()) -> str:
        columns = columns or range(len(self.names))
        titles = [self.names[index] or "".join(self.values[index][:1]) for index in columns]  # or else its first cell
        return listing((f"{index + 1} ({show(title)})" for index, title in zip(columns, titles, strict=True)), 20, str)

    def _called(self, columns: list[int], names: Collection[str], form: Callable[[str], str] = key) -> list[int]:
        return [index for index in columns if form(self.names[index]) in names]

    def _is_aside(self, index: int) -> bool:
        """Row numbers, a model's answers and the strays beside a header are never chosen unasked."""
        name = self.names[index]
        if is_unnamed(name) and any(self.names):
            return index == 0 or 2 * len(self.values[index]) <= len(self.sample.rows)
        return key(name) not in usual.LABEL_NAMES and (last_word(name) in ("id", "idx", "index") or "pred" in key(name))

    def _is_label_name(self, name: str) -> bool:
        return name in usual.LABEL_NAMES or self.matcher.flagged(name) is not None

    def _holds_sentences(self, index: int) -> bool:
        """Whether most cells are several words, or a script with no spaces, and not numbers or codes."""
        values = self.values[index]
        return 2 * len(list(filter(_SENTENCE.search, values))) > len(values)
