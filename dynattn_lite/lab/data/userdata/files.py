"""From a path to a table. The content decides the format, because suffixes mislead."""

import codecs
import gzip
import io
import re
import zlib
from pathlib import Path

from ..sources import DataError
from . import table as limits
from .arrow import read_parquet
from .delimited import read_delimited
from .records import read_json
from .table import Table, check_size, reason, show
from .workbook import read_workbook

_REFUSED = {
    rb"\x80[\x02-\x05]": "a pickle, which is never loaded because it can run code",
    rb"\xd0\xcf\x11\xe0": "an old or password-protected Excel workbook",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|(?s:.{257})ustar[\0 ]": "an archive other than gzip",
    rb"ARROW1\0|\xff\xff\xff\xff": "an Arrow file",
    rb"%PDF-\d|\{\\rtf|(?i:\s*<(!doctype|html[^>]*>\s*<|\?xml))": "a document or a web page",
    rb"version https://git-lfs": "a Git LFS pointer to the data",
}
_MARKS = {  # UTF-32 first, because one of its marks begins with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_JSON = re.compile(r"""\s*((\[\s*)?\{\s*["'}]|\[\s*\[\s*("|[-\d.]+\s*,))""")


def read_file(path: Path, part: str | None, encoding: str | None, notes: list[str]) -> Table:
    data = _bytes(path)
    for start, kind in _REFUSED.items():
        if re.match(start, data[:1000]):
            raise DataError(f"it is {kind}; save the data as CSV, JSON, Parquet or xlsx")
    if data.startswith(b"PK\x03\x04"):
        return read_workbook(data, part, notes)
    if data.startswith(b"PAR1\x15"):
        table = read_parquet(data)
    else:
        text = _decode(data, encoding, notes)
        del data
        if _JSON.match(text) or (".json" in path.name.lower() and re.match(r"(.*\n)?\s*[\[{]", text)):
            return read_json(text, part, notes)
        table = read_delimited(text, notes)
    if part is not None:
        raise DataError("it has no sheets or splits; leave out --part")
    return table


def _bytes(path: Path) -> bytes:
    try:
        check_size(size=path.stat().st_size)
        with path.open("rb") as file:
            data = file.read(limits.MAX_BYTES + 1)
        for _ in range(2):  # a download is sometimes gzipped again
            if data.startswith(b"\x1f\x8b") and len(data) <= limits.MAX_BYTES:
                data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limits.MAX_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(f"it is not a whole gzip file ({reason(error)})") from error
    check_size(size=len(data))
    return data


def _decode(data: bytes, encoding: str | None, notes: list[str]) -> str:
    encoding = encoding or next((name for mark, name in _MARKS.items() if data.startswith(mark)), None)
    if not encoding:
        encoding = _guess(data)
        if encoding != "UTF-8":
            notes.append(f"The file is not UTF-8 and was read as {encoding}; --encoding sets another.")
    try:
        text = data.decode(encoding)
    except LookupError as error:
        raise DataError(f"--encoding {show(encoding)} is not a known encoding") from error
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise DataError(f"line {line} is not {encoding} text; mend it, or name the encoding with --encoding") from error
    text = text.lstrip("\ufeff").rstrip("\x1a\0")
    if text.count("\0") > len(text) / 20:  # a few are padding
        raise DataError("it is not CSV, TSV, JSON, Parquet or xlsx; if it is text, name its encoding with --encoding")
    return text


def _guess(data: bytes) -> str:
    start = data[:4000]
    even, odd = start[::2].count(0), start[1::2].count(0)
    if abs(even - odd) > len(start) / 20:
        return "UTF-16-BE" if even > odd else "UTF-16-LE"
    foreign = len(data) - len(data.decode("ascii", "ignore"))
    invalid = len(data) - len(data.decode("utf-8", "ignore").encode())
    # Western text in one byte a letter is mostly ASCII, and next to none of the rest is valid UTF-8 by chance.
    return "Windows-1252" if 0.9 * foreign < invalid < 0.3 * len(data) else "UTF-8"
