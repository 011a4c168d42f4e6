"""CSV, TSV and TXT. CleverCSV finds the dialect, and the whole file is then checked against it."""

import csv
import re
from collections.abc import Iterator, Sequence
from statistics import mode
from typing import Any

from ..sources import DataError
from . import table as limits
from .table import Table, cell, check_size, failing_as
from .vocabulary import is_unnamed

_USUAL, _RARE = "\t,;|", "@~"
_SAMPLE = 100_000  # characters
_LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]+")
_FASTTEXT = re.compile(r"(?<!\S)__label__[^\s,;|]+(?!\S)")
_NUMBERED = re.compile(r"^[-+]?\d+ (?![\t,;|])")
_NAME_IT = "name the separator in a first line such as sep=;"
_NO_LABELS = f"no label column was found beside the texts; part the two with a tab, or {_NAME_IT}"


def read_delimited(text: str, notes: list[str]) -> Table:
    check_size(rows=text.count("\n") // 5, cells=max(map(text.count, _USUAL + _RARE + "\r")))  # a text may span lines
    declared = re.match(r'"?sep=([^\r\n" ])"?[,;\t]*(?=[\r\n])', text, re.IGNORECASE)
    text = text[declared.end() :] if declared else text
    lines = [line for line in re.split("[\r\n]", text[:_SAMPLE].replace("\0", "")) if line.strip()]
    if not lines:
        return Table()
    if _most([bool(_FASTTEXT.match(line.strip())) for line in lines]):
        return _prefixed(text, _FASTTEXT)
    if all(map(_NUMBERED.match, lines)) and not all(re.search(r"\t|[,;|] ?[\w.]+\s*$", line) for line in lines):
        return _prefixed(text, _NUMBERED)
    sample = "\n".join(lines[: -1 if len(text) > _SAMPLE else None] or lines)
    # Every tweet may start with an @, so a mark that opens a word on most lines is no separator.
    rare = "".join(
        mark for mark in _RARE if not _most([bool(re.search(rf"(?<![^\s,;|\"']){mark}\w", x)) for x in lines])
    )
    found = _best_dialects(sample, declared[1] if declared else _USUAL + rare)
    separators = {declared[1]} if declared else {each.delimiter for each in found}
    separators = separators & {"\t"} or separators & set(_USUAL) or separators  # in a tie, the likelier wins
    if len(separators) > 1:
        raise DataError(f"its separator could be {' or '.join(map(repr, sorted(separators)))}; {_NAME_IT}")
    if not (separator := separators.pop()):
        raise DataError(_NO_LABELS)
    quote = _confirmed_quote(text, separator, {each.quotechar for each in found if each.delimiter == separator})
    if quote == "'":
        notes.append("Single quotes around a cell were read as its bounds, not as part of the text.")
    if not quote and '"' in text:
        notes.append("The cells are not quoted, so quotation marks were kept as part of the texts.")
    escape = "\\" + quote  # as R and Spark write a quote
    escaped = quote and escape in text and (escape not in sample or any(each.escapechar == "\\" for each in found))
    if escaped and quote in _quoted_cell(separator, quote).sub("", text):
        text = text.replace(escape, quote * 2)
    table = Table(unit="line", delimiter=separator, written=lambda: _rows(text, separator, quote, exact=True))
    if text.count("\n") > limits.MAX_ROWS:  # counting alone is many times quicker than reading
        for count, _ in enumerate(row for _, row in _rows(text, separator, quote) if any(row)):
            check_size(rows=count)
    if _most([len(row) < 2 for row in table.fill(_rows(text, separator, quote)).rows]):
        raise DataError(_NO_LABELS)
    return table


@failing_as("its separator cannot be found")
def _best_dialects(sample: str, separators: str) -> list[Any]:
    """All that tie, because CleverCSV's own choice is none at all where they differ only in their quotes."""
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.potential_dialects import get_dialects

    detector, dialects = ConsistencyDetector(), get_dialects(sample, delimiters=list(separators))
    return detector.get_best_dialects(detector.compute_consistency_scores(sample, dialects))


def _quoted_cell(separator: str, quote: str) -> re.Pattern[str]:
    inside = f"[^{re.escape(separator)}\r\n]"
    return re.compile(f"(?<!{inside}) *+{quote}([^{quote}]*+(?:{quote * 2}[^{quote}]*+)*+){quote}(?!{inside})")


def _confirmed_quote(text: str, separator: str, found: set[str]) -> str:
    """CleverCSV sees only the start of the file, and takes a text that is a whole quotation for a quoted cell."""
    if "'" in found and '"' not in found and _is_quoting(text, separator, "'"):
        return "'"
    if separator != "\t":
        return '"' if found == {'"'} or '\\"' in text or _quoted_cell(separator, '"').search(text) else ""
    if '"' not in found and '"' in text:  # a quote left open may start a cell of several lines, unless rows are whole
        lines = [line for _, line in _lines(text) if line.strip()]
        if any(line.count('"') % 2 for line in lines) and len({line.count("\t") for line in lines}) == 1:
            return ""
    return '"' if _is_quoting(text, separator, '"') else ""


def _is_quoting(text: str, separator: str, quote: str) -> bool:
    """A writer quotes every text, or else just those that hold some mark. Other quotes belong to the texts."""
    parts = _quoted_cell(separator, quote).split(text) if quote in text else [text]
    bare, quoted = "".join(parts[::2]), "".join(parts[1::2])
    needed = any(mark in quoted for mark in (separator, "\n", *(mark for mark in f"{quote},;\r" if mark not in bare)))
    return len(parts) - 1 > max(2, bare.count("\n")) or (needed and quote not in bare)


def _rows(text: str, separator: str, quote: str, exact: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Each row with its line. `exact` keeps the spaces that follow a separator."""
    if not quote:
        yield from ((number, line.split(separator)) for number, line in _lines(text))
        return
    lines = (line[0] for line in _LINE.finditer(text))  # StringIO would copy the text at four bytes a character
    reader = csv.reader(lines, delimiter=separator, quotechar=quote, strict=not exact, skipinitialspace=not exact)
    line, before = 1, csv.field_size_limit(2**31 - 1)
    try:
        for row in reader:
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"a quote on line {line} is not closed where its cell ends; "
            f"put {quote} at both ends of the text, and write {quote * 2} for one inside it"
        ) from error
    finally:
        csv.field_size_limit(before)


def _lines(text: str) -> Iterator[tuple[int, str]]:
    return enumerate(text.split("\n" if "\n" in text else "\r"), 1)  # splitlines also cuts at Unicode's separators


def _prefixed(text: str, label: re.Pattern[str]) -> Table:
    rows = ((n, [" ".join(label.findall(line.strip())), label.sub("", line.strip())]) for n, line in _lines(text))
    return Table(unit="line", names=["", ""]).fill(rows)


def check_widths(table: Table) -> None:
    """Without a header, only the other rows say how many cells a row should have."""
    usual = mode(map(len, table.rows))
    for index, row in enumerate(table.rows):
        if any(row[usual:]) or 1 < len(row) < usual:
            raise _ragged(table, index, usual)


def rejoin_spills(table: Table, text: int, notes: list[str]) -> None:
    """A few texts of the last named column, split at a separator, run on into the header's unnamed columns."""
    names = table.names or []
    if is_unnamed(names[text]) or not all(map(is_unnamed, names[text + 1 :])):
        return
    spilt = {at: row for at, row in zip(table.places, table.rows, strict=True) if any(row[text + 1 : len(names)])}
    if spilt and 2 * len(spilt) <= len(table.rows):
        for line, cells in table.written():
            if line in spilt:
                end = max(index for index, each in enumerate(cells) if each.strip()) + 1
                spilt[line][text:] = [cell(table.delimiter.join(cells[text:end]))]
        notes.append(
            f"Texts that spill into unnamed columns were joined up again ({len(spilt):,}, from line {min(spilt)})."
        )


def check_rows(table: Table, texts: Sequence[int], label: int, notes: list[str]) -> None:
    """Stops at rows that an unquoted delimiter has split, or that a stray quote has joined."""
    names, delimiter, text = table.names or [], table.delimiter, max(texts)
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
            if row[-1].startswith('"') and row[-1].count('"') % 2:
                raise DataError(f"a quote on {table.where(index)} is not closed; close it or remove it")
            short.append(index)
        elif any("\n" in row[each] for each in texts):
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
        f"{table.where(index)} has {len(table.rows[index])} cells where {width} are expected; put double quotes "
        f"around each text that holds {table.delimiter!r}, or {_NAME_IT}"
    )


def _most(votes: list[bool]) -> bool:
    return 2 * sum(votes) > len(votes)
