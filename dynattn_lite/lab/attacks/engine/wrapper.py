"""A Hugging Face model, defended or not, as TextAttack wants to see it."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from typing import Any

import torch
from textattack.models.wrappers import ModelWrapper
from torch import Tensor
from torch.nn.functional import cross_entropy

from ....engine.draws import row_seeds
from ...serving import Client, serve
from ...support.hardware import with_gradients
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
        if self._service.generates:
            return answers
        return torch.stack(answers)

    def get_grad(self, text_input: Input) -> dict[str, Any]:
        """The loss's gradient at each token's embedding, for the label that the model predicts."""
        if self._service.generates:
            raise ValueError("attacks that follow gradients, such as A2T, need a classifier")
        with with_gradients():
            return self._service.exclusively(lambda: self._gradient(text_input))

    def _gradient(self, text: Input) -> dict[str, Any]:
        batch = self._service.pad(self._service.encode(_checked([text])))
        table, seen = self.model.get_input_embeddings().weight, list[Tensor]()

        def watch(_module: Any, _inputs: Any, embeddings: Tensor) -> Tensor:
            # XLNet lays tokens out its own way, and the defence looks up special tokens.
            if seen or embeddings.dim() < 3 or embeddings[..., 0].numel() < batch["input_ids"].numel():
                return embeddings
            seen.append(embeddings.detach().requires_grad_())
            return seen[0].clone()

        # A gradient is no query, so it has draws of its own.
        draws = row_seeds([self._client.seed]) if self._client else nullcontext()
        with ExitStack() as hooks, draws:
            for module in self.model.modules():  # BART has several views of one table
                if isinstance(module, torch.nn.Embedding) and module.weight is table:
                    hooks.enter_context(module.register_forward_hook(watch))
            logits = self.model(**batch).logits.float()
            (gradient,) = torch.autograd.grad(cross_entropy(logits, logits.argmax(-1)), seen)
        self._service.check_finite(gradient)
        return {"ids": batch["input_ids"], "gradient": gradient.flatten(0, -2).float().cpu().numpy()}

    def _tokenize(self, inputs: Sequence[Input]) -> list[list[str]]:
        rows = self._service.exclusively(lambda: self._service.encode(_checked(inputs)))
        return [self.tokenizer.convert_ids_to_tokens(row) for row in rows]


def _checked(inputs: Sequence[Input]) -> list[Any]:
    """Texts as they are, and pairs as tuples."""
    if isinstance(inputs, str | Mapping):
        raise TypeError(f"the model takes a list of inputs, not one {type(inputs).__name__}")
    checked: list[Any] = []
    for each in inputs:
        is_pair = isinstance(each, tuple | list) and len(each) == 2 and all(isinstance(part, str) for part in each)
        if is_pair:
            checked.append(tuple(each))
        elif isinstance(each, str):
            checked.append(each)
        else:
            raise TypeError(f"an input must be a string or a pair of strings, not {reprlib.repr(each)}")
    return checked
