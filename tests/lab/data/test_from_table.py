"""A DataFrame or a data set, judged against the same rows in a file. The texts are model-written."""

import pickle

import datasets
import numpy as np
import pandas as pd
import pytest

from dynattn_lite.lab.data import Data, DataError, as_data, reading
from dynattn_lite.lab.data.userdata import read_labelled
from dynattn_lite.lab.support.keys import digest

CLASSES = ("negative", "positive")
TEXTS = ["A fine, warm film", "Dull and far too long", "NA", "Two lines,\nand a laugh"]
FRAME = pd.DataFrame({"text": TEXTS, "label": [1, 0, 0, 1]})
GAPS = pd.DataFrame({"text": [*TEXTS, None, "No label here"], "label": [1, 0, 0, 1, 1, None]})
FLIPPED = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["positive", "negative"]))
DATASET = datasets.Dataset.from_dict({"text": [*TEXTS, "No label here"], "label": [0, 1, 1, 0, -1]}, FLIPPED)
TABLES = {
    "plain": FRAME,
    "repeated index": FRAME.set_axis([7, 7, 0, 1]),
    "two indexes": FRAME.set_axis(pd.MultiIndex.from_product([["a", "b"], [1, 0]])),
    "texts as the index": FRAME.set_index("text"),
    "index named as a column": FRAME.set_index("label", drop=False),
    "other names": FRAME.set_axis([" Review Text", "SENTIMENT"], axis=1),
    "numbered columns": FRAME.set_axis([0, 1], axis=1),
    "two header rows": FRAME.set_axis(pd.MultiIndex.from_tuples([("raw", "text"), ("label", "")]), axis=1),
    "categories": FRAME.assign(label=pd.Categorical.from_codes(1 - FRAME.label, CLASSES[::-1])),
    "booleans": FRAME.astype({"label": bool}),
    "arrays and dates": FRAME.assign(vector=list(np.eye(4)), seen=pd.to_datetime(["2024-05-01", None] * 2)),
    "NaN": GAPS,
    "NA": GAPS.convert_dtypes(),
    "class names": DATASET,
    "formatted": DATASET.shuffle(seed=0).with_format("pandas"),
    "stream": DATASET.to_iterable_dataset(),
    "splits": datasets.DatasetDict(train=DATASET.select([0]), test=DATASET),
}


@pytest.mark.parametrize("form", TABLES)
def test_a_table_has_the_texts_and_the_key_of_its_file(tmp_path, form):
    FRAME.to_csv(tmp_path / "a.csv", index=False)
    data = Data.from_table(TABLES[form], CLASSES)
    assert sorted(data.texts()) == sorted(zip(TEXTS, FRAME.label, strict=True))
    assert digest(data) == digest(Data.from_file(tmp_path / "a.csv", CLASSES))


def test_missing_values_are_counted():
    found = read_labelled(GAPS.convert_dtypes(), CLASSES)
    assert (found.texts, found.empty_texts, found.empty_labels) == (TEXTS, 1, 1)


def test_a_table_is_copied_and_travels_to_a_worker():
    frame = FRAME.copy()
    before = as_data(frame)
    frame.loc[0, "text"] = "Another film"
    assert digest(as_data(frame)) != digest(before)
    reading.read.cache_clear()
    reading.splits_of.cache_clear()
    assert {text for text, _ in pickle.loads(pickle.dumps(before)).texts()} == set(TEXTS)


def test_class_names_are_matched_to_each_model():
    data = Data.from_table(DATASET)
    assert data.classes == ("positive", "negative")
    assert dict(data.read_by(CLASSES).texts())[TEXTS[0]] == 1


def test_only_the_table_that_a_model_was_trained_on_is_cut_to_its_test_split():
    data, other = Data.from_table(FRAME), Data.from_table(FRAME[:2])
    assert data.read_by(CLASSES, trained_on=data).split == "test"
    assert other.read_by(CLASSES, trained_on=data).split == "all"


def test_errors_name_the_argument_and_never_print_the_table():
    with pytest.raises(DataError, match=r"^the table: it has no column 'words'; choose with text_column"):
        Data.from_table(FRAME, text_column="words")
    with pytest.raises(TypeError, match="not list"):
        Data.from_table(TEXTS)
