"""CSV, TSV and TXT. CleverCSV finds the dialect, and a file that does not bear it out is an error."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from statistics import mode

from ..sources import DataError
from .table import Table, failing_as, show
from .vocabulary import is_unnamed

QUOTES = {"double": '"', "single": "'", "none": None}
_FIRST_SPACE = "first-space"  # the delimiter of lines such as "1 text"
_SAMPLE = 100_000  # characters
_NO_DELIMITER = (
    "no label column was found beside the texts; name the character between them with --delimiter, "
    f"or give --delimiter {_FIRST_SPACE} for lines such as '1 text'"
)
_UNSURE_QUOTES = "its quotes may bound cells or belong to the texts; say which with --quote double, single or none"


def read_delimited(text: str, delimiter: str | None, quote: str | None) -> Table:
    if delimiter in ("tab", "\\t"):
        delimiter = "\t"
    if delimiter not in (None, _FIRST_SPACE) and not re.fullmatch("[^\r\n\"']", str(delimiter)):
        raise DataError(f"--delimiter takes one character that is no quote, tab or {_FIRST_SPACE}")
    if quote not in (None, *QUOTES):
        raise DataError(f"--quote takes double, single or none, and not {show(quote)}")
    if not text.strip():
        return Table()
    if delimiter == _FIRST_SPACE or (not delimiter and re.match(r"\s*__label__[^\s,;|]+\s", text)):
        return Table(unit="line", names=["", ""]).fill(_label_first_rows(text))
    declared = re.match(r'"?sep=([^\r\n" ])"?[,;\t]*(?=[\r\n])', text, re.IGNORECASE)  # as Excel reads it
    if declared:
        text, delimiter = text[declared.end() :], delimiter or declared[1]

    delimiter, marks = _dialect(text, delimiter)
    mark = QUOTES[quote or _quote(text, delimiter, marks)]
    table = Table(unit="line", delimiter=delimiter).fill(_rows(text, delimiter, mark))
    if 2 * sum(len(row) < 2 for row in table.rows) > len(table.rows):
        raise DataError(_NO_DELIMITER)
    return table


@failing_as("its delimiter cannot be found")
def _dialect(text: str, delimiter: str | None) -> tuple[str, set[str | None]]:
    """The delimiter, and each quote mark that fits it best. CleverCSV's `detect` gives up where the marks tie."""
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.potential_dialects import get_dialects

    lines = re.split("[\r\n]", text[:_SAMPLE].replace("\0", ""))
    sample = "\n".join(filter(str.strip, lines))
    candidates = get_dialects(sample, delimiters=list(delimiter or "\t,;|"))
    detector = ConsistencyDetector()
    best = detector.get_best_dialects(detector.compute_consistency_scores(sample, candidates))
    found = {dialect.delimiter or "" for dialect in best} - {""}
    if not delimiter and len(found) != 1:
        raise DataError(_NO_DELIMITER)
    return delimiter or found.pop(), {dialect.quotechar for dialect in best if dialect.delimiter}


def _quote(text: str, delimiter: str, marks: set[str | None]) -> str:
    """Double quotes are standard in a CSV. Single quotes, and any in a TSV, may equally belong to the texts."""
    if "'" in marks and '"' not in marks and _split_quoted(text, delimiter, "'")[1]:
        raise DataError(_UNSURE_QUOTES)
    if delimiter != "\t":
        return "double"
    outside, cells = _split_quoted(text, delimiter, '"')
    if not cells and '\\"' not in text:
        return "none"
    # A CSV writer quotes every text or those that need it, and leaves no quote outside a quoted cell.
    needed = re.search('["\t\n]', "".join(cells)) or 2 * len(cells) > max(2, outside.count("\n"))
    if '"' in outside or not needed:
        raise DataError(_UNSURE_QUOTES)
    return "double"


def _split_quoted(text: str, delimiter: str, mark: str) -> tuple[str, list[str]]:
    """What stands outside the quoted cells, and the content of each."""
    in_cell = f"[^{re.escape(delimiter)}\r\n]"
    content = f"[^{mark}]*+(?:{mark}{mark}[^{mark}]*+)*+"
    parts = re.split(f"(?<!{in_cell}) *+{mark}({content}){mark}(?!{in_cell})", text)
    return "".join(parts[::2]), parts[1::2]


def _rows(text: str, delimiter: str, mark: str | None) -> Iterator[tuple[int, list[str]]]:
    """Each row, after the number of its first line."""
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=delimiter, quotechar=mark, strict=True, skipinitialspace=True)
    number, usual_limit = 1, csv.field_size_limit(2**31 - 1)
    try:
        for row in reader:
            yield number, row
            number = reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"a quote on line {number} is not closed where its cell ends; write {mark}{mark} for a quote inside a "
            "quoted text, give --quote none if no cell is quoted, or give another --delimiter"
        ) from error
    finally:
        csv.field_size_limit(usual_limit)


def _label_first_rows(text: str) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line.count("__label__") > 1:
            raise DataError(f"line {number} has several labels, and a text can have only one class")
        if line.strip() and not re.match(r"\s*(__label__|[-+]?\d+\s)", line):
            raise DataError(f"line {number} does not start with a number or a __label__; mend or delete it")
        yield number, line.split(maxsplit=1)


def check_widths(table: Table) -> None:
    """Stop at a row that an unquoted delimiter has split. With no header, most rows show how wide a row is."""
    width = usual = mode(map(len, table.rows))
    headed = any(table.names)
    if headed:
        width = len(table.names)
    for index, row in enumerate(table.rows):
        if any(row[width:]) or len(row) > max(width, usual) > 2 or (not headed and len(row) < usual):
            raise DataError(
                f"{table.where(index)} has {len(row)} cells where {width} are expected; put double quotes around "
                f"each text that holds {table.delimiter!r} or a line break, or give another --delimiter or --quote"
            )


def check_texts(table: Table, texts: Sequence[int], label: int) -> None:
    """Stop at a text that runs on into other columns or lines, or that a stray quote has joined to other rows."""
    names, last = table.names, max(texts)
    may_spill = label < last and any(names) and all(map(is_unnamed, names[last + 1 :]))
    labels, width = set(table.column(label)) - {""}, mode(map(len, table.rows))
    position = label if label < last else label - width  # from the nearer end, because a text may hold delimiters
    for index, row in enumerate(table.rows):
        if len(row) <= max(min(texts), label):
            raise DataError(
                f"{table.where(index)} has too few cells; put double quotes around a text that runs over several "
                "lines, or delete the line"
            )
        if may_spill and any(row[last + 1 :]):
            columns = ",".join(str(column + 1) for column in [*texts, *range(last + 1, len(names))])
            raise DataError(
                f"{table.where(index)} has cells in columns with no name; if its text runs on into them, "
                f"give --text-column {columns}, and otherwise name them"
            )
        lines = table.delimiter.join(row).split("\n")
        ends = [lines[0].split(table.delimiter), lines[-1].split(table.delimiter)]
        if len(lines) > 1 and all(len(cells) >= width and cells[position].strip() in labels for cells in ends):
            raise DataError(
                f"a quote on {table.where(index)} joins {len(lines)} rows into one text; "
                "close it, or give --quote none if no cell is quoted"
            )
