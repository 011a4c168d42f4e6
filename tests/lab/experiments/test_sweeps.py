import numpy as np
import pytest
import torch

from dynattn_lite import DefensiveDropout, DynamicAttention, defend
from dynattn_lite.lab import Attack, Data, Victim, apply_edits, load_victim
from dynattn_lite.lab.experiments.sweeps import Sweep, classifier_grid, generator_grid
from dynattn_lite.lab.pages import numbers
from dynattn_lite.lab.serving import serve
from dynattn_lite.lab.serving.models import load_generator
from dynattn_lite.lab.serving.speed import pack_weights, skip_unread_tokens
from dynattn_lite.lab.studies import GENERATION_SETTING
from dynattn_lite.lab.studies.profiles import Profile
from dynattn_lite.lab.studies.settings import paper_setting

# With equal bounds nothing is drawn, so a plain call of the model is an oracle.
FIXED = (DynamicAttention(0, (0.5, 0.5)), DynamicAttention(0.5, (0.25, 0.25)), DynamicAttention(0, (1, 1)))


def test_a_sweep_agrees_with_plain_calls_of_the_defended_model(victim, sample, lab):
    attack = Attack(victim, sample, "pwws", n=16)
    records = lab.run({"attack": attack, "sweep": Sweep(attack, FIXED)})
    model, tokenizer = load_victim(victim)

    def scores(text, label):
        batch = tokenizer(text, return_tensors="pt")
        found = [int(model(**batch).logits.argmax() == label)]
        for setting in FIXED:
            with defend(model, setting, tokenizer=tokenizer):
                found.append(int(model(**batch).logits.argmax() == label))
        return found

    for (text, label), made, row in zip(
        sample.texts(16), *(each.itertuples() for each in records.values()), strict=True
    ):
        assert row.clean == scores(text, label)
        if made.outcome == "success":
            assert row.adversarial == scores(apply_edits(text, made.edits), label)
            assert row.adversarial[0] == 0
        else:
            assert np.isnan(row.adversarial)
    assert len({tuple(each) for each in records["sweep"].clean}) > 2


def test_a_generator_decodes_many_defences_at_once_as_it_would_one_by_one():
    model, tokenizer = load_generator("google-t5/t5-small")
    service, text = serve(model, tokenizer, "translate English to German: "), "The old dog sleeps in the garden."
    defences = [(), (FIXED[0],), (DefensiveDropout(0.3),)]
    expected = []
    for defence in defences:
        with service.defended(defence):
            expected += service.ask([text], [7])
    assert len(set(expected)) > 1
    batch = tokenizer([text], return_tensors="pt")
    with torch.no_grad():
        stock = model(**batch, decoder_input_ids=batch["input_ids"]).logits
        pack_weights(model)
        torch.testing.assert_close(
            model(**batch, decoder_input_ids=batch["input_ids"]).logits, stock, atol=1e-3, rtol=0
        )
    assert service.ask_under_each(defences, text, 7) == expected
    skip_unread_tokens(model)
    assert service.ask([text]) == expected[:1]
    with service.defended((DynamicAttention(1, decoder=True),)):  # changes nothing, but decodes with no cache
        assert service.ask([text]) == expected[:1]
    assert service.references([text, text]) == [expected[0]] * 2


def test_texts_that_share_a_generators_batch_keep_their_own_outputs_and_draws():
    service = serve(*load_generator("google-t5/t5-small"), "translate English to German: ")
    texts = list(enumerate(["The old dog sleeps in the garden.", "It rains.", "We walked home after the film."]))

    def translate(item):
        return service.ask([item[1]] * 2, [item[0], 9])

    with service.defended((DefensiveDropout(0.3),)):
        assert service.for_each(translate, texts) == list(map(translate, texts))


@pytest.mark.parametrize("profile", ["smoke", "book", "paper"])
def test_every_profiles_grid_holds_the_papers_settings(profile):
    size = Profile.named(profile).sweep
    assert {paper_setting("fine"), paper_setting("prompt")} <= set(classifier_grid(size.bounds, size.betas))
    assert GENERATION_SETTING in generator_grid([0.6])


def test_bad_settings_are_refused():
    attack = Attack(Victim("any"), Data("sample"), "pwws", n=1)
    for settings in ([], [DefensiveDropout()]):
        with pytest.raises(TypeError, match="at least one DynamicAttention"):
            Sweep(attack, settings)
    with pytest.raises(ValueError, match="two different bounds"):
        classifier_grid([0.1, 0.1], [0])
    with pytest.raises(ValueError, match="encoder alone"):
        Sweep(attack, [DynamicAttention(decoder=True)])


def test_a_list_of_numbers_arrives_in_any_of_papermills_forms():
    assert numbers("0, 0.5,0.5") == numbers([0, 0.5]) == numbers("", (0, 0.5)) == [0, 0.5]
    assert numbers(0, (1,)) == [0]
    for bad in ("", "0.1;0.2", None):
        with pytest.raises(ValueError, match="list of numbers"):
            numbers(bad)
