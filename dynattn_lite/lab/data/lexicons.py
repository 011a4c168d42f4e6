"""Word lists for the attacks: the embedded WordNet and stop words, and counter-fitted neighbours."""

import gzip
import json
import zlib
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from ..support import keys, paths
from . import origins
from .sources import DataError


class Neighbours(NamedTuple):
    file: str
    published: str  # what the book's records call this list: the hash of the gzip file that they were made with


COUNTER_FITTED = {
    "counter-fitted": Neighbours("counterfitted_neighbors.json.gz", "ecc1a3c727f0"),
    "counter-fitted-large": Neighbours("counterfitted_neighbors_large.json.gz", "6a87b84a4b83"),
}
LEXICONS = ("wordnet", *COUNTER_FITTED)


def local_file(name: str) -> Path | None:
    """The lexicon's file, if it needs no download."""
    if name == "wordnet":
        return paths.bundled("data", "lexicons", "wordnet.json.gz")
    return paths.user_file(COUNTER_FITTED[name].file) or next(iter(origins.cached(name)), None)


def file_of(name: str | None) -> Path | None:
    """As `find`, for a recipe's lexicon. The stock one has no file."""
    if name not in LEXICONS:
        return None
    return find(name)


def find(name: str) -> Path:
    """The lexicon's file: embedded, in DYNATTN_DATA_DIR, or else rebuilt from its origin."""
    return local_file(name) or origins.fetch(name)[0]


def fingerprint(name: str) -> str:
    """A hash of the lexicon's file. The book's own lists are known by their content, however it was compressed."""
    path = find(name)
    if name in COUNTER_FITTED and origins.holds(path, *origins.listing(name)["makes"].values()):
        return COUNTER_FITTED[name].published
    return keys.fingerprint(path)


def read(path: Path) -> dict[str, Any]:
    """What the file holds now. It is parsed again only if its bytes have changed."""
    return _parse(path.name, path.read_bytes())


@lru_cache(maxsize=4)
def _parse(name: str, content: bytes) -> dict[str, Any]:
    try:
        table = json.loads(gzip.decompress(content))
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise DataError(f"{name} is not a whole gzip file of JSON: {error}") from error
    if not isinstance(table, dict) or not all(isinstance(entry, dict | list) for entry in table.values()):
        raise DataError(f"{name} must hold one object that maps each word to a list of words")
    return table


def wordnet_synonyms(word: str, wordnet: dict[str, Any] | None = None) -> set[str]:
    """The one-word lemmas of every sense of a word, as NLTK's ``wordnet.synsets`` finds them."""
    word = word.lower()
    found: set[str] = set()
    if wordnet is None:
        path = find("wordnet")
        wordnet = _wordnet(path, path.stat().st_ctime_ns)  # reading it for every word would be slow
    for part in wordnet.values():
        stems = [word.removesuffix(old) + new for old, new in part["endings"] if word.endswith(old)]
        for form in (word, *part["irregular"].get(word, stems)):
            found.update(part["lemmas"].get(form, ()))
    return found


@cache
def stopwords() -> frozenset[str]:
    return frozenset(paths.bundled("data", "lexicons", "stopwords.txt").read_text().split())


@lru_cache(maxsize=1)
def _wordnet(path: Path, _changed: int) -> dict[str, Any]:
    return read(path)
