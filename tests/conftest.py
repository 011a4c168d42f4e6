import socket
from urllib.request import getproxies

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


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
