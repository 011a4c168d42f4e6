"""Attention's two matrix products, by the CPU kernel that suits them."""

from functools import cache

import torch
from torch import Tensor

# Multiplications for each head and thread that repay a call of their own: about 360 tokens of BERT.
WORTH_A_CALL = 2**23


def product(left: Tensor, right: Tensor) -> Tensor:
    """``left @ right``, but a head at a time through oneDNN where that is faster."""
    if not _suits_onednn(left, right):
        return left @ right
    result = left.new_empty(*left.shape[:3], right.shape[3])
    for into, rows, weight in zip(*(each.flatten(0, 1) for each in (result, left, right.mT)), strict=True):
        into.copy_(torch.ops.mkldnn._linear_pointwise(rows.contiguous(), weight.contiguous(), None, "none", [], ""))
    return result


@cache
def is_native(half: torch.dtype) -> bool:
    """Where the CPU has no instructions for it, a half-precision product is far slower than a float32 one."""
    if not torch.backends.mkldnn.is_available():
        return False
    kernels = torch.ops.mkldnn
    return bool(kernels._is_mkldnn_bf16_supported() if half == torch.bfloat16 else kernels._is_mkldnn_fp16_supported())


def _suits_onednn(left: Tensor, right: Tensor) -> bool:
    return (
        left.is_cpu
        and left.dtype == right.dtype == torch.float32
        and left.dim() == 4
        and left.shape[:-2] == right.shape[:-2]
        and left.shape[2] * left.shape[3] * right.shape[3] >= WORTH_A_CALL * torch.get_num_threads()
        and not (left.requires_grad or right.requires_grad)  # the kernel has no gradient
        and not torch.is_autocast_enabled("cpu")
        and _avx512_is_left_idle()
    )


@cache
def _avx512_is_left_idle() -> bool:
    """Torch's usual float32 library does so on AMD's recent CPUs, which have bfloat16 and lack Intel's AMX."""
    cpu = torch.cpu
    return torch.backends.mkldnn.is_available() and cpu._is_avx512_bf16_supported() and not cpu._is_amx_tile_supported()
