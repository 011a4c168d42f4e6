"""Rebuild the embedded sample and lexicons from conda-forge's nltk_data 2022.05.27.

micromamba create -y -p nltk -c conda-forge --no-deps nltk_data
python data/rebuild.py nltk/lib/nltk_data
"""

from __future__ import annotations

import gzip
import json
import pickle
import random
import re
import shutil
import sys
from pathlib import Path
from typing import Any

import nltk
from nltk.corpus import wordnet

HERE = Path(__file__).resolve().parent
TRAIN, TEST = 800, 250  # sentences of each label


def write(path: Path, *rows: Any) -> None:
    lines = "".join(json.dumps(row, sort_keys=True, separators=(",", ":")) + "\n" for row in rows)
    path.write_bytes(gzip.compress(lines.encode(), mtime=0))


def sample(root: Path) -> list[str]:
    rng = random.Random(0)
    train, test = [], []
    for label, suffix in enumerate(("neg", "pos")):
        lines = (root / f"corpora/sentence_polarity/rt-polarity.{suffix}").read_text(encoding="utf-8").splitlines()
        texts = sorted({" ".join(line.split()) for line in lines if line.isascii() and 10 <= len(line.split()) <= 30})
        rows = [{"text": text, "label": label} for text in rng.sample(texts, TRAIN + TEST)]
        train += rows[:TRAIN]
        test += rows[TRAIN:]
    write(HERE / "sample/sentence_polarity_train.jsonl.gz", *train)
    write(HERE / "sample/sentence_polarity_test.jsonl.gz", *test)
    return [str(row["text"]) for row in test]


def synonyms(root: Path) -> None:
    """For each part of speech: every lemma's one-word synonyms, and how inflected forms lead to lemmas."""
    table = {}
    for pos in "nvar":
        lemmas = {}
        for lemma in wordnet.all_lemma_names(pos):
            offsets = wordnet._lemma_pos_offset_map[lemma][pos]
            names = {name for at in offsets for name in wordnet.synset_from_pos_and_offset(pos, at).lemma_names()}
            single = sorted(name for name in names if "_" not in name)
            if single:
                lemmas[lemma] = single
        endings = wordnet.MORPHOLOGICAL_SUBSTITUTIONS[pos]
        table[pos] = {"lemmas": lemmas, "irregular": wordnet._exception_map[pos], "endings": endings}
    write(HERE / "lexicons/wordnet.json.gz", table)
    shutil.copy(root / "corpora/wordnet/LICENSE", HERE / "lexicons/LICENSE-WordNet")


def tagger(root: Path) -> None:
    with (root / "taggers/averaged_perceptron_tagger/averaged_perceptron_tagger.pickle").open("rb") as stream:
        weights, certain, tags = pickle.load(stream)  # this old release has no other format
    universal = dict(line.split() for line in (root / "taggers/universal_tagset/en-ptb.map").read_text().splitlines())
    table = {"weights": weights, "certain": certain, "tags": sorted(tags), "universal": universal}
    write(HERE / "lexicons/tagger.json.gz", table)


def nltk_answers(texts: list[str]) -> None:
    """What NLTK's own reader says of the test sentences' words, for the tests to compare with."""
    words = {word for text in texts for word in re.findall(r"\w[\w'*@-]*\w|\w", text)}
    answers = {word: [synset.lemma_names() for synset in wordnet.synsets(word)] for word in words}
    write(HERE.parent / "tests/lab/nltk_wordnet_answers.json.gz", answers)


if __name__ == "__main__":
    source = Path(sys.argv[1]).resolve()
    nltk.data.path.insert(0, str(source))
    nltk_answers(sample(source))
    synonyms(source)
    tagger(source)
    shutil.copy(source / "corpora/stopwords/english", HERE / "lexicons/stopwords.txt")
