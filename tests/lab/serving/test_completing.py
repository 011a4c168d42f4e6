"""A language model in the lab, against plain `generate`."""

import pytest
import torch

from dynattn_lite import defend
from dynattn_lite.engine.draws import row_seeds
from dynattn_lite.lab import Victim, load_victim, serve
from dynattn_lite.lab.serving import completing
from dynattn_lite.lab.studies import GENERATION_SETTING

TEXTS = [
    "The old dog sleeps in the garden, and nobody has the heart to wake him up.",
    "It was late when we all came back home",
]
TEMPLATE = "{% for turn in messages %}User: {{ turn.content }}\n{% endfor %}{{ 'Bot:' if add_generation_prompt }}"


@pytest.fixture(scope="module")
def gpt():
    return load_victim(Victim("distilbert/distilgpt2", task=""))


@pytest.mark.parametrize(("template", "prompt"), [(None, "Go on: {}"), (TEMPLATE, "User: Go on: {}\nBot:")])
def test_a_batch_gets_what_each_prompt_gets_alone(gpt, template, prompt, monkeypatch):
    model, tokenizer = gpt
    monkeypatch.setattr(tokenizer, "chat_template", template)
    monkeypatch.setattr(completing, "NEW_TOKENS", 4)

    def alone(text, seed):
        batch = tokenizer(prompt.format(text), return_tensors="pt").to(model.device)
        with row_seeds([seed]), torch.no_grad():
            return tokenizer.decode(model.generate(**batch, max_new_tokens=4, do_sample=False)[0, -4:])

    service = serve(model, tokenizer, "Go on: ")
    assert service.ask(TEXTS) == [alone(text, 0) for text in TEXTS]
    with defend(model, tokenizer=tokenizer):
        expected = [alone(text, seed) for seed, text in enumerate(TEXTS)]
    with service.defended((GENERATION_SETTING,)):
        assert service.ask(TEXTS, [0, 1]) == expected


def test_a_prompt_that_leaves_no_room_is_refused(gpt):
    with pytest.raises(ValueError, match="no room for an answer"):
        serve(*gpt).ask(["word " * 1010])
