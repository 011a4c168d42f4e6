"""From a path to a table. A file's first bytes decide its format, because suffixes mislead."""

import gzip
import io
import json
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from ..sources import DataError
from . import table as limits
from .delimited import read_delimited
from .json_rows import from_records, read_json
from .table import Table, check_size, failing_as, show
from .vocabulary import check_no_part
from .workbook import read_workbook

_REFUSED = {
    rb"\x80[\x02-\x05]": "a pickle, which is never loaded because it can run code",
    rb"\xd0\xcf\x11\xe0": "an old or password-protected Excel workbook",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|(?s:.{257})ustar[\0 ]": "an archive other than gzip",
    rb"\x1f\x8b": "gzipped twice",
    rb"ARROW1\0|\xff\xff\xff\xff": "an Arrow file",
    rb"%PDF-\d|\{\\rtf|(?i:\s*<(!doctype|html[^>]*>\s*<|\?xml))": "a document or a web page",
    rb"version https://git-lfs": "a Git LFS pointer to the data",
}
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_JSON = re.compile(r"""\s*((\[\s*)?\{\s*["'}]|\[\s*\[\s*("|[-\d.]+\s*,))""")


def read_file(path: Path, *, part: str | None, encoding: str | None, delimiter: str | None, quote: str | None) -> Table:
    data = _content(path)
    if data.startswith(b"PK\x03\x04"):
        return read_workbook(data, part)
    if data.startswith(b"PAR1\x15"):
        check_no_part(part)
        return _read_parquet(data)
    text, notes = _decode(data, encoding)
    del data
    if _JSON.match(text) or (".json" in path.name.lower() and re.match(r"(.*\n)?\s*[\[{]", text)):
        table = read_json(text, part)
    else:
        check_no_part(part)
        table = read_delimited(text, delimiter, quote)
    table.notes = notes + table.notes
    return table


def read_folder(folder: Path, encoding: str | None) -> Table:
    """One subfolder for each class, and in it one file for each text, as in the IMDb reviews."""
    table = Table(unit="file", names=["text", "label"])

    def rows() -> Iterator[tuple[str, list[str]]]:
        for path in sorted(folder.glob("[!.]*/[!.]*")):
            place = path.relative_to(folder).as_posix()
            if path.is_dir() or not re.fullmatch(r"(\.txt|\.\d+)?", path.suffix.lower()):
                raise DataError(f"{place} is no text file; name a file, or a folder with a subfolder for each class")
            try:
                text, notes = _decode(_content(path), encoding)
            except DataError as error:
                raise DataError(f"{place}: {error}") from error
            table.notes = table.notes or notes
            yield place, [text, path.parent.name]

    if not table.fill(rows()).rows:
        raise DataError("it is a folder with no subfolder of texts for each class; name a file in it")
    return table


def _content(path: Path) -> bytes:
    check_size(size=path.stat().st_size)
    data = path.read_bytes()
    if data.startswith(b"\x1f\x8b"):
        with failing_as("it is not a whole gzip file"):
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limits.MAX_BYTES + 1)
        check_size(size=len(data))
    for start, kind in _REFUSED.items():
        if re.match(start, data[:1000]):
            raise DataError(f"it is {kind}; save the data as CSV, JSON, Parquet or xlsx")
    return data


def _decode(data: bytes, encoding: str | None) -> tuple[str, list[str]]:
    """The text, and any note on its encoding."""
    import chardet

    notes = []
    if not encoding:
        encoding = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"]
        if encoding == "Windows-1252" and _is_western(data):
            notes.append("Text that is not UTF-8 was read as Windows-1252; --encoding sets another.")
        elif encoding in (None, "Windows-1252"):
            encoding = "UTF-8"
    try:
        text = data.decode(str(encoding)).lstrip("\ufeff").rstrip("\x1a\0")
    except LookupError as error:
        raise DataError(f"--encoding {show(encoding)} is not a known encoding") from error
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise DataError(f"line {line} is not {encoding} text; mend it, or name the encoding with --encoding") from error
    if text.count("\0") > len(text) / 20:  # a few are padding
        raise DataError("it is not CSV, TSV, JSON, Parquet or xlsx; if it is text, name its encoding with --encoding")
    return text, notes


def _is_western(data: bytes) -> bool:
    """Nearly any bytes pass for Windows-1252, so another alphabet or damaged UTF-8 would be garbled unseen."""
    not_ascii = len(data) - len(data.decode("ascii", "ignore"))
    not_utf8 = len(data) - len(data.decode("utf-8", "ignore").encode())
    return 0.9 * not_ascii < not_utf8 < 0.3 * len(data)


@failing_as("it is not a whole Parquet file")
def _read_parquet(data: bytes) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    file = pq.ParquetFile(io.BytesIO(data))
    schema = file.schema_arrow
    names = [field.name for field in schema if not pa.types.is_nested(field.type)]
    batches = file.iter_batches(batch_size=64, columns=names)  # small, so that the limits stop a huge table early
    table = from_records(chain.from_iterable(map(pa.RecordBatch.to_pylist, batches)))
    saved = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))  # by `datasets`, with the class names
    for name, feature in (saved.get("info", {}).get("features") or {}).items():
        if "names" in feature:
            table.class_names[name] = list(map(str, feature["names"]))
    return table
