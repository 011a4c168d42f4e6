"""xlsx. openpyxl parses through defusedxml wherever that is installed."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from functools import cache
from typing import Any

from ..sources import DataError
from .table import Table, Unreadable, check_size, failing_as, show
from .vocabulary import choose_part, has_usual_names, key

_UNCOMPUTED = Unreadable("a formula with no saved result; open the workbook in a spreadsheet and save it again")


@failing_as("it is not a whole xlsx workbook")
def read_workbook(data: bytes, part: str | None, notes: list[str]) -> Table:
    import openpyxl

    @cache
    def book(computed: bool) -> Any:
        return openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=computed, keep_links=False)

    def rows(name: str, computed: bool, last: int | None = None) -> Iterator[Any]:
        sheet = book(computed)[name]
        sheet.reset_dimensions()  # some writers state them wrongly, which would cut rows off
        return sheet.iter_rows(max_row=last)

    def values(name: str) -> Iterator[list[Any]]:
        results = None  # the second reading, which only a sheet with formulas pays for
        for number, row in enumerate(rows(name, False)):
            check_size(rows=number)
            if any(each.data_type == "f" for each in row):
                results = results or enumerate(rows(name, True))
                saved = next(cells for index, cells in results if index == number)
                yield [_value(result, each.data_type == "f") for each, result in zip(row, saved, strict=True)]
            else:
                yield [_value(each) for each in row]

    members = zipfile.ZipFile(io.BytesIO(data)).infolist()
    if not any(each.filename.endswith("workbook.xml") for each in members):
        raise DataError("it is a zip archive but no xlsx workbook; unpack it, or save the data as CSV or xlsx")
    check_size(size=sum(each.file_size for each in members))  # zipfile never yields more than is stated
    with warnings.catch_warnings(action="ignore"):  # about styles and extensions
        sheets = book(False).worksheets
        names = [each.title for each in sheets]
        if part is None and len(names) > 1:
            shown = [each.title for each in sheets if each.sheet_state == "visible"]
            ranks = {name: _rank(rows(name, False, 50)) for name in shown}
            names = [name for name in shown if ranks[name] == max(ranks.values())]
        name = choose_part(part, names, "sheet")
        if part is None and len(sheets) > 1:
            notes.append(f"The sheet {show(name)} was read; --part chooses another.")
        return Table().fill(enumerate(values(name), 1))


def _rank(rows: Iterator[Any]) -> tuple[bool, bool]:
    """Whether a sheet holds a table, and whether that has the usual column names."""
    filled = [cells for row in rows if len(cells := [key(each.value) for each in row if each.value is not None]) > 1]
    return len(filled) > 1, any(map(has_usual_names, filled))


def _value(cell: Any, formula: bool = False) -> Any:
    value = cell.value
    if value is None:
        return _UNCOMPUTED if formula and cell.data_type == "n" else None
    if isinstance(value, str):
        if cell.data_type == "e":
            return None
        return re.sub("_x(00[01][0-9A-F])_", lambda code: chr(int(code[1], 16)), value) if "_x" in value else value
    if type(value) is int and not cell.number_format.strip("0"):
        return str(value).zfill(len(cell.number_format))  # 7 shown as 007
    return str(value).upper() if isinstance(value, bool) else value
