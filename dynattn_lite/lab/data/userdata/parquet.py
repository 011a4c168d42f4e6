"""Parquet."""

import json
from typing import Any

from .table import Table, check_size, failing_as


@failing_as("it is not a whole Parquet file")
def read_parquet(data: bytes) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    file = pq.ParquetFile(pa.BufferReader(data))
    about, schema = file.metadata, file.schema_arrow
    size = sum(about.row_group(index).total_byte_size for index in range(about.num_row_groups))
    check_size(size=size, rows=about.num_rows, cells=about.num_rows * len(schema))
    names = [each.name for each in schema if not pa.types.is_nested(each.type)]
    # As dictionaries, so that a long value on many rows is held once until its size has been counted.
    columns = pq.ParquetFile(pa.BufferReader(data), read_dictionary=names).read(names)
    frame = columns.to_pandas(integer_object_nulls=True, ignore_metadata=True).astype(object)
    rows = frame.itertuples(index=False, name=None)
    return Table(names=columns.column_names, class_names=_class_names(schema)).fill(enumerate(rows, 1))


def _class_names(schema: Any) -> dict[str, list[str]]:
    """`datasets` saves what the label numbers stand for."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: list(map(str, each["names"])) for name, each in features.items() if "names" in each}
    except (TypeError, KeyError, ValueError, AttributeError):
        return {}
