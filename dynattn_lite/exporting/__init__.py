"""A classifier as an ONNX graph, with its defence inside."""

from .folder import export

__all__ = ["export"]
