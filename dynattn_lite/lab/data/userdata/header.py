"""Which row, if any, names the columns."""

from collections import Counter
from collections.abc import Collection

from ..sources import DataError
from .table import Table, listing
from .vocabulary import LABEL_NAMES, LABEL_WORDS, MISSING, TEXT_NAMES, has_usual_names, is_number, key, last_word

_TOP = 50  # rows in which a header is looked for


def take_header(
    table: Table, header: bool | None, asked: Collection[str], labels: Collection[str], notes: list[str]
) -> bool:
    """Moves the header from the rows to the names, and drops what is above it. Says whether there was one.

    `asked` are the keys of column names that the user gave, and `labels` those of values known to be labels.
    """
    rows = table.rows
    at = None if header is False else _find(table, header, asked, labels, notes)
    if at is None:
        start = next((index for index, row in enumerate(rows[:_TOP]) if len(row) > 1), 0)
        table.names = [""] * max(map(len, rows))
        if header is None:
            notes.append("The first row was read as data; --header makes it the column names.")
    else:
        start = at
        table.names = rows[at]
    if start:
        notes.append(f"What stands above {table.where(start)} was skipped as a title.")
    start += at is not None
    # Joined files repeat their header.
    kept = [index for index in range(start, len(rows)) if at is None or rows[index] != rows[at]]
    if repeats := len(rows) - start - len(kept):
        notes.append(f"Repeats of the header were skipped ({repeats:,}).")
    table.rows, table.places = [rows[index] for index in kept], [table.places[index] for index in kept]
    if len(table.rows) > 2 and all(
        len(row) == len(table.names) + 1 and row[0] == str(number) for number, row in enumerate(table.rows, 1)
    ):
        table.names = ["", *table.names]  # R gives its row numbers no cell in the header
    return at is not None


def _find(
    table: Table, header: bool | None, asked: Collection[str], labels: Collection[str], notes: list[str]
) -> int | None:
    top = {i: list(map(key, row)) for i, row in enumerate(table.rows[:_TOP]) if sum(map(bool, row)) > 1}
    distinct = dict.fromkeys(map(tuple, table.rows[:1000]))
    seen = Counter((column, key(value)) for row in distinct for column, value in enumerate(row) if value)

    def recurs(index: int) -> bool:
        return any(seen[each] > 1 for each in enumerate(top[index]))

    def is_data(index: int) -> bool:
        row = top[index]
        known = any(each in LABEL_WORDS | MISSING or each in labels for each in row) and TEXT_NAMES.isdisjoint(row)
        return recurs(index) or known or any(map(is_number, row))

    for index, row in top.items():
        numbered = index == 0 and table.rows[0] in (["0", "1"], ["", "0", "1"])  # by pandas
        named = has_usual_names(row) or (asked and set(asked) <= set(",".join(row).split(","))) or numbered
        if named and sum(recurs(above) for above in top if above < index) < 2:
            if numbered:
                notes.append("The first row only numbers the columns and was skipped; --no-header keeps it.")
            return index
    first = next((index for index in top if is_data(index)), None)
    above = list(top)[:1] if first is None else [index for index in top if index < first]
    if not above:
        return (first or 0) if header else None
    names = table.rows[above[-1]]
    filled = Counter(column for column, _ in seen.elements())
    if header is None and any(not name and 2 * filled[i] > len(distinct) - 1 for i, name in enumerate(names) if i):
        return None  # a row with a gap; only an index column goes unnamed
    if header is None and not any(last_word(name) in TEXT_NAMES | LABEL_NAMES for name in names):
        if any(len(name.split()) > 3 and not name.endswith("?") for name in names):
            raise DataError(
                f"{table.where(above[-1])} ({listing(names, 4)}) may be column names or data; "
                "say which with --header or --no-header"
            )
        notes.append(f"{table.where(above[-1]).capitalize()} was read as the column names; --no-header makes it data.")
    return above[-1]
