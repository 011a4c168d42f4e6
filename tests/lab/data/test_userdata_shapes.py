"""Shapes of published data sets: pairs, titles, spills, marks for each class. The texts are model-written."""

import json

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
def test_a_text_that_spills_into_unnamed_columns_is_never_cut(read, head, at):
    rows = ['ham,"Back soon, put the kettle on",,,', "spam,Win £90 by texting us,,,", "ham,See you at the pool,,,"]
    rows.insert(at, "ham,We paid for it, and it broke,")
    content = "\n".join([head, *rows]).encode("cp1252")
    with pytest.raises(DataError, match=f"line {at + 2} .* --text-column 2,3,4,5"):
        read(content, ("ham", "spam"), header=True)
    found = read(content, ("ham", "spam"), header=True, text_column="2,3,4,5")
    assert found.texts.pop(at) == "We paid for it and it broke"
    assert found.texts == ["Back soon, put the kettle on", "Win £90 by texting us", "See you at the pool"]


def test_an_at_sign_parts_texts_that_hold_commas(read):
    texts = ["Sales , after tax , grew .", "The café is in town .", "Orders fell , sadly .", "Costs rose again ."]
    labels = [2, 1, 0, 0]
    content = "".join(f"{t}@{THREE[n]}\n" for t, n in zip(texts, labels, strict=True)).encode("cp1252")
    with pytest.raises(DataError, match="--delimiter"):
        read(content, THREE)
    found = read(content, THREE, delimiter="@")
    assert (found.texts, found.labels) == (texts, labels)


def test_single_quotes_bound_a_cell_only_where_they_are_needed(read):
    found = read(
        "0;'Slow; and cold'\n1;\"Mild\" was just right\n1;'A \"big\" room; quiet'\n0;It broke\n", quote="single"
    )
    assert found.texts == ["Slow; and cold", '"Mild" was just right', 'A "big" room; quiet', "It broke"]
    unsure = "text,label\n'So good',1\nbad film,0\nfine film,1\n"
    with pytest.raises(DataError, match="--quote"):
        read(unsure)
    assert [read(unsure, quote=quote).texts[0] for quote in ("double", "single")] == ["'So good'", "So good"]


@pytest.mark.parametrize(
    ("separator", "written", "text"),
    [
        (",", '"good, fun"', "good, fun"),
        ("\t", '"two\nlines"', "two\nlines"),
        ("\t", '"Wow" is the word', '"Wow" is the word'),
    ],
)
def test_quotes_that_first_appear_late_in_a_file(read, separator, written, text):
    assert read(f"{'a plain film ' * 20}{separator}0\n" * 500 + f"{written}{separator}1\n").texts[500:] == [text]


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
    assert read(
        "text,negative,positive\ngood film,0,1\nbad film,1,0\n", label_column=3, label_map={"0": 0, "1": 1}
    ).labels == [1, 0]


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
        assert any("Pairs of texts" in note for note in found.notes)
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


def test_what_json_rows_hold_is_not_counted_as_rows(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 4)
    assert len(read(json.dumps([{"text": "a},{b", "label": 1, "spans": [{"at": 1}, {"at": 2}]}] * 4)).texts) == 4


def test_a_label_that_prodigy_did_not_accept_is_no_label(read):
    rows = [
        ("a fine film", "positive", "accept"),
        ("great songs", "negative", "reject"),
        ("hm ok", "positive", "ignore"),
    ]
    content = "\n".join(json.dumps({"text": text, "label": label, "answer": answer}) for text, label, answer in rows)
    found = read(content)
    assert (found.texts, found.labels, found.empty_labels) == (["a fine film"], [1], 2)
    assert "'answer'" in found.notes[0]
    assert read(content, label_column="answer", label_map={"accept": 1, "reject": 0, "ignore": "skip"}).labels == [1, 0]


def test_label_studios_full_export_is_refused_and_its_short_one_read(read):
    tasks = [{"id": i, "annotations": [{"result": []}], "data": {"text": "a film"}, "cancelled": i} for i in (0, 1)]
    with pytest.raises(DataError, match="JSON-MIN"):
        read(json.dumps(tasks))
    short = [{"text": f"film {i}", "id": i, "sentiment": TWO[i], "annotator": 1, "lead_time": 2.5} for i in (1, 0)]
    assert read(json.dumps(short)).labels == [1, 0]


@pytest.mark.parametrize("classes", [TWO, None])
def test_a_fasttext_line_with_two_labels_is_named(read, classes):
    with pytest.raises(DataError, match="line 2 has several labels"):
        read("__label__pos good fun\n__label__pos __label__neg so so\n__label__neg so bad\n", classes)


def test_a_folder_for_each_class(tmp_path):
    files = {"neg/1.txt": "a dull film\r\n", "pos/0.txt": "a café film", "pos/.DS_Store": "x", "README": "About this"}
    for name, text in files.items():
        (tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "set" / name).write_text(text, encoding="utf-8")
    found = read_labelled(tmp_path / "set", TWO)
    assert (found.texts, found.labels) == (["a dull film", "a café film"], [0, 1])
    with pytest.raises(DataError, match="set/neg is no text file"):
        read_labelled(tmp_path, TWO)
    with pytest.raises(DataError, match="no subfolder of texts"):
        read_labelled(tmp_path / "set" / "neg", TWO)
