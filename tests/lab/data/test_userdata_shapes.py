"""Shapes of published data sets: pairs, titles, spills, marks for each class. The texts are model-written."""

import gzip
import json
import tracemalloc

import pytest

from dynattn_lite.lab.data import DataError
from dynattn_lite.lab.data.userdata import read_labelled
from dynattn_lite.lab.data.userdata import table as limits

TWO, THREE = ("negative", "positive"), ("negative", "neutral", "positive")
NLI, TAGS = ("entailment", "neutral", "contradiction"), ("toxic", "threat", "insult")


@pytest.fixture
def read(tmp_path):
    def read(content, classes=TWO, **options):
        (tmp_path / "data").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_labelled(tmp_path / "data", classes, **options)

    return read


@pytest.mark.parametrize("head", ["v1,v2,,,", "v1,v2,Unnamed: 2,Unnamed: 3,Unnamed: 4"])
@pytest.mark.parametrize("at", [0, 2])
def test_a_text_that_spills_into_unnamed_columns_is_whole(read, head, at):
    rows = ['ham,"Back soon, put the kettle on",,,', "spam,Win £90 by texting us,,,", "ham,See you at the pool,,,"]
    rows.insert(at, "ham,We paid 1,200 for it, and it broke on the way,")
    found = read("\n".join([head, *rows]).encode("cp1252"), ("ham", "spam"))
    assert found.texts.pop(at) == "We paid 1,200 for it, and it broke on the way"
    assert found.texts == ["Back soon, put the kettle on", "Win £90 by texting us", "See you at the pool"]
    assert sorted(found.labels) == [0, 0, 0, 1]
    assert any("spill" in note and f"line {at + 2}" in note for note in found.notes)


def test_an_at_sign_parts_texts_that_hold_commas(read):
    texts = ["Sales , after tax , grew .", "The café is in town .", "Orders fell , sadly .", "Costs rose again ."]
    labels = [2, 1, 0, 0]
    found = read("".join(f"{t}@{THREE[n]}\n" for t, n in zip(texts, labels, strict=True)).encode("cp1252"), THREE)
    assert (found.texts, found.labels) == (texts, labels)


def test_single_quotes_bound_a_cell_only_where_they_are_needed(read):
    found = read("0;'Slow; and cold'\n1;\"Mild\" was just right\n1;'A \"big\" room; quiet'\n0;It broke\n")
    assert found.texts == ["Slow; and cold", '"Mild" was just right', 'A "big" room; quiet', "It broke"]
    assert read("text,label\n'So good',1\nbad film,0\nfine film,1\n").texts[0] == "'So good'"


@pytest.mark.parametrize(
    ("separator", "written", "text"),
    [
        (",", '"good, fun"', "good, fun"),
        (",", r'"a \"fine\" film"', 'a "fine" film'),
        ("\t", '"two\nlines"', "two\nlines"),
        ("\t", '"Wow" is the word', '"Wow" is the word'),
    ],
)
def test_quotes_that_first_appear_late_in_a_file(read, separator, written, text):
    assert read(f"{'a plain film ' * 20}{separator}0\n" * 500 + f"{written}{separator}1\n").texts[500:] == [text]


@pytest.mark.parametrize("gold", ["airline_sentiment_gold", "gold", "checked_label"])
@pytest.mark.parametrize("classes", [THREE, None])
def test_the_label_column_that_is_filled_in_wins(read, gold, classes):
    rows = "negative,,lost my bag\npositive,negative,great another delay\nneutral,,when do we board\n"
    found = read(f"airline_sentiment,{gold},text\n{rows}positive,,kind crew\n", classes)
    assert (found.label_column, found.labels) == ("airline_sentiment", [0, 2, 1, 2])
    assert any(gold in note for note in found.notes)


MARKED = "comment_text,toxic,threat,insult\nthanks for the fix,0,0,0\nyou utter clown,1,0,1\nleave or else,1,1,0\n"


@pytest.mark.parametrize("classes", [TAGS, TAGS[:2], TAGS[::-1], ("LABEL_0", "LABEL_1", "LABEL_2")])
def test_a_mark_for_one_class_never_means_another(read, classes):
    with pytest.raises(DataError, match="looks multi-label"):
        read(MARKED, classes, label_column="toxic")


def test_one_column_of_marks_reads_as_yes_or_no(read):
    for classes in [("not toxic", "toxic"), ("LABEL_0", "LABEL_1"), None]:
        assert read(MARKED, classes, label_column="toxic").labels == [0, 1, 1]
    assert read(MARKED, ("not insult", "insult")).labels == [0, 1, 0]
    assert read(MARKED.replace("threat", "non_toxic"), ("not toxic", "toxic"), label_column=2).labels == [0, 1, 1]
    assert read("text,negative,positive\ngood film,0,1\nbad film,1,0\n").labels == [1, 0]


@pytest.mark.parametrize(
    ("head", "wanted"), [("", "2,3"), ("", [2, 3]), ("n,Title,Body\n", "title, body"), ("n,a,b\n", ["a", "b"])]
)
def test_a_title_and_a_body_are_joined(read, head, wanted):
    rows = '1,Dam opens,"It took years, they say."\n2,Cup final,The visitors won.\n1,,No title here.\n'
    found = read(head + rows, ("World", "Sports"), text_column=wanted, label_map={"1": 0, "2": 1})
    assert found.texts == ["Dam opens It took years, they say.", "Cup final The visitors won.", "No title here."]
    assert (found.labels, found.first_texts) == ([0, 1, 0], None)


def test_a_comma_in_a_column_name_joins_nothing(read):
    assert read('a,b,"a,b",label\nx,y,good,1\nx,y,bad,0\n', text_column="a,b").texts == ["good", "bad"]


PAIRS = [
    ("A man mends a net.", "Someone is working.", "entailment"),
    ("", "Half a pair.", "neutral"),
    ("A man mends a net.", "He is asleep.", "contradiction"),
]


@pytest.mark.parametrize(
    ("names", "wanted"),
    [
        (("premise", "hypothesis"), None),
        (("Sentence 1", "Sentence 2"), None),
        (("question1", "question2"), None),
        (("cause", "effect"), "cause,effect"),
        (("cause", "effect"), [1, 2]),
    ],
)
def test_pairs_are_kept_apart(read, names, wanted):
    head = (*names, "label")
    columns = dict(zip(head, zip(*PAIRS, strict=True), strict=True))
    for content in ("\n".join(map("\t".join, [head, *PAIRS])), json.dumps(columns)):
        found = read(content, NLI, pair_columns=wanted)
        assert found.first_texts == ["A man mends a net."] * 2
        assert (found.texts, found.labels, found.empty_texts) == (["Someone is working.", "He is asleep."], [0, 2], 1)
        assert any("as a pair" in note for note in found.notes) == (wanted is None)
        assert read(content, NLI, text_column=2).first_texts is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pair_columns": "a"}, "takes two"),
        ({"pair_columns": "a,b", "text_column": "a"}, "in place of --text-column"),
        ({"pair_columns": "a,a"}, "both name 'a'"),
        ({"pair_columns": "a,c"}, "no column 'c'; choose with --pair-columns"),
        ({"text_column": "a", "label_map": {"1": 1, "postive": 1}}, "'postive', which no row has; 'label' holds '1'"),
    ],
)
def test_flags_that_cannot_apply(read, options, message):
    with pytest.raises(DataError, match=message):
        read("a,b,label\ngood,fine,1\nbad,poor,0\n", **options)


@pytest.mark.parametrize(
    ("start", "row", "end"),
    [
        ("[", '{"text":"a","label":1},', "{}]"),
        ('\ufeff{"data":[', '["a",1],', "[]]}"),
        ("", '{"text":"a","label":1}\n', ""),
        ('{"text":{', '"0":"a",', '"1":"a"}}'),
    ],
)
def test_json_past_the_row_limit_is_refused_before_it_is_held(read, monkeypatch, start, row, end):
    size = 20_000_000
    packed = gzip.compress((start + row * (size // len(row)) + end).encode(), 1)
    monkeypatch.setattr(limits, "MAX_ROWS", 1000)
    monkeypatch.setattr(limits, "MAX_BYTES", size + 100)
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match="limit of 1,000 rows"):
            read(packed)
        assert tracemalloc.get_traced_memory()[1] < 1.5 * size  # reading reserves the limit, but never touches it
    finally:
        tracemalloc.stop()


def test_what_json_rows_hold_is_not_counted_as_rows(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 4)
    assert len(read(json.dumps([{"text": "a},{b", "label": 1, "spans": [{"at": 1}, {"at": 2}]}] * 4)).texts) == 4
