"""A Hugging Face model, defended or not, as TextAttack wants to see it."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from textattack.models.wrappers import ModelWrapper

from ....engine.draws import row_seeds
from ...serving import Client, serve
from . import seeding

Input = str | Sequence[str]  # a text, or a pair of texts


class TextAttackWrapper(ModelWrapper):
    """Lets any TextAttack recipe attack a model, with whatever defence is on it.

    Unlike TextAttack's own wrapper, it pads no further than it must, takes peft models, returns
    float32 logits, and never changes the model's training mode. An input is a text, or a pair of
    texts as a tuple or a list.

    Args:
        model: A classifier or an encoder-decoder model.
        tokenizer: Its tokenizer.

    Attributes:
        queries: How many texts the model has been asked about.
    """

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model, self.tokenizer = model, tokenizer
        self.queries = 0
        self._service = serve(model, tokenizer)
        self._client: Client | None = None
        self.max_length = self._service.max_tokens

    @classmethod
    def of(cls, client: Client) -> TextAttackWrapper:
        """A wrapper whose draws follow the client's seed."""
        wrapper = cls(client.service.model, client.service.tokenizer)
        wrapper._service, wrapper._client = client.service, client
        return wrapper

    def build(self, recipe: Any, **options: Any) -> Any:
        """Build a stock recipe, such as ``PWWSRen2019``, without the cache that would freeze one draw per text."""
        attack = recipe.build(self, **options)
        attack.goal_function.use_cache = False
        return attack

    def __call__(self, text_input_list: Sequence[Input], **_: Any) -> Any:
        texts = _checked(text_input_list)
        self.queries += len(texts)
        ask: Callable[[Sequence[str]], list[Any]] = self._client or self._service.ask
        with seeding.waiting():
            answers = ask(texts)
        return answers if self._service.generates else torch.stack(answers)

    def get_grad(self, text_input: Input) -> dict[str, Any]:
        """The loss's gradient at each token's embedding, for the label that the model predicts."""
        if self._service.generates:
            raise ValueError("attacks that follow gradients, such as A2T, need a classifier")
        return self._service.exclusively(lambda: self._gradient(text_input))

    def _gradient(self, text: Input) -> dict[str, Any]:
        batch = self._service.pad(self._service.encode(_checked([text])))
        nudges = []

        def nudge(_module: Any, _inputs: Any, embeddings: torch.Tensor) -> torch.Tensor:
            if embeddings.shape[:-1] != batch["input_ids"].shape:  # the defence looks up special tokens
                return embeddings
            nudges.append(torch.zeros_like(embeddings, requires_grad=True))
            return embeddings + nudges[-1]

        # A gradient is no query, so it has draws of its own.
        draws = row_seeds([self._client.seed]) if self._client else nullcontext()
        with self.model.get_input_embeddings().register_forward_hook(nudge), torch.enable_grad(), draws:
            logits = self.model(**batch).logits.float()
            loss = torch.nn.functional.cross_entropy(logits, logits.argmax(-1))
        (gradient,) = torch.autograd.grad(loss, nudges[0])
        return {"ids": batch["input_ids"], "gradient": gradient[0].float().cpu().numpy()}

    def _tokenize(self, inputs: Sequence[Input]) -> list[list[str]]:
        rows = self._service.exclusively(lambda: self._service.encode(_checked(inputs)))
        return [self.tokenizer.convert_ids_to_tokens(row) for row in rows]


def _checked(inputs: Sequence[Input]) -> list[Any]:
    """Texts as they are, and pairs as tuples."""
    if isinstance(inputs, str | Mapping):
        raise TypeError(f"the model takes a list of inputs, not one {type(inputs).__name__}")
    for each in inputs:
        parts = each if isinstance(each, tuple | list) and len(each) == 2 else [each]
        if not all(isinstance(part, str) for part in parts):
            raise TypeError(f"an input must be a string or a pair of strings, not {reprlib.repr(each)}")
    return [each if isinstance(each, str) else tuple(each) for each in inputs]
