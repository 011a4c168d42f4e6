"""Tables that other libraries hold: a pandas DataFrame, a `datasets` data set, and one on the hub."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from .json_rows import from_records
from .table import Table, check_size, failing_as, show
from .vocabulary import check_no_part, choose_part

_HELD_OUT_FIRST = ("test", "validation", "valid", "dev", "train")


def is_table(value: object) -> bool:
    """Whether it is a DataFrame or a data set. Either can exist only once its library has been imported."""
    if "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame):
        return True
    datasets = sys.modules.get("datasets")
    if datasets is None:
        return False
    kinds = (datasets.Dataset, datasets.IterableDataset, datasets.DatasetDict, datasets.IterableDatasetDict)
    return isinstance(value, kinds)


def read_table(source: Any, part: str | None) -> Table:
    if isinstance(source, Mapping):
        return _read_splits(source, part)
    check_no_part(part)
    if hasattr(type(source), "with_format"):
        return _read_dataset(source)
    return _read_frame(source)


def _read_frame(frame: Any) -> Table:
    """An index counts as a column only if it has a name of its own."""
    check_size(rows=len(frame), cells=frame.size)
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if levels:
        frame = frame.reset_index(levels)
    rows = frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None)
    return Table(names=list(map(str, frame.columns)), names_before_numbers=True).fill(enumerate(rows, 1))


def _read_dataset(dataset: Any) -> Table:
    if hasattr(dataset, "num_rows"):  # a stream is counted as it is read
        check_size(rows=dataset.num_rows)
    features = dataset.features or {}
    plain = [name for name, feature in features.items() if type(feature).__name__ in ("Value", "ClassLabel")]
    if plain:
        dataset = dataset.select_columns(plain)  # so that no image or sound is decoded
    table = from_records(dataset.with_format(None))
    for index, name in enumerate(table.names):
        if hasattr(features.get(name), "names"):
            table.class_names[name] = features[name].names
        elif name == "label" and set(table.column(index)) == {"-1"}:  # a benchmark that hides its test labels
            table.class_names[name] = []
    return table


def _read_splits(splits: Any, split: str | None) -> Table:
    """The split that is named, or else the first held-out split that has labels."""
    candidates = [name for name in _HELD_OUT_FIRST if name in splits]
    if split or not candidates:
        candidates = [choose_part(split, list(splits), "split")]
    for name in candidates:
        table = _read_dataset(splits[name])
        labels = [table.column(index) for index, title in enumerate(table.names) if title in table.class_names]
        if not any(set(column) <= {"-1", ""} for column in labels):
            break
    if not split and len(splits) > 1:
        table.notes.append(f"The split {show(name)} was read; --part chooses another.")
    return table


@failing_as("no such file, and no hub data set loads with this name and --part")
def read_hub(name: str, part: str | None) -> Table:
    """`part` is a split, a configuration, or CONFIGURATION/SPLIT. Streaming fetches that split alone."""
    import datasets

    options = {"streaming": True, "trust_remote_code": False}
    config, _, split = (part or "").rpartition("/")
    splits = None
    if split and not config:
        with suppress(ValueError):  # no configuration has that name, so it is a split
            splits, split = datasets.load_dataset(name, split, **options), ""
    if splits is None:
        splits = datasets.load_dataset(name, config or None, **options)
    return _read_splits(splits, split or None)
