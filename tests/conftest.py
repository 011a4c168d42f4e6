import socket
from urllib.request import getproxies

import emulated_gpu
import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--emulate-gpu", action="store_true", help="run on an emulated CUDA device; use with -m gpu")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a CUDA device, real or emulated; `make emulated-gpu` runs these")
    if config.getoption("--emulate-gpu"):
        emulated_gpu.install()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no GPU")


@pytest.fixture
def gpu_memory(request, monkeypatch):
    """A function that makes the emulated GPU run out of memory on any new tensor of more than so many bytes."""
    if not request.config.getoption("--emulate-gpu"):
        pytest.skip("no emulated GPU")
    return lambda size: monkeypatch.setattr(emulated_gpu.state, "largest_tensor", size)


@pytest.fixture(autouse=True, scope="session")
def one_thread():
    """The test models are so small that a second thread only waits for the first."""
    torch.set_num_threads(1)


@pytest.fixture(autouse=True, scope="session")
def no_origin():
    """Downloads of corpora and word lists go to a port that this session holds and never opens."""
    with socket.socket() as closed, pytest.MonkeyPatch.context() as patch:
        closed.bind(("127.0.0.1", 0))
        patch.setenv("DYNATTN_MIRROR", f"http://127.0.0.1:{closed.getsockname()[1]}")
        patch.setenv("no_proxy", ",".join(filter(None, ["127.0.0.1", getproxies().get("no")])))
        yield
