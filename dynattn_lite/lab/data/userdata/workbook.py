"""xlsx. openpyxl parses through defusedxml wherever that is installed."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

from ..sources import DataError
from .table import Table, Unreadable, check_size, failing_as, show
from .vocabulary import choose_part

_UNCOMPUTED = Unreadable("a formula with no saved result; open the workbook in a spreadsheet and save it again")


@failing_as("it is not a whole xlsx workbook")
def read_workbook(data: bytes, part: str | None) -> Table:
    members = zipfile.ZipFile(io.BytesIO(data)).infolist()
    if not any(member.filename.endswith("workbook.xml") for member in members):
        raise DataError("it is a zip archive but no xlsx workbook; unpack it, or save the data as CSV or xlsx")
    check_size(size=sum(member.file_size for member in members))  # zipfile never yields more than is stated
    with warnings.catch_warnings(action="ignore"):  # about styles and extensions
        book = _load(data, results=False)
        names = [sheet.title for sheet in book.worksheets if part is None and _is_visible_table(sheet)]
        name = choose_part(part, names or book.sheetnames, "sheet")
        table = Table().fill(_rows(book[name], data))
    if part is None and len(book.sheetnames) > 1:
        table.notes.append(f"The sheet {show(name)} was read; --part chooses another.")
    return table


def _load(data: bytes, results: bool) -> Any:
    """openpyxl gives either the formulas or their saved results."""
    import openpyxl

    book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=results, keep_links=False)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some writers state them wrongly, which would cut rows off
    return book


def _is_visible_table(sheet: Any) -> bool:
    rows = sheet.iter_rows(max_row=50, values_only=True)
    return sheet.sheet_state == "visible" and any(len(row) - row.count(None) > 1 for row in rows)


def _rows(sheet: Any, data: bytes) -> Iterator[tuple[int, list[Any]]]:
    results = None  # a second reading, which only a sheet with formulas pays for
    for number, row in enumerate(sheet.iter_rows(), 1):
        check_size(rows=number)
        saved = row
        if any(cell.data_type == "f" for cell in row):
            results = results or enumerate(_load(data, results=True)[sheet.title].iter_rows(), 1)
            saved = next(cells for index, cells in results if index == number)
        yield number, list(map(_value, row, saved))


def _value(written: Any, saved: Any) -> Any:
    value = saved.value
    if value is None and written.data_type == "f" and saved.data_type == "n":
        return _UNCOMPUTED
    if saved.data_type == "e":  # such as #N/A
        return None
    if isinstance(value, str):  # Excel escapes control characters
        return re.sub("_x(00[01][0-9A-F])_", lambda code: chr(int(code[1], 16)), value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int) and not saved.number_format.strip("0"):
        return str(value).zfill(len(saved.number_format))  # 7 shown as 007
    return value
