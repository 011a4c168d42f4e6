from dataclasses import replace

import pytest
import torch

from dynattn_lite import DefensiveDropout
from dynattn_lite.lab import Attack, Predict, Victim, load_victim, metrics
from dynattn_lite.lab.attacks.edits import edit_between
from dynattn_lite.lab.experiments.base import Case
from dynattn_lite.lab.experiments.noise import Noisy, SwapDistances, draw_noise, swapped_words
from dynattn_lite.lab.serving import serve
from dynattn_lite.lab.support.keys import seed_from


@pytest.mark.parametrize(("share", "count"), [(0.29, 29), (0.001, 1), (1, 100)])
def test_noise_has_the_asked_length_and_spares_special_tokens(share, count):
    own = torch.tensor([False, *[True] * 100, False])
    noise = draw_noise(own, share, 1.7, 1024, torch.Generator().manual_seed(0))
    lengths = noise.norm(dim=1)
    assert (lengths > 0).sum() == count
    assert not lengths[~own].any()
    torch.testing.assert_close(lengths[lengths > 0], torch.full((count,), 1.7), rtol=0.1, atol=0)


def test_records_agree_with_noise_added_to_the_embeddings_by_hand(victim, sample, lab):
    noisy = Noisy(victim, sample, 0.4, (0, 1, 4), n=12, copies=24)
    records = lab.run({"noisy": noisy, "clean": Predict(victim, sample, n=12)})
    model, tokenizer = load_victim(victim)
    for text, row in zip(sample.texts(12), records["noisy"].itertuples(), strict=True):
        embeddings = model.get_input_embeddings()(torch.tensor(tokenizer(text.text)["input_ids"]))
        own = torch.tensor([False, *[True] * (len(embeddings) - 2), False])
        for distance, survived in zip(noisy.distances, row.survived, strict=True):
            stream = torch.Generator().manual_seed(seed_from(0, text.id, 0.4, distance))
            copies = torch.stack([embeddings + draw_noise(own, 0.4, distance, 32, stream) for _ in range(24)])
            right = (model(inputs_embeds=copies).logits.argmax(-1) == text.label).tolist()
            assert survived == [*right, False].index(False)
    quiet, loud = (metrics.robust(records["noisy"], 24, place).value for place in (0, 2))
    assert quiet == metrics.accuracy(records["clean"]).value > loud


def test_a_defended_record_does_not_depend_on_the_size_of_a_batch(victim, sample):
    noisy = Noisy(victim, sample, 0.2, (0, 0.5, 1), DefensiveDropout(0.3), n=10, copies=30)
    service, cases = serve(*load_victim(victim)), [Case(text) for text in sample.texts(10)]
    large = noisy.measure(service, cases, None)
    service.batch_tokens = 64
    assert noisy.measure(service, cases, None) == large
    assert large != replace(noisy, defence=()).measure(service, cases, None)


def test_edits_widen_to_whole_words():
    steps = [
        "a well-made, moving film.",
        "a well-made, roving film.",
        "a well-paid, roving film.",
        "a well-paid, roving films.",
    ]
    edits = [edit_between(*steps[i : i + 2]) for i in range(3)]
    assert list(swapped_words(steps[0], edits)) == [("moving", "roving"), ("well-made", "well-paid"), ("film", "films")]


def test_only_swaps_of_one_token_for_one_are_measured(victim, sample):
    model, tokenizer = load_victim(victim)
    text = sample.texts(1)[0]._replace(text="a good film")
    case = Case(text, {"outcome": "success", "edits": [[2, 6, "bad"], [6, 10, "zzxq"]]})
    (record,) = SwapDistances(Attack(victim, sample, "pwws", n=1)).measure(serve(model, tokenizer), [case], None)
    good, bad = model.get_input_embeddings().weight[tokenizer.convert_tokens_to_ids(["good", "bad"])]
    assert record["swaps"] == 2
    assert record["distances"] == pytest.approx([torch.dist(good, bad).item()], abs=1e-4)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"share": 0}, "share"),
        ({"distances": ()}, "distances"),
        ({"distances": (float("nan"),)}, "distances"),
        ({"copies": 0}, "copies"),
        ({"victim": Victim("any", task="")}, "classifier"),
    ],
)
def test_bad_settings_are_refused(sample, change, words):
    with pytest.raises(ValueError, match=words):
        Noisy(**{"victim": Victim("any"), "data": sample, "share": 0.1, "distances": (1,), "n": 1} | change)
