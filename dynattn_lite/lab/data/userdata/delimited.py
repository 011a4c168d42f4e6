"""CSV, TSV and TXT. CleverCSV finds the dialect, and a file that does not bear it out is an error."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from statistics import mode
from typing import Any

from ..sources import DataError
from .table import Table, Unreadable, failing_as, show
from .vocabulary import is_unnamed

QUOTES = {"double": '"', "single": "'", "none": ""}
_RARE = "@~"  # delimiters that lose a tie, because texts hold them too
_SAMPLE = 100_000  # characters
_FASTTEXT = re.compile(r"(?<!\S)__label__[^\s,;|]+(?!\S)")
_NUMBERED = re.compile(r"^[-+]?\d+ (?![\t,;|])")
_LAST_CELL = re.compile(r"\t|[,;|] ?[\w.]+\s*$")
_NO_LABELS = "no label column was found beside the texts; name the character between them with --delimiter"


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

    dialects = _best_dialects("\n".join(lines), delimiter or _possible_delimiters(lines))
    delimiter = delimiter or _only_delimiter(dialects)
    mark = QUOTES.get(quote or "")
    if mark is None:
        mark = _quote_mark(text, delimiter, dialects)
    table = Table(unit="line", delimiter=delimiter).fill(_rows(text, delimiter, mark))
    if _most(table.rows, lambda row: len(row) < 2):
        raise DataError(_NO_LABELS)
    if mark == "'":
        table.notes.append("Single quotes around a cell were read as its bounds; --quote changes that.")
    if not mark and '"' in text:
        table.notes.append("Quotation marks were kept as part of the texts; --quote changes that.")
    return table


def _possible_delimiters(lines: list[str]) -> str:
    """Every tweet may start with an @, so a mark that opens a word on most lines is no delimiter."""
    delimiters = "\t,;|"
    for mark in _RARE:
        opens_a_word = re.compile(rf"(?<![^\s,;|\"']){mark}\w")
        if not _most(lines, opens_a_word.search):
            delimiters += mark
    return delimiters


@failing_as("its delimiter cannot be found")
def _best_dialects(sample: str, delimiters: str) -> list[Any]:
    """All that tie, because CleverCSV's `detect` returns none where they differ only in their quotes."""
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.potential_dialects import get_dialects

    detector = ConsistencyDetector()
    dialects = get_dialects(sample, delimiters=list(delimiters))
    return detector.get_best_dialects(detector.compute_consistency_scores(sample, dialects))


def _only_delimiter(dialects: list[Any]) -> str:
    found = {dialect.delimiter for dialect in dialects} - {""}
    delimiters = sorted(found - set(_RARE) or found)
    if not delimiters:
        raise DataError(_NO_LABELS)
    if len(delimiters) > 1:
        raise DataError(f"its delimiter could be {' or '.join(map(repr, delimiters))}; say which with --delimiter")
    return str(delimiters[0])


def _quote_mark(text: str, delimiter: str, dialects: list[Any]) -> str:
    """Double quotes are standard in a CSV. Single quotes, and any in a TSV, may equally belong to the texts."""
    found = {dialect.quotechar for dialect in dialects if dialect.delimiter == delimiter}
    if "'" in found and '"' not in found and _bounds_cells(text, delimiter, "'"):
        return "'"
    if delimiter != "\t" or _bounds_cells(text, delimiter, '"'):
        return '"'
    return ""


def _bounds_cells(text: str, delimiter: str, mark: str) -> bool:
    """A CSV writer quotes every text, or those that need it. It leaves no quote outside a quoted cell."""
    outside, cells = _split_quoted(_unescaped(text, delimiter, mark), delimiter, mark)
    if not cells:
        return False
    if 2 * len(cells) > max(2, outside.count("\n")):
        return True
    inside = "".join(cells)
    reasons = {delimiter, "\n"} | ({mark, ",", ";"} - set(outside))  # Excel quotes commas even in a TSV
    needed, stray = not reasons.isdisjoint(inside), mark in outside
    if needed == stray:
        raise DataError(
            f"the quotes around {show(cells[0])} may bound the cell or belong to the text; "
            "say how cells are quoted with --quote double, single or none"
        )
    return needed


def _split_quoted(text: str, delimiter: str, mark: str) -> tuple[str, list[str]]:
    """What stands outside the quoted cells, and the content of each."""
    in_cell = f"[^{re.escape(delimiter)}\r\n]"
    content = f"[^{mark}]*+(?:{mark}{mark}[^{mark}]*+)*+"
    parts = re.split(f"(?<!{in_cell}) *+{mark}({content}){mark}(?!{in_cell})", text)
    return "".join(parts[::2]), parts[1::2]


def _unescaped(text: str, delimiter: str, mark: str) -> str:
    """R and Spark put a backslash before a quote. It is an escape if the quotes pair up only when it is one."""
    if "\\" + mark not in text or mark not in _split_quoted(text, delimiter, mark)[0]:
        return text
    doubled = text.replace("\\" + mark, mark * 2)
    outside, _ = _split_quoted(doubled, delimiter, mark)
    if mark in outside:
        return text
    return doubled


def _rows(text: str, delimiter: str, mark: str) -> Iterator[tuple[int, list[str]]]:
    """Each row, after the number of its first line."""
    if not mark:
        for number, line in _lines(text):
            yield number, line.split(delimiter)
        return
    lines = io.StringIO(_unescaped(text, delimiter, mark), newline="")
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
        value = "".join(labels)
        if len(set(labels)) > 1:
            value = Unreadable("several labels, and a text can have only one class")
        yield number, [value, label.sub("", line.strip())]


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
    position = label
    if label > last:
        position -= width  # counted from the end, because a text may hold delimiters
    short = []
    for index, row in enumerate(table.rows):
        if may_spill and any(row[last + 1 :]):
            columns = ",".join(str(column + 1) for column in [*texts, *range(last + 1, len(names))])
            raise DataError(
                f"{table.where(index)} has cells in columns with no name; if its text runs on into them, "
                f"give --text-column {columns}, and otherwise name them"
            )
        if len(row) <= max(last, label):
            if row[-1].startswith('"') and row[-1].count('"') % 2:
                raise DataError(f"a quote on {table.where(index)} is not closed; close it, or give --quote double")
            short.append(index)
        elif any("\n" in row[column] for column in texts):
            lines = [line.split(table.delimiter) for line in table.delimiter.join(row).split("\n") if line]
            whole = [len(cells) >= width and cells[position].strip() in labels for cells in lines]
            if whole[0] and whole[-1] and _most(whole, bool):
                raise DataError(
                    f"a quote on {table.where(index)} joins {len(lines)} rows into one text; "
                    "close it, or give --quote none if no cell is quoted"
                )
    if short:
        table.notes.append(
            f"Rows with too few cells count as empty ({len(short):,}, from {table.where(short[0])}). "
            "If a text there runs over several lines, put double quotes around it."
        )
