import gzip
import json
import os
from collections import Counter

import pytest
import torch
import transformers

from dynattn_lite.lab import Data, Lab, Victim
from dynattn_lite.lab.analysis.results import VALUES, Results
from dynattn_lite.lab.runner import packs, records
from dynattn_lite.lab.support import paths


@pytest.fixture(autouse=True, scope="session")
def own_folders(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DYNATTN_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("MPLBACKEND", "agg")
        patch.delenv("DYNATTN_DATA_DIR", raising=False)
        yield


@pytest.fixture(scope="session")
def sample():
    return Data("sample", max_words=16)


@pytest.fixture(scope="session")
def small_bert(tmp_path_factory):
    """A random two-layer BERT whose vocabulary is the sample's commonest words, and single letters."""
    folder = tmp_path_factory.mktemp("base") / "small-bert"
    folder.mkdir()
    words = Counter(word for text, _ in Data("sample", "train").texts() for word in text.split() if word.isalpha())
    letters = list("abcdefghijklmnopqrstuvwxyz.,'-")
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{each}" for each in letters)]
    vocabulary += [word for word, _ in words.most_common(3000) if len(word) > 1]
    (folder / "vocab.txt").write_text("\n".join(vocabulary))
    transformers.BertTokenizerFast(str(folder / "vocab.txt")).save_pretrained(folder)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=len(vocabulary), max_position_embeddings=128, initializer_range=0.1, **sizes
    )
    transformers.BertModel(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def victim(small_bert):
    return Victim(small_bert, Data("sample"), epochs=3, learning_rate=3e-3)


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path / "out", precision="float32")


@pytest.fixture
def put(tmp_path, monkeypatch):
    """Writes a gzipped file of JSON rows into DYNATTN_DATA_DIR."""
    folder = tmp_path / "data"
    folder.mkdir()
    monkeypatch.setenv("DYNATTN_DATA_DIR", str(folder))

    def put(name, rows):
        content = rows if isinstance(rows, bytes) else gzip.compress("\n".join(map(json.dumps, rows)).encode())
        (folder / name).write_bytes(content)
        os.utime(folder / name, ns=(1, 1))  # as an unpacked archive might leave it: only the content tells of a change

    return put


@pytest.fixture
def tidy():
    """Makes `compare`'s table from {(victim, attack, defence, measure): estimate}."""

    def tidy(cells):
        rows = [
            (v, "amazon", a, a and "believes", d, m, x.value, x.low, x.high, x.n, x)
            for (v, a, d, m), x in cells.items()
        ]
        return Results(rows, columns=["victim", "data", "attack", "attacker", "defence", "measure", *VALUES])

    return tidy


@pytest.fixture(scope="session")
def published():
    """The lines of each published file of records, under its name."""
    folder = paths.bundled("data", "results")
    files = (file for victim in packs.victims(folder) for file in packs.read(folder, victim).items())
    return {name: records.parse(content, name) for name, content in files}
