"""A rare class keeps its recall through `harden`, and the check tells a loss from noise."""

import copy
import random
from collections import Counter

import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st

from dynattn_lite.lab import harden
from dynattn_lite.lab.data import Text
from dynattn_lite.lab.serving.models import load_classifier
from dynattn_lite.lab.victims.batches import balanced_order
from dynattn_lite.lab.victims.fitting import TrainConfig, fit
from dynattn_lite.lab.victims.recall import Answers, answers_of, best_offsets, check_recall, move_threshold


def simulated(counts, recalls, sureness=4.0):
    """Answers in which the first texts of each class are right, and the others get the next class."""
    labels, predicted = [], []
    for label, (count, recall) in enumerate(zip(counts, recalls, strict=True)):
        right = round(count * recall)
        labels += [label] * count
        predicted += [label] * right + [(label + 1) % len(counts)] * (count - right)
    return Answers(sureness * torch.eye(len(counts))[predicted], torch.tensor(labels))


def reviews(counts, seed):
    """Made-up reviews of four telling words, each of which agrees with the label four times in five."""
    words = (["bad", "dull", "boring", "worst", "silly", "flat"], ["good", "great", "funny", "best", "fine", "smart"])
    rng, rows = random.Random(seed), []
    for label, count in enumerate(counts):
        for _ in range(count):
            telling = [rng.choice(words[label ^ (rng.random() < 0.2)]) for _ in range(4)]
            rows.append(Text("a {} , {} film with a {} , {} story".format(*telling), label))
    return rows


def test_a_rare_class_keeps_its_recall(small_bert, monkeypatch):
    torch.manual_seed(0)
    trained, tokenizer = load_classifier(small_bert, ["negative", "positive"])
    plain = TrainConfig(name="plain", epochs=2, learning_rate=3e-3, seed=0, hardening=None)
    fit(trained.train(), tokenizer, reviews([160, 160], seed=0), config=plain)
    texts, labels = zip(*reviews([1000, 1000], seed=1), strict=True)
    unseen = tokenizer(list(texts), padding=True, return_tensors="pt")

    def recall(model):
        right = model.eval()(**unseen).logits.argmax(1) == torch.tensor(labels)
        return right.view(2, -1).float().mean(1)

    def loss_of_recall(**options):
        unbalanced = reviews([30, 570], seed=2)
        hardened = harden(copy.deepcopy(trained), tokenizer, unbalanced, epochs=1, learning_rate=1e-3, **options)
        return recall(trained) - recall(hardened)

    assert recall(trained).min() > 0.75 and loss_of_recall().max() < 0.05
    # Without the remedy the class is lost, and the check says so.
    monkeypatch.setattr("dynattn_lite.lab.victims.harden.is_unbalanced", lambda _: False)
    with pytest.raises(RuntimeError, match=r"'negative' fell|a guess"):
        loss_of_recall(held_out=reviews([50, 50], seed=3))


@given(st.lists(st.integers(1, 60), min_size=2, max_size=5), st.integers())
def test_a_balanced_epoch_is_as_long_and_spreads_its_draws_evenly(sizes, seed):
    texts = [Text("", label) for label, size in enumerate(sizes) for _ in range(size)]
    draws = Counter(balanced_order(texts, random.Random(seed)))
    by_class = [[draws[at] for at, row in enumerate(texts) if row.label == label] for label in range(len(sizes))]
    totals = list(map(sum, by_class))
    assert sum(totals) == len(texts) and max(totals) - min(totals) <= 1
    assert all(max(each) - min(each) <= 1 for each in by_class)


@pytest.mark.parametrize("trained", [True, False])
def test_the_offsets_undo_a_known_lean(trained, monkeypatch):
    monkeypatch.setattr("dynattn_lite.lab.victims.recall._SLACK", 0)
    torch.manual_seed(0)
    labels = torch.arange(3).repeat(300)
    fair, rarity = 5 * torch.eye(3)[labels] + 1.5 * torch.randn(900, 3), torch.tensor([0, 0.5, 1])
    before = Answers(fair if trained else torch.zeros(900, 3), labels)
    offsets = best_offsets(before, Answers(fair - 4 * rarity, labels), rarity)
    torch.testing.assert_close(offsets, 4 * rarity, atol=0.6, rtol=0)


def test_the_threshold_of_a_head_with_no_bias_moves_too():
    model, tokenizer = tiny.model("gpt2", num_labels=2).requires_grad_(), tiny.tokenizer()
    model.transformer.ln_f.bias.data += 1
    unlabelled = [Text(tiny.text(8, seed), 0) for seed in range(200)]
    margins = answers_of(model, tokenizer, unlabelled).logits.diff()[:, 0]
    rows = [Text(row.text, int(margin > margins.median())) for row, margin in zip(unlabelled, margins, strict=True)]
    model.score.weight.data[1] -= 2 * margins.std() / model.config.hidden_size
    leaning = copy.deepcopy(model)
    before = simulated([1, 1], [1, 0], sureness=0)
    move_threshold(
        model, tokenizer, training=[Text("", 0), Text("", 0), Text("", 1)], held_out=rows[:100], before=before
    )
    assert answers_of(leaning, tokenizer, rows[100:]).recall().min() < 0.5
    assert answers_of(model, tokenizer, rows[100:]).recall().min() > 0.8


@pytest.mark.parametrize(
    ("counts", "before", "after", "message"),
    [
        ([200, 30], [0.99, 0.94], [1, 0.31], "'b' fell from 93% to 30% on 30 held-out"),
        ([100, 6], [0.9, 0.8], [1, 0], "'b' fell|a guess"),
        ([50, 50, 8], [0.9, 0.9, 1], [1, 1, 0], "'c' fell"),
        ([50, 50, 20], [1, 0, 0], [1, 1, 0], "a recall of 0% for 'c'"),  # a new head
        ([50, 50], [1, 0], [0, 1], "little better than a guess"),
    ],
)
def test_a_clear_loss_is_refused(counts, before, after, message):
    with pytest.raises(RuntimeError, match=message):
        check_recall(simulated(counts, before), simulated(counts, after), "abc"[: len(counts)])


def test_a_model_that_barely_leans_the_right_way_has_not_learnt():
    with pytest.raises(RuntimeError, match="little better than a guess"):
        check_recall(simulated([20, 20], [1, 0]), simulated([20, 20], [1, 1], sureness=0.1), "ab")


def test_giving_up_a_lean_is_no_failure():
    check_recall(simulated([200, 200], [1, 0]), simulated([200, 200], [0.8, 0.8]), "ab")  # a new head
    with pytest.warns(UserWarning, match="no longer favours"):
        check_recall(simulated([200, 200], [1, 0.5]), simulated([200, 200], [0.85, 0.85]), "ab")


@pytest.mark.parametrize("counts", [[2, 2], [100, 6], [150, 150], [10] * 20])
def test_two_equally_good_models_seldom_raise_an_alarm(counts):
    """Each is right on 85% of texts, and they err independently, which is the noisiest case."""
    torch.manual_seed(0)
    n_classes, alarms = len(counts), 0
    labels = torch.arange(n_classes).repeat_interleave(torch.tensor(counts))
    for _ in range(100):
        predicted = (labels + (torch.rand(2, len(labels)) > 0.85)) % n_classes
        before, after = (Answers(8 * torch.eye(n_classes)[each], labels) for each in predicted)
        try:
            check_recall(before, after, list(map(str, range(n_classes))))
        except RuntimeError:
            alarms += 1
    assert alarms <= 3


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["bert", "gpt2"])
def test_the_threshold_moves_on_a_gpu(kind):
    model, tokenizer = tiny.model(kind, num_labels=2).requires_grad_().cuda(), tiny.tokenizer()
    rows = [Text(tiny.text(8, seed), int(seed < 2)) for seed in range(6)]
    before = answers_of(model, tokenizer, rows)
    move_threshold(model, tokenizer, training=rows, held_out=rows, before=before)
    after = answers_of(model, tokenizer, rows).logits
    assert torch.equal(after[:, 0], before.logits[:, 0]) and not torch.equal(after[:, 1], before.logits[:, 1])
