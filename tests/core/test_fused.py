"""The fused path, on a GPU if there is one, and always in Triton's interpreter."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from types import SimpleNamespace

import pytest
import torch
from test_devices import Operations

from dynattn_lite.defences import dropout_masks, fused

triton = pytest.importorskip("triton")
from dynattn_lite.defences import fused_kernels  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error:the fused kernels")
gpu = pytest.mark.skipif(
    not fused._runs_on(torch.device("cuda" if torch.cuda.is_available() else "cpu")), reason="no GPU"
)


@pytest.fixture(autouse=True)
def first_use(monkeypatch):
    monkeypatch.setattr(fused, "_checked", set())
    monkeypatch.setattr(fused, "_given_way", threading.Event())
    monkeypatch.delenv("DYNATTN_FUSED", raising=False)


@pytest.fixture
def interpreter(monkeypatch):
    """Let the fused path run on the CPU. TRITON_INTERPRET would have to be set before torch imports Triton."""
    from triton.runtime import interpreter

    def dot(self, *arguments):
        """NumPy has no bfloat16, so the interpreter would multiply its bits as integers."""
        a, b = (self.create_fp_ext(x, triton.language.float32) if x.dtype.is_bf16() else x for x in arguments[:2])
        return plain_dot(self, a, b, *arguments[2:])

    def run(kernel, *arguments, **options):
        interpreted(kernel.fn).run(*arguments, **options)

    def call_inside(helper, *arguments, **options):
        """The interpreter's own call leaves its patches in Triton's language, and then nothing compiles."""
        patches = interpreter._patch_lang(helper.fn)
        try:
            return interpreted(helper.fn).rewrite()(*arguments, **options)
        finally:
            patches.restore()

    plain_dot, interpreted = interpreter.InterpreterBuilder.create_dot, cache(interpreter.InterpretedFunction)
    monkeypatch.setattr(interpreter.InterpreterBuilder, "create_dot", dot)
    monkeypatch.setattr(triton.JITFunction, "run", run)
    monkeypatch.setattr(triton.JITFunction, "__call__", call_inside)
    monkeypatch.setattr(fused, "_runs_on", lambda device: True)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=gpu)])
def device(request):
    if request.param == "cpu":
        request.getfixturevalue("interpreter")
    return request.param


def call(device="cpu", dtype=torch.float16, queries=21, prefix=0, width=16, heads=(2, 2), mask=None, rate=0, **changes):
    """Arguments for `attend`: a text that is padded on the right, and one that is padded on the left."""
    torch.manual_seed(0)
    keys, depth = prefix + queries, changes.pop("depth", queries)
    query = (2 * torch.randn(2, queries, heads[0], width)).to(device, dtype).transpose(1, 2)
    key = torch.randn(2, heads[1], width, keys).to(device, dtype).mT
    value = torch.randn(2, heads[1], keys, 2 * width).to(device, dtype)[..., ::2]
    present = torch.stack([torch.arange(queries) <= queries * 0.8, torch.arange(queries) >= queries // 3]).to(device)
    visible = torch.nn.functional.pad(present, (prefix, 0), value=True)[:, None, None]
    past = visible & torch.ones(queries, keys, dtype=torch.bool, device=device).tril(prefix)
    masks = {
        None: None,
        "keys": visible,
        "past": past,  # the left padding may see no key
        "band": torch.ones_like(past[0, 0]).tril(5).triu(-5),
        "lowest": torch.where(past, 0, torch.finfo(dtype).min).to(dtype),
        "bias": torch.randn(1, heads[0], queries, keys).to(device).masked_fill(~visible, -torch.inf),
    }
    candidates = torch.nn.functional.pad(present & (present.cumsum(1) > 1), (prefix, 0))
    ranks = torch.stack([torch.arange(queries) < queries // 4, torch.arange(queries) % (queries // 2 + 1) > 1])
    dropout = (torch.randint(-(2**62), 2**62, (2, heads[0], queries)).to(device), rate) if rate else None
    arguments = {"query": query, "key": key, "value": value, "mask": masks[mask], "is_causal": False, "scale": None}
    choice = {"present": present, "candidates": candidates, "ranks": ranks[:, :depth].to(device), "beta": 0.4}
    return arguments | choice | {"dropout": dropout} | changes


def oracle(query, key, value, mask, is_causal, scale, present, candidates, ranks, beta, dropout):
    """The output, scores and factors, from the whole map in float64 and Python's own sort."""
    key, value = (x.double().repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    logits = query.double() @ key.mT * (scale or query.shape[3] ** -0.5)
    if is_causal:
        mask = torch.ones_like(logits, dtype=torch.bool).tril()
    if mask is not None and mask.dtype == torch.bool:
        logits = logits.masked_fill(~mask, -torch.inf)
    elif mask is not None:
        logits = torch.where(mask <= torch.finfo(query.dtype).min, -1e300, logits + mask)
    maps = logits.softmax(-1).nan_to_num()
    scores = torch.stack([text[:, rows].sum((0, 1)) for text, rows in zip(maps, present, strict=True)])
    factors = torch.ones_like(scores)
    for text, row in enumerate(scores.tolist()):
        order = sorted((-score, at) for at, score in enumerate(row) if candidates[text, at])
        for (_, at), weakened in zip(order, ranks[text], strict=False):
            factors[text, at] = beta if weakened else 1
    if dropout:
        maps = maps * dropout_masks.dropout_mask(*dropout, maps.to(query.dtype))
    return maps * factors[:, None, None] @ value, scores, factors


def assert_right(output, arguments):
    assert output.dtype == arguments["query"].dtype
    slack = 4 * torch.finfo(output.dtype).eps
    torch.testing.assert_close(output.double(), oracle(**arguments)[0], rtol=slack, atol=slack)


CASES = {
    "no mask": {"queries": 70, "width": 64},
    "nothing to weaken": {"depth": 0},
    "one token": {"queries": 1},
    "padding": {"queries": 67, "mask": "keys", "width": 26, "beta": 0.0},
    "rows that see nothing": {"mask": "past", "width": 8},
    "rows of the lowest number": {"queries": 66, "mask": "lowest"},
    "a mask of two dimensions": {"mask": "band", "width": 128},
    "a bias in float32": {"mask": "bias", "scale": 0.1, "width": 80},
    "prefix": {"prefix": 50, "mask": "keys"},
    "grouped heads": {"heads": (4, 2), "is_causal": True},
    "causal with a prefix": {"prefix": 50, "is_causal": True},
    "causal over two spans": {"queries": 261, "heads": (1, 1), "is_causal": True},
    "dropout": {"queries": 65, "prefix": 3, "mask": "keys", "rate": 0.3},
}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_kernels_match_the_oracle(device, dtype, case):
    arguments = call(device, dtype, **case)
    scale = arguments["scale"] or arguments["query"].shape[3] ** -0.5
    output, scores, factors = fused_kernels.launch(**arguments | {"scale": scale})
    _, right_scores, right_factors = oracle(**arguments)
    torch.testing.assert_close(scores, right_scores.float(), rtol=1e-4, atol=1e-6)
    assert torch.equal(factors, right_factors.float())
    assert_right(output, arguments)


def test_the_earlier_key_wins_a_tie(device):
    arguments = call(device, scale=1.0)
    arguments["query"].zero_()
    assert fused_kernels.launch(**arguments)[2][0].tolist() == pytest.approx([1] + [0.4] * 5 + [1] * 15)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_nan_in_a_padding_query_reaches_no_score(device):
    arguments = call(device, mask="keys", scale=0.25)
    scores = fused_kernels.launch(**arguments)[1]
    arguments["query"][0, :, -1] = torch.nan
    assert torch.equal(fused_kernels.launch(**arguments)[1], scores)


@pytest.mark.parametrize(
    "case",
    [{"mask": "lowest", "rate": 0.1}, {"mask": "past", "dtype": torch.bfloat16}, {"is_causal": True, "queries": 16}],
)
def test_only_the_first_use_is_checked_and_reads_values_back(device, case):
    arguments, state = call(device, **case), torch.get_rng_state()
    with Operations() as first:
        output = fused.attend(**arguments)
    with Operations() as second:
        again = fused.attend(**arguments)
    assert_right(output, arguments)
    assert torch.equal(output, again)
    assert torch.equal(state, torch.get_rng_state())
    waits = {"allclose", "equal", "_local_scalar_dense", "item", "nonzero"}
    assert waits & set(first.names)
    assert not waits & set(second.names)


def sabotage(monkeypatch, change):
    """Put the oracle, with its results changed, in the kernels' place. Returns the list of launches."""
    launches = []

    def launch(*arguments):
        launches.append(arguments)
        output, scores, factors = oracle(*arguments)
        return change(output.half(), scores.float(), factors.float())

    monkeypatch.setattr(fused_kernels, "launch", launch)
    return launches


FAULTS = {
    "output": lambda output, scores, factors: (output * 1.1, scores, factors),
    "nan": lambda output, scores, factors: (output * torch.nan, scores, factors),
    "scores": lambda output, scores, factors: (output, scores * 1.01, factors),
    "choice": lambda output, scores, factors: (output, scores, factors.roll(1, 1)),
    "launch": lambda *_: 1 / 0,
}


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_a_fault_warns_once_and_gives_way_for_good_in_every_thread(device, monkeypatch, fault):
    launches = sabotage(monkeypatch, fault)
    arguments = call(device)
    with pytest.warns(RuntimeWarning, match="portable path") as caught, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: fused.attend(**arguments), range(8))) == [None] * 8
    assert fused.attend(**call(device, mask="keys")) is None
    assert len(caught) == len(launches) == 1


def test_a_kernel_that_weakens_nothing_is_caught(device, monkeypatch):
    choose = fused_kernels._choose.run
    monkeypatch.setattr(fused_kernels._choose, "run", lambda *a, **k: choose(*a[:-1], 1.0, **k))
    with pytest.warns(RuntimeWarning, match="disagree"):
        assert fused.attend(**call(device)) is None


def test_near_ties_that_rounding_turns_are_no_fault(device, monkeypatch):
    """The check's batch is shrunk until its scores differ by less than float32 can tell."""
    arguments, randn, launch, turned = call(device), torch.randn, fused_kernels.launch, []

    def watched(*given):
        results = launch(*given)
        turned.append(not torch.equal(results[2], oracle(*given)[2].float()))
        return results

    monkeypatch.setattr(torch, "randn", lambda *a, **k: randn(*a, **k) / 2000)
    monkeypatch.setattr(fused_kernels, "launch", watched)
    assert fused.attend(**arguments) is not None
    assert turned == [True, False]


def test_running_out_of_memory_is_passed_on_and_forgiven(device, monkeypatch):
    def exhausted(*_):
        raise torch.OutOfMemoryError

    sabotage(monkeypatch, exhausted)
    with pytest.raises(torch.OutOfMemoryError):
        fused.attend(**call(device))
    sabotage(monkeypatch, lambda *results: results)
    assert fused.attend(**call(device)) is not None


def test_refusals(device, monkeypatch):
    sabotage(monkeypatch, lambda *results: results)
    good = call(device)
    learning = good | {"value": good["value"].clone().requires_grad_()}
    for refused in (
        call(device, torch.float32),
        call(device, width=fused.MAX_WIDTH + 8),
        call(device, heads=(3, 2)),
        call(device, mask="keys", is_causal=True),
        good | {"value": good["value"][..., :8]},
        good | {"candidates": good["candidates"][:, 1:]},
        good | {"ranks": good["ranks"][:1]},
        good | {"query": good["query"][:, :, :0], "present": good["present"][:, :0]},
        good | {"mask": good["present"]},
        good | {"mask": good["present"][0].long()},
        good | {"dropout": (good["present"].long(), 0.1)},
        good | {"present": good["present"].to("meta")},
        learning,
    ):
        assert fused.attend(**refused) is None

    def gives_way(query):
        return query.new_full((), fused.attend(**good | {"query": query}) is None)

    assert torch.compile(gives_way, backend="eager", fullgraph=True)(good["query"])
    assert torch.vmap(gives_way)(good["query"][None])
    monkeypatch.setenv("DYNATTN_FUSED", "0")
    assert gives_way(good["query"])
    monkeypatch.delenv("DYNATTN_FUSED")
    with torch.no_grad():
        assert fused.attend(**learning) is not None


def test_it_needs_triton_and_a_recent_nvidia_gpu(monkeypatch):
    assert fused.attend(**call()) is None
    for capability, hip, module, runs in [
        ((8, 0), None, triton, True),
        ((7, 5), None, triton, False),
        ((9, 0), "6.4", triton, False),
        ((9, 0), None, None, False),
    ]:
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _, capability=capability: capability)
        monkeypatch.setattr(torch.version, "hip", hip)
        monkeypatch.setitem(sys.modules, "triton", module)
        assert fused._runs_on.__wrapped__(torch.device("cuda")) is runs


@pytest.fixture
def build(monkeypatch, tmp_path):
    """Compile a call's kernels for a GPU that is not there, and launch none."""
    from triton.backends.compiler import GPUTarget

    run, built = triton.JITFunction.run, []
    monkeypatch.setattr(triton.JITFunction, "run", lambda *a, **k: built.append(run(*a, **k | {"warmup": True})))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))

    def build(arch, **case):
        driver = SimpleNamespace(get_current_device=lambda: f"absent sm_{arch}", get_current_stream=lambda _: 0)
        driver.get_current_target = lambda: GPUTarget("cuda", arch, 32)
        monkeypatch.setattr(triton.runtime.driver, "_active", driver)
        arguments = call(scale=0.125, **case)
        fused_kernels.launch(**arguments | {name: arguments[name].contiguous() for name in ("key", "value")})
        return built

    return build


@pytest.mark.parametrize(
    ("arch", "case"),
    [
        (80, {"queries": 32, "width": 128, "mask": "lowest", "rate": 0.1}),
        (80, {"queries": 1, "width": 26, "is_causal": True, "dtype": torch.bfloat16}),
        (90, {"width": 64, "mask": "keys", "dtype": torch.bfloat16}),
    ],
)
def test_kernels_compile(build, arch, case):
    kernels = build(arch, **case)
    assert [kernel.name for kernel in kernels] == ["_score", "_choose", "_mix"]
    for kernel in kernels:
        assert f".target sm_{arch}" in kernel.asm["ptx"]
        assert kernel.asm["cubin"]
        assert kernel.metadata.shared <= 99 * 1024  # the least that such a GPU offers


def test_a_few_variants_serve_every_length(build, monkeypatch):
    variants = {}

    def note(key, fn, **_):
        variants.setdefault(fn.name, set()).add(key)
        return True  # which skips the compilation

    monkeypatch.setattr(triton.knobs.runtime, "jit_cache_hook", note)
    for queries in range(2, 300, 3):
        build(86, queries=queries, mask="past")
    assert {name: len(keys) for name, keys in variants.items()} == {"_score": 3, "_choose": 1, "_mix": 3}
