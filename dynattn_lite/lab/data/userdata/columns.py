"""Which column holds the texts and which the labels: by flag, then by name, then by content."""

import re
from collections.abc import Callable, Sequence
from statistics import fmean

from ..sources import DataError
from . import vocabulary as usual
from .labels import Matcher, own_classes
from .table import Table, listing, show
from .vocabulary import is_number, is_unnamed, key, last_word

Wanted = str | int | Sequence[str | int] | None
_LETTER = re.compile(r"[^\W\d_]")
_SAMPLE = 2000  # rows, spread over the file because it may be sorted by label


class Columns:
    def __init__(self, table: Table, matcher: Matcher, notes: list[str]) -> None:
        self.table, self.matcher, self.notes = table, matcher, notes
        width = max(len(table.names or ()), *map(len, table.rows[:_SAMPLE]))
        self.names = [*(table.names or ()), *[""] * width][:width]
        self.titles = [name or f"column {index + 1}" for index, name in enumerate(self.names)]
        # An odd step, so that alternating labels are both seen.
        self.sample = Table(table.rows[:: len(table.rows) // _SAMPLE | 1])
        self.values = [list(filter(None, self.sample.column(index))) for index in range(width)]

    def choose(self, text_column: Wanted, pair_columns: Wanted, label_column: Wanted) -> tuple[list[int], bool, int]:
        """The columns of texts, whether they are a pair rather than parts of one text, and the column of labels."""
        if len(self.names) < 2:
            raise DataError("it has one column, and needs texts and labels")
        texts, pair = self._asked(text_column, "--text-column"), self._asked(pair_columns, "--pair-columns")
        labels = self._asked(label_column, "--label-column")
        if (pair and (texts or len(pair) != 2)) or len(labels) > 1:
            raise DataError("--label-column takes one column, and --pair-columns takes two in place of --text-column")
        asked = [*texts, *pair, *labels]
        if twice := [self.titles[index] for index in asked if asked.count(index) > 1]:
            raise DataError(f"two choices of column both name {show(twice[0])}")
        free = [i for i, name in enumerate(self.names) if i not in asked and not self._is_aside(name)]
        pair = pair or ([] if texts else self._pair(free))
        texts = texts or pair or [self._text(free)]
        label = labels[0] if labels else self._label([index for index in free if index not in texts])
        self._check_single_label(label)
        return texts, bool(pair), label

    def match(self, index: int, values: Sequence[str]) -> dict[str, int | None]:
        return self.matcher.match(values, self.names[index], self.table.class_names.get(self.names[index]))

    def _asked(self, wanted: Wanted, flag: str) -> list[int]:
        if isinstance(wanted, str):
            wanted = [wanted] if key(wanted) in map(key, self.names) else wanted.split(",")
        return [self._column(each, flag) for each in ([wanted] if isinstance(wanted, int) else wanted or ())]

    def _column(self, wanted: str | int, flag: str) -> int:
        if re.fullmatch(r"[0-9]{1,6}", str(wanted).strip()) and 1 <= int(wanted) <= len(self.names):
            return int(wanted) - 1
        found = [index for index, title in enumerate(self.titles) if title == wanted]
        found = found or [index for index, title in enumerate(self.titles) if key(title) == key(wanted)]
        if not found:
            raise DataError(f"it has no column {show(wanted)}; choose with {flag} from {self._choices()}")
        return self._only(found, flag)

    def _pair(self, free: list[int]) -> list[int]:
        named = {key(self.names[index]): index for index in free}
        pairs = [[named[name] for name in pair] for pair in usual.PAIR_NAMES if set(pair) <= set(named)]
        if not pairs or "text" in named:
            return []
        self.notes.append(
            f"Each row was read as a pair of {listing(self.titles[index] for index in pairs[0])}; "
            "--pair-columns or --text-column changes that."
        )
        return pairs[0]

    def _text(self, free: list[int]) -> int:
        full = self._fullest(free)
        free = [index for index in free if index in full or not is_unnamed(self.names[index])]  # less what has spilt
        prose = [index for index in free if self._is_prose(index)]
        worded = [
            i for i in free if key(self.names[i]) not in usual.LABEL_NAMES and any(map(_LETTER.search, self.values[i]))
        ]
        length = {index: fmean(map(len, self.values[index])) for index in prose}
        found = (
            self._called(free, key, lambda name: name == "text")
            or self._called(prose, key, usual.TEXT_NAMES.__contains__)
            or self._called(prose, last_word, usual.TEXT_NAMES.__contains__)
            # Names, places and the like are short, and far shorter than the texts.
            or [index for index in prose if length[index] > min(20, max(length.values()) / 3)]
            or self._called(free, key, usual.TEXT_NAMES.__contains__)
            or [index for index in worded if not self._fits(index)]
        )
        text = self._only(found, "--text-column")
        if others := [self.titles[index] for index in prose if index != text and length[index] > 12]:
            self.notes.append(
                f"The texts are those of {show(self.titles[text])}, not {listing(others)}; --text-column changes that."
            )
        return text

    def _label(self, free: list[int]) -> int:
        def is_usual(name: str) -> bool:
            return name in usual.LABEL_NAMES or self.matcher.flagged(name) is not None

        filled = [index for index in free if self.values[index]]
        few = [index for index in filled if self._is_label(index)]
        exact, ending = self._called(free, key, is_usual), self._called(few, last_word, is_usual)
        full = self._fullest(exact + ending) + self._called(exact, key, ("label", "labels").__contains__)
        found = [index for index in exact if index in full] or [index for index in ending if index in full] or exact
        if found:  # "label" outranks the other names, and values that fit the model outrank those that do not
            first = self._called(found, key, lambda name: name in ("label", "labels"))
            found = first + [index for index in found if index not in first and self._fits(index)] or found
        else:
            varied = [index for index in few if len(set(self.values[index])) > 1] or few
            by_name = [i for i in varied if self._fits(i) and any(self._is_class(v) for v in set(self.values[i]))]
            found = by_name or self._called(few, last_word, usual.RATING_NAMES.__contains__) or varied
            found = self._fullest(found) or (filled if len(filled) == 1 else [])
        if len(found) > 1 and all(map(self._fits, found)) and len({self._classes(index) for index in found}) == 1:
            found = found[:1]
        label = self._only(found, "--label-column")
        if others := [self.titles[index] for index in few if index != label and (self._fits(index) or index in ending)]:
            self.notes.append(
                f"The labels are those of {show(self.titles[label])}, not {listing(others)}; "
                "--label-column changes that."
            )
        return label

    def _check_single_label(self, label: int) -> None:
        """Where a row is marked yes or no for each class, a mark is not a class's index."""
        marks = [i for i, values in enumerate(self.values) if values and all(key(v) in usual.MARKS for v in values)]
        matcher, name = self.matcher, self.names[label]
        if label not in marks or set(map(key, self.values[label])) <= set(matcher.given):
            return
        own = matcher.marked(name)
        others = [index for index in marks if matcher.marked(self.names[index]) not in (own, None)]
        if len(matcher.classes) > 2:
            several = own is not None or (len(marks) > 1 and name and last_word(name) not in usual.LABEL_NAMES)
        else:  # two columns that are each other's opposite name one class a row
            yes_or_no = own is None or matcher.keys[1 - own] == f"not{matcher.keys[own]}"
            several = not yes_or_no and any(self._classes(index) != self._classes(label) for index in others)
        if several:
            raise DataError(
                f"it looks multi-label: {listing(self.titles[index] for index in marks)} say yes or no, and the model "
                f"chooses one of {listing(matcher.classes)}; choose a --label-column with one class a row"
            )

    def _fullest(self, columns: list[int]) -> list[int]:
        """Without those that are mostly empty beside another of them."""
        most = max((len(self.values[index]) for index in columns), default=0)
        return [index for index in columns if 2 * len(self.values[index]) > most]

    def _called(self, columns: list[int], form: Callable[[str], str], test: Callable[[str], bool]) -> list[int]:
        return [index for index in columns if test(form(self.names[index]))]

    def _only(self, found: list[int], flag: str) -> int:
        if found and all(self.values[index] == self.values[found[0]] for index in found):
            return found[0]
        what = "texts" if flag == "--text-column" else "labels"
        problem = f"several columns may hold the {what}" if found else f"no column seems to hold the {what}"
        raise DataError(f"{problem}; choose with {flag} from {self._choices(found)}")

    def _choices(self, columns: Sequence[int] = ()) -> str:
        columns = columns or range(len(self.names))
        shown = [
            f"{index + 1} ({show(self.names[index])})"
            if self.names[index]
            else f"{index + 1} (starting {listing(self.values[index][:1]) or 'empty'})"
            for index in columns[:20]
        ]
        return ", ".join(shown) + (" and more" if len(columns) > 20 else "")

    @staticmethod
    def _is_aside(name: str) -> bool:
        """Row numbers, and a model's answers, are never chosen unasked."""
        numbers = last_word(name) in ("id", "idx", "index") or key(name) == "unnamed0"
        return key(name) not in usual.LABEL_NAMES and (numbers or "pred" in key(name))

    def _is_class(self, value: str) -> bool:
        return not is_number(value) and self.matcher.named(value) is not None

    def _is_label(self, index: int) -> bool:
        """Few distinct values, which recur unless the file is tiny."""
        values = self.values[index]
        distinct = set(values)
        short = all(len(value) <= 60 for value in distinct)
        few = len(distinct) <= min(len(values) / 2, max(20, 2 * len(self.matcher.keys)))
        return bool(values) and short and (few or self._fits(index))

    def _is_prose(self, index: int) -> bool:
        """Mostly words, as against numbers, dates, codes and labels."""
        values = self.values[index]
        words = sum(
            bool(_LETTER.search(value)) and (" " in value or not value.isascii() or value.isalpha()) for value in values
        )
        repeated = self._is_label(index) and (self._fits(index) or all(" " not in value for value in values))
        return 2 * words > len(values) and not repeated

    def _fits(self, index: int) -> bool:
        distinct = list(set(self.values[index]))
        if not self.matcher.classes:
            return bool(distinct) and set(map(key, distinct)) <= {*usual.LABEL_WORDS, *self.matcher.given, "0", "1"}
        few = 0 < len(distinct) <= 20 + 5 * len(self.matcher.keys)
        return few and len(self.match(index, distinct)) == len(distinct)

    def _classes(self, index: int) -> tuple[int | None, ...]:
        matcher = self.matcher if self.matcher.classes else own_classes(self.values[index], {}, ())
        found = matcher.match(self.values[index], self.names[index], self.table.class_names.get(self.names[index]))
        return tuple(map(found.get, self.sample.column(index)))
