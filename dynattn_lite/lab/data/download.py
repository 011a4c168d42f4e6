"""Files from a public repository, each checked against its SHA-256."""

import hashlib
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException, IncompleteRead
from pathlib import Path
from urllib.request import urlopen

from tqdm import tqdm

from .sources import DataError

HOST = "https://raw.githubusercontent.com"
_AT_ONCE = 4
_PATIENCE = 30  # seconds of silence


def download(repository: str, checksums: Mapping[str, str], folder: Path) -> list[bytes]:
    """The content of each path under ``OWNER/REPOSITORY/COMMIT``. What arrives waits in `folder` for a next try."""
    root = f"{(os.environ.get('DYNATTN_MIRROR') or HOST).rstrip('/')}/{repository}"

    def get(path: str) -> bytes:
        file = folder / path
        if file.exists() and _matches(content := file.read_bytes(), checksums[path]):
            return content
        content = _request(f"{root}/{path}", checksums[path])
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        return content

    with ThreadPoolExecutor(_AT_ONCE) as pool:  # `map` drops the waiting files when one fails
        arriving = pool.map(get, checksums)
        return list(tqdm(arriving, "downloading", len(checksums), unit="file", mininterval=2, leave=False))


def _request(url: str, checksum: str) -> bytes:
    try:
        with urlopen(url, timeout=_PATIENCE) as response:
            content: bytes = response.read()
    except IncompleteRead:
        cause = "the transfer was cut short"
    except (OSError, HTTPException, ValueError) as error:
        cause = " ".join(str(error).split())
    else:
        if _matches(content, checksum):
            return content
        cause = "what arrived has the wrong SHA-256"
    raise DataError(f"cannot download {url}: {cause}. Try again to resume, or set DYNATTN_MIRROR or DYNATTN_DATA_DIR")


def _matches(content: bytes, checksum: str) -> bool:
    return hashlib.sha256(content).hexdigest().startswith(checksum)
