import pytest
import tiny
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from dynattn_lite import KnownWords, ProTransformer, defend


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names.append(func.overloadpacket.__name__)
        return func(*args, **kwargs or {})


def operations(net, inputs):
    tiny.logits(net, inputs)
    with Operations() as seen:
        tiny.logits(net, inputs)
    return seen.names


@pytest.mark.parametrize("defences", tiny.DEFENCES.values(), ids=tiny.DEFENCES)
@pytest.mark.parametrize("kind", ["bert", "gpt2", "t5"])
def test_no_loop_over_texts_and_no_value_read_back(kind, defences):
    """These are the operations that would make a GPU wait for the host, and they show on a CPU too."""
    waits = {"_local_scalar_dense", "item", "nonzero", "masked_select", "is_nonzero", "equal", "_unique2"}
    net = tiny.model(kind)
    stock = operations(net, tiny.batch(20, 9))
    with defend(net, *defences, tokenizer=tiny.tokenizer()):
        two, many = operations(net, tiny.batch(20, 9)), operations(net, tiny.batch(20, *[9] * 15))
    assert len(two) == len(many) > len(stock)
    assert sum(name in waits for name in two) == sum(name in waits for name in stock)


@pytest.mark.gpu
@pytest.mark.parametrize("defences", tiny.DEFENCES.values(), ids=tiny.DEFENCES)
@pytest.mark.parametrize("kind", tiny.CONFIGS)
def test_a_gpu_gives_the_cpus_result(kind, defences):
    results = []
    for device in ("cpu", "cuda"):
        net = tiny.model(kind).to(device)
        net.config.reference_compile = False  # on CUDA, transformers 4 would compile parts of ModernBERT
        with defend(net, *defences, tokenizer=tiny.tokenizer(), seed=0):
            results.append(tiny.logits(net, tiny.batch(20, 9).to(device)).cpu())
    torch.testing.assert_close(*results, atol=2e-3, rtol=2e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("defence", [KnownWords([f"w{i}" for i in range(60)]), ProTransformer()])
@pytest.mark.parametrize("kind", ["bert", "gpt2"])
def test_so_do_the_defences_that_draw_nothing(kind, defence):
    test_a_gpu_gives_the_cpus_result(kind, (defence,))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("kind", ["bert", "llama", "t5"])
def test_a_gpu_keeps_its_dtype(kind, dtype):
    net = tiny.model(kind).to("cuda", dtype)
    with defend(net, *tiny.DEFENCES["fusion"], tokenizer=tiny.tokenizer()):
        output = tiny.logits(net, tiny.batch(20, 0, side="left").to("cuda"))
    assert (output.dtype, output.device.type) == (dtype, "cuda")
    assert output.isfinite().all()


@pytest.mark.gpu
def test_the_layers_never_wait_for_the_host():
    net, inputs = tiny.model().cuda(), tiny.batch(20, 9).to("cuda")
    with defend(net, *tiny.DEFENCES["fusion"], tokenizer=tiny.tokenizer()):
        tiny.logits(net, inputs)
        net.bert.encoder.register_forward_pre_hook(lambda *_: torch.cuda.set_sync_debug_mode("error"))
        try:
            output = tiny.logits(net, inputs)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert output.isfinite().all()
