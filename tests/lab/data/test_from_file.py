"""A user's file, wherever a corpus goes."""

import json
import re
import shutil

import pandas as pd
import pytest
import transformers

from dynattn_lite import KnownWords
from dynattn_lite.lab import Attack, Data, Lab, Predict, Profile, Victim, compare, metrics
from dynattn_lite.lab.data import DataError
from dynattn_lite.lab.support.keys import digest
from dynattn_lite.lab.variants import HideRare
from dynattn_lite.lab.victims.store import weights

ROWS = Data("sample", max_words=16).texts(120)


def save(path, rows=ROWS, names=("negative", "positive")):
    pd.DataFrame([(text, names[label]) for text, label in rows], columns=["text", "label"]).to_csv(path, index=False)
    return path


def test_it_holds_each_distinct_row_and_its_splits_part_them(tmp_path):
    data = Data.from_file(save(tmp_path / "a.csv", [*ROWS, *ROWS[:7]]))
    assert (sorted(data.texts()), data.classes) == (sorted(ROWS), ("negative", "positive"))
    assert data.texts() == [each for split in ("test", "train", "validation") for each in data.part(split).texts()]
    assert "repeat another's text: 7." in data.notes[-1]


def test_neither_the_name_the_order_nor_a_limit_on_words_moves_a_text(tmp_path):
    one, other = Data.from_file(save(tmp_path / "a.csv")), Data.from_file(save(tmp_path / "b.txt", ROWS[::-1]))
    assert digest(one) == digest(other) and one.texts() == other.texts()
    cut = Data.from_file(tmp_path / "a.csv", max_words=8).part("test")
    assert [text.split() for text, _ in cut.texts()] == [text.split()[:8] for text, _ in one.part("test").texts()]


def test_labels_are_matched_to_each_victims_own_classes(tmp_path, victim, lab):
    data, flipped = Data.from_file(save(tmp_path / "a.csv")), shutil.copytree(weights(victim), tmp_path / "flipped")
    transformers.AutoConfig.from_pretrained(flipped, id2label={0: "POSITIVE", 1: "NEGATIVE"}).save_pretrained(flipped)
    usual = metrics.accuracy(lab.run(Predict(victim, Data("sample", max_words=16), n=120))).value
    found = [metrics.accuracy(lab.run(Predict(each, data, n=120))).value for each in (victim, Victim(flipped))]
    assert usual != 0.5 and found == pytest.approx([usual, 1 - usual])
    with pytest.raises(DataError, match=r"cannot match 'cat', 'dog'.* label_map"):
        Predict(victim, Data.from_file(save(tmp_path / "pets.csv", names=("cat", "dog"))), n=1)


def test_a_victim_is_never_tested_on_what_it_was_trained_on(tmp_path, small_bert):
    data = Data.from_file(save(tmp_path / "a.csv"))
    victim, lab = Victim(small_bert, data, epochs=1), Lab(tmp_path / "out", jobs=2)
    copy = Data.from_file(shutil.copy(tmp_path / "a.csv", tmp_path / "copy.csv"))
    records = lab.run(Predict(victim, copy, HideRare(1), n=data.part("test").count()))
    lab.close()
    assert list(records.text) == [each.id for each in data.part("test").texts()]
    assert Attack(victim, Data.from_file(save(tmp_path / "other.csv", ROWS[:50])), "pwws", n=1).data.count() == 50


def test_an_edited_file_is_another_corpus(tmp_path):
    before = Data.from_file(save(tmp_path / "a.csv"))
    after = Data.from_file(save(tmp_path / "a.csv", ROWS[1:]))
    assert digest(before) != digest(after) and after.count() == len(ROWS) - 1
    with pytest.raises(DataError, match="has changed since it was read"):
        before.read_by(("positive", "negative"))


def test_a_chapter_refuses_a_file_that_it_cannot_split(tmp_path):
    with pytest.raises(DataError, match="12 distinct texts, too few"):
        Profile.named("book").with_file(str(save(tmp_path / "a.csv", ROWS[:12])))


@pytest.mark.parametrize(
    ("models", "place_of_positive"), [(("NEGATIVE", "POSITIVE"), 1), (("pos", "neg"), 0), (("LABEL_0", "LABEL_1"), 0)]
)
def test_the_classes_that_were_given_say_what_numbers_mean(tmp_path, models, place_of_positive):
    data = Data.from_file(save(tmp_path / "a.csv", names=(1, 0)), classes=["positive", "negative"])
    positive = {text for text, label in data.read_by(models).texts() if label == place_of_positive}
    assert positive == {text for text, label in ROWS if label}


def test_a_model_that_was_trained_on_a_file_meets_only_corpora_with_its_classes(tmp_path, small_bert):
    def on_sample(*names):
        return Predict(Victim(small_bert, Data.from_file(save(tmp_path / "a.csv", names=names))), Data("sample"), n=1)

    assert on_sample("Neg", "Pos").data == on_sample(0, 1).data == Data("sample")
    with pytest.raises(DataError, match="has the classes good, poor, and sample needs negative, positive"):
        on_sample("poor", "good")


def test_another_part_of_the_training_file_is_tested_whole(tmp_path, small_bert):
    rows = [{"text": text, "label": label} for text, label in ROWS]
    (path := tmp_path / "parts.json").write_text(json.dumps({"train": rows[:70], "test": rows[70:]}))
    train, test = (Data.from_file(path, part=part) for part in ("train", "test"))
    assert Victim(small_bert, train).reading(test).count() == 50


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize("columns", [["text", "label"], ["label", "text"]])
@pytest.mark.parametrize("start", ["@united ", "hey @united ", "~so ", "from me@home "])
def test_a_mention_in_every_text_is_no_separator(tmp_path, separator, columns, start):
    rows = [(start + re.sub("[^a-z ]", "", text).strip(), ("negative", "positive")[label]) for text, label in ROWS]
    frame = pd.DataFrame(rows, columns=["text", "label"])
    frame[columns].to_csv(tmp_path / "a.csv", sep=separator, index=False, header=False)
    assert {text for text, _ in Data.from_file(tmp_path / "a.csv").texts()} == set(frame.text)


def test_a_comparison_reports_the_guesses_and_keeps_private_words_out_of_records(tmp_path, victim, capsys):
    data = Data.from_file(save(tmp_path / "guessed.csv", [*ROWS, ROWS[0]], names=(0, 1)))
    defences = {"mine": KnownWords(["smithson", "the", "film"])}
    table = compare(Lab(tmp_path / "out"), victim, data, defences, n=3, measures="clean")
    assert re.search("Labels were read '0' as .*repeat another's text: 1", capsys.readouterr().err, re.DOTALL)
    (stored,) = tmp_path.glob("out/records/*/*.jsonl")
    assert "KnownWords" in stored.read_text() and "smithson" not in stored.read_text()
    with pytest.raises(ValueError, match="same labels"):
        pd.concat([table, table]).one("ACC")
