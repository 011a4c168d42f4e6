import json
from dataclasses import replace

import pytest
import torch
from bs4 import BeautifulSoup

from dynattn_lite import DynamicAttention, Recording, defend, record_attention
from dynattn_lite.lab import load_victim
from dynattn_lite.lab.pages.explorer import Steps, html

MARKUP = '"></div><script>alert(1)</script>'


def test_the_view_holds_each_draws_choices_among_the_texts_own_tokens():
    recording = Recording(
        scores=[torch.tensor([[9.0, 1, 4], [9, 2, 1]])],
        chosen=[torch.tensor([[False, False, True], [False, True, False]])],
        candidates=[torch.tensor([[False, True, True]] * 2)],
    )
    steps = Steps(["[CLS]", MARKUP, "b"], recording, [torch.tensor([0.1, 0.1]), torch.tensor([0.7, 0.2])])
    page = BeautifulSoup(html({MARKUP: steps}), "html.parser")
    assert len(page("script")) == 1
    assert json.loads(page.div["data-texts"]) == [
        {
            "name": MARKUP,
            "pieces": [MARKUP, "b"],
            "scores": [[[25, 100]], [[100, 50]]],
            "chosen": [[[1]], [[0]]],
            "confidence": [[0.1, 0.7], [0.1, 0.2]],
        }
    ]
    with pytest.raises(ValueError, match="one more for each layer"):
        html({"short": steps._replace(confidence=steps.confidence[:1])})


def test_defending_fewer_layers_repeats_their_draws(victim):
    """The view pairs the choices of a whole pass with the confidence of a partial one."""
    model, tokenizer = load_victim(victim)
    batch, defence = tokenizer(["a good film " * 10] * 8, return_tensors="pt"), DynamicAttention(m=(0.1, 0.9))
    first_layer = []
    for each in (defence, replace(defence, layers=[0])):
        with defend(model, each, tokenizer=tokenizer, seed=0), record_attention(model) as seen:
            model(**batch.to(model.device))
        first_layer.append(seen.chosen[0])
    assert torch.equal(*first_layer)
    assert len(first_layer[0].unique(dim=0)) > 1
