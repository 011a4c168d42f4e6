"""Files as people save them, each judged against the clean file. The texts are model-written."""

import csv
import gzip
import io
import json
import pickle
import subprocess
import sys
import zipfile
from datetime import datetime

import datasets
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dynattn_lite.lab.data import DataError
from dynattn_lite.lab.data.userdata import read_labelled
from dynattn_lite.lab.data.userdata import table as limits

CLASSES = ("NEGATIVE", "POSITIVE")
ROWS = [
    ("A fine, warm film", 1),
    ("Dull; far too long", 0),
    ('"Wow", she said', 1),
    ("Café crème – it’s naïve", 1),
    ("NA", 0),
    ("007", 1),
    ("null", 0),
    ("Two lines,\n\nand a gap", 0),
]
HEAD = ("text", "label")
FRAME = pd.DataFrame(ROWS, columns=HEAD)
RECORDS = FRAME.to_dict("records")


def delimited(rows=(HEAD, *ROWS), **options):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n", **options}).writerows(rows)
    return out.getvalue()


def workbook(**sheets):
    book, out = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(out)
    return out.getvalue()


def edited(data, old, new):
    out = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as before, zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as after:
        assert any(old in before.read(name) for name in before.namelist())
        for name in before.namelist():
            after.writestr(name, before.read(name).replace(old, new))
    return out.getvalue()


def pairs(found):
    return list(zip(found.texts, found.labels, strict=True))


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("userdata")

    def read(content, classes=CLASSES, name="data.csv", **options):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_labelled(folder / name, classes, **options)

    return read


CLEAN = delimited()
RUSSIAN = delimited([HEAD, ("очень хороший фильм", 1)]).encode("cp1251")
SAME = {
    "clean": CLEAN,
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")},
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "cr-cr-lf": delimited(lineterminator="\r\r\n"),
    "gzip": gzip.compress(CLEAN.encode()),
    **{f"parted by {each!r}": delimited(delimiter=each) for each in "\t;|"},
    **{f"no header, {each!r}": delimited(ROWS, delimiter=each) for each in ",\t;|"},
    "all quoted": delimited(quoting=csv.QUOTE_ALL),
    "quoted tsv": delimited(delimiter="\t", quoting=csv.QUOTE_NONNUMERIC),
    "sep line, rare": "sep=#\n" + delimited(delimiter="#"),
    "sep line": "sep=;\r\n" + delimited(delimiter=";"),
    "decimal commas": delimited([(text, f"{label},0") for text, label in ROWS], delimiter=";"),
    "exponents": delimited([(text, f"{label:e}") for text, label in ROWS]),
    "blank rows": delimited([(), HEAD, ("", ""), *ROWS[:3], (), (" ",), *ROWS[3:], ("", "")]),
    "title": "Film reviews, May\nRows:,8\n\n" + CLEAN,
    "title, no header": "Film reviews\n" + delimited(ROWS),
    "spaced names": delimited([(" Review Text ", "SENTIMENT "), *ROWS]),
    "label first": delimited([row[::-1] for row in ROWS]),
    "trailing commas": delimited([HEAD, *((*row, "") for row in ROWS)]),
    "joined files": delimited([HEAD, *ROWS[:4], ("\ufefftext", "label"), *ROWS[4:]]),
    "pandas index": FRAME.to_csv(),
    "other columns": FRAME.assign(id=range(8), user="ann", date="2024-05-01", predicted_label=0).to_csv(index=False),
    "label and its name": FRAME.assign(label_text=[CLASSES[label] for _, label in ROWS]).to_csv(),
    **{f"json {each}": FRAME.to_json(orient=each) for each in ("records", "columns", "index", "split", "table")},
    "json values": FRAME.to_json(orient="values"),
    "json lists": json.dumps(FRAME.to_dict("list")),
    "json nested": json.dumps({"version": 1, "labels": CLASSES, "data": RECORDS}, indent=2),
    "json inner": json.dumps([{"data": {"text": text}, "label": [label]} for text, label in ROWS]),
    "json lines": "\r\n\r\n".join(map(json.dumps, RECORDS)).encode("utf-16"),
    "parquet": FRAME.assign(tags=[["a", "b"]] * 8).to_parquet(),
    "parquet floats": gzip.compress(FRAME.astype({"label": float, "text": "category"}).to_parquet()),
    "xlsx": workbook(data=[HEAD, *ROWS]),
    "xlsx, no header": workbook(data=ROWS),
    "xlsx, offset": workbook(data=[("Reviews",), (), *((None, *row) for row in (HEAD, *ROWS))]),
    "xlsx, spare sheets": workbook(about=[("By Ann",)], data=[HEAD, *ROWS], empty=[]),
    "xlsx, wrong size": edited(workbook(data=[HEAD, *ROWS]), b'ref="A1:B9"', b'ref="A1:A1"'),
    "xlsx, crlf": workbook(data=[(text.replace("\n", "_x000D_\n"), label) for text, label in (HEAD, *ROWS)]),
}


@pytest.mark.parametrize("form", SAME)
def test_every_form_reads_as_the_clean_file(read, form):
    for name, classes in [("data.csv", CLASSES), ("data.json", None)]:
        found = read(SAME[form], classes, name=name)
        assert pairs(found) == ROWS
        assert (found.empty_texts, found.empty_labels) == (0, 0)


NAMES = [CLASSES[label] for _, label in ROWS]
UNSURE = {
    "pandas index, no header": (FRAME.to_csv(header=False), {"label_column": 3}),
    "two label names": (FRAME.set_axis(["text", "class"], axis=1).assign(gold=1).to_csv(), {"label_column": "class"}),
    "two of prose": (FRAME.set_axis(["a", "label"], axis=1).assign(b="by Ann").to_csv(), {"text_column": "a"}),
    "single quotes": (delimited(delimiter=";", quotechar="'"), {"quote": "single"}),
    "single quotes, all": (delimited(quotechar="'", quoting=csv.QUOTE_NONNUMERIC), {"quote": "single"}),
    "odd names": ("Film reviews, May\n" + delimited([("Kritik", "Urteil"), *ROWS], delimiter=";"), {"header": True}),
    "pandas numbers": (pd.DataFrame(ROWS).to_csv(), {"header": True}),
    "cover sheet": (workbook(about=[("By", "Ann")], data=[HEAD, *ROWS]), {"part": "data"}),
    "tildes": (delimited(delimiter="~"), {"delimiter": "~"}),
    "at signs, no header": (delimited(ROWS, delimiter="@"), {"delimiter": "@"}),
    "class names": (FRAME.assign(label=NAMES, ok=1).to_csv(header=["text", "Urteil", "ok"]), {"label_column": 3}),
    "a score": (FRAME.assign(score=[1, 0] * 4).to_csv(header=["text", "liked", "score"]), {"label_column": "liked"}),
    "rare delimiter": (delimited([HEAD, *ROWS], delimiter="#", quoting=csv.QUOTE_ALL), {"delimiter": "#"}),
}


@pytest.mark.parametrize("form", UNSURE)
def test_an_unsure_form_names_the_flag_that_gives_the_clean_file(read, form):
    content, options = UNSURE[form]
    (name,) = options
    with pytest.raises(DataError, match="--" + name.replace("_", "-")):
        read(content)
    assert pairs(read(content, **options)) == ROWS


@pytest.mark.parametrize("classes", [CLASSES, None])
@pytest.mark.parametrize("scores", [[0.91, 0.12, 0.3, 0.8, 0.2, 0.7, 0.4, 0.1], FRAME.label])
def test_a_column_is_not_the_label_for_having_few_values(read, classes, scores):
    frame = pd.DataFrame({"review": FRAME.text, "verified": [True, False] * 4, "polarity_score": scores})
    with pytest.raises(DataError, match=r"--label-column from 2 \('verified'\), 3 \('polarity_score'\)"):
        read(frame.to_csv(index=False), classes)


@pytest.mark.parametrize(
    ("columns", "taken"),
    [
        ({"verified": [1, 0] * 4, "film_sentiment": FRAME.label}, "film_sentiment"),
        ({"target": [1, 0] * 4, "label": FRAME.label}, "label"),
        ({"row_id": range(8), "liked": FRAME.label}, "liked"),
    ],
)
def test_the_label_column_is_chosen_by_name_and_always_said(read, columns, taken):
    found = read(pd.DataFrame({"review": FRAME.text, **columns}).to_csv(index=False))
    assert pairs(found) == ROWS
    assert any(f"from 'review' and labels from '{taken}'" in note for note in found.notes)


@pytest.mark.parametrize(
    "texts",
    [
        ['"Never closed', "a plain one", "the end"],
        ['"Great" is too strong', 'a 5" screen', "the end"],
        ["one\u2028two", "and three\x85four\x0bfive\x0csix", "a back\\slash\\"],
    ],
)
@pytest.mark.parametrize("line", ["{0}\t{1}\n", "{1}\t{0}\r\n"])
def test_an_unquoted_tsv_keeps_its_texts(read, texts, line):
    rows = [(text, index % 2) for index, text in enumerate(texts)]
    for head in ([HEAD], [], [("My file", ""), HEAD]):
        assert pairs(read("".join(line.format(*row) for row in head + rows))) == rows


@pytest.mark.parametrize(
    "texts",
    [
        ['"It opens here', "a plain one", 'and closes there"', "the end"],
        ['"A whole quotation"', "a plain one", "the end"],
        ['"Yes, quite"', "well, no", "the end"],
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_quotes_that_may_belong_to_the_texts_of_a_tsv_need_a_flag(read, texts, order):
    rows = [(text, index % 2) for index, text in enumerate(texts)]
    content = "".join("{}\t{}\n".format(*row[::order]) for row in [HEAD, *rows])
    with pytest.raises(DataError, match=r"--quote .*none"):
        read(content)
    assert pairs(read(content, quote="none", delimiter="tab")) == rows


@pytest.mark.parametrize(
    "content",
    [
        "__label__positive good, fun\n__label__negative so bad\n",
        "__label__1\tgood, fun\n__label__0\tso bad\n",
        '__label__1,"good, fun"\n__label__0,so bad\n',
        'text, label\n"good, fun", 1\nso bad, 0',
        "good, fun;pos\nso bad;neg",
    ],
)
def test_small_files(read, content):
    assert pairs(read(content)) == [("good, fun", 1), ("so bad", 0)]


@pytest.mark.parametrize("texts", [["good fun", "so bad"], ["good, fun", "so bad"], ["good, fun", "10 times, no"]])
def test_a_number_before_a_space_is_a_label_only_by_flag(read, texts):
    content = "1 {}\r\n\r\n0 {}\r\n".format(*texts)
    with pytest.raises(DataError, match="--delimiter"):
        read(content)
    assert pairs(read(content, delimiter="first-space")) == [(texts[0], 1), (texts[1], 0)]


@pytest.mark.parametrize("first", ["42", "[1] a note", "<html> is a tag"])
def test_a_first_row_that_looks_like_a_header_is_kept(read, first):
    assert pairs(read(delimited([(first, 1), *ROWS]))) == [(first, 1), *ROWS]


def test_a_tsv_whose_dialects_tie_and_a_nul_in_a_text(read):
    rows = [('"Wow", she said', 1), ('a 5" screen', 0), ("plain, dull", 0), ("it's meh", 0)]
    assert pairs(read(delimited([HEAD, *rows], delimiter="\t").replace("dull", "du\0ll"))) == rows


def test_a_first_row_of_numbers_is_no_header(read):
    assert pairs(read(delimited([(0, "1,000"), *(row[::-1] for row in ROWS)]))) == [("1,000", 0), *ROWS]


def test_repeated_texts_are_not_taken_for_labels(read):
    rows = [("good film", 1), ("bad film", 0)] * 3000
    assert pairs(read(delimited([(f"r{i}", *row) for i, row in enumerate(rows)]), label_column=3)) == rows


def test_empty_cells_are_counted_and_repeats_kept(read):
    found = read("text,label\ngood,1\n,1\n ,0\nbad,\nodd,N/A\n,\n\ngood,1.0\n")
    assert (pairs(found), found.empty_texts, found.empty_labels) == ([("good", 1)] * 2, 2, 2)
    assert found.label_map == {"1": 1, "1.0": 1}
    assert "No row is labelled 'NEGATIVE'." in found.notes


def test_guesses_are_noted(read):
    for form, word in [("cp1252", "Windows-1252"), ("title", "line 4"), ("xlsx, spare sheets", "'data'")]:
        assert word in read(SAME[form]).notes[0]
    found = read(SAME["label first"])
    assert (found.text_column, found.label_column) == ("column 2", "column 1")
    assert "--header" in found.notes[0]


def test_flags_override(read):
    content = delimited([("text", "label", "My Words", "Verdict"), *(("x y", 0, *row) for row in ROWS)])
    for text, label in [("my_words", " VERDICT"), (3, "4")]:
        found = read(content, text_column=text, label_column=label)
        assert (pairs(found), found.text_column, found.label_column) == (ROWS, "My Words", "Verdict")
    assert pairs(read(delimited([("2023", "2024"), *ROWS]), header=True)) == ROWS
    assert pairs(read(delimited([("0", 1), *ROWS]), header=False)) == [("0", 1), *ROWS]
    assert read(RUSSIAN, encoding="cp1251").texts[0] == "очень хороший фильм"
    assert pairs(read(workbook(old=[HEAD, *ROWS[:2]], New=[HEAD, *ROWS]), part="new")) == ROWS
    assert pairs(read(json.dumps({"train": RECORDS[:2], "test": RECORDS}), part="test")) == ROWS


def test_excel_numbers_dates_and_formulas(read):
    rows = [HEAD, (1984, True), (datetime(2024, 5, 1), 0), (2.5, "=0+1"), ("#N/A", 1), ("fine", 1, "=A1")]
    book = workbook(data=rows)
    with pytest.raises(DataError, match="row 4 has a formula with no saved result"):
        read(book)
    empty = next(tag for tag in (b"<v></v>", b"<v/>", b"<v />") if tag in sheet_xml(book))
    found = read(edited(book, b"0+1</f>" + empty, b"0+1</f><v>1</v>"))
    assert pairs(found) == [("1984", 1), ("2024-05-01", 0), ("2.5", 1), ("fine", 1)]
    assert found.empty_texts == 1


def sheet_xml(book):
    return zipfile.ZipFile(io.BytesIO(book)).read("xl/worksheets/sheet1.xml")


def labelled(values, column="label"):
    return delimited([("text", column), *((f"text number {i}", value) for i, value in enumerate(values.split()))])


UNNAMED, THREE = ("LABEL_0", "LABEL_1"), ("negative", "neutral", "positive")
STARS = ("1 star", "2 stars", "3 stars", "4 stars", "5 stars")


@pytest.mark.parametrize(
    ("values", "classes", "label_map", "expected"),
    [
        ("1 1.0 Positive TRUE pos yes LABEL_1 +1 0 neg False", CLASSES, {}, [1] * 8 + [0] * 3),
        ("positive TRUE no", CLASSES[::-1], {}, [0, 0, 1]),
        ("positive negative", ("NEG", "NEU", "POS"), {}, [2, 0]),
        ("TRUE false", UNNAMED, {}, [1, 0]),
        ("not_spam Spam", ("spam", "ham"), {}, [1, 0]),
        ("1 1", CLASSES, {}, [1, 1]),
        ("1 5 3", STARS, {}, [0, 4, 2]),
        ("0 4 1", STARS, {}, [0, 4, 1]),
        ("1 -1", ("-1", "1"), {}, [1, 0]),
        ("c++ C c#", ("C", "C#", "C++"), {}, [2, 0, 1]),
        ("NA EU", ("EU", "NA"), {}, [1, 0]),
        ("0 None 1", CLASSES, {}, [0, 1]),
        ("1 2.0", CLASSES, {"1": "negative", "2": 1}, [0, 1]),
        ("0 4", CLASSES, {"4": "1"}, [0, 1]),
        ("0 -1 1", CLASSES, {"-1": "skip"}, [0, 1]),
        ("Good negative", CLASSES, {"good": "pos"}, [1, 0]),
    ],
)
def test_labels_are_matched(read, values, classes, label_map, expected):
    assert read(labelled(values), classes, label_map=label_map).labels == expected


def test_a_column_named_for_a_class_marks_that_class(read):
    for values, column in [("1 0", "spam"), ("TRUE FALSE", "is_spam")]:
        assert read(labelled(values, column), ("spam", "ham")).labels == [0, 1]


@pytest.mark.parametrize(
    ("values", "classes", "label_map", "message"),
    [
        ("1 2", CLASSES, {}, "--label-map=1=CLASS,2=CLASS"),
        ("1 -1", CLASSES[::-1], {}, "--label-map=-1=CLASS,1=CLASS"),
        ("5 4 3 2 1", CLASSES, {}, "a class or skip"),
        ("pos neg", UNNAMED, {}, "neg=CLASS,pos=CLASS"),
        ("1 2", CLASSES, {"2": 1}, "cannot match '1'"),
        ("1 2", THREE, {}, "cannot match '1', '2'"),
        ("0 1", THREE, {}, "cannot match '0', '1'"),
        ("0 1 0 1 7", CLASSES, {}, "'7' is on line 6"),
        ("0 1 0.5 0/1", CLASSES, {}, "cannot match '0.5', '0/1'"),
        ("yes no", ("cat", "dog"), {}, "classes 'cat', 'dog'"),
        ("toxic none", ("clean", "toxic"), {}, "cannot match 'none'"),
        ("0 1", CLASSES, {"1": "great"}, "'great', which is not a class"),
        ("0 1", CLASSES, {"1": 2}, "index from 0 to 1"),
    ],
)
def test_unsure_labels_stop(read, values, classes, label_map, message):
    with pytest.raises(DataError, match=message):
        read(labelled(values), classes, label_map=label_map)


BOOK = workbook(data=[HEAD, *ROWS])
REFUSED = [
    ("", "no rows"),
    ("text,label\n", "no rows"),
    ("a good one\na bad one\n", "no label column was found"),
    ("text,label\ngood,\nbad,\n", "no row has both"),
    ('text,label\n"never closed,1\nplain,0\n"fine, yes",1\n', "quote on line 2"),
    ('text,label\n"opens,1\nplain,0\ncloses",1\nend,0\n', "quote on line 2 joins 3 rows"),
    ('label,text\n1,"opens\n0,plain\n1,closes"\n0,end\n', "quote on line 2 joins 3 rows"),
    ("text,label\nplain,0\ngood, fun,1\nend,0\n", "line 3 has 3 cells where 2"),
    ("label,text\n0,plain, dull\n1,good, fun\n", "line 2 has 3 cells where 2"),
    ("label,text,\n0,plain,by Ann\n1,good,by Bo\n", "line 2 has cells in columns with no name"),
    ("WHO:person Who , if anyone , won ?\nWHEN:day When is it ?\nWHO:team Who lost ?\n", "no label column was found"),
    ("good film#1\nbad film#0\n", "--delimiter"),
    ('text,label\n"opens here\nand never closes,1\nplain,0\nend,1\n', "quote on line 2"),
    ("1;'good; fun'\n0;'dull; long'\n1;'never closed\n0;'end; yes'\n", "line 3 .* put double quotes"),
    ("label,text,note\n0,plain,\n1,good, fun,\n0,end,\n", "line 3 has 4 cells"),
    ("0,plain one\n1,good, fun\n0,the end\n", "line 2 has 3 cells"),
    ("0,so plain that I fell asleep, yes\n1,good and warm and wise, ok\n0,end\n", "line 3 has 2 cells"),
    ("cause,effect,label\nit rains,it is wet,1\nit is dry,it pours,0\n", "--text-column from 1 .*, 2 "),
    ("text,text,label\ngood,fine,1\nbad,poor,0\n", "--text-column from 1 .*, 2 "),
    ("text,ann,bo\ngood,1,0\nbad,0,1\n", "--label-column from 2 .*, 3 "),
    ("id,text\n0,good\n1,bad\n", "no column seems to hold the labels"),
    ("text,stars,verified\n" + "good,5,TRUE\nbad,1,FALSE\n" * 2, "--label-column from 2 .*, 3 "),
    ("text,label\ngood,1\nit starts here\nand ends here,0\n", "line 3 has too few cells"),
    ("1\tgood\n0\tit starts here\nand ends here\n1\tfine\n", "line 3 has 1 cells where 2"),
    ("__label__1 it starts here\nand ends here\n__label__0 bad\n", "line 2 does not start with"),
    (delimited([("It was all right I suppose", "mixed"), *ROWS]), "--header or --no-header"),
    (delimited([("review", 1), *ROWS]), "--header or --no-header"),
    (delimited(quoting=csv.QUOTE_NONNUMERIC, doublequote=False, escapechar="\\"), 'line 4 .* write ""'),
    (RUSSIAN, "--encoding"),
    (CLEAN.encode() + b"caf\xe9,1\n", "line 12 is not UTF-8"),
    (gzip.compress(CLEAN.encode())[:-9], "not a whole gzip"),
    (pickle.dumps(RECORDS), "pickle"),
    (bytes(range(256)) * 4, "--encoding"),
    ('{"text": "a", "label": 1}\n{"text": "b", "lab', "line 2, column 15 is not JSON"),
    ('{"text": ["a", "b"], "label": [1]}', "differ in length"),
    ('[{"text": ["a", "b"], "label": 1}]', "record 1 has several values"),
    ('{"a":' * 100_000, "nested too deeply"),
    (json.dumps({"train": RECORDS, "test": RECORDS}), "--part from 'train', 'test'"),
    (workbook(a=[HEAD, *ROWS], b=[HEAD, *ROWS]), "--part from 'a', 'b'"),
    (BOOK[:-50], "not a whole xlsx"),
    (edited(BOOK, b"<worksheet", b'<!DOCTYPE a [<!ENTITY e "e">]><worksheet'), "not a whole xlsx"),
    (FRAME.to_parquet()[:-20], "not a whole Parquet"),
]


@pytest.mark.parametrize(("content", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_what_cannot_be_read_surely_gets_one_line(read, content, message):
    with pytest.raises(DataError, match=message) as error:
        read(content)
    assert len(str(error.value).splitlines()) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text_column": "words"}, "no column 'words'; choose with --text-column from 1 "),
        ({"label_column": 3}, "no column '3'"),
        ({"text_column": 2, "label_column": "label"}, "both name"),
        ({"delimiter": "comma"}, "one character"),
        ({"quote": "'"}, "double, single or none"),
        ({"part": "test"}, "leave out --part"),
        ({"encoding": "klingon"}, "not a known encoding"),
    ],
)
def test_wrong_flags(read, options, message):
    with pytest.raises(DataError, match=message):
        read(CLEAN, **options)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS", "MAX_COLUMNS", "MAX_CELLS", "MAX_TEXT"])
@pytest.mark.parametrize("form", ["gzip", "json lines", "parquet", "xlsx"])
def test_limits(read, monkeypatch, limit, form):
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(DataError, match="over the limit"):
        read(SAME[form])


def test_size_is_counted_after_decompression(read, monkeypatch):
    frame = pd.DataFrame([("long " * 200, 1)] * 300, columns=HEAD)
    padded = edited(BOOK, b"<sheetData>", b"<sheetData>" + b" " * 300_000)
    monkeypatch.setattr(limits, "MAX_BYTES", 100_000)
    for content in (gzip.compress(frame.to_csv().encode()), frame.to_parquet(), padded):
        assert len(content) < 100_000
        with pytest.raises(DataError, match="after decompression"):
            read(content)


def test_a_text_may_be_longer_than_the_csv_module_allows(read):
    before = csv.field_size_limit()
    rows = [("long, " * 60_000 + "end", 1), *ROWS]
    assert pairs(read(delimited([HEAD, *rows]))) == rows
    assert csv.field_size_limit() == before


@pytest.mark.parametrize("source", ["gone.csv", "gone/reviews.csv", "./gone", "gone", "a/b/c", "here/gone"])
def test_a_missing_file_is_not_looked_for_on_the_hub(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "datasets", None)
    (tmp_path / "here").mkdir()
    with pytest.raises(DataError, match=r"no such file($| \(a hub)"):
        read_labelled(source, CLASSES)


def named_labels(labels):
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["pos", "neg"]))
    return datasets.Dataset.from_dict({"text": [f"text {i}" for i in range(len(labels))], "label": labels}, features)


def test_hub_data_sets(monkeypatch):
    splits = {"train": named_labels([0]), "validation": named_labels([0, -1, 1]), "test": named_labels([-1, -1])}
    calls = []

    def load(name, config, **options):
        calls.append((config, options["trust_remote_code"]))
        if name != "owner/set":
            raise ConnectionError("no\nanswer")
        if config not in (None, "en"):
            raise ValueError("BuilderConfig not found")
        return {split: rows.to_iterable_dataset() for split, rows in splits.items()}

    monkeypatch.setattr(datasets, "load_dataset", load)
    found = read_labelled("owner/set", CLASSES)
    assert (found.labels, found.empty_labels) == ([1, 0], 1)
    assert "'validation'" in found.notes[0]
    assert read_labelled("owner/set", UNNAMED, part="en").labels == [0, 1]
    assert read_labelled("owner/set", CLASSES, part="en/train").labels == [1]
    assert calls == [(None, False), ("en", False), ("en", False)]
    with pytest.raises(DataError, match="cannot match '0', '1'"):
        read_labelled("owner/set", ("ham", "spam"))
    with pytest.raises(DataError, match="no split 'dev'; choose with --part from 'train'"):
        read_labelled("owner/set", CLASSES, part="dev")
    with pytest.raises(DataError, match=r"no such file, and .*no answer"):
        read_labelled("owner/other", CLASSES)


def test_hub_parts_through_datasets_itself(tmp_path, monkeypatch):
    folder, load = tmp_path / "set", datasets.load_dataset
    folder.mkdir()
    FRAME.to_parquet(folder / "test.parquet")
    FRAME[:3].to_parquet(folder / "train.parquet")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(
        datasets, "load_dataset", lambda _, *rest, **options: load(str(folder), *rest, cache_dir=tmp_path, **options)
    )
    for part, rows in [(None, ROWS), ("train", ROWS[:3]), ("default", ROWS), ("default/train", ROWS[:3])]:
        assert pairs(read_labelled("owner/set", CLASSES, part=part)) == rows
    with pytest.raises(DataError, match="no split 'dev'"):
        read_labelled("owner/set", CLASSES, part="dev")


def test_parquet_from_datasets_keeps_its_class_names(read):
    out = io.BytesIO()
    named_labels([0, -1, 1]).to_parquet(out)
    assert read(out.getvalue()).labels == [1, 0]


def test_importing_the_reader_loads_no_format_library():
    code = (
        "import sys\n"
        "from dynattn_lite.lab import Data, lexicons\n"
        "assert 'good' in lexicons.wordnet_synonyms('good')\n"
        "assert not {'torch', 'transformers', 'datasets', 'pandas', 'openpyxl', 'clevercsv'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


PIECES = st.sampled_from(["good", "bad film", "é", " ", ",", ";", "|", '"', "'", "\n", "\\", "\u2028", "NA", "7", "{"])
TEXTS = st.lists(PIECES, min_size=1, max_size=6).map("".join).map(str.strip).filter(bool)


@given(
    rows=st.lists(st.tuples(TEXTS, st.integers(0, 1)), min_size=1, max_size=12),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    newline=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    order=st.sampled_from([1, -1]),
    title=st.sampled_from(["", "Reviews\n\n", "Reviews, May; final\n"]),
)
def test_whatever_a_csv_writer_saves_comes_back(read, rows, delimiter, quoting, newline, encoding, order, title):
    content = title + delimited([row[::order] for row in (HEAD, *rows)], delimiter=delimiter, quoting=quoting)
    assert pairs(read(content.replace("\n", newline).encode(encoding))) == rows


@given(form=st.sampled_from(sorted(SAME)), at=st.floats(0, 1), cut=st.integers(0, 9), junk=st.binary(max_size=3))
def test_damage_never_crashes(read, form, at, cut, junk):
    data = SAME[form] if isinstance(SAME[form], bytes) else SAME[form].encode()
    start = int(at * len(data))
    try:
        read(data[:start] + junk + data[start + cut :])
    except DataError as error:
        assert len(str(error).splitlines()) == 1


@pytest.mark.parametrize(
    ("values", "label_map", "classes", "expected"),
    [
        ("10 2 -1 2.0 NA None", {}, ["-1", "2", "10"], [2, 1, 0, 1]),
        ("Positive negative pos neutral", {}, ["negative", "neutral", "Positive"], [2, 0, 2, 1]),
        ("abusive not_abusive", {}, ["not_abusive", "abusive"], [1, 0]),
        ("sport World arts ?", {}, ["arts", "sport", "World"], [1, 2, 0]),
        ("insult none", {}, ["none", "insult"], [1, 0]),
        ("5 1 3 4", {"1": "neg", "3": "skip", "4": "good", "5": "good"}, ["neg", "good"], [1, 0, 1]),
        ("4 0", {"4": 1}, ["0", "1"], [1, 0]),
    ],
)
def test_with_no_model_the_labels_give_the_classes(read, values, label_map, classes, expected):
    found = read(labelled(values), None, label_map=label_map)
    assert (found.classes, found.labels) == (classes, expected)


def test_saved_class_names_keep_their_order(read):
    out = io.BytesIO()
    named_labels([1, -1, 0]).to_parquet(out)
    found = read(out.getvalue(), None)
    assert (found.classes, found.labels) == (["pos", "neg"], [1, 0])


@pytest.mark.parametrize(
    ("values", "label_map", "message"),
    [
        ("1 1.0 NA", {}, "two classes are needed"),
        (" ".join(f"0.{i}1" for i in range(30)), {}, "are no classes"),
        ("1 3 5", {"1": "bad", "5": "good"}, "cannot match '3'"),
    ],
)
def test_labels_that_give_no_classes_stop(read, values, label_map, message):
    with pytest.raises(DataError, match=message):
        read(labelled(values), None, label_map=label_map)
