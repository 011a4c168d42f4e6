"""The lab's short cuts, against TextAttack's and NLTK's own code."""

# ruff: noqa: RUF001
import random
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nltk.tag import PerceptronTagger

from dynattn_lite import DynamicAttention
from dynattn_lite.lab import Data, Recipe, apply_edits, load_victim
from dynattn_lite.lab.attacks.engine import search, tagging
from dynattn_lite.lab.attacks.engine.text import QuickText
from dynattn_lite.lab.data import lexicons
from dynattn_lite.lab.serving import Client, serve

textattack = sys.modules["textattack"]  # imported above, without its downloads
AttackedText = textattack.shared.AttackedText
WORDS = ["a", "A", "an", "good", "Good", "it's", "'tis", "well-made", "gо×d", "b˗", "x`", "é", "3.5", "I", "_a_", "a@b"]
MARKS = [" ", " ", " ", "  ", "\n", "\xa0", ", ", "-", "'", " -- ", "*", "!", "👍"]
ODD = ["İyi", "ΟΣ", "电影好看", "SPLIT"]


def all_about(text):
    attrs = text.attack_attrs
    return {
        "text": (text.text, text.tokenizer_input, text.words, text.words_per_input, hash(text)),
        "attrs": (sorted(attrs), attrs["modified_indices"], attrs["original_index_map"].tolist()),
        "new": list(attrs.get("newly_modified_indices", ())),
        "windows": [text.text_window_around_index(i, size) for i in range(text.num_words) for size in (1, 4)],
    }


@settings(max_examples=400, deadline=None, derandomize=True)
@given(st.integers(0, 2**32))
def test_a_quick_text_changes_as_textattacks_does(seed):
    chooser = random.Random(seed)
    pieces = WORDS + MARKS * 2 + ODD * (chooser.random() < 0.1)
    text = "".join(chooser.choices(pieces, k=chooser.randrange(25)))
    ours, theirs = QuickText(text), AttackedText(text)
    for _ in range(5):
        assert all_about(ours) == all_about(theirs)
        if not theirs.words:
            break
        place = chooser.randrange(theirs.num_words)
        old, other = theirs.words[place], chooser.choice(pieces)
        new = chooser.choice(["", "[UNK]", old, other, other, f"{old} {other}", f"{other} {old} a", f"{old}{other}"])
        before, ours, theirs = ours, ours.replace_word_at_index(place, new), theirs.replace_word_at_index(place, new)
        assert ours.attack_attrs["previous_attacked_text"] is before


def test_each_tag_is_nltks():
    table, tagger = tagging._table(), PerceptronTagger(load=False)
    tagger.model.weights, tagger.tagdict, tagger.model.classes = table["weights"], table["certain"], set(table["tags"])
    for words in [WORDS, *(text.split() for text, _ in Data("sample").texts(100))]:
        expected = [table["universal"].get(tag, "X") for _, tag in tagger.tag(words)]
        assert [tagging.part_of_speech(tuple(words), place) for place in range(len(words))] == expected
    words = ("they", "refuse", "the", "refuse", "permit")
    assert [tagging.part_of_speech(words, place) for place in range(5)] == ["PRON", "VERB", "DET", "NOUN", "NOUN"]


class Listening(Client):
    def __call__(self, texts):
        self.heard = [*getattr(self, "heard", []), list(texts)]
        return super().__call__(texts)


@pytest.fixture(scope="module")
def service(victim):
    return serve(*load_victim(victim))


@pytest.mark.parametrize("defence", [(), (DynamicAttention(),)])
@pytest.mark.parametrize("name", ["pwws", "textfooler", "textbugger", "a2t"])
def test_a_search_sends_what_textattacks_own_text_and_goal_send(name, defence, service):
    text = "Good, good -- it's a  'gооd' film... the well-made story isn't bad;a good sto ry, GREAT (great) fun_ film!"
    recipe, lexicon = Recipe(name, "wordnet", confidence=0.9), lexicons.find("wordnet")
    ours, theirs, label = Listening(service, 3), Listening(service, 3), int(service.ask([text])[0].argmax())
    with service.defended(defence):
        record = search.search(recipe, ours, text, label, lexicon)
        lab = search.build(recipe, theirs, record["words"], lexicon)
        goal = textattack.goal_functions.UntargetedClassification(
            lab.goal_function.model, target_max_score=0.1, use_cache=False, model_batch_size=999
        )
        checks = lab.pre_transformation_constraints + lab.constraints
        swap = lab.transformation
        if name == "textbugger":
            swap = textattack.transformations.CompositeTransformation(swap.transformations)
        result = textattack.Attack(goal, checks, swap, lab.search_method).attack(text, label)
    assert ours.heard == theirs.heard
    assert record["edits"] and apply_edits(text, record["edits"]) == result.perturbed_text()
    assert record["queries"] == result.num_queries
    assert record["confidence"] == round(float(result.perturbed_result.raw_output.max()), 4)


def test_a_strict_textbugger_survives_a_split_last_word(service):
    recipe = Recipe("textbugger", "wordnet", strict=True, max_changed=1)
    attack, text = search.build(recipe, Client(service, 0), 3, lexicons.find("wordnet")), QuickText("a long story")
    attack.constraints = [each for each in attack.constraints if type(each).__name__ == "SamePartOfSpeech"]
    assert {each.num_words for each in attack.transformation(text, indices_to_modify=[2])} == {3, 4}
    assert {each.num_words for each in attack.get_transformations(text, text, indices_to_modify=[2])} == {3}
