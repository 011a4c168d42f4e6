"""Whether a defence draws. Our own say so, and a test holds them to it. A user's ranker is watched."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from enum import Flag, auto
from inspect import isfunction
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...defences import Defence
from ...engine.draws import mix
from ...engine.tokens import SpecialTokens
from ..serving import Service, models
from ..support.keys import is_ours

_BATCHES, _ROWS = 48, 8  # the least that a ranker is shown
_LENGTHS = (6, 16, 40, 100, 512)


class Chance(Flag):
    NOTHING = 0
    FROM_KEYS = auto()  # which `Keyed` can fix
    ELSEWHERE = auto()
    PERHAPS = auto()  # it could not be watched


def is_random(defences: Sequence[Defence], on: Service | str | None = None) -> bool:
    """Whether one text can get two answers from a service, or from the model of this name. In doubt, it can."""
    return bool(what_draws(defences, on))


def what_draws(defences: Sequence[Defence], on: Service | str | None = None) -> Chance:
    found = Chance.NOTHING
    for each in defences:
        if each.draws_at_random:
            found |= Chance.FROM_KEYS
        if "ranker" in (own := _users_methods(each)):
            found |= _watch(each, on) if on else Chance.PERHAPS
        if own - {"ranker", "check"} and not _says_it_draws_nothing(each):
            found |= Chance.PERHAPS  # it may do anything to any text, so no sample of texts would clear it
    return found & ~Chance.FROM_KEYS if any(getattr(each, "fixes_the_draws", False) for each in defences) else found


def _users_methods(defence: Defence) -> set[str]:
    """The methods of ours that a user's class overrides."""
    ours = next(kind for kind in type(defence).__mro__ if is_ours(kind))
    methods = (name for name in dir(ours) if not name.startswith("_") and isfunction(getattr(ours, name)))
    return {name for name in methods if getattr(type(defence), name) is not getattr(ours, name)}


def _says_it_draws_nothing(defence: Defence) -> bool:
    """Its own class must say so: a parent's word does not cover what it has changed."""
    return "draws_at_random" in vars(type(defence)) and not defence.draws_at_random


def _watch(defence: Any, on: Service | str) -> Chance:
    """Have a ranker rank every token in every layer. To read a source is to draw, as a draw may rarely show."""
    found = Chance.NOTHING

    class Keys(Tensor):
        @classmethod
        def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            nonlocal found
            if func.__name__ not in ("__get__", "__len__", "size"):  # their shape and device are no draw
                found |= Chance.FROM_KEYS
            return super().__torch_function__(func, types, args, kwargs)

    try:
        tokenizer = models.load_tokenizer(on) if isinstance(on, str) else on.tokenizer
        config = models.read_config(on) if isinstance(on, str) else on.model.config
        specials, generator = SpecialTokens.of(tokenizer), torch.Generator().manual_seed(0)
        layers = range(config.num_hidden_layers * getattr(config, "inner_group_num", 1))
        states = _global_states()
        for ids in _every_token(len(tokenizer), models.length_limit(config, tokenizer), generator):
            scores, answers = torch.rand(ids.shape, generator=generator), []
            for seed in (0, 0, 1):
                keys = mix(torch.arange(_ROWS), seed).as_subclass(Keys)
                rank = defence.ranker(tokenizer, ids, specials.in_ids(ids, None).text, keys)
                answers.append([rank(scores.clone(), slice(None), layer).tolist() for layer in layers if rank])
            if answers[0] != answers[1] or _global_states() != states:
                return found | Chance.ELSEWHERE
            if answers[0] != answers[2]:
                found |= Chance.FROM_KEYS
    except Exception:  # the experiment itself will report a ranker or a model that is broken
        return found | Chance.PERHAPS
    return found


def _every_token(count: int, longest: int, generator: torch.Generator) -> Iterator[Tensor]:
    order, shown, batches = torch.randperm(count, generator=generator), 0, 0
    while shown < 2 * count or batches < _BATCHES:
        size = _ROWS * min(_LENGTHS[batches % len(_LENGTHS)], longest)
        yield order[torch.arange(shown, shown + size) % count].view(_ROWS, -1)
        shown, batches = shown + size, batches + 1


def _global_states() -> tuple[Any, ...]:
    _, words, *rest = np.random.get_state()
    return torch.get_rng_state().tolist(), random.getstate(), list(words), rest
