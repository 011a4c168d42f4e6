"""The book's corpora and word lists, rebuilt from the public repositories that they came from.

A listing in ``data/origins`` holds the checksum of each file to download (``downloads``) and of each file to make
(``makes``). A corpus's listing also has its ``rows``: the hash of one of the origin's texts, its label, and any spans
of it to mask or cut.
"""

import csv
import gzip
import hashlib
import html
import io
import json
import re
import shutil
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from ..support import paths
from ..support.keys import fingerprint
from .download import download
from .sources import DataError


class Origin(NamedTuple):
    repository: str  # OWNER/REPOSITORY/COMMIT
    terms: str
    texts: Callable[[str], Iterable[str]] | None = None  # those in one of its files; a word list has none


def _reviews(file: str) -> Iterator[str]:
    for row in json.loads(file):
        text = row["sentence"].removeprefix("Title: ").replace("\nText: ", ": ", 1)
        yield html.unescape(html.unescape(text))  # some were escaped twice


def _yelp_reviews(file: str) -> Iterator[str]:
    for row in json.loads(file):
        text = row["sentence"].removeprefix("Text: ").replace("\\n", " ").replace('\\"', '"')
        yield re.sub(r"\\u([0-9a-f]{4})", lambda escape: chr(int(escape[1], 16)), text)


def _tweets(file: str) -> Iterator[str]:
    for row in csv.DictReader(io.StringIO(file)):
        yield re.sub(r"https?:\S*", "http", re.sub(r"@\w+", "@user", html.unescape(row["tweet"])))


_O_LORA = "cmnfriend/O-LoRA/07117e1fc4a5f5ad9308a815a42cee8f46502dc8"
ORIGINS = {
    "amazon": Origin(_O_LORA, "the repository is under the MIT licence, and states none for the reviews", _reviews),
    "yelp": Origin(_O_LORA, "Yelp's dataset terms of use, which are not an open licence", _yelp_reviews),
    "twitter": Origin(
        "t-davidson/hate-speech-and-offensive-language/cb50f7e9eb855a99abc51423bf40df0e26d6fe30",
        "MIT licence, © 2017 Tom Davidson. The tweets hold slurs and abuse",
        _tweets,
    ),
    "enron": Origin(
        "DungQuangUiT/enron_dataset/293b93383d232e9a5790b708d3d746ee048ed70d",
        "none stated. The spam holds scams and sexual content",
        lambda file: [file.removeprefix("Subject:")],
    ),
    "ted": Origin(
        "25125334-bjtu/transformer-iwslt17/84d38bffaaff53eac7056bd4a81732357fbe4136",
        "CC BY-NC-ND 3.0, © TED Conference LLC",
        lambda file: map(html.unescape, re.findall(r'<seg id="\d+">(.*?)</seg>', file)),
    ),
    "headlines": Origin(
        "vanatteveldt/wikinews/347254178bf343f3801aac1d03c41cc09c35decb",
        "CC BY 2.5, by Wikinews contributors",
        lambda file: (line for row in csv.DictReader(io.StringIO(file)) for line in row["text"].split("\n")),
    ),
    "wikitext": Origin(
        "pytorch/examples/77f55b912142e11fcfdf5b530231fb9c52f181e8",
        "CC BY-SA, by Wikipedia contributors",
        lambda file: re.sub(r" @([-,.])@ ", r"\1", file).split("\n"),
    ),
    "counter-fitted": Origin(
        "robinjia/certified-word-sub/42006fe9ea68663443be794a96d9daccfc664dc4",
        "MIT licence, © 2019 Robin Jia; made from vectors under Apache 2.0",
    ),
    "counter-fitted-large": Origin(
        "dugu9sword/dne/afa519eea9ccd29332c477d89b4691fc2520813b", "none stated; made from vectors under Apache 2.0"
    ),
}


@cache
def listing(name: str) -> dict[str, Any]:
    return dict(json.loads(gzip.decompress(paths.bundled("data", "origins", f"{name}.json.gz").read_bytes())))


def cached(name: str) -> tuple[Path, ...]:
    """The rebuilt files, if all of them are in the cache and whole."""
    wanted = {paths.cache("origins", file): checksum for file, checksum in listing(name)["makes"].items()}
    whole = all(path.exists() and holds(path, checksum) for path, checksum in wanted.items())
    return tuple(wanted) if whole else ()


def fetch(name: str) -> tuple[Path, ...]:
    """The rebuilt files, after downloading their origin if need be."""
    found = cached(name)
    if found:
        return found
    downloads = paths.cache("origins", f"{name}.downloads")
    downloads.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{downloads}.lock"):
        if not cached(name):  # another process may have been quicker
            _rebuild(name, downloads)
    return cached(name)


def _rebuild(name: str, downloads: Path) -> None:
    origin, listed = ORIGINS[name], listing(name)
    print(f"Downloading {name} from {origin.repository.rpartition('/')[0]}. Terms: {origin.terms}.", file=sys.stderr)
    downloads.mkdir(exist_ok=True)
    files = download(origin.repository, listed["downloads"], downloads)
    for file, checksum in listed["makes"].items():
        content = corpus(texts_in(name, files), listed["rows"][file]) if origin.texts else word_list(*files)
        if hashlib.sha256(content).hexdigest() != checksum:
            raise DataError(f"{file}, rebuilt from its origin, has the wrong SHA-256. Please report this")
        draft = downloads / file
        draft.write_bytes(gzip.compress(content, mtime=0))
        draft.replace(downloads.with_name(file))
    shutil.rmtree(downloads)


def holds(path: Path, checksum: str) -> bool:
    """Whether a gzip file's content has this SHA-256. Its own bytes vary with the zlib that wrote it."""
    return _content_checksum(path, fingerprint(path)) == checksum


@lru_cache(maxsize=32)
def _content_checksum(path: Path, _fingerprint: str) -> str | None:
    try:
        return hashlib.sha256(gzip.decompress(path.read_bytes())).hexdigest()
    except (OSError, EOFError, zlib.error):
        return None


def texts_in(name: str, files: Iterable[bytes]) -> dict[str, str]:
    """Every text in an origin's files, under its hash."""
    read = ORIGINS[name].texts
    assert read
    texts = {}
    for file in files:
        for text in read(file.decode()):
            text = " ".join(text.split())
            texts[hashlib.sha256(json.dumps(text).encode()).hexdigest()[:8]] = text
    return texts


def corpus(texts: Mapping[str, str], rows: Iterable[Sequence[Any]]) -> bytes:
    lines = []
    for key, label, *spans in rows:
        text = texts.get(key, "")  # a missing text fails the checksum
        for start, length, mask in reversed(spans):
            text = text[:start] + mask + text[start + length :]
        lines.append(json.dumps({"text": text, "label": label}) + "\n")
    return "".join(lines).encode()


def word_list(file: bytes) -> bytes:
    table = {word: neighbours for word, neighbours in json.loads(file).items() if neighbours}
    return json.dumps(table, sort_keys=True, ensure_ascii=False).encode()
