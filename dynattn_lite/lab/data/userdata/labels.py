"""Which of the model's classes each label value means. What is not certain is left to --label-map."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence

from ..sources import DataError
from .table import listing, show
from .vocabulary import AFFIRMATIVE, FIRST, MISSING, NO, SHORT, YES, is_number, key

SKIP = "skip"  # in --label-map, the class of rows to leave out
_WHOLE = re.compile(r"-?\d{1,18}", re.ASCII)


def own_classes(values: Sequence[str], label_map: Mapping[str, str | int], saved: Sequence[str]) -> "Matcher":
    """The classes that a column has by itself, with no model to name them. `saved` names its numbers."""
    given = {key(value): str(target) for value, target in label_map.items()}
    meanings = {str(index): name for index, name in enumerate(saved)} | ({"-1": ""} if saved else {})
    written = {value: meanings.get(key(value), value) for value in dict.fromkeys([*meanings, *values])}
    names = {value: given.get(key(value), given.get(key(name), name)) for value, name in written.items()}
    numeric = all(is_number(name) or key(name) in {*MISSING, SKIP, "none", "-", "?", ""} for name in names.values())
    absent = {"", "-", "?", *MISSING, *[SKIP] * bool(given), *["none"] * numeric}
    spellings: dict[str, str] = {}
    for name in names.values():
        if key(name) not in absent or name in saved:
            spellings.setdefault(_full(name), key(name) if numeric else name.removeprefix("__label__"))
    if given and not numeric:  # a number that the map forgot is no class beside its words
        spellings = {each: name for each, name in spellings.items() if name in given.values() or not is_number(name)}
    order = list(spellings)
    if numeric:
        order.sort(key=float)
    elif given or not saved:
        first = FIRST | {start + each for each in order for start in ("not", "non")}
        order.sort(key=lambda each: (each not in first, each))
    classes = [spellings[each] for each in order]
    if len(classes) > max(12, len(saved), len(values) / 2) or any(len(name) > 100 for name in classes):
        raise DataError(f"its label column holds {listing(classes, 3)}, which are no classes; choose --label-column")
    if len(classes) < 2:
        raise DataError(f"two classes are needed, and its label column holds {listing(classes) or 'none'}")
    found = {value: order.index(_full(name)) for value, name in names.items() if _full(name) in spellings}
    return Matcher(classes, {value: SKIP for value, name in names.items() if key(name) in absent} | found)


def _full(name: str) -> str:
    return SHORT.get(key(name), key(name))


class Matcher:
    def __init__(self, classes: Sequence[str], label_map: Mapping[str, str | int]) -> None:
        self.classes = list(classes)
        self.keys = list(map(_full, classes))
        self.unnamed = self.keys == [f"label{index}" for index in range(len(classes))]
        self.given = {key(value): self._target(value, target) for value, target in label_map.items()}

    def named(self, value: str) -> int | None:
        """The class of that name."""
        if value in self.classes:
            return self.classes.index(value)
        name = _full(value)
        if self.keys.count(name) == 1:
            return self.keys.index(name)
        if len(self.keys) == 2:  # "not spam" is the other class, whatever that is called
            for index, each in enumerate(self.keys):
                if name in (f"not{each}", f"non{each}"):
                    return 1 - index
        return None

    def marked(self, column: str) -> int | None:
        """The class that a column such as "spam" or "is_spam" marks with 1 or TRUE."""
        found = [self.named(name) for name in (column, key(column).removeprefix("is"))]
        return next((each for each in found if each is not None), None)

    def flagged(self, column: str) -> int | None:
        """The same, where 0 can only mean the other class."""
        return self.marked(column) if len(self.keys) == 2 else None

    def match(self, values: Iterable[str], column: str, names: Sequence[str] | None = None) -> dict[str, int | None]:
        """Each value's class, or None where it has no label. `names` are what the source says its numbers mean."""
        found: dict[str, int | None] = {}
        values = list(dict.fromkeys(values))
        meanings = {str(index): name for index, name in enumerate(names or ()) if not is_number(name)}
        for value in values:
            name = meanings.get(key(value), value)
            if given := [each for each in (key(value), key(name)) if each in self.given]:
                found[value] = self.given[given[0]]
            elif not is_number(name) and (index := self._word(name, column)) is not None:
                found[value] = index
            elif not value or key(value) in MISSING or (names is not None and key(value) == "-1"):
                found[value] = None
        # Numbers that have names are indices only for a model whose own classes have none.
        if not meanings or (self.unnamed and len(meanings) == len(self.keys)):
            numbers = {v: int(key(v)) for v in values if v not in found and _WHOLE.fullmatch(key(v))}
            taken = {index for value, index in found.items() if is_number(value)}
            meant = self._numbers(set(numbers.values()), taken, column)
            found |= {value: meant[number] for value, number in numbers.items() if number in meant}
        if set(found.values()) >= set(range(len(self.keys))):  # until then, "none" may be a class
            found |= {value: None for value in values if value not in found and key(value) in ("none", "-", "?")}
        return found

    def advice(self, unknown: Sequence[str]) -> str:
        """The flag to type: filled in where the values have an order, for the user to confirm."""
        ranks = {"negative": -1, "neutral": 0, "positive": 1}
        words = {key(value): _full(value) for value in unknown}
        order = {v: int(w) if _WHOLE.fullmatch(w) else ranks.get(w) for v, w in words.items()}
        if None in order.values() or len(order) > 12:
            return "--label-map VALUE=CLASS"
        targets = [name if re.fullmatch(r"[^,=]+", name) else str(index) for index, name in enumerate(self.classes)]
        if set(self.keys) <= set(ranks):
            targets.sort(key=lambda name: ranks[_full(name)])
        values = sorted(order, key=lambda value: order[value] or 0)
        if len(targets) == 2 and values == list("12345"):
            targets = [targets[0], targets[0], SKIP, targets[1], targets[1]]
        elif len(targets) != len(values):
            targets = ["CLASS"] * len(values)
        pairs = shlex.quote(",".join(map("=".join, zip(values, targets, strict=True))))
        return f"--label-map{'=' if values[0].startswith('-') else ' '}{pairs}"  # or -1 would read as a flag

    def _target(self, value: str, target: str | int) -> int | None:
        if not self.classes:  # they are not known yet
            return None
        if isinstance(target, str) and (index := self.named(target)) is not None:
            return index
        if key(target) in map(str, range(len(self.keys))):
            return int(key(target))
        if key(target) == SKIP:
            return None
        raise DataError(
            f"--label-map sends {show(value)} to {show(target)}, which is not a class; choose from "
            f"{listing(self.classes)}, an index from 0 to {len(self.keys) - 1}, or {SKIP}"
        )

    def _word(self, value: str, column: str) -> int | None:
        if (index := self.named(value)) is not None:
            return index
        if key(value) in YES | NO and (yes := self._yes(column)) is not None:
            return yes if key(value) in YES else 1 - yes
        stock = re.fullmatch(r"label(\d{1,6})", key(value))
        return int(stock[1]) if stock and int(stock[1]) < len(self.keys) else None

    def _yes(self, column: str) -> int | None:
        if len(self.keys) != 2:
            return None
        if (index := self.flagged(column)) is not None:
            return index
        found = [i for i, name in enumerate(self.keys) if name in AFFIRMATIVE or self.keys[1 - i][3:] == name]
        return 1 if self.unnamed else found[0] if len(found) == 1 else None

    def _numbers(self, numbers: set[int], taken: set[int | None], column: str) -> dict[int, int]:
        """Numbers are judged together: a 1 beside a 2 or a -1 need not be class 1."""
        count = len(self.keys)
        indices = numbers <= set(range(count))
        stated = [re.fullmatch(r"(-?\d{1,6})(stars?)?", name) for name in self.keys]
        own = {int(each[1]): index for index, each in enumerate(stated) if each}
        if len(own) == count and numbers <= set(own):
            return own
        if numbers <= {0, 1} and (yes := self.flagged(column)) is not None:
            return {1: yes, 0: 1 - yes}
        from_one = 1 < len(numbers) < count <= 10 and numbers == set(range(1, len(numbers) + 1)) and not taken
        two_sided = numbers == {0, 1} and count == 3 and "neutral" in self.keys[:2] and not taken
        return {} if not indices or from_one or two_sided or numbers & taken else {each: each for each in numbers}
