"""A corpus's splits in SQLite, so that millions of texts are sorted, counted and read without being held."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..support.keys import digest
from .sources import Source, Text

SPLITS = ("train", "validation", "test")


class Rows(Sequence[Text]):
    """Texts that are read when they are asked for. So are those of a slice."""

    def __init__(self, database: sqlite3.Connection, split: str, places: range) -> None:
        self.database, self.split, self.places = database, split, places

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Rows(self.database, self.split, self.places[index])
        query = f"{_rows_of(self.split)} WHERE {self.split}.rowid = ?"
        return Text(*json.loads(self.database.execute(query, [self.places[index] + 1]).fetchone()[0]))


def fill(database: sqlite3.Connection, source: Source, parts: Sequence[Iterable[Text]], max_words: int | None) -> None:
    """Split a corpus. A text's hash decides its split and its place, so neither a file's order nor a repeat can."""
    if len(parts) == 2:
        shares = [["validation"] + ["train"] * 7, ["test"]]
    elif source.trains:
        shares = [["validation", "test"] + ["train"] * 6]
    else:
        shares = [["validation"] + ["test"] * 7]
    database.execute("CREATE TABLE texts (key TEXT UNIQUE, split TEXT, row TEXT)")
    database.execute("CREATE TABLE splits (split TEXT, count INTEGER, fingerprint TEXT)")
    for part, share in reversed(list(zip(parts, shares, strict=True))):  # a text in both parts is a test text
        kept = _tidy(part, max_words, source.truncate)
        rows = ((key, share[int(key, 16) % len(share)], json.dumps(text)) for key, text in kept)
        database.executemany("INSERT OR IGNORE INTO texts VALUES (?, ?, ?)", rows)
    for split in SPLITS:
        database.execute(f"CREATE TABLE {split} AS SELECT rowid AS id FROM texts WHERE split = '{split}' ORDER BY key")
        total, count = hashlib.sha256(b"[["), 0  # `digest` of the list of texts, one text at a time
        for (row,) in database.execute(f"{_rows_of(split)} ORDER BY {split}.rowid"):
            if count:
                total.update(b", ")
            total.update(row.encode())
            count += 1
        total.update(b"]]")
        database.execute("INSERT INTO splits VALUES (?, ?, ?)", [split, count, total.hexdigest()[:12]])
    database.commit()


def read(database: sqlite3.Connection) -> dict[str, tuple[Sequence[Text], str]]:
    """Each split's texts and fingerprint."""
    splits = database.execute("SELECT * FROM splits")
    return {split: (Rows(database, split, range(count)), fingerprint) for split, count, fingerprint in splits}


def _rows_of(split: str) -> str:
    return f"SELECT row FROM {split} JOIN texts ON texts.rowid = id"


def _tidy(texts: Iterable[Text], max_words: int | None, truncate: bool) -> Iterator[tuple[str, Text]]:
    """Each text within the length limit, after its case-blind hash."""
    for text, label in texts:
        words = (text or "").split()
        if words and (truncate or max_words is None or len(words) <= max_words):
            text = " ".join(words[:max_words])
            yield digest(text.lower()), Text(text, label)
