"""CSV, TSV and TXT. CleverCSV finds the dialect, and a file that does not bear it out is an error."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from statistics import mode
from typing import Any

from ..sources import DataError
from .table import Table, failing_as, show
from .vocabulary import is_unnamed

QUOTES = {"double": '"', "single": "'", "none": ""}
_RARE = "@~"  # delimiters that lose a tie, because texts hold them too
_SAMPLE = 100_000  # characters
_FASTTEXT = re.compile(r"(?<!\S)__label__[^\s,;|]+(?!\S)")
_NUMBERED = re.compile(r"^[-+]?\d+ (?![\t,;|])")
_LAST_CELL = re.compile(r"\t|[,;|] ?[\w.]+\s*$")
_NO_DELIMITER = "no label column was found beside the texts; name the character between them with --delimiter"
_UNSURE_QUOTES = "its quotes may bound cells or belong to the texts; say which with --quote double, single or none"


def read_delimited(text: str, delimiter: str | None, quote: str | None) -> Table:
    if delimiter in ("tab", "\\t"):
        delimiter = "\t"
    if delimiter is not None and (len(delimiter) != 1 or delimiter in "\r\n\"'"):
        raise DataError(f"--delimiter takes one character that is no quote, or tab, and not {show(delimiter)}")
    if quote not in (None, *QUOTES):
        raise DataError(f"--quote takes double, single or none, and not {show(quote)}")
    declared = re.match(r'"?sep=([^\r\n" ])"?[,;\t]*(?=[\r\n])', text, re.IGNORECASE)  # as Excel reads it
    if declared:
        text, delimiter = text[declared.end() :], delimiter or declared[1]

    lines = [line for line in re.split("[\r\n]", text[:_SAMPLE].replace("\0", "")) if line.strip()]
    if len(text) > _SAMPLE and len(lines) > 1:
        lines.pop()  # the sample ends within this line
    if not lines:
        return Table()
    if delimiter is None:
        if _most(list(map(str.strip, lines)), _FASTTEXT.match):
            return Table(unit="line", names=["", ""]).fill(_prefixed_rows(text, _FASTTEXT))
        if all(map(_NUMBERED.match, lines)) and not all(map(_LAST_CELL.search, lines)):
            return Table(unit="line", names=["", ""]).fill(_prefixed_rows(text, _NUMBERED))

    dialects = _best_dialects(lines, delimiter)
    delimiter = delimiter or _only_delimiter(dialects)
    mark = QUOTES[quote] if quote else _quote_mark(text, delimiter, dialects)
    table = Table(unit="line", delimiter=delimiter).fill(_rows(text, delimiter, mark))
    if _most(table.rows, lambda row: len(row) < 2):
        raise DataError(_NO_DELIMITER)
    return table


@failing_as("its delimiter cannot be found")
def _best_dialects(lines: list[str], delimiter: str | None) -> list[Any]:
    """All that tie, because CleverCSV's `detect` returns none where they differ only in their quotes."""
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.potential_dialects import get_dialects

    sample, detector = "\n".join(lines), ConsistencyDetector()
    # Every tweet may start with an @, so a mark that opens a word on most lines is no delimiter.
    rare = [mark for mark in _RARE if not _most(lines, re.compile(rf"(?<![^\s,;|\"']){mark}\w").search)]
    dialects = get_dialects(sample, delimiters=list(delimiter or [*"\t,;|", *rare]))
    return detector.get_best_dialects(detector.compute_consistency_scores(sample, dialects))


def _only_delimiter(dialects: list[Any]) -> str:
    found = {dialect.delimiter for dialect in dialects} - {""}
    found = found - set(_RARE) or found
    if len(found) != 1:
        raise DataError(_NO_DELIMITER)
    return str(found.pop())


def _quote_mark(text: str, delimiter: str, dialects: list[Any]) -> str:
    """Double quotes are standard in a CSV. Single quotes, and any in a TSV, may equally belong to the texts."""
    found = {dialect.quotechar for dialect in dialects if dialect.delimiter == delimiter}
    if "'" in found and '"' not in found and _split_quoted(text, delimiter, "'")[1]:
        raise DataError(_UNSURE_QUOTES)
    if delimiter != "\t":
        return '"'
    outside, cells = _split_quoted(text, delimiter, '"')
    if not cells and '\\"' not in text:
        return ""
    # A CSV writer quotes every text or those that need it, and leaves no quote outside a quoted cell.
    needed = re.search('["\t\n]', "".join(cells)) or 2 * len(cells) > max(2, outside.count("\n"))
    if '"' in outside or not needed:
        raise DataError(_UNSURE_QUOTES)
    return '"'


def _split_quoted(text: str, delimiter: str, mark: str) -> tuple[str, list[str]]:
    """What stands outside the quoted cells, and the content of each."""
    in_cell = f"[^{re.escape(delimiter)}\r\n]"
    content = f"[^{mark}]*+(?:{mark}{mark}[^{mark}]*+)*+"
    parts = re.split(f"(?<!{in_cell}) *+{mark}({content}){mark}(?!{in_cell})", text)
    return "".join(parts[::2]), parts[1::2]


def _rows(text: str, delimiter: str, mark: str) -> Iterator[tuple[int, list[str]]]:
    """Each row, after the number of its first line."""
    if not mark:
        yield from ((number, line.split(delimiter)) for number, line in _lines(text))
        return
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=delimiter, quotechar=mark, strict=True, skipinitialspace=True)
    number, usual_limit = 1, csv.field_size_limit(2**31 - 1)
    try:
        for row in reader:
            yield number, row
            number = reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"a quote on line {number} is not closed where its cell ends; write {mark * 2} for a quote inside a "
            "quoted text, give --quote none if no cell is quoted, or give another --delimiter"
        ) from error
    finally:
        csv.field_size_limit(usual_limit)


def _lines(text: str) -> Iterator[tuple[int, str]]:
    return enumerate(text.split("\n" if "\n" in text else "\r"), 1)  # splitlines also cuts at Unicode's separators


def _prefixed_rows(text: str, label: re.Pattern[str]) -> Iterator[tuple[int, list[str]]]:
    for number, line in _lines(text):
        labels = label.findall(line.strip())
        if len(labels) > 1:
            raise DataError(f"line {number} has several labels, and a text can have only one class")
        yield number, ["".join(labels), label.sub("", line.strip())]


def _most(items: Sequence[Any], test: Callable[[Any], object]) -> bool:
    return 2 * len(list(filter(test, items))) > len(items)


def check_widths(table: Table) -> None:
    """Stop at a row that an unquoted delimiter has split. With no header, most rows show how wide a row is."""
    usual = mode(map(len, table.rows))
    headed = any(table.names or [])
    width = len(table.names or []) if headed else usual
    for index, row in enumerate(table.rows):
        if any(row[width:]) or len(row) > max(width, usual) > 2 or (not headed and 1 < len(row) < usual):
            raise DataError(
                f"{table.where(index)} has {len(row)} cells where {width} are expected; put double quotes around "
                f"each text that holds {table.delimiter!r}, or give another --delimiter or --quote"
            )


def check_texts(table: Table, texts: Sequence[int], label: int) -> None:
    """Stop at a text that runs on into unnamed columns, or that a stray quote has joined to other rows."""
    names, last = table.names or [], max(texts)
    may_spill = label < last and any(names) and all(map(is_unnamed, names[last + 1 :]))
    labels, width = set(table.column(label)) - {""}, mode(map(len, table.rows))
    position = label if label < last else label - width  # from the nearer end, because a text may hold delimiters
    for index, row in enumerate(table.rows):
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
    short = [index for index, row in enumerate(table.rows) if len(row) <= max(last, label)]
    if short:
        table.notes.append(
            f"Rows with too few cells count as empty ({len(short):,}, from {table.where(short[0])}). "
            "If a text there runs over several lines, put double quotes around it."
        )
