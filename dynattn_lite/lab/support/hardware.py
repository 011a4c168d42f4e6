"""The device and the precision that suit this machine."""

import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from importlib import metadata
from typing import TypeVar

import psutil
import torch

from ... import __version__
from ...engine.draws import mix
from .validation import check_name

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_NO_MEMORY = "out of memory|Invalid buffer size|ALLOC_FAILED"
# What a process needs beside the weights, for its libraries and its batches.
_BYTES_PER_CPU_PROCESS = 10**9
_BYTES_PER_GPU_PROCESS = 3 * 10**9
_Result = TypeVar("_Result")


@cache
def device() -> torch.device:
    """A GPU that works, or else the CPU."""
    wanted = os.environ.get("DYNATTN_DEVICE") or "auto"
    check_name("DYNATTN_DEVICE", wanted, ("auto", "cpu"))
    if wanted == "cpu":
        return torch.device("cpu")
    if torch.cuda.is_available():
        kind, fault = "cuda", _fault_of("cuda")
    elif torch.backends.mps.is_available():
        kind, fault = "mps", _fault_of("mps")
    else:
        kind, fault = "cpu", _unseen_gpu()
    if fault:
        print(f"This machine has a GPU, but torch {torch.__version__} {fault}. Using the CPU.", file=sys.stderr)
        kind = os.environ["DYNATTN_DEVICE"] = "cpu"  # so that workers do not say it again
    return torch.device(kind)


def _unseen_gpu() -> str | None:
    if (platform.system(), platform.machine()) == ("Darwin", "arm64"):
        return "cannot use it: update macOS and torch"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):  # the user hid it
        return None
    nvidia_smi = shutil.which("nvidia-smi")
    if nvidia_smi and b"GPU 0" in subprocess.run([nvidia_smi, "-L"], capture_output=True).stdout:
        return "cannot use it: install a build of torch for CUDA that suits the driver"
    return None


def _fault_of(kind: str) -> str | None:
    """Draws need exact 64-bit integers, which MPS has not always had. A GPU too old for torch fails here too."""
    keys = torch.arange(64)
    try:
        exact = torch.equal((mix(keys.to(kind), 1) % 1009).cpu(), mix(keys, 1) % 1009)
    except (RuntimeError, TypeError) as error:
        if out_of_memory(error):
            raise
        return f"cannot use it ({str(error).splitlines()[0]})"
    if not exact:
        return "computes wrongly on it: update torch"
    return None


def precision() -> str:
    """bfloat16 where the hardware computes in it, for emulated it is slower than float32. Older GPUs have float16."""
    if device().type == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    if device().type == "cpu" and cpu_has_bfloat16():
        return "bfloat16"
    return "float32"


def cpu_has_bfloat16() -> bool:
    # An older torch has no public way to tell.
    return hasattr(torch.cpu, "get_capabilities") and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@contextmanager
def ever_new_shapes() -> Iterator[None]:
    """Pass over cuDNN's attention, which recent GPUs prefer: it is compiled anew for each shape of batch."""
    allowed = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(allowed)


def out_of_memory(error: Exception) -> bool:
    """MPS and cuBLAS have no class of error for it."""
    return isinstance(error, torch.OutOfMemoryError) or bool(re.search(_NO_MEMORY, str(error)))


def fit_in_memory(attempt: Callable[[int], _Result], size: int) -> tuple[_Result, int]:
    """Call `attempt` with a batch size, and again with half of it each time that the GPU's memory runs out.

    Returns the result, and the size that worked. If a batch of one does not fit, the error is raised.
    """
    while True:
        try:
            return attempt(size), size
        except RuntimeError as error:
            if size <= 1 or not out_of_memory(error):
                raise
        size //= 2


def with_gradients() -> AbstractContextManager[None]:
    """Whatever mode the caller is in. `torch.enable_grad` undoes ``no_grad``, but not ``inference_mode``."""
    return torch.inference_mode(False)


def fork_rng() -> AbstractContextManager[None]:
    """Leave torch's random state as it was. Older releases look at CUDA's alone."""
    if device().type == "cpu":
        return torch.random.fork_rng([])
    return torch.random.fork_rng(device_type=device().type)


def default_jobs(weight_bytes: int = 0) -> int:
    """One process per core, or as many as memory holds with a copy of the model each. At most four on a CPU."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    memory = psutil.virtual_memory().total
    if device().type == "cpu":
        # Weights may be held twice, as they were loaded and as they are packed.
        in_memory = memory // (_BYTES_PER_CPU_PROCESS + 2 * weight_bytes) - 1  # this process needs its share too
        return int(max(1, min(cores, in_memory, 4)))

    gpu_memory = memory // 2  # Apple's GPU shares the machine's
    if device().type == "cuda":
        gpu_memory = torch.cuda.get_device_properties(0).total_memory
    in_memory = memory // (_BYTES_PER_GPU_PROCESS + weight_bytes) - 1
    on_gpu = gpu_memory // (_BYTES_PER_GPU_PROCESS + 2 * weight_bytes)  # the last model, and the next
    return int(max(1, min(cores, in_memory, on_gpu)))


def share_gpu(jobs: int) -> None:
    """Keep this process to its part of the GPU's memory, so that it halves its batches before it starves another."""
    if device().type == "cuda":
        torch.cuda.set_per_process_memory_fraction(0.8 / jobs)  # the rest is for what torch does not count
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # the stock sentence encoder would take it all


@contextmanager
def one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def device_name() -> str:
    if device().type == "cuda":
        return torch.cuda.get_device_name()
    if device().type == "mps":
        return "Apple GPU (MPS)"
    return f"{platform.machine()} CPU ({torch.backends.cpu.get_cpu_capability()})"


def versions() -> dict[str, str]:
    found = {"dynattn-lite": __version__, "python": platform.python_version()}
    for name in ("torch", "transformers", "peft", "textattack"):
        try:
            found[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return found
