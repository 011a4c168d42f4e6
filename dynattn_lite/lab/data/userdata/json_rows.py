"""JSON and JSON Lines, in each shape that pandas and people write."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..sources import DataError
from .table import Table, check_size, listing, show
from .vocabulary import check_no_part, choose_part, has_usual_names, key

_VALUE_START = re.compile(r"[^\s,\ufeff]")
_ABOUT = ("schema", "features", "meta", "metadata", "info")  # keys that describe the rows


def read_json(text: str, part: str | None) -> Table:
    check_size(cells=text.count(",") + text.count("["))
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, strict=False)  # a number may be a text, such as 1.50
    values = []
    try:
        start = _VALUE_START.search(text)
        while start:
            value, end = decoder.raw_decode(text, start.start())
            values.append(value)
            check_size(rows=len(values))
            start = _VALUE_START.search(text, end)
        if len(values) == 1:
            return _table(values[0], part)
        return _table(values, part)
    except json.JSONDecodeError as error:
        raise DataError(f"line {error.lineno}, column {error.colno} is not JSON: {error.msg}") from error
    except RecursionError as error:
        raise DataError("its JSON is nested too deeply") from error


def from_records(records: Iterable[Any]) -> Table:
    columns: dict[str, Any] = {}  # its keys are the names, in the order first seen

    def rows() -> Iterator[tuple[int, list[Any]]]:
        for number, record in enumerate(records, 1):
            if not isinstance(record, Mapping | None):
                raise DataError(f"record {number} is {show(record)}, not an object with a text and a label")
            cells = dict(_flat(record or {}))
            columns.update(cells)
            yield number, list(map(cells.get, columns))

    table = Table(unit="record").fill(rows())
    table.names = list(columns)
    return table


def _flat(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _table(value: Any, part: str | None) -> Table:
    parts = _parts(value)
    if parts:
        name = choose_part(part, parts, "part")
        table = _table(value[name], None)
        table.notes.append(f"The rows were read from under the key {show(name)}.")
        return table
    check_no_part(part)
    if isinstance(value, list):
        if all(isinstance(row, list) for row in value):
            return Table().fill(enumerate(value, 1))
        return from_records(value)
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):  # pandas's "split"
        table = _table(value["data"], None)
        table.names = table.names or list(map(str, value["columns"]))
        return table
    if all(isinstance(inner, dict) for inner in value.values()):
        index = dict.fromkeys(name for inner in value.values() for name in inner)
        if not has_usual_names(map(key, value)) and not all(map(str.isdigit, index)):  # pandas's "index"
            return from_records(value.values())
        check_size(rows=len(index), cells=len(index) * len(value))
        value = {name: list(map(column.get, index)) for name, column in value.items()}  # pandas's "columns"
    columns = {name: column for name, column in value.items() if isinstance(column, list)}
    if len(columns) < 2:
        return from_records([value])
    if len(set(map(len, columns.values()))) > 1:
        raise DataError(f"its columns {listing(columns)} differ in length")
    return Table(names=list(columns)).fill(enumerate(zip(*columns.values(), strict=True), 1))


def _parts(value: Any) -> list[str]:
    """The keys that hold a table each, such as "train" and "test"."""
    if not isinstance(value, dict) or "columns" in value:
        return []
    if has_usual_names(map(key, value)) or all(map(str.isdigit, value)):
        return []
    parts = []
    for name, inner in value.items():
        rows = list(inner.values()) if isinstance(inner, dict) else inner
        if isinstance(rows, list) and key(name) not in _ABOUT and any(isinstance(row, list | dict) for row in rows):
            parts.append(name)
    return parts
