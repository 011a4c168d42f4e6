"""The fused path: when the Triton kernels may run, and the check that they must pass first.

Set the environment variable ``DYNATTN_FUSED=0`` to switch it off. It is read at each call.
"""

import os
import threading
import warnings
from contextlib import nullcontext
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor

from .. import rectify
from .dropout_masks import dropout_mask

MAX_WIDTH = 128

_first_use = threading.RLock()
_checked: set[tuple[object, ...]] = set()
_given_way = threading.Event()


def attend(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, is_causal: bool, scale: float | None,
    present: Tensor, candidates: Tensor, ranks: Tensor, beta: float, dropout: tuple[Tensor, float] | None = None,
) -> Tensor | None:  # fmt: skip
    """Dynamic attention without its map, or None where the caller must take the portable path.

    The first six arguments are those of ``scaled_dot_product_attention``; keys and values may have grouped heads.
    `present` marks the queries that count towards scores, `candidates` the keys that may be chosen, and `ranks`
    the ranks to weaken. `dropout` is the ``[texts, heads, queries]`` keys of the map's rows, and a rate.
    """
    if torch.compiler.is_compiling() or not _runs_on(query.device) or os.environ.get("DYNATTN_FUSED") == "0":
        return None
    if not _applies(query, key, value, mask, is_causal, present, candidates, ranks, dropout):
        return None
    width = query.shape[3]
    is_causal = bool(is_causal)
    scale = width**-0.5 if scale is None else float(scale)
    # Triton compiles one variant for lengths that are multiples of 16, and another for the rest.
    aligned = key.shape[2] % 16 == 0
    mask_dtype = None if mask is None else mask.dtype
    kind = (query.device, query.dtype, width, aligned, mask_dtype, is_causal, dropout is not None)
    if kind not in _checked and query.is_cuda and torch.cuda.is_current_stream_capturing():
        return None  # the check reads values back, which a CUDA graph forbids
    with nullcontext() if kind in _checked else _first_use, torch.cuda.device_of(query):
        if _given_way.is_set():
            return None
        try:
            from .fused_kernels import launch

            if kind not in _checked:
                _check(*kind)
                _checked.add(kind)
            return launch(query, key, value, mask, is_causal, scale, present, candidates, ranks, beta, dropout)[0]
        except torch.OutOfMemoryError:
            raise  # no fault of the kernels: a smaller batch may use them
        except Exception as error:
            _give_way(error)
            return None


def _give_way(error: Exception) -> None:
    with _first_use:
        if not _given_way.is_set():
            _given_way.set()
            message = f"the fused kernels failed, so dynamic attention takes the portable path from now on: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=3)


@cache
def _runs_on(device: torch.device) -> bool:
    nvidia = device.type == "cuda" and torch.version.hip is None
    return nvidia and torch.cuda.get_device_capability(device) >= (8, 0) and find_spec("triton") is not None


def _is_plain(x: Tensor) -> bool:
    try:
        return type(x) is Tensor and x.data_ptr() != 0
    except RuntimeError:  # torch.func's tensors have no memory of their own
        return False


def _applies(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, is_causal: bool,
    present: Tensor, candidates: Tensor, ranks: Tensor, dropout: tuple[Tensor, float] | None,
) -> bool:  # fmt: skip
    inputs = [query, key, value]
    if mask is not None:
        inputs.append(mask)
    if not query.dtype == key.dtype == value.dtype or query.dtype not in (torch.float16, torch.bfloat16):
        return False
    # Autograd, tracing, torch.func and tensor subclasses cannot see inside a kernel.
    if torch.is_grad_enabled() and any(x.requires_grad for x in inputs):
        return False
    if torch.jit.is_tracing() or not all(map(_is_plain, inputs)):
        return False
    # A kernel checks no bounds, so every shape must be the one that it expects.
    texts, heads, queries, width = query.shape
    _, key_heads, keys, _ = key.shape
    return (
        min(texts, key_heads, queries, keys) > 0
        and width <= MAX_WIDTH
        and heads % key_heads == 0
        and key.shape == value.shape == (texts, key_heads, keys, width)
        and (present.shape, candidates.shape, ranks.shape[:-1]) == ((texts, queries), (texts, keys), (texts,))
        and (mask is None or (not is_causal and _covers(mask, (texts, heads, queries, keys))))
        and (dropout is None or (dropout[0].shape, dropout[0].device) == ((texts, heads, queries), query.device))
        and all(x.device == query.device for x in (*inputs, present, candidates, ranks))
    )


def _covers(mask: Tensor, shape: tuple[int, ...]) -> bool:
    """Whether the mask is of a kind that the kernels read, and broadcasts to the map's shape."""
    if mask.dim() > 4 or not (mask.dtype == torch.bool or mask.is_floating_point()):
        return False
    return all(own in (1, size) for own, size in zip(mask.shape[::-1], shape[::-1], strict=False))


def _check(
    device: torch.device, dtype: torch.dtype, width: int, aligned: bool,
    mask_dtype: torch.dtype | None, is_causal: bool, drops: bool,
) -> None:  # fmt: skip
    """Compare the kernels with float64 on a made-up batch, since a caller's first may be too short to show a fault."""
    from .fused_kernels import launch

    length = 80 if aligned else 75
    rng = torch.Generator(device).manual_seed(0)
    query, key, value = torch.randn(3, 2, length, 2, width, generator=rng, device=device, dtype=dtype).transpose(2, 3)
    scale = width**-0.5

    # Two texts, of which the second is padded.
    lengths = torch.tensor([length, 50], device=device)
    places = torch.arange(length, device=device)
    present = places < lengths[:, None]
    candidates = present & (places > 0)
    ranks = rectify.ranks_to_weaken(lengths // 20, lengths // 4, length)

    seen = torch.ones(2, 1, length, length, dtype=torch.bool, device=device)
    mask = None
    if mask_dtype is not None:
        seen = mask = seen & present[:, None, None]
        if mask_dtype.is_floating_point:
            mask = torch.zeros_like(seen, dtype=mask_dtype).masked_fill(~seen, torch.finfo(mask_dtype).min)
    if is_causal:
        seen = seen.tril()
    dropout = None
    if drops:
        dropout = torch.randint(2**62, (2, 2, length), generator=rng, device=device), 0.25

    output, scores, factors = launch(
        query, key, value, mask, is_causal, scale, present, candidates, ranks, 0.25, dropout
    )

    logits = query.double() @ key.double().mT * scale
    maps = dropped = logits.masked_fill(~seen, -torch.inf).softmax(-1)
    if dropout is not None:
        dropped = maps * dropout_mask(*dropout, maps.to(dtype))
    # Each step starts from the kernels' own last result, so a near-tie that rounding turns is no disagreement.
    if not (
        torch.allclose(scores, rectify.score(maps, present), rtol=1e-3, atol=1e-4)
        and torch.equal(factors, rectify.key_factors(rectify.select(scores, candidates, ranks), 0.25, factors.dtype))
        and torch.allclose(output.double(), dropped * factors[:, None, None] @ value.double(), rtol=0.02, atol=0.02)
    ):
        raise ArithmeticError("they disagree with a plain computation")
