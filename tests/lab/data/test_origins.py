"""Rebuilding the book's files, from small model-written origins on a loopback server."""

import gzip
import hashlib
import io
import json
import os
import tarfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from dynattn_lite.lab import Data
from dynattn_lite.lab.data import DataError, download, lexicons, origins
from dynattn_lite.lab.data.sources import SOURCES, read_file
from dynattn_lite.lab.support import keys, paths

ARCHIVE = "/tar.gz/" + origins.ORIGINS["enron"].repository.rpartition("/")[2]
USERS_MIRROR = os.environ.get("DYNATTN_MIRROR")  # read before the session replaces it
# A file as each origin writes it, and the text that it must give.
FILES = {
    "amazon": (
        json.dumps([{"sentence": "Title: Pot &amp;amp; lid\nText: It  boils.\n"}, {"sentence": "Title: a\nText: b"}]),
        "Pot & lid: It boils.",
    ),
    "yelp": (json.dumps([{"sentence": 'Text: A \\"fine\\"\\n\\ncaf\\u00e9\n'}]), 'A "fine" café'),
    "twitter": (
        ',class,tweet\n0,2,"@ann tea &amp;\ncake http://t.example/x http:&#8230;"\n',
        "@user tea & cake http http",
    ),
    "enron": ("Subject: lunch\r\nnoon suits me .\r\n", "lunch noon suits me ."),
    "ted": ('<title>Bees</title>\n<seg id="1"> Bees  dance &amp; hum.  </seg>\n', "Bees dance & hum."),
    "headlines": ('url,text\nu,"Monday\n\nA bridge opened.\n\nIt is long."\n', "A bridge opened."),
    "wikitext": (
        " = River = \n \n A well @-@ known river of 1 @,@ 200 miles . \n",
        "A well-known river of 1,200 miles .",
    ),
}
MAILS = {f"enron1/ham/{i}.txt": f"Subject: note {i}\nring 555 - 0100 today or later".encode() for i in range(60)}
NEIGHBOURS = b'{"caf\xc3\xa9": ["bar"], "good": ["fine", "decent"]}'


def sha(content):
    return hashlib.sha256(content).hexdigest()


def key(text):
    return sha(json.dumps(text).encode())[:8]


def lines(texts):
    return "".join(json.dumps({"text": text, "label": label}) + "\n" for text, label in texts).encode()


def archive(files):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w:gz") as tar:
        for path, content in {"README.md": b"other", **files}.items():
            member = tarfile.TarInfo(f"repository-commit/{path}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return out.getvalue()


@pytest.fixture
def waits(monkeypatch):
    waits = []
    monkeypatch.setattr(download, "time", SimpleNamespace(sleep=waits.append, time=time.time))
    return waits


@pytest.fixture
def mirror(monkeypatch, tmp_path):
    """Serves what `offer` is given. `faults` maps the end of a path to what goes wrong with it.

    Each of `pauses` is the Retry-After of one 429.
    """
    served, listings, faults, asked, pauses = {}, {}, {}, [], []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            content = served.get(self.path, b"")
            fault = next((fault for end, fault in faults.items() if self.path.endswith(end)), None)
            if pauses:
                self.send_response(429)
                self.send_header("Retry-After", pauses.pop(0))
            else:
                self.send_response({"busy": 503, "absent": 404}.get(fault, 200))
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write({"cut": content[:9], "altered": content.swapcase()}.get(fault, content))

        def log_message(self, *_):
            pass

    def offer(name, files, makes, rows=None):
        served.update({f"/{origins.ORIGINS[name].repository}/{path}": content for path, content in files.items()})
        repository, _, commit = origins.ORIGINS[name].repository.rpartition("/")
        served[f"/{repository}/tar.gz/{commit}"] = archive(files)
        downloads, makes = ({path: sha(content) for path, content in each.items()} for each in (files, makes))
        listings[name] = {"downloads": downloads, "makes": makes, "rows": rows}

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        dead, live = os.environ["DYNATTN_MIRROR"], f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setenv("DYNATTN_MIRROR", live)
        monkeypatch.setenv("DYNATTN_CACHE_DIR", str(tmp_path / "cache"))
        monkeypatch.setattr(origins, "listing", listings.__getitem__)
        yield SimpleNamespace(
            offer=offer, faults=faults, asked=asked, pauses=pauses, dead=dead, live=live, listings=listings
        )
        server.shutdown()


@pytest.fixture
def mails(mirror):
    """Enron's test texts. Each has a number masked and its end cut off."""
    parts = {"enron_train.jsonl.gz": range(10, 40), "enron_test.jsonl.gz": range(40, 60)}
    spans = [13, 10, "[phone]"], [29, 9, ""]
    rows = {
        file: [[key(f"note {i} ring 555 - 0100 today or later"), i % 2, *spans] for i in part]
        for file, part in parts.items()
    }
    texts = {file: [(f"note {i} ring [phone] today", i % 2) for i in part] for file, part in parts.items()}
    mirror.offer("enron", MAILS, {file: lines(each) for file, each in texts.items()}, rows)
    return texts["enron_test.jsonl.gz"]


@pytest.fixture
def neighbours(mirror):
    original = json.dumps({"good": ["fine", "decent"], "the": [], "café": ["bar"]}).encode()
    mirror.offer("counter-fitted", {"list.json": original}, {"counterfitted_neighbors.json.gz": NEIGHBOURS})


@pytest.mark.parametrize("name", FILES)
def test_each_origins_format(name, mirror):
    content, text = FILES[name]
    mirror.offer(name, {"a/b": content.encode()}, {"c.gz": lines([(text, 1)])}, {"c.gz": [[key(text), 1]]})
    assert list(read_file(*origins.fetch(name), classes=2)) == [(text, 1)]


def test_a_corpus_is_downloaded_once_and_shows_its_terms(mails, mirror, capsys):
    data = Data("enron")
    assert not data.is_local and not mirror.asked and not paths.cache().exists()
    assert sorted(data.texts()) == mails
    shown = capsys.readouterr()
    assert "Terms: none stated" in shown.err and not shown.out
    assert data.is_local and data.count() == 20
    assert data.part("train").count() + data.part("validation").count() == 30
    assert len(mirror.asked) == 1 and not capsys.readouterr().err


@pytest.mark.parametrize(
    ("fault", "cause"), [("altered", "not a whole"), ("cut", "cut short"), ("busy", "503"), ("offline", "refused")]
)
def test_a_failure_is_one_line_and_the_next_try_works(fault, cause, mails, mirror, monkeypatch):
    mirror.faults[ARCHIVE] = fault
    monkeypatch.setenv("DYNATTN_MIRROR", mirror.dead if fault == "offline" else mirror.live)
    with pytest.raises(DataError, match=rf"\Acannot download http://127\S+: .*{cause}.*DYNATTN_DATA_DIR\Z"):
        Data("enron").texts()
    assert not Data("enron").is_local
    mirror.faults.clear()
    monkeypatch.setenv("DYNATTN_MIRROR", mirror.live)
    assert sorted(Data("enron").texts()) == mails


def test_each_file_in_an_archive_is_checked(mails, mirror):
    mirror.listings["enron"]["downloads"]["enron1/ham/30.txt"] = sha(b"another")
    with pytest.raises(DataError, match=r"30\.txt is missing or has the wrong SHA-256"):
        Data("enron").texts()


def test_a_mirror_of_single_files_serves_too_and_resumes(mails, mirror):
    mirror.faults.update({ARCHIVE: "absent", "/30.txt": "altered"})
    with pytest.raises(DataError, match=r"30\.txt: .*wrong SHA-256"):
        Data("enron").texts()
    del mirror.faults["/30.txt"]
    assert sorted(Data("enron").texts()) == mails
    assert sum(path.endswith(".txt") for path in mirror.asked) == 61


@pytest.mark.parametrize("name", ["enron", "counter-fitted"])
def test_a_429_is_retried_no_sooner_than_the_server_says(name, mails, neighbours, mirror, waits):
    mirror.pauses += ["7", formatdate(time.time() + 200, usegmt=True), "soon"]
    assert origins.fetch(name)
    assert waits == [7, pytest.approx(170, abs=30), 40] and len(mirror.asked) == 4


@pytest.mark.parametrize(("pauses", "message"), [(["1800"], "pause of 30 minutes"), (["1"] * 5, "429")])
def test_a_long_or_endless_block_ends_the_download(pauses, message, mails, mirror, waits):
    mirror.pauses += pauses
    with pytest.raises(DataError, match=message):
        origins.fetch("enron")
    assert len(mirror.asked) == len(pauses) == len(waits) + 1


def test_a_mirror_that_is_no_address_is_named(mails, monkeypatch):
    monkeypatch.setenv("DYNATTN_MIRROR", "my mirror")
    with pytest.raises(DataError, match=r"my mirror.*DYNATTN_MIRROR"):
        Data("enron").texts()


def test_a_rebuild_that_differs_is_refused(mails, mirror):
    mirror.listings["enron"]["rows"]["enron_test.jsonl.gz"][0][1] ^= 1
    with pytest.raises(DataError, match="rebuilt from its origin, has the wrong SHA-256"):
        Data("enron").texts()
    assert not Data("enron").is_local


@pytest.mark.parametrize("content", [b"", gzip.compress(lines([("another text", 0)]))], ids=["empty", "edited"])
def test_a_damaged_cache_is_rebuilt(content, mails):
    origins.fetch("enron")[1].write_bytes(content)
    assert sorted(Data("enron").texts()) == mails


def test_two_readers_at_once_share_one_download(mails, mirror):
    with ThreadPoolExecutor(2) as pool:  # each takes the file lock for itself, as a process would
        assert list(pool.map(lambda _: sorted(Data("enron").texts()), range(2))) == [mails, mails]
    assert len(mirror.asked) == 1


def test_the_users_folder_comes_first(mails, neighbours, mirror, put):
    put("enron_train.jsonl.gz", [])
    put("enron_test.jsonl.gz", [{"text": "mine", "label": 1}])
    put("counterfitted_neighbors.json.gz", [{"good": ["great"]}])
    assert Data("enron").texts() == Data("enron", full=True).texts() == [("mine", 1)]
    assert lexicons.read(lexicons.find("counter-fitted")) == {"good": ["great"]}
    assert not mirror.asked


def test_a_list_that_was_made_from_textattacks_vectors_is_not_used(neighbours):
    stale = paths.cache("lexicons", "counterfitted_neighbors.json.gz")
    stale.parent.mkdir(parents=True)
    stale.write_bytes(gzip.compress(b'{"good": ["stale"]}'))
    assert lexicons.local_file("counter-fitted") is None
    assert lexicons.read(lexicons.find("counter-fitted")) == json.loads(NEIGHBOURS)


def test_a_published_list_is_known_by_its_content(neighbours, put):
    found = {lexicons.fingerprint("counter-fitted")}
    for level in (0, 9):
        put("counterfitted_neighbors.json.gz", gzip.compress(NEIGHBOURS, level))
        found.add(lexicons.fingerprint("counter-fitted"))
    assert found == {lexicons.COUNTER_FITTED["counter-fitted"].published}
    put("counterfitted_neighbors.json.gz", [{"good": ["great"]}])
    assert lexicons.fingerprint("counter-fitted") == keys.fingerprint(lexicons.find("counter-fitted")) not in found


def test_every_corpus_and_list_has_a_listing():
    files = {name: [f"{file}.jsonl.gz" for file in source.files] for name, source in SOURCES.items() if source.hub}
    files |= {name: [each.file] for name, each in lexicons.COUNTER_FITTED.items()}
    assert {name: list(origins.listing(name)["makes"]) for name in origins.ORIGINS} == files


@pytest.mark.skipif(not USERS_MIRROR, reason="downloads every origin: set DYNATTN_MIRROR to run it")
def test_the_origins_give_the_published_fingerprints(monkeypatch, tmp_path, published):
    monkeypatch.setenv("DYNATTN_MIRROR", USERS_MIRROR)
    monkeypatch.setenv("DYNATTN_CACHE_DIR", str(tmp_path))
    runs = (line for lines in published.values() for line in lines)
    checked = set()
    for what, fingerprint in {pair for run in runs for pair in run.get("made_by", {}).items()}:
        kind, _, which = what.partition(" ")
        name, *details = which.split("/")
        if kind == "lexicon":
            assert lexicons.fingerprint(name) == fingerprint, what
        elif kind == "data" and name in SOURCES:
            assert Data(name, details[0], int(details[1])).fingerprint() == fingerprint, what
        else:
            continue
        checked.add(name)
    assert checked >= set(origins.ORIGINS)
