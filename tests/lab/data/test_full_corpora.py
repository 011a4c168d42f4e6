"""The hub's whole corpora: streamed to disk, and read from there."""

import hashlib
import json
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import datasets
import pytest

from dynattn_lite.lab import Attack, Data, Predict, Profile
from dynattn_lite.lab.attacks import stock
from dynattn_lite.lab.data import DataError
from dynattn_lite.lab.support.keys import digest
from dynattn_lite.lab.victims import store


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Stands in for the hub's Amazon reviews. The stream breaks at row `cut`."""
    hub = SimpleNamespace(rows=200, words=3, cut=None, streams=0)

    def stream(_name, split, streaming):
        hub.streams += streaming
        for i in range(hub.rows) if split == "train" else range(-30, 5):
            if i == hub.cut:
                raise ConnectionError("connection\nreset")
            yield {"title": f'"Café" {i}', "content": "w1 " * hub.words, "label": i % 2}

    monkeypatch.setenv("DYNATTN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(datasets, "load_dataset", stream)
    return hub


def test_a_full_corpus_keeps_its_key_its_order_and_its_fingerprint(hub):
    data = Data("amazon", "train", full=True)
    assert digest(data) == digest(Data("amazon", "train")) and data.is_local and not hub.streams
    keyed = sorted((digest(f'"café" {i}: w1 w1 w1'), i) for i in range(5, 200))
    expected = [(f'"Café" {i}: w1 w1 w1', i % 2) for key, i in keyed if int(key, 16) % 8]
    assert data.texts() == expected and data.count() == len(expected)
    assert data.texts(3) == expected[:3] and data.view()[5:9][-1] == expected[8]
    assert data.fingerprint() == hashlib.sha256(json.dumps([expected]).encode()).hexdigest()[:12]
    assert data.part("test").count() == 35


def test_a_broken_stream_leaves_nothing_that_counts(hub):
    hub.cut = 100
    with pytest.raises(DataError, match=r"\Acannot stream fancyzhx/amazon_polarity .*connection reset.*\Z"):
        Data("amazon", full=True).fingerprint()
    hub.cut, hub.streams = None, 0
    with ThreadPoolExecutor(3) as pool:
        counts = pool.map(lambda split: Data("amazon", split, full=True).count(), ["train", "validation", "test"])
        assert sum(counts) == 230
    assert hub.streams == 2


def test_neither_streaming_nor_reading_holds_the_texts(hub):
    hub.rows, hub.words = 3000, 300
    data = Data("amazon", "train", full=True)
    tracemalloc.start()
    try:
        assert sum(1 for _ in data.view()) == data.count() > 2500
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < hub.rows * hub.words * len("w1 ") / 5


def test_one_call_refuses_a_corpus_both_whole_and_sampled(victim, lab):
    plan = {full: Predict(victim, Data("amazon", full=full), n=2) for full in (False, True)}
    with pytest.raises(DataError, match="both a full corpus and the book's sample"):
        lab.run(plan)


def test_the_paper_profile_streams_and_checks_its_stock_resources_before_training(hub, small_bert, lab, monkeypatch):
    monkeypatch.setattr(stock, "find_spec", lambda module: module != "tensorflow")
    monkeypatch.setattr(store, "train", lambda *_: pytest.fail("it went on to train"))
    paper = Profile.named("paper")
    with pytest.raises(ModuleNotFoundError, match=r"\[stock\] extra"):
        lab.run(Attack(paper.victim("amazon", model=small_bert), paper.data("amazon"), paper.recipe("textfooler"), n=2))
    assert paper.data("amazon").count() == 35
