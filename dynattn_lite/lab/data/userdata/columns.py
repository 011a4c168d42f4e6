"""Which column holds the texts and which the labels: by flag, then by name, then by content."""

import re
from collections.abc import Callable, Sequence
from statistics import fmean

from ..sources import DataError
from .labels import Matcher, own_classes
from .table import Table, listing, show
from .words import LABEL_NAMES, LABEL_WORDS, RATING_NAMES, TEXT_NAMES, is_number, key, last_word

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

    def choose(self, text_column: str | int | None, label_column: str | int | None) -> tuple[int, int]:
        if len(self.names) < 2:
            raise DataError("it has one column, and needs texts and labels parted by a tab, a comma or a semicolon")
        text, label = self._asked(text_column, "--text-column"), self._asked(label_column, "--label-column")
        free = [i for i, name in enumerate(self.names) if i not in (text, label) and not self._is_aside(name)]
        if text is None:
            text = self._text(free)
        if label is None:
            label = self._label([index for index in free if index != text])
        if text == label:
            raise DataError(f"--text-column and --label-column both name {show(self.titles[text])}")
        return text, label

    def match(self, index: int, values: Sequence[str]) -> dict[str, int | None]:
        return self.matcher.match(values, self.names[index], self.table.class_names.get(self.names[index]))

    def _asked(self, wanted: str | int | None, flag: str) -> int | None:
        if wanted is None:
            return None
        if re.fullmatch(r"[0-9]{1,6}", str(wanted).strip()) and 1 <= int(wanted) <= len(self.names):
            return int(wanted) - 1
        found = [index for index, title in enumerate(self.titles) if title == wanted]
        found = found or [index for index, title in enumerate(self.titles) if key(title) == key(wanted)]
        if not found:
            raise DataError(f"it has no column {show(wanted)}; choose with {flag} from {self._choices()}")
        return self._only(found, flag)

    def _text(self, free: list[int]) -> int:
        prose = [index for index in free if self._is_prose(index)]
        worded = [i for i in free if key(self.names[i]) not in LABEL_NAMES and any(map(_LETTER.search, self.values[i]))]
        length = {index: fmean(map(len, self.values[index])) for index in prose}
        found = (
            self._called(free, key, lambda name: name == "text")
            or self._called(prose, key, TEXT_NAMES.__contains__)
            or self._called(prose, last_word, TEXT_NAMES.__contains__)
            # Names, places and the like are short, and far shorter than the texts.
            or [index for index in prose if length[index] > min(20, max(length.values()) / 3)]
            or self._called(free, key, TEXT_NAMES.__contains__)
            or [index for index in worded if not self._fits(index)]
        )
        text = self._only(found, "--text-column")
        if others := [self.titles[index] for index in prose if index != text and length[index] > 12]:
            self.notes.append(
                f"The texts are those of {show(self.titles[text])}, not {listing(others)}; --text-column changes that."
            )
        return text

    def _label(self, free: list[int]) -> int:
        def usual(name: str) -> bool:
            return name in LABEL_NAMES or self.matcher.flagged(name) is not None

        filled = [index for index in free if self.values[index]]
        few = [index for index in filled if self._is_label(index)]
        found = self._called(free, key, usual) or self._called(few, last_word, usual)
        if found:  # "label" outranks the other names, and values that fit the model outrank those that do not
            first = self._called(found, key, lambda name: name in ("label", "labels"))
            found = first + [index for index in found if index not in first and self._fits(index)] or found
        else:
            varied = [index for index in few if len(set(self.values[index])) > 1] or few
            by_name = [i for i in varied if self._fits(i) and any(self._is_class(v) for v in set(self.values[i]))]
            found = by_name or self._called(few, last_word, RATING_NAMES.__contains__) or varied
            found = found or (filled if len(filled) == 1 else [])
        if len(found) > 1 and all(map(self._fits, found)) and len({self._classes(index) for index in found}) == 1:
            found = found[:1]
        label = self._only(found, "--label-column")
        if others := [self.titles[index] for index in few if index != label and self._fits(index)]:
            self.notes.append(
                f"The labels are those of {show(self.titles[label])}, not {listing(others)}; "
                "--label-column changes that."
            )
        return label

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
        return key(name) not in LABEL_NAMES and (numbers or "pred" in key(name))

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
            return bool(distinct) and set(map(key, distinct)) <= {*LABEL_WORDS, *self.matcher.given, "0", "1"}
        return 0 < len(distinct) <= 20 + 5 * len(self.matcher.keys) and len(self.match(index, distinct)) == len(
            distinct
        )

    def _classes(self, index: int) -> tuple[int | None, ...]:
        matcher = self.matcher if self.matcher.classes else own_classes(self.values[index], {}, ())
        found = matcher.match(self.values[index], self.names[index], self.table.class_names.get(self.names[index]))
        return tuple(map(found.get, self.sample.column(index)))
