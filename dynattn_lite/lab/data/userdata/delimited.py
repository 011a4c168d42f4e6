"""CSV, TSV and TXT: which character parts the cells, and whether quotes are syntax or text."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from statistics import mode, multimode
from typing import Any

from ..sources import DataError
from . import table as limits
from .table import Table, check_size
from .words import LABEL_WORDS, has_usual_names, is_number, key

_DELIMITERS = "\t;|,"  # the rarest in prose first
_SAMPLE = 200_000
_QUOTED = re.compile(r'"[^"]*+(?:""[^"]*+)*+"')
_LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]+")
_FASTTEXT = re.compile(r"(?<!\S)__label__[^\s,;|]+(?!\S)")


def read_delimited(text: str, notes: list[str]) -> Table:
    check_size(rows=text.count("\n") // 5, cells=max(map(text.count, _DELIMITERS + "\r")))  # a text may span lines
    before = csv.field_size_limit(2**31 - 1)
    try:
        if declared := re.match(r'"?sep=([^\r\n" ])"?[,;\t]*(?=[\r\n])', text, re.IGNORECASE):
            return _parse(text[declared.end() :], declared[1], notes)
        sample = text[: text.find("\n", _SAMPLE) + 1 or None][: _SAMPLE + 2 * limits.MAX_TEXT]
        delimiter = max(_DELIMITERS, key=lambda each: _evidence(sample, each))
        lines = [line.strip() for line in _lines(sample) if line.strip()]
        if _most([line.startswith("__label__") and bool(_FASTTEXT.match(line)) for line in lines]):
            return _prefixed(text, _FASTTEXT)
        numbered = re.compile(r"^[-+]?\d+ ")
        if not any(_evidence(sample, delimiter)[:2]) and lines and all(map(numbered.match, lines)):
            return _prefixed(text, numbered)
        return _parse(text, delimiter, notes)
    finally:
        csv.field_size_limit(before)


def check_widths(table: Table) -> None:
    """Without a header, only the other rows say how many cells a row should have."""
    usual = mode(map(len, table.rows))
    for index, row in enumerate(table.rows):
        if any(row[usual:]) or 1 < len(row) < usual:
            raise _ragged(table, index, usual)


def check_rows(table: Table, text: int, label: int, notes: list[str]) -> None:
    """Stops at rows that an unquoted delimiter has split, or that a stray quote has joined."""
    names, delimiter = table.names or [], table.delimiter
    usual = mode(map(len, table.rows))
    # A split text pushes a later label out of place, which shows. After an earlier label, only the width shows it.
    named = [index + 1 for index, name in enumerate(names) if name]
    width = max(*named, text + 1) if named and label < text else len(names)
    labels = set(table.column(label)) - {""}
    position = label if label < text else label - usual
    short = []
    for index, row in enumerate(table.rows):
        if any(row[width:]) or (label < text < width - 1 and len(row) > max(usual, len(names))):
            raise _ragged(table, index, width)
        if len(row) <= max(text, label):
            short.append(index)
        elif "\n" in row[text]:
            lines = [line.split(delimiter) for line in delimiter.join(row).split("\n") if line]
            whole = [len(cells) >= usual and cells[position].strip() in labels for cells in lines]
            if whole[0] and whole[-1] and _most(whole):
                raise DataError(
                    f"a quote on {table.where(index)} joins {len(lines)} rows into one text; close it or remove it"
                )
    if short:
        notes.append(
            f"Rows with too few cells count as empty ({len(short):,}, from {table.where(short[0])}). "
            "If a text there runs over several lines, put double quotes around it."
        )


def _ragged(table: Table, index: int, width: int) -> DataError:
    return DataError(
        f"{table.where(index)} has {len(table.rows[index])} cells where {width} are expected; "
        f"put double quotes around each text that holds {table.delimiter!r}"
    )


def _most(votes: list[bool]) -> bool:
    return 2 * sum(votes) > len(votes)


def _lines(text: str) -> list[str]:
    return text.split("\n" if "\n" in text else "\r")  # splitlines would also cut at Unicode's separators


def _reader(text: str, delimiter: str, **options: Any) -> Any:
    lines = (line[0] for line in _LINE.finditer(text))  # StringIO would copy the text at four bytes a character
    return csv.reader(lines, delimiter=delimiter, **options)


def _evidence(sample: str, delimiter: str) -> tuple[bool, bool, float]:
    """Whether the delimiter sets labels apart, whether it sets column names apart, and how many rows it parts."""
    best = (False, False, 0.0)
    for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_NONE)[: 1 + (delimiter == "\t")]:
        reader = _reader(sample, delimiter, quoting=quoting)
        rows = list(islice(filter(any, reader), 200))
        parted = [[key(value) for value in row[:100]] for row in rows if len(row) > 1]
        seen = Counter(value for row in parted for value in set(row) if 0 < len(value) < 30)
        labelled = sum(any(seen[v] > 1 or v in LABEL_WORDS or is_number(v) for v in row) for row in parted)
        named = any(map(has_usual_names, parted))
        best = max(best, (2 * labelled > len(rows), named, min(0.7, len(parted) / (len(rows) or 1))))
    return best


def _prefixed(text: str, label: re.Pattern[str]) -> Table:
    rows = ([" ".join(label.findall(line)), label.sub("", line)] for line in map(str.strip, _lines(text)))
    return Table(unit="line", names=["", ""]).fill(enumerate(rows, 1))


def _parse(text: str, delimiter: str, notes: list[str]) -> Table:
    def table() -> Table:
        return Table(unit="line", delimiter=delimiter)

    if text.count("\n") > limits.MAX_ROWS:  # counting alone is many times quicker than reading
        check_size(rows=sum(1 for _ in islice(filter(any, _reader(text, delimiter)), limits.MAX_ROWS + 1)))
    if not _unquoted(text, delimiter):
        try:
            return table().fill(_quoted_rows(text, delimiter))
        except DataError:
            if '\\"' in text:  # as R and Spark escape a quote
                return table().fill(_quoted_rows(text.replace('\\"', '""'), delimiter))
            if not _one_row_a_line(text, delimiter):
                raise
    if '"' in text:
        notes.append("The cells are not quoted, so quotation marks were kept as part of the texts.")
    return table().fill((number, line.split(delimiter)) for number, line in enumerate(_lines(text), 1))


def _quoted_rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = _reader(text, delimiter, strict=True, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f'a quote on line {line} is not closed where its cell ends; close it, and write "" for a quote in a text'
        ) from error


def _one_row_a_line(text: str, delimiter: str) -> bool:
    """Whether the table is whole with quotes ignored, and is not plainly a quoted one that is damaged."""
    lines = [line for line in _lines(text) if line.strip()]
    usual = max(multimode(line.count(delimiter) for line in lines), default=0)
    wrapped = 0
    for line in (line for line in lines if '"' in line):
        count = line.count(delimiter)
        if count > usual or (line.count('"') % 2 and (count < usual or not count)):
            return False
        wrapped += any(_QUOTED.fullmatch(each.strip()) for each in line.split(delimiter))
    return wrapped <= (len(lines) / 2 if delimiter == "\t" else 0)


def _unquoted(text: str, delimiter: str) -> bool:
    """Whether this is a TSV whose quotes no CSV writer would have put there."""
    if delimiter != "\t" or not _one_row_a_line(text, delimiter):
        return False
    if '"' not in text:
        return True
    cells = [each.strip() for line in _lines(text) for each in line.split(delimiter)]
    quoted = [each[1:-1] for each in cells if each.startswith('"') and _QUOTED.fullmatch(each)]
    bare = "".join(each for each in cells if not (each.startswith('"') and _QUOTED.fullmatch(each)))
    causes = [mark for mark in '",;\r' if mark not in bare]  # Excel also quotes a text that holds a comma
    return '"' in bare or not quoted or not any(mark in each for each in quoted for mark in causes)
