"""Our own attacks: against a bag of words whose best attack is known, and against a small trained model."""

import random
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from dynattn_lite import DefensiveDropout
from dynattn_lite.lab import Attack, Data, Recipe, Replay, Victim, apply_edits, load_victim
from dynattn_lite.lab.attacks import attack_text, preamble, share_changed
from dynattn_lite.lab.attacks.candidates import WORD, candidates
from dynattn_lite.lab.attacks.greedy import greedy_attack
from dynattn_lite.lab.attacks.scoring import Scorer
from dynattn_lite.lab.data import Text, lexicons
from dynattn_lite.lab.data.held import OwnData
from dynattn_lite.lab.data.sources import Pair
from dynattn_lite.lab.experiments.base import Case
from dynattn_lite.lab.serving import Client, serve
from dynattn_lite.lab.serving.encoding import after

FILLER = ["table", "window", "garden", "the", "of", "station", "letter", "and", "morning", "river"]
WEIGHTS = {"superb": 4.0, "charming": 2.0, "decent": 1.0}


class BagOfWords:
    """Class 1 leads by `bias` plus its words' weights. Class 2 follows class 0 closely, so neither is ever likely."""

    def __init__(self, bias, noise=0.0, scale=1.0):
        self.bias, self.noise, self.scale = bias, noise, scale
        self.defence = ("noise",) if noise else ()
        self.asked = []

    def ask(self, texts, seeds=None):
        self.asked += texts
        answers = []
        for text, seed in zip(texts, seeds or [0] * len(texts), strict=True):
            lead = self.bias + sum(WEIGHTS.get(word, 0) for word in text.split())
            lead += random.Random(seed).gauss(0, self.noise)
            answers.append(self.scale * torch.tensor([0, lead, -0.01]))
        return answers


def review(words, seed=0):
    rng = random.Random(seed)
    chosen = [*WEIGHTS, *rng.choices(FILLER, k=words - len(WEIGHTS))]
    rng.shuffle(chosen)
    return " ".join(chosen)


def attack(model, text, seed=0, **options):
    scorer = Scorer(Recipe("greedy", **options), Client(model, seed), 1)
    return greedy_attack(scorer, text, read=(0, len(text)), neighbours={}, seed=seed)


def weighty_words(text):
    return [word for word in WEIGHTS if word in text.split()]


@pytest.fixture(scope="module")
def service(victim):
    return serve(*load_victim(victim))


@pytest.mark.parametrize("scale", [0.01, 1, 1000])
def test_it_changes_the_weightiest_words_first_and_any_wrong_label_counts(scale):
    text = review(20)
    record = attack(BagOfWords(-1.5, scale=scale), text)
    steps = [weighty_words(apply_edits(text, record["edits"][:k])) for k in (1, 2)]
    assert steps == [["charming", "decent"], ["decent"]]
    assert (record["outcome"], record["words"]) == ("success", 20)
    assert share_changed(record["edits"], record["words"]) == 0.1


def test_a_threshold_applies_if_asked_for():
    assert attack(BagOfWords(-1.5), review(20), confidence=0.6)["outcome"] == "failure"


@pytest.mark.parametrize("seed", range(5))
def test_eighty_queries_find_the_few_words_that_matter_among_230(seed):
    record = attack(BagOfWords(-0.5), review(230, seed), seed, max_queries=80)
    assert (record["outcome"], len(record["edits"])) == ("success", 3)


@pytest.mark.parametrize("words", [5, 12, 40, 230])
def test_a_failed_search_spends_its_budget_and_never_more(words):
    rng = random.Random(words)
    for seed in range(12):
        draws, confirm = rng.choice([1, 1, 3]), rng.choice([0, 4])
        budget = rng.choice([draws + confirm, 11, 80, 800])
        model, text = BagOfWords(rng.choice([1, 50]), noise=1), review(words, seed)
        record = attack(model, text, seed, max_queries=budget, draws=draws, confirm=confirm)
        assert record["queries"] == len(model.asked) <= budget
        assert record["outcome"] == "success" or record["queries"] > budget - confirm - draws
        assert len(record["edits"]) <= words // 5


@pytest.mark.parametrize("budget", [None, 200])
def test_confirming_sees_through_lucky_draws(budget):
    def wins(confirm):
        model = BagOfWords(1, noise=1)  # no swap takes its mean margin under 1
        records = [attack(model, review(20, seed), seed, max_queries=budget, confirm=confirm) for seed in range(10)]
        return sum(record["outcome"] == "success" for record in records)

    assert wins(confirm=0) >= 8
    assert wins(confirm=16) == 0


@pytest.mark.parametrize("text", ["", "!!!", "good", "1 22 333 4444 55555 666666", "it is as it is to be", "电影" * 99])
def test_a_text_with_nothing_to_change_costs_one_query(text):
    record = attack(BagOfWords(1), text, max_queries=50)
    assert (record["outcome"], record["queries"], record["edits"]) == ("failure", 1, [])


def test_candidates_keep_a_words_case_and_hold_no_obscenity():
    assert {"fuck", "screw"} < lexicons.wordnet_synonyms("love")
    rng, found = random.Random(0), set()
    for word in 200 * ["love", "Love", "shot"]:
        found.update(candidates(word, {"love": ["shag", "cherish"]}, rng))
    assert {"enjoy", "Enjoy", "cherish", "lvoe", "Lve"} < found
    assert not {"fuck", "screw", "shag", "shit", "love"} & {word.lower() for word in found}


@pytest.mark.parametrize("first", [None, "a film", "a long film " * 30])
@pytest.mark.parametrize("side", ["left", "right"])
def test_only_the_part_that_the_model_reads_is_attacked(side, first, victim):
    model, tokenizer = load_victim(victim)
    tokenizer.truncation_side, tokenizer.model_max_length = side, 33
    service = after(first, serve(model, tokenizer))
    text = "good story about people " * 2000
    recipe = Recipe("greedy", confidence=0.999999, max_queries=40)
    record = attack_text(recipe, Client(service, 0), text, int(service.ask([text])[0].argmax()), None)

    parts = [text] if first is None else [first, text]
    words_read = tokenizer(*parts, truncation=True).sequence_ids().count(len(parts) - 1)  # each word is one token
    assert record["words"] == words_read
    before, changed = text.split(" "), apply_edits(text, record["edits"]).split(" ")
    places = [i for i, (old, new) in enumerate(zip(before, changed, strict=True)) if old != new]
    read = range(words_read) if side == "right" else range(8000 - words_read, 8000)
    assert places and set(places) <= set(read)


def test_records_and_replays_hold_what_they_claim(victim, sample, service, lab):
    greedy = Attack(victim, sample, "greedy", n=12)
    found = lab.run({"attack": greedy, **{k: Replay(greedy, max_edits=k) for k in (0, 1, None)}})
    for index, (text, label) in enumerate(sample.texts(12)):
        record = found["attack"].loc[index]
        texts = [text, apply_edits(text, record.edits[:1]), apply_edits(text, record.edits)]
        labels = [int(logits.argmax()) for logits in service.ask(texts)]
        assert [found[k].predicted[index] for k in (0, 1, None)] == [[each] for each in labels]
        assert (record.outcome == "failure") == (labels[-1] == label)
        assert len(record.edits) <= len(WORD.findall(text)) // 5
    assert (found["attack"].outcome == "success").sum() >= 5


def test_searches_that_share_batches_give_the_same_records(victim, service, sample):
    rows = [Pair(text, label, "a film") for text, label in sample.texts(4)]
    data = OwnData.of(rows, sample.classes, "test")
    greedy = Attack(victim, data, Recipe("greedy", max_queries=40, confirm=2), DefensiveDropout(), n=4)
    cases = [Case(row) for row in rows]
    together = greedy.measure(serve(service.model, service.tokenizer, fills_batches=True), cases, None)
    assert [each["edits"] for each in together] == [each["edits"] for each in greedy.measure(service, cases, None)]
    assert any(each["edits"] for each in together)


def test_the_preamble_is_each_classs_most_harmful_sentence_on_other_texts(victim, sample, service, lab):
    others = sample.part("validation")
    records = lab.run(Attack(victim, sample, "preamble", n=12, chosen_on=others))

    def fooled(sentence, label):
        texts = [f"{sentence} {text}" for text, its_label in others.texts() if its_label == label][:16]
        return sum(int(logits.argmax()) != label for logits in service.ask(texts))

    attacked = records[records.outcome != "skipped"]
    assert set(attacked.label) == {0, 1}
    for label, group in attacked.groupby("label"):
        (sentence,) = {edits[0][2].strip() for edits in group.edits}
        assert fooled(sentence, label) == max(fooled(each, label) for each in preamble.SENTENCES)
    for index, record in attacked.iterrows():
        text = apply_edits(sample.texts(12)[index].text, record.edits)
        assert (record.outcome == "success") == (service.ask([text])[0].argmax() != record.label)
        assert record.queries == 0


class Swayed:
    """Each text is misread after one sentence alone: the one whose number it is."""

    defence, tokenizer = (), SimpleNamespace(truncation_side="right")

    def ask(self, texts):
        return [torch.tensor([float(text.startswith(preamble.SENTENCES[int(text[-1])])), 0.5]) for text in texts]


def test_the_attacked_text_has_no_say_in_its_sentence():
    texts = [Text("number 3", 1), Text("number 7", 1)]
    choose = partial(preamble.choose_sentence, Recipe("preamble"), Swayed(), seed=0, key="")
    assert [choose(text, examples=texts) for text in texts] == [preamble.SENTENCES[7], preamble.SENTENCES[3]]
    with pytest.raises(ValueError, match="class 1 has none"):
        choose(texts[0], examples=texts[:1])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Recipe("greedy", strict=True), "does not take strict"),
        (lambda: Recipe("greedy", "stock"), "stock vectors"),
        (lambda: Recipe("greedy", max_queries=4, confirm=4), "max_queries"),
        (lambda: replace(Recipe("pwws", confirm=4), max_queries=80), "use the greedy attack"),
        (lambda: Attack(Victim("any", task="summarize: "), Data("sample"), "greedy", n=1), "needs a classifier"),
        (lambda: Attack(Victim("any"), Data("sample"), "pwws", n=1, chosen_on=Data("sample")), "for the preamble"),
        (lambda: Replay(Attack(Victim("any"), Data("sample"), "pwws", n=1), max_edits=-1), "max_edits"),
    ],
)
def test_settings_that_cannot_apply_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
