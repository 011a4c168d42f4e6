import gzip
import json
import random
from itertools import combinations
from pathlib import Path

import datasets
import pytest

from dynattn_lite.lab import Data
from dynattn_lite.lab.data import DataError, lexicons, splits
from dynattn_lite.lab.support.keys import digest

N = 80
# The columns of each public source, with rows written for this test, and what row 3 must become.
HUB = {
    "amazon": (
        ("fancyzhx/amazon_polarity",),
        lambda i: {"label": i % 2, "title": f"Kettle {i}", "content": "It  boils."},
        ("Kettle 3: It boils.", 1),
    ),
    "twitter": (
        ("tdavidson/hate_speech_offensive",),
        lambda i: {
            "count": 3,
            "hate_speech_count": 0,
            "offensive_language_count": 0,
            "neither_count": 3,
            "class": (i + 2) % 3,
            "tweet": f"@ann tea &amp; cake {i} http://t.example/x",
        },
        ("@user tea & cake 3 http", 0),
    ),
    "enron": (
        ("SetFit/enron_spam",),
        lambda i: {
            "message_id": i,
            "text": f"offer {i}\nbuy now",
            "label": i % 2,
            "label_text": "spam",
            "subject": f"offer {i}",
            "message": "buy now",
        },
        ("offer 3 buy now", 1),
    ),
    "yelp": (
        ("fancyzhx/yelp_polarity",),
        lambda i: {"text": f'Table {i}\\nwas \\"fine\\"', "label": 1},
        ('Table 3 was "fine"', 1),
    ),
    "ted": (
        ("sentence-transformers/parallel-sentences-talks", "en-de"),
        lambda i: {"english": f"Talk {i}.", "non_english": f"Vortrag {i}."},
        ("Talk 3.", None),
    ),
    "headlines": (
        ("sentence-transformers/sentence-compression",),
        lambda i: {"text": f"Town {i} built a bridge today.", "simplified": "Town builds bridge"},
        ("Town 3 built a bridge today.", None),
    ),
    "wikitext": (
        ("Salesforce/wikitext", "wikitext-2-v1"),
        lambda i: {"text": f" A well @-@ known river runs for {i} miles to the sea . \n" if i else " = River = \n"},
        ("A well-known river runs for 3 miles to the sea .", None),
    ),
}


@pytest.fixture(autouse=True)
def no_hub(monkeypatch, tmp_path):
    monkeypatch.setenv("DYNATTN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)


def all_splits(name, **options):
    return [Data(name, split, **options).texts() for split in splits.SPLITS]


def reviews(numbers, words=3):
    return [{"text": f"review {i}" + " word" * (words - 2), "label": i % 2} for i in numbers]


@pytest.mark.parametrize("name", HUB)
def test_public_sources(name, tmp_path, monkeypatch):
    source, row, expected = HUB[name]
    real_loader, asked = datasets.load_dataset, []

    def from_local_files(*path, split, streaming):
        asked.append(path)
        file = str(tmp_path / f"{split}.parquet")
        start = N if split == "test" and name in ("amazon", "enron") else 0
        datasets.Dataset.from_list([row(start + i) for i in range(N)]).to_parquet(file)
        return real_loader(
            "parquet", data_files={split: file}, split=split, cache_dir=str(tmp_path), streaming=streaming
        )

    monkeypatch.setattr(datasets, "load_dataset", from_local_files)
    train, validation, test = all_splits(name, full=True)
    assert set(asked) == {source}
    assert expected in train + validation + test
    assert len(set(train + validation + test)) == N * len(asked) - (name == "wikitext")
    assert validation
    assert test
    assert bool(train) == (name in ("amazon", "twitter", "enron", "wikitext"))


def test_splits_never_overlap_and_ignore_the_order_of_rows(put):
    rows = [*reviews(range(200)), {"text": "REVIEW  250 word", "label": 0}]
    put("amazon_train.jsonl.gz", rows + rows[:20])
    put("amazon_test.jsonl.gz", reviews(range(190, 260)))
    before = all_splits("amazon")
    assert sum(map(len, before)) == 260
    assert len(before[2]) == 70
    assert not any(set(one) & set(other) for one, other in combinations(before, 2))
    put("amazon_train.jsonl.gz", random.Random(0).sample(rows, len(rows)))
    assert all_splits("amazon") == before


def test_long_reviews_are_left_out_and_long_mails_are_cut(put):
    for name in ("amazon", "enron"):
        put(f"{name}_train.jsonl.gz", [])
        put(f"{name}_test.jsonl.gz", reviews([0], words=5) + reviews([1], words=9))
    assert Data("amazon", max_words=5).texts() == [("review 0 word word word", 0)]
    assert sorted(Data("enron", max_words=5).texts()) == [(f"review {i} word word word", i) for i in (0, 1)]


def test_a_file_saved_on_windows_reads_the_same(put):
    rows = [{"text": f"café {i}\u2028ok", "label": i % 2} for i in range(30)]
    put("yelp_test.jsonl.gz", rows)
    expected = Data("yelp").texts()
    lines = "\r\n\r\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    put("yelp_test.jsonl.gz", gzip.compress(lines.encode("utf-8-sig")))
    assert Data("yelp").texts() == expected != []


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"plain text", "not a whole gzip"),
        (gzip.compress(json.dumps(reviews([0])[0]).encode())[:-9], "not a whole gzip"),
        (gzip.compress(b'{"text": "a", "label": 0}\n{oops'), "line 2 is not JSON"),
        ([{"review": "a", "label": 0}], 'line 1 has no string under "text"'),
        ([{"text": "a", "label": 5}], "from 0 to 1, not 5"),
        ([{"text": "a"}], "not None"),
    ],
)
def test_a_bad_file_is_named(put, content, cause):
    put("yelp_test.jsonl.gz", content)
    with pytest.raises(DataError, match=cause):
        Data("yelp").texts()


def test_a_missing_corpus_names_both_ways(put, monkeypatch, tmp_path):
    with pytest.raises(DataError, match=r"fancyzhx/amazon_polarity.*amazon_train\.jsonl\.gz.*DYNATTN_DATA_DIR"):
        Data("amazon", full=True).texts()
    put("amazon_test.jsonl.gz", reviews(range(9)))
    with pytest.raises(DataError, match=r"amazon_test\.jsonl\.gz alone"):
        Data("amazon").texts()
    monkeypatch.setenv("DYNATTN_DATA_DIR", str(tmp_path / "nowhere"))
    with pytest.raises(FileNotFoundError, match="not a folder"):
        Data("amazon").texts()


def test_bad_requests():
    with pytest.raises(ValueError, match="Did you mean 'amazon'"):
        Data("amazn")
    with pytest.raises(TypeError, match="True or False"):
        Data("amazon", full="false")
    with pytest.raises(DataError, match=r"501 texts.*has 500"):
        Data("sample").texts(501)


def test_the_embedded_wordnet_answers_as_nltk_does():
    answers = json.loads(
        gzip.decompress((Path(__file__).parents[1] / "stored/nltk_wordnet_answers.json.gz").read_bytes())
    )
    assert len(answers) > 2000
    for word, synsets in answers.items():
        assert lexicons.wordnet_synonyms(word) == {name for synset in synsets for name in synset if "_" not in name}


def test_a_replaced_corpus_is_read_anew(put):
    for text in ("one", "two"):
        put("amazon_train.jsonl.gz", [])
        put("amazon_test.jsonl.gz", [{"text": text, "label": 0}])
        assert Data("amazon").texts() == [(text, 0)]
        assert Data("amazon").fingerprint() == digest([(text, 0)])
