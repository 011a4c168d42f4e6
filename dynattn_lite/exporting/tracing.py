"""From a PyTorch classifier to an ONNX graph, and the edits that make that graph fit to serve."""

import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from onnxscript import opset18
from torch import Tensor

from .graph import DefendedClassifier


def trace(classifier: DefendedClassifier, batch: Mapping[str, Tensor], settings: Mapping[str, Tensor]) -> Any:
    """A graph for any number of texts and tokens, whose inputs are named as in `batch` and `settings`."""
    shapes: dict[str, Any] = dict.fromkeys(batch, {0: "texts", 1: "tokens"})  # noqa: RUF024  (it is only read)
    outputs = ["logits", "scores", "chosen"] if classifier.attention else ["logits"]
    with _quietly():
        program = torch.onnx.export(
            classifier.eval(),
            kwargs={**batch, **settings},
            output_names=outputs,
            dynamic_shapes=shapes | dict.fromkeys(settings),
            custom_translation_table={torch.ops.aten.sort.stable: _sort},
            opset_version=18,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    for node in proto.graph.node:
        del node.metadata_props[:]  # they hold stack traces, with this machine's paths
    del proto.graph.value_info[:]  # the quantiser infers these shapes again, and fails on ours
    return proto


def _sort(values: Any, stable: bool | None = None, dim: int = -1, descending: bool = False) -> Any:
    """ONNX has no sort. Its TopK breaks ties by position, as a stable sort does."""
    axis: Any = opset18.Constant(value_ints=[dim])
    length = opset18.Gather(opset18.Shape(values), axis)
    return opset18.TopK(values, length, axis=dim, largest=descending)


def freeze(proto: Any, settings: Mapping[str, Tensor]) -> None:
    """Turn the settings into constants, and leave the stock model's inputs and its one output."""
    for each in list(proto.graph.input):
        if each.name in settings:
            proto.graph.input.remove(each)
            proto.graph.initializer.append(onnx.numpy_helper.from_array(settings[each.name].numpy(), each.name))
    del proto.graph.output[1:]


def save(proto: Any, file: Path, int8: bool) -> None:
    onnx.save(proto, file)
    if int8:
        # The weights keep to 7 bits, because 8 can overflow on a processor without VNNI instructions.
        with _quietly():
            quantize_dynamic(file, file, weight_type=QuantType.QInt8, per_channel=True, reduce_range=True)


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter and the quantiser warn of things that a user cannot change, such as torchvision's absence."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
