"""JSON and JSON Lines, in each shape that pandas and people write."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import IO, Any

from ..sources import DataError
from . import table as limits
from .table import Table, check_size, show
from .vocabulary import choose_part, has_usual_names, key

_GAP = re.compile(r"[\s,\ufeff]*")
_ABOUT = ("schema", "features", "meta", "metadata", "info")  # keys that describe the rows


def read_json(text: str, part: str | None, notes: list[str]) -> Table:
    check_size(cells=text.count(",") + text.count("["))
    try:
        values = list(_values(text))
        return _table(values[0] if len(values) == 1 else values, part, notes)
    except json.JSONDecodeError as error:
        raise DataError(f"line {error.lineno}, column {error.colno} is not JSON: {error.msg}") from error
    except RecursionError as error:
        raise DataError("its JSON is nested too deeply") from error


def check_json_size(stream: IO[bytes]) -> None:
    """Counts each array's and object's members without building them. What is not JSON passes."""
    import ijson

    if stream.read(3) != "\ufeff".encode():
        stream.seek(0)
    members, outer = 0, []
    with suppress(ijson.JSONError, UnicodeError):
        for event, _ in ijson.basic_parse(stream, multiple_values=True, use_float=True):
            if event in ("start_map", "start_array"):
                outer.append(members + 1)
                members = 0
            elif event in ("end_map", "end_array"):
                members = outer.pop()
            elif event != "map_key":
                members += 1
            if members > limits.MAX_ROWS + 1 or len(outer) > 1000:  # one more for a header; deeper fails later
                return check_size(rows=members)


def from_records(records: Iterable[Any]) -> Table:
    columns: dict[str, int] = {}

    def row(number: int, record: Any) -> list[Any]:
        if not isinstance(record, Mapping | None):
            raise DataError(f"record {number} is {show(record)}, not an object with a text and a label")
        cells = {columns.setdefault(name, len(columns)): value for name, value in _flat(record or {})}
        return [cells.get(index) for index in range(len(columns))]

    table = Table(unit="record").fill((number, row(number, each)) for number, each in enumerate(records, 1))
    table.names = list(columns)
    return table


def _flat(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _values(text: str) -> Iterator[Any]:
    # Numbers stay as they were written, since one may be a text.
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, strict=False)
    end = count = 0
    while (gap := _GAP.match(text, end)) and gap.end() < len(text):
        value, end = decoder.raw_decode(text, gap.end())
        count += 1
        check_size(rows=count)
        yield value


def _holds_rows(value: Any) -> bool:
    inside = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return any(isinstance(each, list | dict) for each in inside)


def _table(value: Any, part: str | None, notes: list[str]) -> Table:
    if isinstance(value, dict):
        usual = has_usual_names(map(key, value))
        parts = [name for name, each in value.items() if _holds_rows(each) and key(name) not in _ABOUT]
        if parts and not usual and "columns" not in value and not all(map(str.isdigit, value)):
            name = choose_part(part, parts, "part")
            notes.append(f"The rows were read from under the key {show(name)}.")
            return _table(value[name], None, notes)
    if part is not None:
        raise DataError("it has no sheets or splits; leave out --part")
    if isinstance(value, list):
        check_size(rows=len(value))
        return Table().fill(enumerate(value, 1)) if all(isinstance(e, list) for e in value) else from_records(value)
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        table = _table(value["data"], None, notes)
        table.names = table.names or [str(name) for name in value["columns"]]
        return table
    if all(isinstance(each, dict) for each in value.values()):
        if not usual and not all(name.isdigit() for each in value.values() for name in each):
            return from_records(value.values())
        index = dict.fromkeys(name for each in value.values() for name in each)
        check_size(rows=len(index), cells=len(index) * len(value))
        value = {name: [each.get(row) for row in index] for name, each in value.items()}
    columns = {name: each for name, each in value.items() if isinstance(each, list)}
    if len(columns) < 2:
        return from_records([value])
    if len(set(map(len, columns.values()))) > 1:
        lengths = ", ".join(f"{show(name)} has {len(each):,}" for name, each in list(columns.items())[:12])
        raise DataError(f"its columns differ in length: {lengths}")
    return Table(names=list(columns)).fill(enumerate(zip(*columns.values(), strict=True), 1))
