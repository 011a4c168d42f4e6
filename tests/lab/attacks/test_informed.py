from dataclasses import replace
from types import SimpleNamespace

import pytest

from dynattn_lite.lab import Attack, Data, Recipe, Unpractised, Victim, load_victim
from dynattn_lite.lab.attacks.engine.unpractised import _NewToTheModel
from dynattn_lite.lab.data import lexicons
from dynattn_lite.lab.support.typos import slips


@pytest.mark.parametrize("name", ["pwws", "textfooler"])
def test_overconfidence_blinds_a_search_unless_it_ranks_by_margin(name, victim, sample, lab, tmp_path):
    model, tokenizer = load_victim(victim)
    for weight in model.classifier.parameters():
        weight *= 2**10  # exact in floating point
    model.save_pretrained(tmp_path / "sure")
    tokenizer.save_pretrained(tmp_path / "sure")

    def edits(whom, **options):
        recipe = Recipe(name, "wordnet", confidence=0, **options)
        return lab.run(Attack(whom, sample, recipe, n=8)).edits.tolist()

    sure, found = Victim(tmp_path / "sure"), edits(victim, margin=True)
    assert edits(sure, margin=True) == found
    assert sum(map(len, edits(sure))) < sum(map(len, found))


@pytest.mark.parametrize("word", ["great", "boring", "not", "good", "little", "it", "poorly"])
def test_the_unpractised_attacker_uses_no_synonym_or_slip_of_training(word):
    practised = {word, *slips(word), *lexicons.wordnet_synonyms(word)}
    synonyms = SimpleNamespace(_get_replacement_words=lambda _: [*lexicons.wordnet_synonyms(word), "unlisted"])
    offers = _NewToTheModel(synonyms)._get_replacement_words(word)
    assert len(offers) >= 3 and practised.isdisjoint(offers)
    assert ("unlisted" in offers) == (word not in ("not", "it"))


def test_the_unpractised_attacker_wins_by_margin(victim, sample, lab):
    records = lab.run(Attack(victim, sample, Unpractised(lexicon="wordnet", margin=True, confidence=0), n=24))
    assert len(won := records[records.outcome == "success"]) and won.confidence.between(0.5, 1).all()


def test_skipped_texts_are_left_out_of_that_split_alone(victim, sample, lab):
    later = replace(sample, skip=5)
    assert later.texts(3) == sample.texts(8)[5:] and later.count() == sample.count() - 5
    assert later.part("train") == sample.part("train")
    attack = Attack(victim, sample, "pwws", n=2)
    assert set(lab.run(attack).text).isdisjoint(lab.run(replace(attack, data=later)).text)
    with pytest.raises(ValueError, match="skip"):
        Data("sample", skip=-1)
