"""A data set on the Hugging Face hub. It is streamed, so that only one split is fetched and the limits hold."""

from contextlib import suppress
from functools import partial
from typing import Any

from .json_rows import from_records
from .table import Table, check_size, failing_as, show
from .vocabulary import choose_part

_HELD_OUT_FIRST = ("test", "validation", "valid", "dev", "train")


@failing_as("no such file, and no hub data set loads with this name and --part")
def read_hub(name: str, part: str | None, notes: list[str]) -> Table:
    """`part` is a split, a configuration, or CONFIGURATION/SPLIT."""
    splits, split = _open(name, part)
    usual = [] if split else [each for each in _HELD_OUT_FIRST if each in splits]
    for chosen in usual or [choose_part(split or None, list(splits), "split")]:
        table = _read(splits[chosen], chosen)
        if not _unlabelled(table):
            break
    if not split and len(splits) > 1:
        notes.append(f"The split {show(chosen)} was read; --part chooses another.")
    return table


def _open(name: str, part: str | None) -> tuple[Any, str]:
    """The splits, and the one that `part` names if it names one."""
    import datasets

    load = partial(datasets.load_dataset, name, streaming=True, trust_remote_code=False)
    config, _, split = (part or "").rpartition("/")
    if split and not config:
        with suppress(ValueError):  # no configuration of that name, so it is a split
            return load(split), ""
    return load(config or None), split


def _read(rows: Any, split: str) -> Table:
    if stated := (rows.info.splits or {}).get(split):
        check_size(rows=stated.num_examples or 0)
    features = rows.features or {}
    if plain := [name for name, each in features.items() if type(each).__name__ in ("Value", "ClassLabel")]:
        rows = rows.select_columns(plain)  # no images or sound are decoded
    table = from_records(rows)
    table.class_names = {name: each.names for name, each in features.items() if hasattr(each, "names")}
    for index, name in enumerate(table.names or []):
        if name == "label" and set(table.column(index)) == {"-1"}:
            table.class_names.setdefault(name, [])
    return table


def _unlabelled(table: Table) -> bool:
    """Benchmarks hide their test labels behind -1."""
    columns = [index for index, name in enumerate(table.names or []) if name in table.class_names]
    return any(set(table.column(index)) <= {"-1", ""} for index in columns)
