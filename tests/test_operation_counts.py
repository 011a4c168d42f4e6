import importlib
from pathlib import Path

import pytest
import torch


@pytest.fixture
def counts(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return importlib.import_module("operation_counts")


def test_the_tally_sees_hidden_copies_and_no_views(counts):
    x = torch.empty(2, 3, 4, 5, dtype=torch.float16, device="meta")
    with torch.inference_mode(), counts.Tally() as tally:
        x.transpose(1, 2).reshape(2, 4, 15) + 1
    assert (tally.operations, tally.bytes) == (2, 4 * 240)


@pytest.mark.parametrize("batch", [(256, 128), (64, 512), (1, 128)])
def test_a_layer_adds_at_most_12_operations_and_a_pass_hashes_nothing_on_the_device(counts, batch):
    def added(layers):
        sizes = {"texts": batch[0], "tokens": batch[1], "layers": layers}
        stock = counts.count((), **sizes)
        defended = counts.count(counts.DEFENCES["dynamic attention"], **sizes)
        return defended.operations - stock.operations

    one, two = added(1), added(2)
    assert 0 < two - one <= 12
    assert one - (two - one) <= 30  # one hash would add a dozen
