"""Files from a public repository, each checked against its SHA-256."""

import hashlib
import io
import os
import sys
import tarfile
import time
import zlib
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus
from http.client import HTTPException, IncompleteRead
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

from tqdm import tqdm

from .sources import DataError

FILE_HOST = "https://raw.githubusercontent.com"
ARCHIVE_HOST = "https://codeload.github.com"
_MOST_FILES = 10  # GitHub blocks a client that asks for many files, so more than this come as one archive
_TIMEOUT = 30  # seconds of silence
_TRIES = 5
_LONGEST_WAIT = 300  # seconds


class _NotFoundError(DataError):
    pass


def download(repository: str, checksums: Mapping[str, str], folder: Path) -> list[bytes]:
    """The content of each path under ``OWNER/REPOSITORY/COMMIT``. Single files wait in `folder` for a next try."""
    mirror = os.environ.get("DYNATTN_MIRROR", "").rstrip("/")
    if mirror == FILE_HOST:
        mirror = ""
    if len(checksums) > _MOST_FILES:
        name, _, commit = repository.rpartition("/")
        try:
            return _from_archive(f"{mirror or ARCHIVE_HOST}/{name}/tar.gz/{commit}", checksums)
        except _NotFoundError:
            if not mirror:  # a mirror may hold only the single files
                raise

    contents = []
    for path, checksum in checksums.items():
        file, url = folder / path, f"{mirror or FILE_HOST}/{repository}/{path}"
        if not file.exists() or not _matches(file.read_bytes(), checksum):
            content = _get(url)
            if not _matches(content, checksum):
                raise DataError(_failure(url, "what arrived has the wrong SHA-256"))
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
        contents.append(file.read_bytes())
    return contents


def _from_archive(url: str, checksums: Mapping[str, str]) -> list[bytes]:
    """Members are read into memory, so no name in the archive ever becomes a path on disk."""
    archive = io.BytesIO(_get(url))
    contents = {}
    try:
        with tarfile.open(fileobj=archive, mode="r:gz") as members:
            for member in members:
                path = member.name.partition("/")[2]  # all are under one folder, REPOSITORY-COMMIT
                if member.isfile() and path in checksums:
                    stream = members.extractfile(member)
                    assert stream
                    contents[path] = stream.read()
    except (tarfile.TarError, OSError, EOFError, zlib.error) as error:
        raise DataError(_failure(url, "what arrived is not a whole archive")) from error
    for path, checksum in checksums.items():
        if path not in contents or not _matches(contents[path], checksum):
            raise DataError(_failure(url, f"its {path} is missing or has the wrong SHA-256"))
    return [contents[path] for path in checksums]


def _get(url: str) -> bytes:
    """A server that answers "429 Too Many Requests" is asked again, no sooner than it says."""
    tries = 0
    while True:
        tries += 1
        try:
            return _read(url)
        except HTTPError as error:
            error.close()
            if error.code in (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN):  # an object store answers either
                raise _NotFoundError(_failure(url, error)) from error
            if error.code != HTTPStatus.TOO_MANY_REQUESTS or tries == _TRIES:
                raise DataError(_failure(url, error)) from error
            wait = _seconds(error.headers.get("Retry-After", ""), default=5 * 2**tries)
            if wait > _LONGEST_WAIT:
                raise DataError(_failure(url, f"the server asks for a pause of {wait / 60:.0f} minutes")) from error
            print(f"The server asks for a pause. Trying again in {wait:.0f} s.", file=sys.stderr)
            time.sleep(wait)
        except IncompleteRead as error:
            raise DataError(_failure(url, "the transfer was cut short")) from error
        except (OSError, HTTPException, ValueError) as error:
            raise DataError(_failure(url, error)) from error


def _read(url: str) -> bytes:
    content = bytearray()
    with urlopen(url, timeout=_TIMEOUT) as response:
        size = int(response.headers.get("Content-Length", 0))
        with tqdm(desc="downloading", total=size or None, unit="B", unit_scale=True, delay=2, leave=False) as bar:
            for chunk in iter(lambda: response.read(2**18), b""):
                content += chunk
                bar.update(len(chunk))
    if len(content) < size:
        raise IncompleteRead(b"")
    return bytes(content)


def _seconds(retry_after: str, default: float) -> float:
    """Retry-After is a number of seconds or a date."""
    if retry_after.strip().isdecimal():
        return int(retry_after)
    date = parsedate_tz(retry_after)
    if date is None:
        return default
    return max(0, mktime_tz(date) - time.time())


def _failure(url: str, cause: object) -> str:
    cause = " ".join(str(cause).split())
    return f"cannot download {url}: {cause}. Try again, or set DYNATTN_MIRROR or DYNATTN_DATA_DIR"


def _matches(content: bytes, checksum: str) -> bool:
    return hashlib.sha256(content).hexdigest().startswith(checksum)
