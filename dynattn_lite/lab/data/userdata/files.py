"""From a path to a table. The content decides the format, because suffixes mislead."""

import gzip
import io
import re
from pathlib import Path
from typing import Any

from ..sources import DataError
from . import table as limits
from .delimited import read_delimited
from .json_rows import check_json_size, read_json
from .parquet import read_parquet
from .table import Table, check_size, failing_as, show
from .workbook import read_workbook

_REFUSED = {
    rb"\x80[\x02-\x05]": "a pickle, which is never loaded because it can run code",
    rb"\xd0\xcf\x11\xe0": "an old or password-protected Excel workbook",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|(?s:.{257})ustar[\0 ]": "an archive other than gzip",
    rb"ARROW1\0|\xff\xff\xff\xff": "an Arrow file",
    rb"%PDF-\d|\{\\rtf|(?i:\s*<(!doctype|html[^>]*>\s*<|\?xml))": "a document or a web page",
    rb"version https://git-lfs": "a Git LFS pointer to the data",
}
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_JSON = re.compile(r"""\s*((\[\s*)?\{\s*["'}]|\[\s*\[\s*("|[-\d.]+\s*,))""")


def read_file(path: Path, part: str | None, encoding: str | None, notes: list[str]) -> Table:
    check_size(size=path.stat().st_size)
    with path.open("rb") as file:
        data = _unpack(file.read(limits.MAX_BYTES + 1))
    for start, kind in _REFUSED.items():
        if re.match(start, data[:1000]):
            raise DataError(f"it is {kind}; save the data as CSV, JSON, Parquet or xlsx")
    if data.startswith(b"PK\x03\x04"):
        return read_workbook(data, part, notes)
    if data.startswith(b"PAR1\x15"):
        table = read_parquet(data)
    else:
        text = _text(data, encoding, notes)
        del data
        if _JSON.match(text) or (".json" in path.name.lower() and re.match(r"(.*\n)?\s*[\[{]", text)):
            return read_json(text, part, notes)
        table = read_delimited(text, notes)
    if part is not None:
        raise DataError("it has no sheets or splits; leave out --part")
    return table


@failing_as("it is not a whole gzip file")
def _unpack(data: bytes) -> bytes:
    """Measures the content as a stream first, so that what is over a limit is never held."""

    def opened() -> Any:
        stream: Any = io.BufferedReader(io.BytesIO(data))
        for _ in range(2):  # a download is sometimes gzipped again
            stream = gzip.GzipFile(fileobj=stream) if stream.peek(2).startswith(b"\x1f\x8b") else stream
        return stream

    stream, commas = opened(), 0
    while chunk := stream.read(2**20):
        check_size(size=stream.tell())
        if commas < limits.MAX_ROWS <= (commas := commas + chunk.count(b",")):
            check_json_size(opened())
    return opened().read()


def _text(data: bytes, encoding: str | None, notes: list[str]) -> str:
    import chardet

    if not encoding:
        found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"]
        encoding = found if found and (found != "Windows-1252" or _is_western(data)) else "UTF-8"
        if encoding == "Windows-1252":
            notes.append("The file is not UTF-8 and was read as Windows-1252; --encoding sets another.")
    try:
        text = data.decode(encoding).lstrip("\ufeff").rstrip("\x1a\0")
    except LookupError as error:
        raise DataError(f"--encoding {show(encoding)} is not a known encoding") from error
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise DataError(f"line {line} is not {encoding} text; mend it, or name the encoding with --encoding") from error
    if text.count("\0") > len(text) / 20:  # a few are padding
        raise DataError("it is not CSV, TSV, JSON, Parquet or xlsx; if it is text, name its encoding with --encoding")
    return text


def _is_western(data: bytes) -> bool:
    """Nearly any bytes pass for Windows-1252, so another alphabet or damaged UTF-8 would be garbled unseen."""
    foreign, invalid = (len(data) - len(data.decode(name, "ignore").encode()) for name in ("ascii", "utf-8"))
    return 0.9 * foreign < invalid < 0.3 * len(data)
