import random
from dataclasses import replace

import pytest
import tiny
import torch
from scipy import stats

from dynattn_lite import DynamicAttention
from dynattn_lite.lab import Attack, Data, Predict, Profile, Recipe, Victim, load_victim, metrics
from dynattn_lite.lab.serving import Client, serve
from dynattn_lite.lab.support.keys import digest
from dynattn_lite.lab.victims import adversaries, bottleneck, fitting, train
from dynattn_lite.lab.victims.hardening import AdversarialTraining, Bottleneck, FreeLB, Sampling
from dynattn_lite.lab.victims.store import weights
from dynattn_lite.lab.victims.train_step import TrainStep

# The small model's vocabulary is tiny, and PWWS needs no sentence encoder.
ADVERSARY = AdversarialTraining(Recipe("pwws", confidence=0), share=0.1)


def test_the_divergence_is_that_of_two_normals():
    head, pooled = bottleneck.Head(6, 4, 2), torch.randn(5, 6, generator=torch.Generator().manual_seed(0))
    head(pooled)
    code = torch.distributions.Normal(head.mean(pooled), head.noise.deviation(pooled).exp().log1p())
    tiny.assert_close(head.divergence, torch.distributions.kl_divergence(code, torch.distributions.Normal(0, 1)).mean())


def test_a_folded_model_samples_what_its_head_did():
    torch.manual_seed(0)
    net, text = tiny.model(), tiny.text(9)
    head = bottleneck.insert(net, 12)
    head.bias.data += 1
    service = serve(net, tiny.tokenizer())
    trained = torch.stack(service.ask([text] * 1500))
    bottleneck.fold(net)
    with service.defended((Sampling(),)):
        served = torch.stack(Client(service, 0)([text] * 1500))
    for label in range(trained.shape[1]):
        assert stats.ks_2samp(trained[:, label], served[:, label]).pvalue > 0.001
    assert (service.ask([text])[0] - trained.mean(0)).abs().lt(0.1 * trained.std(0)).all()
    assert torch.equal(*service.ask([text] * 2))


def test_a_sample_follows_its_own_seed_in_any_batch():
    net = tiny.model()
    bottleneck.insert(net, 12)
    bottleneck.fold(net)
    service, texts = serve(net, tiny.tokenizer()), [tiny.text(n, seed=n) for n in (20, 18, 19)]
    with service.defended((DynamicAttention(), Sampling())):
        alone = [service.ask([text], [seed])[0] for seed, text in enumerate(texts)]
        tiny.assert_close(service.ask(texts, range(3)), alone)


def test_freelb_climbs_to_the_edge_of_its_ball_and_averages_the_gradients():
    """On a linear loss, the best shift is known."""
    torch.manual_seed(0)
    present = torch.tensor([[1, 1, 1], [1, 1, 0]])
    slope, weight, shifts = torch.randn(2, 3, 4) * present[..., None], torch.ones((), requires_grad=True), []

    def loss_of(shift):
        shifts.append(shift.detach().clone())
        return weight * (slope * shift).sum()

    adversaries.freelb(loss_of, present, 4, Bottleneck(steps=30, step_size=0.25, radius=0.5))
    assert len(shifts) == 30 and shifts[0][0].all() and not any(shift[1, 2].any() for shift in shifts)
    assert all(shift.flatten(1).norm(dim=1).max() <= 0.5 + 1e-6 for shift in shifts)
    best = 0.5 * slope / slope.flatten(1).norm(dim=1)[:, None, None]
    torch.testing.assert_close(shifts[-1], best, atol=1e-3, rtol=0)
    tiny.assert_close(weight.grad, torch.stack([(slope * shift).sum() for shift in shifts]).mean())


def test_freelb_with_no_bound_goes_as_far_as_its_steps_take_it():
    torch.manual_seed(0)
    slope, shifts = torch.randn(2, 3, 4), []

    def loss_of(shift):
        shifts.append(shift.detach().clone())
        return (slope * shift).sum()

    adversaries.freelb(loss_of, torch.ones(2, 3), 4, FreeLB(steps=11, step_size=0.5))
    torch.testing.assert_close(shifts[-1] - shifts[0], 5 * slope / slope.flatten(1).norm(dim=1)[:, None, None])


def test_a_bottleneck_victim_learns_and_is_random_only_when_it_samples(victim, lab):
    texts = Data("sample", "train")
    hardened = Victim(weights(victim), texts, "fine", 1, 1e-2, 640, hardening=Bottleneck(width=16, steps=2))
    mean, sample = (lab.run(Predict(hardened, texts, each, n=100, draws=4)) for each in ((), Sampling()))
    assert metrics.accuracy(mean).low > 0.7 and metrics.accuracy(sample).low > 0.6
    assert metrics.spread(sample).low > 0.005
    # Its folder, taken as a published model, is the copy without the noise.
    answers = [serve(*load_victim(each)).ask([tiny.text(9)] * 2) for each in (hardened, Victim(weights(hardened)))]
    tiny.assert_close(answers[0], answers[1][::-1])
    attacked = lab.run(Attack(hardened, Data("sample", max_words=10), "pwws", (Sampling(), DynamicAttention()), n=3))
    assert attacked.queries.sum()


@pytest.mark.parametrize("name", ["pwws", "greedy"])
def test_adversarial_texts_fool_the_model_and_keep_their_labels(victim, sample, name):
    (model, tokenizer), texts = load_victim(victim), sample.texts(20)
    settings = AdversarialTraining(Recipe(name, confidence=0, lexicon="wordnet"), share=1)
    found = adversaries.adversarial_texts(model, tokenizer, texts, settings, random.Random(0))
    assert len(found) > 5 and model.dtype == torch.float32
    for text, label in found:
        source = max(texts, key=lambda each: len(set(each.text.split()) & set(text.split())))
        assert text != source.text and label == source.label
        assert model(**tokenizer(text, return_tensors="pt")).logits.softmax(-1)[0, label] < 0.55  # rounding


@pytest.mark.parametrize("tuning", ["fine", "prefix", "prompt"])
def test_each_later_epoch_also_trains_on_fresh_adversarial_texts(victim, tuning, monkeypatch):
    # It starts from trained weights, since a model that gives every text one label cannot be fooled.
    short = Victim(weights(victim), Data("sample", max_words=16), tuning, epochs=3, train_texts=64)
    made, batches = [], []
    attack, backward = fitting.adversarial_texts, TrainStep.backward
    monkeypatch.setattr(fitting, "adversarial_texts", lambda *args: made.append(attack(*args)) or made[-1])
    monkeypatch.setattr(
        TrainStep, "backward", lambda *args, **how: batches.append(len(args[1])) or backward(*args, **how)
    )
    train.train(replace(short, hardening=replace(ADVERSARY, share=0.2)))
    assert len(made) == 2 and all(made) and made[0] != made[1]
    assert [sum(batches[at : at + 4]) for at in range(0, len(batches), 4)] == [64, *(64 + len(each) for each in made)]


def test_the_profiles_adversarial_training_runs_a2t(victim, monkeypatch):
    short = Victim(weights(victim), Data("sample", max_words=16), epochs=1, train_texts=32)
    hardened = replace(Profile.named("smoke"), adversarial_share=1).hardened(short, "AT")
    made, attack = [], fitting.adversarial_texts
    monkeypatch.setattr(fitting, "adversarial_texts", lambda *args: made.append(attack(*args)) or made[-1])
    train.train(hardened)
    assert hardened.hardening.recipe.name == "a2t" and len(made) == 1 and made[0]


def test_an_epoch_without_adversarial_texts_warns(victim, sample):
    hopeless = AdversarialTraining(Recipe("pwws", max_queries=1))
    with pytest.warns(UserWarning, match="this epoch is plain"):
        assert not adversaries.adversarial_texts(*load_victim(victim), sample.texts(5), hopeless, random.Random(0))


def test_equal_settings_name_one_victim():
    assert digest(AdversarialTraining(share=1)) == digest(AdversarialTraining(share=1.0))
    assert digest(Bottleneck(weight=0)) == digest(Bottleneck(weight=0.0))


def test_what_cannot_be_hardened_is_refused(victim, sample):
    with pytest.raises(ValueError, match="trained with a Bottleneck"):
        Predict(victim, sample, Sampling(), n=1)
    with pytest.raises(ValueError, match="finite"):
        Bottleneck(radius=float("inf"))
    with pytest.raises(ValueError, match="2 epochs"):
        replace(victim, hardening=ADVERSARY, epochs=1)
    with pytest.raises(ValueError, match="needs fine tuning"):
        replace(victim, hardening=Bottleneck(), tuning="prefix")
    with pytest.raises(ValueError, match="needs data"):
        replace(victim, hardening=Bottleneck(), data=None)
    with pytest.raises(TypeError, match="hardening must be"):
        replace(victim, hardening="a2t")
    with pytest.raises(ValueError, match="one-layer head"):
        bottleneck.insert(tiny.model("gpt2"), 4)
    assert len({digest(replace(victim, hardening=each)) for each in (None, ADVERSARY, Bottleneck())}) == 3
