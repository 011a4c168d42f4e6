"""The proofreader, alone and in the lab, and the attackers who have a copy of it."""

import copy
import math
import re

import pytest
import tiny
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from nltk import edit_distance

from dynattn_lite import DefensiveDropout
from dynattn_lite.lab import Attack, Data, Predict, Proofreader, Recipe, Victim, apply_edits, load_victim
from dynattn_lite.lab.serving import serve
from dynattn_lite.lab.variants import Proofread

TEXTS = [
    *["a waste of time"] * 8,
    *["a great film"] * 4,
    "a big house",
    "the clip is short",
    "i loved it",
    "it isn't excellent",
    "we can not love some thing or something",
    "a cold colt in 1999",
]


@pytest.fixture(scope="module")
def proofread():
    return Proofreader(TEXTS)


@pytest.fixture(scope="module")
def reviews():
    return Proofreader(text for text, _ in Data("sample", "train").texts())


@pytest.mark.parametrize(
    ("text", "reading"),
    [
        ("a great flick", "a great film"),
        ("i enjoy it", "i loved it"),
        ("a waste of clip", "a waste of time"),
        ("the clip is short", "the clip is short"),
        ("a graet film", "a great film"),
        ("a greatttttt film", "a great film"),
        ("a gr\u0435at film", "a great film"),
        ("a gr eat fi lm", "a great film"),
        ("A GRAET Flick!\n\t(1998)", "A GREAT Film!\n\t(1998)"),
        ("", ""),
    ],
)
def test_it_undoes_swaps_and_typos(proofread, text, reading):
    assert proofread(text) == reading


@pytest.mark.parametrize(
    "text",
    ["colx", "mouse", "unexcellent", "bix", "some thing", "gr, eat", "it isn\u2019t excellent", "好电影", "İİ ß"],
    ids=["two near", "a real word", "two edits", "short", "known halves", "a comma", "apostrophe", "Chinese", "case"],
)
def test_it_does_not_guess(proofread, text):
    assert proofread(text) == text


def test_a_known_word_gives_way_exactly_at_the_odds():
    # Of 22 words, 6 of them edges: "of" is followed 4 times by "time" alone, and "time" 4 times by the end alone.
    texts = ["waste of time"] * 4 + ["clip art"] * 2
    time = (3.25 + 0.75 * 4 / 22) / 4 * (3.25 + 0.75 * 6 / 22) / 4
    clip = (0.75 * 2 / 22) / 4 * (0.75 * 6 / 22) / 2
    assert Proofreader(texts, 0.999 * time / clip)("waste of clip") == "waste of time"
    assert Proofreader(texts, 1.001 * time / clip)("waste of clip") == "waste of clip"


def test_infinite_odds_leave_its_own_texts_alone():
    texts = [text for text, _ in Data("sample", "train").texts()]
    assert list(map(Proofreader(texts, math.inf), texts)) == texts != list(map(Proofreader(texts), texts))


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.sampled_from(["flick", "Graet", "clip", "gr", "eat", " ", " ", "-"]) | st.text(max_size=3)))
def test_only_known_words_come_in_and_no_punctuation_goes(proofread, pieces):
    text = "".join(pieces)
    reading = proofread(text)
    marks, words = r"[^\w '\u2019-]", r"[^\W_]+(?:['\u2019-][^\W_]+)*"
    assert re.findall(marks, reading) == re.findall(marks, text)
    assert all(map(proofread.knows, set(re.findall(words, reading)) - set(re.findall(words, text))))


def test_a_copy_reads_alike(proofread):
    assert copy.deepcopy(proofread)("a graet flick") == "a great film"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Proofreader("a great film"), "not one text"),
        (lambda: Proofreader([("a great film", 1)]), "not a tuple"),
        (lambda: Proofreader([]), "English"),
        (lambda: Proofreader(["好电影"]), "English"),
        (lambda: Proofreader(TEXTS)(["a film"]), "not a list"),
        *((lambda odds=odds: Proofreader(TEXTS, odds), "odds") for odds in (0.5, math.nan, True, "10")),
        (lambda: Proofread(0), "odds"),
        (lambda: Recipe("pwws", unnoticed=True), "odds"),
        (lambda: Recipe("pwws", misspell=1), "True or False"),
        (lambda: Recipe("pwws", misspell=True, erase=True), "neither"),
        (lambda: Predict(Victim("published/model"), Data("sample"), Proofread(10), n=1), "training texts"),
        (lambda: Attack(Victim("published/model"), Data("sample"), Recipe("pwws", misspell=True), n=1), "training"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_the_lab_reads_what_a_user_would(victim, sample, lab, reviews):
    records = lab.run(Predict(victim, sample, Proofread(10), n=8))
    model, tokenizer = load_victim(victim)
    assert any(reviews(text) != text for text, _ in sample.texts(8))
    for (text, label), (recorded,) in zip(sample.texts(8), records.p_true, strict=True):
        with torch.no_grad():
            logits = model(**tokenizer(reviews(text), return_tensors="pt").to(model.device)).logits
        assert recorded == pytest.approx(float(logits.softmax(-1)[0, label]), abs=2e-4)
    assert "lexicon wordnet" in records.attrs["made_by"]


@pytest.mark.parametrize(("beside", "passes"), [((), 1), ((DefensiveDropout(0.3),), 2)])
def test_texts_that_read_alike_share_a_pass_unless_something_draws(beside, passes):
    service, rows = serve(tiny.model(), tiny.tokenizer(), training=tiny.training("w10 w3 film")), []
    service.model.register_forward_hook(lambda _model, _inputs, output: rows.extend(output.logits))
    with service.defended((Proofread(10), *beside)):
        service.ask(["w10 w3", "w10x w3"], [1, 2])
    assert len(rows) == passes


def test_each_defence_of_a_sweep_reads_the_text_in_its_own_way():
    service = serve(tiny.model(), tiny.tokenizer(), training=tiny.training("w10 w3 film"))
    answers = service.ask_under_each([(Proofread(10),), ()], "w10x w3", seed=0)
    torch.testing.assert_close(answers, service.ask(["w10 w3", "w10x w3"]))
    tiny.assert_differs(*answers)


def test_unnoticed_swaps_survive_the_proofreader(victim, sample, lab, reviews):
    survived = {}
    for odds in (None, 10):
        edits = lab.run(Attack(victim, sample, Recipe("pwws", unnoticed=odds), n=8)).edits
        firsts = [(text, apply_edits(text, its[:1])) for (text, _), its in zip(sample.texts(8), edits, strict=True)]
        survived[odds] = [set(b.split()) - set(a.split()) <= set(reviews(b).split()) for a, b in firsts if a != b]
    assert survived[10] and all(survived[10]) and not all(survived[None])


@pytest.mark.parametrize("word", ["great", "Terrible", "not", "disappointing"])
def test_a_misspelling_is_small_and_is_not_mended(reviews, word):
    from dynattn_lite.lab.attacks.engine.swaps import Misspell

    typos = Misspell(reviews)._get_replacement_words(word)
    assert len({reviews(typo) for typo in typos} - {word}) == 3
    for typo in typos:
        assert typo[0] == word[0] and not reviews.knows(typo)
        assert edit_distance(word, typo, transpositions=True) <= 2


def test_a_misspeller_keeps_to_its_budget(victim, sample, lab):
    records = lab.run(Attack(victim, sample, Recipe("pwws", misspell=True), Proofread(10), n=8))
    assert records.edits.map(len).sum()
    for (text, _), edits in zip(sample.texts(8), records.edits, strict=True):
        assert len(edits) <= len(re.findall(r"\w+", text)) / 5
        assert edit_distance(text, apply_edits(text, edits), transpositions=True) <= 2 * len(edits)
