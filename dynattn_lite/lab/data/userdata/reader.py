"""The steps in order: find the source, read a table, take its header, choose columns, match labels."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..sources import DataError
from . import table as limits
from .columns import Columns, Wanted
from .delimited import check_rows, check_widths, rejoin_spills
from .files import read_file
from .frames import is_table, read_dataset, read_frame, read_hub, read_splits
from .header import take_header
from .labels import SKIP, Matcher, own_classes
from .table import Table, Unreadable, listing, show
from .vocabulary import key

Source = str | Path | Any  # or a DataFrame or a data set, whose libraries are slow to import
_HUB_NAME = re.compile(r"(\w[\w.-]*)/\w[\w.-]*", re.ASCII)
_SUFFIX = re.compile(r"\.([a-z]{2,7}|bz2|7z)$", re.IGNORECASE)


@dataclass(frozen=True)
class LabelledTexts:
    """The usable rows in the file's order, with what was chosen and what was left out.

    For pairs, `texts` are the second texts and `first_texts` the first. `text_column` is "A,B" for two columns.
    """

    texts: list[str]
    labels: list[int]
    classes: list[str]
    text_column: str
    label_column: str
    label_map: dict[str, int]
    empty_texts: int
    empty_labels: int
    notes: list[str]
    first_texts: list[str] | None = None


def read_labelled(
    source: Source,
    classes: Sequence[str] | None = None,
    *,
    text_column: Wanted = None,
    pair_columns: Wanted = None,
    label_column: str | int | None = None,
    label_map: Mapping[str, str | int] | None = None,
    header: bool | None = None,
    part: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    quote: str | None = None,
) -> LabelledTexts:
    """Reads a file or a hub data set, and matches its labels to `classes`, the model's label names by index.

    With no `classes`, the label column gives them. Columns are given by name or by number from 1, and several as
    "A,B" or a list: `text_column` joins them, and `pair_columns` keeps two apart. `label_map` sends a value to a
    class name, an index or "skip". `part` is a sheet or a split. Every failure is a DataError of one line.
    """
    notes: list[str] = []
    try:
        matcher = Matcher(classes or (), label_map or {})
        table = _table(source, part, encoding, notes)
        headed = table.names is not None
        if table.rows and not headed:
            wanted = [each for each in (text_column, pair_columns, label_column) if each and not isinstance(each, int)]
            names = [name for each in wanted for name in (each.split(",") if isinstance(each, str) else each)]
            asked = [key(name) for name in names if not re.fullmatch(r"(column)?\d*", key(name))]
            headed = take_header(table, header, asked, {*matcher.keys, *matcher.given}, notes)
        if not table.rows:
            raise DataError("it has no rows of data")
        if table.delimiter and not headed:
            check_widths(table)
        columns = Columns(table, matcher, notes)
        texts, paired, label = columns.choose(text_column, pair_columns, label_column)
        if table.delimiter:
            if label < max(texts):
                rejoin_spills(table, max(texts), notes)
            check_rows(table, texts, label, notes)
        saved = table.class_names.get(columns.names[label], ())
        _check_map(label_map or {}, [*dict.fromkeys(table.column(label)), *saved], columns.titles[label])
        if not classes:
            columns.matcher = own_classes(table.column(label), label_map or {}, saved)
        return _collect(columns, texts, paired, label)
    except (DataError, OSError) as error:
        cause = getattr(error, "strerror", None) or error
        raise DataError(
            " ".join(f"{source if isinstance(source, str | Path) else title_of(source)}: {cause}".splitlines())
        ) from error


def title_of(source: Source) -> str:
    """What a report calls the source."""
    if not isinstance(source, str | os.PathLike):
        return "the table"
    if Path(os.path.expanduser(source)).exists():  # noqa: PTH111
        return Path(source).name
    return str(source)


def copy_table(source: Any, part: str | None) -> Table:
    if isinstance(source, Mapping):
        notes: list[str] = []
        table = read_splits(source, part, notes)
        table.notes = notes
        return table
    if part is not None:
        raise DataError("it has no sheets or splits; leave out --part")
    return read_dataset(source) if hasattr(source, "with_format") else read_frame(source)


def _table(source: Source, part: str | None, encoding: str | None, notes: list[str]) -> Table:
    if is_table(source):
        source = copy_table(source, part)
    if isinstance(source, Table):
        notes += source.notes
        return source
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    if path.is_dir():
        raise DataError("it is a folder; name a file in it")
    if path.exists():
        return read_file(path, part, encoding, notes)
    name = _HUB_NAME.fullmatch(source) if isinstance(source, str) else None
    if name and not _SUFFIX.search(name[0]) and not Path(name[1]).is_dir():
        return read_hub(name[0], part, notes)
    bare = re.fullmatch(r"[\w-]+", str(source))
    raise DataError("no such file" + (" (a hub data set is given as owner/name)" if bare else ""))


def _check_map(label_map: Iterable[str], values: list[str], column: str) -> None:
    present = set(map(key, values))
    if unused := [value for value in label_map if key(value) not in present]:
        held = listing(filter(None, values))
        raise DataError(f"--label-map names {listing(unused)}, which no row has; {show(column)} holds {held}")


def _cells(table: Table, column: int) -> list[str]:
    cells = table.column(column)
    for row, each in enumerate(cells):
        if isinstance(each, Unreadable):
            raise DataError(f"{table.where(row)} has {each}")
        if len(each) > limits.MAX_TEXT:
            raise DataError(f"{table.where(row)} has {len(each):,} characters, over the limit of {limits.MAX_TEXT:,}")
    return cells


def _collect(columns: Columns, chosen: list[int], paired: bool, label: int) -> LabelledTexts:
    table, matcher, notes = columns.table, columns.matcher, columns.notes
    parts, values = [_cells(table, column) for column in chosen], _cells(table, label)
    if paired:  # half a pair counts as an empty text
        texts = [first and second for first, second in zip(*parts, strict=True)]
    else:
        texts = [" ".join(filter(None, row)) for row in zip(*parts, strict=True)]
    title = ",".join(columns.titles[column] for column in chosen)
    counts = Counter(value for each, value in zip(texts, values, strict=True) if each)
    found = columns.match(label, list(counts))
    if unknown := [value for value in counts if value not in found]:
        raise DataError(_unmatched(columns, label, sorted(unknown), min(unknown, key=counts.__getitem__)))
    mapped = {value: index for value in counts if (index := found[value]) is not None}
    kept = [row for row, value in enumerate(values) if texts[row] and value in mapped]
    if not kept:
        raise DataError(f"no row has both a text in {show(title)} and a label in {show(columns.titles[label])}")
    if unlabelled := [value for value in counts if value and value not in mapped]:
        notes.append(f"Rows labelled {listing(unlabelled)} count as having no label.")
    if guessed := [v for v in mapped if key(v) not in matcher.given and key(v) != key(matcher.classes[mapped[v]])]:
        pairs = ", ".join(f"{show(v)} as {show(matcher.classes[mapped[v]])}" for v in sorted(guessed)[:6])
        notes.append(f"Labels were read {pairs}{' and so on' * (len(guessed) > 6)}; --label-map changes that.")
    if absent := [name for index, name in enumerate(matcher.classes) if index not in mapped.values()]:
        notes.append(f"No row is labelled {listing(absent)}.")
    empty_texts = texts.count("")
    return LabelledTexts(
        texts=[texts[row] for row in kept],
        labels=[mapped[values[row]] for row in kept],
        classes=matcher.classes,
        text_column=title,
        label_column=columns.titles[label],
        label_map=mapped,
        empty_texts=empty_texts,
        empty_labels=len(texts) - empty_texts - len(kept),
        notes=notes,
        first_texts=[parts[0][row] for row in kept] if paired else None,
    )


def _unmatched(columns: Columns, label: int, unknown: list[str], rarest: str) -> str:
    """Points at the rarest value, which is where a slip or a row of totals would be."""
    table, matcher = columns.table, columns.matcher
    names = {str(i): f"{i} ({name})" for i, name in enumerate(table.class_names.get(columns.names[label], ()))}
    other = ", or choose another --label-column" if len(columns.names) > 2 else ""
    return (
        f"cannot match {listing(names.get(value, value) for value in unknown)} in {show(columns.titles[label])} "
        f"({show(rarest)} is on {table.where(table.column(label).index(rarest))}) to the model's classes "
        f"{listing(matcher.classes)}; give each a class or {SKIP}, as in {matcher.advice(unknown)}{other}"
    )
