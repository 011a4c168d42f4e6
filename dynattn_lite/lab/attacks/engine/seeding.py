"""TextAttack's parts draw from the global generators. Searches that run side by side take turns with them."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch

generators_in_use = threading.RLock()
_put_aside: ContextVar[list[Any] | None] = ContextVar("put_aside", default=None)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """This thread's draws from `random`, NumPy and torch follow the seed. Their states are put back afterwards."""
    states = [
        random.Random(seed).getstate(),
        np.random.RandomState(seed % 2**32).get_state(),
        torch.Generator().manual_seed(seed).get_state(),
    ]
    with generators_in_use:
        token = _put_aside.set(states)
        _exchange(states)
        try:
            yield
        finally:
            _exchange(states)
            _put_aside.reset(token)


@contextmanager
def waiting() -> Iterator[None]:
    """Hand the generators over while a model answers, which it does only once every search has asked."""
    states = _put_aside.get()
    if states:
        _exchange(states)
        generators_in_use.release()
    try:
        yield
    finally:
        if states:
            generators_in_use.acquire()
            _exchange(states)


def _exchange(states: list[Any]) -> None:
    python, numpy, tensor = states
    states[:] = random.getstate(), np.random.get_state(), torch.get_rng_state()
    random.setstate(python)
    np.random.set_state(numpy)
    torch.set_rng_state(tensor)
