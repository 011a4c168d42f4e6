"""An emulated T4, on which the CUDA branches run without a GPU: ``pytest --emulate-gpu``.

A script runs on it with ``python tests/emulated_gpu.py SCRIPT ARGUMENTS``.

Every tensor stays on the CPU. A mark on its storage says that it counts as being on ``cuda:0``, and a
`TorchFunctionMode` keeps the marks and raises the errors that CUDA would raise: for mixed devices, for ``.numpy()``,
for a wait while waits are forbidden, and for a tensor that is too large.

It says nothing about CUDA's kernels, rounding or speed. It cannot be switched off again, it does not reach other
processes, and ``torch.compile`` cannot run under it.
"""

import runpy
import sys
import threading
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

CUDA = torch.device("cuda", 0)
MEMORY = 16 * 10**9

state = SimpleNamespace(largest_tensor=MEMORY, waits_forbidden=False)

# These take tensors on any devices, and make no new tensor on the GPU.
_UNCHECKED = {"__set__", "backward", "copy_", "module_load", "untyped_storage", "_has_compatible_shallow_copy_type"}
_UNCHECKED |= {"_parse_to", "expand_as", "view_as", "size", "dim"}
_WAITS = {"item", "tolist", "__bool__", "__int__", "__float__", "equal", "nonzero", "masked_select", "unique"}
_PRODUCTS = {"linear", "matmul", "__matmul__", "bmm", "addmm", "baddbmm", "einsum", "scaled_dot_product_attention"}
_FLOAT32_UNDER_AUTOCAST = {"softmax", "log_softmax", "layer_norm", "cross_entropy", "sum", "exp", "pow"}


def _storage(tensor):
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):  # transformers builds masks under vmap
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def on_gpu(tensor):
    return getattr(_storage(tensor), "on_gpu", False)


def _tensors(things):
    if isinstance(things, Tensor):
        return [things]
    found = []
    if isinstance(things, list | tuple):
        for each in things:
            found += _tensors(each)
    return found


def _place_on_gpu(result):
    for tensor in _tensors(result):
        storage = _storage(tensor)
        if not on_gpu(tensor) and storage.nbytes() > state.largest_tensor:
            raise torch.OutOfMemoryError("CUDA out of memory (emulated)")
        storage.on_gpu = True
    return result


def _wait():
    if state.waits_forbidden:
        raise RuntimeError("called a synchronizing CUDA operation (emulated)")


def _is_cuda(device):
    return isinstance(device, int) or torch.device(device).type == "cuda"


def _move(tensor, *args, copy=False, **kwargs):
    """`Tensor.to`."""
    device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args, **kwargs)
    if args and isinstance(args[0], Tensor):
        to_gpu = on_gpu(args[0])
    elif device is None:
        to_gpu = on_gpu(tensor)
    elif device.type == "meta":
        return tensor.to(*args, **kwargs)
    else:
        to_gpu = _is_cuda(device)
    crosses = to_gpu != on_gpu(tensor)
    if crosses and not non_blocking:
        _wait()
    moved = tensor.to(dtype or tensor.dtype, copy=copy or crosses)
    return _place_on_gpu(moved) if to_gpu else moved


def _attribute(func, tensor):
    name = getattr(func.__self__, "__name__", "")
    if name in ("shape", "dtype") or not on_gpu(tensor):
        return func(tensor)
    answers = {"device": CUDA, "is_cuda": True, "is_cpu": False}
    if name in answers:
        return answers[name]
    return _place_on_gpu(func(tensor))  # such as its gradient


def _create(func, args, kwargs):
    """A call with ``device=``."""
    if not _is_cuda(kwargs["device"]):
        result = func(*args, **kwargs)
        return _move(result, "cpu") if isinstance(result, Tensor) and on_gpu(result) else result
    if kwargs.get("generator") is not None:
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu' (emulated)")
    result = func(*args, **kwargs | {"device": "cpu"})
    if func.__name__ in ("tensor", "as_tensor"):
        return _move(result, CUDA)
    return _place_on_gpu(result)


def _check_devices(name, tensors):
    """CUDA takes a CPU tensor beside its own only if it is a scalar, or an index into one of its own."""
    if name in ("numpy", "__array__"):
        raise TypeError("can't convert cuda:0 device type tensor to numpy (emulated)")
    if name in _WAITS:
        _wait()
    on_cpu = [each for each in tensors if not on_gpu(each) and each.dim() and each.numel()]
    if name in ("__getitem__", "__setitem__") and on_gpu(tensors[0]):
        if on_cpu or any(each.dtype == torch.bool for each in tensors[1:2]):
            _wait()
    elif on_cpu:
        raise RuntimeError(f"Expected all tensors to be on the same device, in {name} (emulated)")


def _cast(args, kwargs, dtype):
    def cast(value):
        if isinstance(value, Tensor) and value.is_floating_point():
            return value.to(dtype)
        return value

    return list(map(cast, args)), {name: cast(value) for name, value in kwargs.items()}


def _compute(func, name, args, kwargs):
    autocast = torch.is_autocast_enabled("cuda")
    if autocast and name in _FLOAT32_UNDER_AUTOCAST:
        args, kwargs = _cast(args, kwargs, torch.float32)
    if autocast and name in _PRODUCTS:
        args, kwargs = _cast(args, kwargs, torch.get_autocast_dtype("cuda"))
    if name in _PRODUCTS and "out" not in kwargs:
        # Tensor cores sum in float32 and round once. A CPU does that much faster than its own half precision.
        dtypes = {each.dtype for each in _tensors((*args, *kwargs.values())) if each.is_floating_point()}
        if dtypes in ({torch.float16}, {torch.bfloat16}):
            args, kwargs = _cast(args, kwargs, torch.float32)
            return func(*args, **kwargs).to(dtypes.pop())
    return func(*args, **kwargs)


class EmulatedDevice(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if name in _UNCHECKED:
            return func(*args, **kwargs)
        if name == "__get__":
            return _attribute(func, args[0])
        if name in ("to", "type_as"):
            return _move(*args, **kwargs)
        if name in ("cpu", "cuda"):
            return _move(args[0], name)
        if kwargs.get("device") is not None:
            return _create(func, args, kwargs)

        tensors = _tensors((*args, *kwargs.values()))
        if not any(map(on_gpu, tensors)):
            return func(*args, **kwargs)
        _check_devices(name, tensors)
        return _place_on_gpu(_compute(func, name, args, kwargs))


def install():
    """For the rest of this process, and for every thread that it starts."""
    import torch._dynamo  # it inspects the real torch.cuda as it is imported

    def nothing(*_args, **_kwargs):
        return None

    card = SimpleNamespace(name="emulated T4", major=7, minor=5, total_memory=MEMORY)
    vars(torch.cuda).update(
        is_available=lambda: True,
        device_count=lambda: 1,
        current_device=lambda: 0,
        device_of=lambda _: nullcontext(),
        get_device_name=lambda *_: card.name,
        get_device_capability=lambda *_: (card.major, card.minor),
        get_device_properties=lambda *_: card,
        is_bf16_supported=lambda including_emulation=True: including_emulation,
        is_current_stream_capturing=lambda: False,
        get_rng_state=lambda *_: torch.get_rng_state(),  # its draws come from the CPU's generator
        set_rng_state=lambda saved, *_: torch.set_rng_state(saved),
        set_sync_debug_mode=lambda mode: setattr(state, "waits_forbidden", mode == "error"),
        memory_allocated=lambda *_: 0,  # memory is not counted
        max_memory_allocated=lambda *_: MEMORY,
    )
    idle = ["_lazy_init", "synchronize", "empty_cache", "manual_seed_all", "reset_peak_memory_stats"]
    vars(torch.cuda).update(dict.fromkeys(idle, nothing))
    torch.accelerator.current_accelerator = nothing

    # A mode belongs to one thread.
    bootstrap = threading.Thread._bootstrap_inner

    def bootstrap_on_device(thread):
        with EmulatedDevice():
            bootstrap(thread)

    threading.Thread._bootstrap_inner = bootstrap_on_device
    EmulatedDevice().__enter__()


if __name__ == "__main__":
    install()
    del sys.argv[0]
    sys.path[0] = str(Path(sys.argv[0]).parent)
    runpy.run_path(sys.argv[0], run_name="__main__")
