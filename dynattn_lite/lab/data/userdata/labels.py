"""Which of the model's classes each label value means. What is not certain is left to --label-map."""

import re
from collections.abc import Iterable, Mapping, Sequence

from ..sources import DataError
from .table import listing, show
from .vocabulary import AFFIRMATIVE, FIRST, MISSING, NO, SHORT, YES, is_number, key

SKIP = "skip"  # in --label-map, the class of rows to leave out
_WHOLE = re.compile(r"-?\d{1,18}", re.ASCII)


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
        if len(self.keys) == 2 and name[:3] in ("not", "non") and name[3:] in self.keys:
            return 1 - self.keys.index(name[3:])  # "not spam" is the other class, whatever that is called
        return None

    def marked(self, column: str) -> int | None:
        """The class that a column such as "spam" or "is_spam" marks with 1 or TRUE."""
        index = self.named(column)
        if index is None:
            return self.named(key(column).removeprefix("is"))
        return index

    def flagged(self, column: str) -> int | None:
        """The same, where 0 can only mean the other class."""
        return self.marked(column) if len(self.keys) == 2 else None

    def match(self, values: Iterable[str], column: str, saved: Sequence[str] | None = None) -> dict[str, int | None]:
        """Each known value's class, or None where it has no label. `saved` are the source's names for its numbers."""
        values = list(dict.fromkeys(values))
        meanings = {str(index): name for index, name in enumerate(saved or ()) if not is_number(name)}
        found: dict[str, int | None] = {}
        numbers = {}
        for value in values:
            name = meanings.get(key(value), value)
            index = self._word(name, column)
            if key(value) in self.given:
                found[value] = self.given[key(value)]
            elif key(name) in self.given:
                found[value] = self.given[key(name)]
            elif index is not None:
                found[value] = index
            elif not value or key(value) in MISSING or (saved is not None and key(value) == "-1"):
                found[value] = None
            elif _WHOLE.fullmatch(key(value)):
                numbers[value] = int(key(value))
        # Numbers that have names are indices only for a model whose own classes have none.
        if not meanings or (self.unnamed and len(meanings) == len(self.keys)):
            taken = {index for value, index in found.items() if is_number(value)}
            meant = self._numbers(set(numbers.values()), taken, column)
            for value, number in numbers.items():
                if number in meant:
                    found[value] = meant[number]
        if set(found.values()) >= set(range(len(self.keys))):  # until then, "none" may be a class
            found |= {value: None for value in values if value not in found and key(value) in ("none", "-", "?")}
        return found

    def _target(self, value: str, target: str | int) -> int | None:
        if not self.classes:  # they are not known yet
            return None
        if isinstance(target, str) and self.named(target) is not None:
            return self.named(target)
        if key(target) in map(str, range(len(self.keys))):
            return int(key(target))
        if key(target) == SKIP:
            return None
        raise DataError(
            f"--label-map sends {show(value)} to {show(target)}, which is not a class; choose from "
            f"{listing(self.classes)}, an index from 0 to {len(self.keys) - 1}, or {SKIP}"
        )

    def _word(self, value: str, column: str) -> int | None:
        """The class that a class's name, yes or no, or LABEL_1 stands for."""
        if is_number(value):
            return None
        if self.named(value) is not None:
            return self.named(value)
        yes = self._yes(column)
        if yes is not None and key(value) in YES:
            return yes
        if yes is not None and key(value) in NO:
            return 1 - yes
        stock = re.fullmatch(r"label(\d{1,6})", key(value))
        if stock and int(stock[1]) < len(self.keys):
            return int(stock[1])
        return None

    def _yes(self, column: str) -> int | None:
        """Which of two classes TRUE means."""
        if len(self.keys) != 2:
            return None
        if self.marked(column) is not None:
            return self.marked(column)
        if self.unnamed:
            return 1
        found = [i for i, name in enumerate(self.keys) if name in AFFIRMATIVE or self.keys[1 - i][3:] == name]
        return found[0] if len(found) == 1 else None

    def _numbers(self, numbers: set[int], taken: set[int | None], column: str) -> dict[int, int]:
        """Numbers are judged together, because a 1 beside a 2 or a -1 need not be class 1."""
        count = len(self.keys)
        stated = [re.fullmatch(r"(-?\d{1,6})(stars?)?", name) for name in self.keys]  # classes that are numbers
        own = {int(number[1]): index for index, number in enumerate(stated) if number}
        if len(own) == count and numbers <= set(own):
            return own
        yes = self.flagged(column)
        if numbers <= {0, 1} and yes is not None:
            return {1: yes, 0: 1 - yes}
        from_one = 1 < len(numbers) < count <= 10 and numbers == set(range(1, len(numbers) + 1))
        two_sided = numbers == {0, 1} and count == 3 and "neutral" in self.keys[:2]
        if not numbers <= set(range(count)) or numbers & taken or ((from_one or two_sided) and not taken):
            return {}
        return dict(enumerate(range(count)))


def own_classes(values: Sequence[str], label_map: Mapping[str, str | int], saved: Sequence[str]) -> Matcher:
    """The classes that a column has by itself, with no model to name them. `saved` names its numbers."""
    given = {key(value): str(target) for value, target in label_map.items()}
    meanings = {str(index): name for index, name in enumerate(saved)}
    if saved:
        meanings["-1"] = ""
    names = {}  # each value's class, after the saved names and the label map
    for value in dict.fromkeys([*meanings, *values]):
        name = meanings.get(key(value), value)
        names[value] = given.get(key(value), given.get(key(name), name))

    absent = {"", "-", "?", *MISSING}
    numeric = all(is_number(name) or key(name) in {*absent, SKIP, "none"} for name in names.values())
    if given:
        absent.add(SKIP)
    if numeric:
        absent.add("none")
    spellings: dict[str, str] = {}
    for name in names.values():
        forgotten = given and not numeric and is_number(name) and name not in given.values()  # by the label map
        if forgotten or (key(name) in absent and name not in saved):
            continue
        if numeric:
            name = key(name)  # 2.0 is 2
        spellings.setdefault(_full(name), name.removeprefix("__label__"))

    order = list(spellings)
    if numeric:
        order.sort(key=float)
    elif given or not saved:
        first = FIRST | {start + name for name in order for start in ("not", "non")}
        order.sort(key=lambda name: (name not in first, name))
    classes = [spellings[name] for name in order]
    if len(classes) > max(12, len(saved), len(values) / 2) or any(len(name) > 100 for name in classes):
        raise DataError(f"its label column holds {listing(classes, 3)}, which are no classes; choose --label-column")
    if len(classes) < 2:
        raise DataError(f"two classes are needed, and its label column holds {listing(classes) or 'none'}")

    targets: dict[str, str | int] = {}
    for value, name in names.items():
        if _full(name) in spellings:
            targets[value] = order.index(_full(name))
        elif key(name) in absent:
            targets[value] = SKIP
    return Matcher(classes, targets)


def _full(name: str) -> str:
    return SHORT.get(key(name), key(name))
