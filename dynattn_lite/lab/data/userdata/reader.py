"""The steps in order: read a table, take its header, choose columns, match labels."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

from ..sources import DataError
from .columns import Choice, Columns, Wanted
from .delimited import check_texts, check_widths
from .files import read_file, read_folder
from .frames import is_table, read_hub, read_table
from .header import take_header
from .labels import SKIP, Matcher, own_classes
from .table import Table, listing, show
from .vocabulary import check_no_part, key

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
    """Read a file, a folder, a hub data set or a table, and match its labels to `classes`, the model's by index.

    With no `classes`, the label column gives them. Columns are given by name or by number from 1, and several as
    "A,B" or a list: `text_column` joins them, and `pair_columns` keeps two apart. `label_map` sends a value to a
    class name, an index or "skip". `part` is a sheet or a split. Every failure is a DataError of one line.
    """
    label_map = label_map or {}
    try:
        matcher = Matcher(classes or (), label_map)
        table = _open(source, part=part, encoding=encoding, delimiter=delimiter, quote=quote)
        if table.rows and not table.names:
            asked = _names_in(text_column, pair_columns, label_column)
            take_header(table, header, asked, labels={*matcher.keys, *matcher.given})
        if not table.rows:
            raise DataError("it has no rows of data")
        if table.delimiter:
            check_widths(table)
        if label_column is None:
            _refuse_label_studio(table)
        choice = Columns(table, matcher).choose(text_column, pair_columns, label_column)
        if table.delimiter:
            check_texts(table, choice.texts, choice.label)
        _check_map(label_map, table, choice.label)
        _keep_accepted(table, choice.label)
        if not classes:
            matcher = own_classes(table.cells(choice.label), label_map, table.saved_names(choice.label) or ())
        return _collect(table, choice, matcher)
    except (DataError, OSError) as error:
        name = source if isinstance(source, str | os.PathLike) else title_of(source)
        cause = getattr(error, "strerror", None) or error
        raise DataError(" ".join(f"{name}: {cause}".splitlines())) from error


def title_of(source: Source) -> str:
    """What a report calls the source."""
    if not isinstance(source, str | os.PathLike):
        return "the table"
    if _expanded(source).exists():
        return Path(source).name
    return str(source)


def _expanded(source: Source) -> Path:
    return Path(os.path.expanduser(source))  # noqa: PTH111 (Path.expanduser raises on an unknown user)


def _open(source: Source, *, part: str | None, encoding: str | None, **dialect: str | None) -> Table:
    if isinstance(source, Table):
        return source
    if is_table(source):
        return read_table(source, part)
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"the data must be a path, a DataFrame or a datasets.Dataset, not {type(source).__name__}")
    path = _expanded(source)
    if path.is_dir():
        check_no_part(part)
        return read_folder(path, encoding)
    if path.exists():
        return read_file(path, part=part, encoding=encoding, **dialect)
    name = isinstance(source, str) and _HUB_NAME.fullmatch(source)
    if name and not _SUFFIX.search(name[0]) and not Path(name[1]).is_dir():
        return read_hub(name[0], part)
    raise DataError("no such file (a hub data set is given as owner/name)")


def _names_in(*choices: Wanted) -> set[str]:
    """The keys of the columns that were asked for by name."""
    names: list[str | int] = []
    for choice in choices:
        if isinstance(choice, str):
            names += choice.split(",")
        elif isinstance(choice, Sequence):
            names += choice
    return {name for name in map(key, names) if not re.fullmatch(r"(column)?\d*", name)}


def _refuse_label_studio(table: Table) -> None:
    if "annotations" in table.names and any(name.startswith("data.") for name in table.names):
        raise DataError("it is Label Studio's full export, which nests its labels; export it as JSON-MIN or CSV")


def _keep_accepted(table: Table, label: int) -> None:
    """Prodigy saves each label that it proposed, with an `answer` that says whether the label is right."""
    if "answer" not in table.names or table.names[label] == "answer":
        return
    answers = table.column(table.names.index("answer"))
    refused = answers.count("reject") + answers.count("ignore")
    if refused and set(answers) <= {"accept", "reject", "ignore", ""}:
        for row, answer in zip(table.rows, answers, strict=True):
            if answer in ("reject", "ignore"):
                row[label : label + 1] = [""]
        table.notes.append(f"Rows whose 'answer' is 'reject' or 'ignore' count as having no label ({refused:,}).")


def _check_map(label_map: Mapping[str, str | int], table: Table, label: int) -> None:
    values = [*dict.fromkeys(table.column(label)), *(table.saved_names(label) or ())]
    present = set(map(key, values))
    unused = [value for value in label_map if key(value) not in present]
    if unused:
        held = listing(filter(None, values))
        raise DataError(
            f"--label-map names {listing(unused)}, which no row has; {show(table.title(label))} holds {held}"
        )


def _collect(table: Table, choice: Choice, matcher: Matcher) -> LabelledTexts:
    text_title, label_title = ",".join(map(table.title, choice.texts)), table.title(choice.label)
    first_texts, texts, values = [], [], []
    for value, *parts in zip(table.cells(choice.label), *map(table.cells, choice.texts), strict=True):
        if choice.paired and all(parts):
            first_texts.append(parts.pop(0))
        elif choice.paired or not any(parts):
            continue
        texts.append(" ".join(filter(None, parts)))
        values.append(value)

    label_map = _match_labels(table, choice.label, matcher, counts=Counter(values))
    if not label_map:
        raise DataError(f"no row has both a text in {show(text_title)} and a label in {show(label_title)}")
    labelled = [value in label_map for value in values]
    what, flag = "Texts", "--text-column"
    if choice.paired:
        what, flag = "Pairs of texts", "--pair-columns"
    table.notes.append(
        f"{what} were read from {show(text_title)} and labels from {show(label_title)}; "
        f"{flag} and --label-column change that."
    )
    return LabelledTexts(
        texts=list(compress(texts, labelled)),
        labels=[label_map[value] for value in values if value in label_map],
        classes=matcher.classes,
        text_column=text_title,
        label_column=label_title,
        label_map=label_map,
        empty_texts=len(table.rows) - len(texts),
        empty_labels=labelled.count(False),
        notes=table.notes,
        first_texts=list(compress(first_texts, labelled)) or None,
    )


def _match_labels(table: Table, label: int, matcher: Matcher, counts: Counter[str]) -> dict[str, int]:
    """The class of each value that is a label. Whatever is not simply a class's name gets a note."""
    found = matcher.match(counts, table.names[label], table.saved_names(label))
    unknown = sorted(counts.keys() - found.keys())
    if unknown:
        rarest = min(unknown, key=counts.__getitem__)  # where a slip or a row of totals would be
        flag = "--label-map=" + ",".join(f"{key(value)[:20]}=CLASS" for value in unknown[:5])
        raise DataError(
            f"cannot match {listing(unknown)} in {show(table.title(label))} "
            f"({show(rarest)} is on {table.where(table.column(label).index(rarest))}) to the model's classes "
            f"{listing(matcher.classes)}; give each a class or {SKIP} with {flag}, or choose another --label-column"
        )
    label_map, unlabelled, renamed = {}, [], []
    for value, index in found.items():
        if index is not None:
            label_map[value] = index
            if key(value) not in (*matcher.given, key(matcher.classes[index])):
                renamed.append(f"{show(value)} as {show(matcher.classes[index])}")
        elif value:
            unlabelled.append(value)
    absent = [name for index, name in enumerate(matcher.classes) if index not in label_map.values()]
    if unlabelled:
        table.notes.append(f"Rows labelled {listing(unlabelled)} count as having no label.")
    if renamed:
        table.notes.append(f"Labels were read {listing(sorted(renamed), 6, str)}; --label-map changes that.")
    if absent:
        table.notes.append(f"No row is labelled {listing(absent)}.")
    return label_map
