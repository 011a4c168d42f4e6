"""Write the listings in origins/, which tell the lab how to rebuild the book's files from their public origins.

python data/list_origins.py FILES CHECKOUTS

FILES is a folder with the book's corpora and word lists, as for DYNATTN_DATA_DIR. CHECKOUTS holds each origin as
OWNER/REPOSITORY/COMMIT/PATH.
"""

from __future__ import annotations

import bisect
import gzip
import hashlib
import json
import re
import sys
from pathlib import Path
from typing import Any

from dynattn_lite.lab.data import lexicons, origins
from dynattn_lite.lab.data.sources import SOURCES, Text, read_file

PATHS = {
    "amazon": "CL_Benchmark/SC/amazon/t*.json",
    "yelp": "CL_Benchmark/SC/yelp/train.json",
    "twitter": "data/labeled_data.csv",
    "enron": "enron?/*am/*.txt",
    "ted": "data/iwslt17/offical/IWSLT17.TED.*201[0-4].en-de.en.xml",
    "headlines": "data/wikinews_20[12][90].csv",
    "wikitext": "word_language_model/data/wikitext-2/*[ds]*.txt",
    "counter-fitted": "data/counterfitted_neighbors.json",
    "counter-fitted-large": "external_data/euc-top8-d0.7.json",
}
MASK = re.compile(r"(\[email\]|\[phone\])")


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def spans(original: str, wanted: str) -> list[list[Any]] | None:
    """What to mask in a text that begins like the wanted one, and where to cut it. None if that is not enough."""
    head, *rest = MASK.split(wanted)
    found, at = [], len(head)
    for mask, kept in zip(rest[::2], rest[1::2], strict=True):
        end = len(original)
        if kept:
            end = original.find(kept, at + 1)
        if end < 0:
            return None
        found.append([at, end - at, mask])
        at = end + len(kept)
    if at < len(original):
        found.append([at, len(original) - at, ""])
    return found


def row(wanted: Text, texts: list[tuple[str, str, str]]) -> tuple[list[Any], str]:
    """The row that makes a text with the least masking and cutting, and the path that it needs."""
    head = MASK.split(wanted.text)[0]
    ways = []
    for at in range(bisect.bisect(texts, (head,)), len(texts)):
        text, key, path = texts[at]
        if not text.startswith(head):
            break
        way = spans(text, wanted.text)
        if way is not None:
            ways.append((way, key, path))
    way, key, path = min(ways, key=lambda each: sum(length for _, length, _ in each[0]))
    return [key, wanted.label, *way], path


def listing(name: str, folder: Path, checkouts: Path) -> dict[str, Any]:
    root = checkouts / origins.ORIGINS[name].repository
    files = {path.relative_to(root).as_posix(): path.read_bytes() for path in sorted(root.glob(PATHS[name]))}
    if name in lexicons.COUNTER_FITTED:
        file = lexicons.COUNTER_FITTED[name].file
        makes = {file: checksum(gzip.decompress((folder / file).read_bytes()))}
        return {"downloads": {path: checksum(content) for path, content in files.items()}, "makes": makes}
    texts = []
    for path, content in files.items():
        if name != "enron" or content.isascii():
            for key, text in origins.texts_in(name, [content]).items():
                texts.append((text, key, path))
    texts.sort()
    rows, makes, needed = {}, {}, set[str]()
    for part in SOURCES[name].files:
        file = f"{part}.jsonl.gz"
        wanted = list(read_file(folder / file, len(SOURCES[name].classes)))
        rows[file], used = zip(*(row(text, texts) for text in wanted), strict=True)
        makes[file] = checksum("".join(json.dumps(text._asdict()) + "\n" for text in wanted).encode())
        needed.update(used)
    # Enron has a file for each text. Short checksums find a bad one, and those of the rebuilt files are whole.
    digits = 8 if name == "enron" else None
    return {
        "downloads": {path: checksum(files[path])[:digits] for path in sorted(needed)},
        "makes": makes,
        "rows": rows,
    }


if __name__ == "__main__":
    for each in origins.ORIGINS:
        listed = json.dumps(listing(each, Path(sys.argv[1]), Path(sys.argv[2])), separators=(",", ":"))
        (Path(__file__).parent / "origins" / f"{each}.json.gz").write_bytes(gzip.compress(listed.encode(), mtime=0))
