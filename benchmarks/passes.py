"""The time and the memory of forward passes. This needs only torch and transformers, and downloads nothing."""

import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from itertools import accumulate
from typing import Any
from unittest.mock import patch

import torch
from tokenizers import Tokenizer, models, processors
from transformers import AutoModel, ModernBertConfig, PreTrainedTokenizerFast

from dynattn_lite import DynamicAttention, defend
from dynattn_lite.defences import fused

GPU_BATCHES = ((256, 128), (64, 512), (1, 128))  # texts and tokens
Times = tuple[list[float], list[float]]  # with the defence, and without


def seconds(work: Callable[[], object]) -> float:
    _wait_for_gpu()
    start = time.perf_counter()
    work()
    _wait_for_gpu()
    return time.perf_counter() - start


@torch.inference_mode()
def in_turns(work: Callable[[], object], defence: Callable[[], AbstractContextManager[object]], pairs: int) -> Times:
    """Time some work in pairs. The two take turns to go first, which cancels drift."""
    defended, stock = [], []
    for pair in range(pairs + 1):
        if pair % 2 == 1:
            stock.append(seconds(work))
        with defence():
            defended.append(seconds(work))
        if pair % 2 == 0:
            stock.append(seconds(work))
    return defended[1:], stock[1:]  # the first pair warms up


def time_passes(model: Any, *, texts: int, tokens: int, pairs: int) -> Times:
    """In a batch, lengths fall evenly from the longest to half of it."""
    ids = _random_ids(model, texts, tokens)
    mask = None
    if texts > 1:
        lengths = torch.linspace(tokens, tokens / 2, texts)
        mask = (torch.arange(tokens) < lengths[:, None]).to(ids)
    defence = partial(defend, model, DynamicAttention(), tokenizer=bare_tokenizer())
    return in_turns(partial(model, ids, mask), defence, pairs)


def time_gpu_path(model: Any, path: str, **sizes: int) -> Times | None:
    """`time_passes` on the "portable" or the "fused" path. None if the fused path does not run on this GPU."""
    with patch.dict(os.environ, DYNATTN_FUSED="1" if path == "fused" else "0"):
        times = time_passes(model, **sizes)
    if path == "fused" and (not fused._checked or fused._given_way.is_set()):
        return None
    return times


def memory_rows(device: str, tokens: int, **sizes: int) -> list[dict[str, str]]:
    """The peak tensor memory of one pass in float32. The model has ModernBERT-base's shape, but for `sizes`."""
    config = ModernBertConfig(reference_compile=False, **sizes)
    model = AutoModel.from_config(config, attn_implementation="sdpa").eval().to(device)
    weights = sum(weight.nbytes for weight in model.parameters())
    stock = _peak_bytes(model, tokens)
    with defend(model, DynamicAttention(), tokenizer=bare_tokenizer()):
        defended = _peak_bytes(model, tokens)

    rows = []
    for name, base in [("the pass alone", 0), ("with the weights", weights)]:
        rows.append(
            {
                "peak": name,
                "stock": f"{(base + stock) / 2**20:.0f} MiB",
                "defended": f"{(base + defended) / 2**20:.0f} MiB",
                "defended / stock": f"{(base + defended) / (base + stock):.2f}×",
            }
        )
    return rows


def bare_tokenizer() -> Any:
    """It knows only special tokens, which is all that a defence asks of it about random ids."""
    vocabulary = {"[PAD]": 0, "[UNK]": 1, "[CLS]": 2, "[SEP]": 3, "[MASK]": 4}
    backend = Tokenizer(models.WordLevel(vocabulary, unk_token="[UNK]"))
    backend.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    roles = {f"{token[1:-1].lower()}_token": token for token in vocabulary}
    return PreTrainedTokenizerFast(tokenizer_object=backend, **roles)


def _random_ids(model: Any, texts: int, tokens: int) -> torch.Tensor:
    return torch.randint(1000, 20000, (texts, tokens), device=model.device)


def _wait_for_gpu() -> None:
    if torch.cuda.is_available():
        torch.cuda.synchronize()


@torch.inference_mode()
def _peak_bytes(model: Any, tokens: int) -> int:
    ids = _random_ids(model, 1, tokens)
    if model.device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        model(ids)
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        model(ids)
    assert profile.kineto_results is not None
    changes = []
    for event in sorted(profile.kineto_results.events(), key=lambda event: event.start_ns()):
        if event.name() == "[memory]":
            changes.append(event.nbytes())
    return max(accumulate(changes))
