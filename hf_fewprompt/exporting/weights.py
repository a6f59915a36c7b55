"""Saves an export's graphs with their weights in one file beside them, as ONNX's external data.

ONNX Runtime maps that file into memory, where it would parse and copy weights that are inside a graph.
"""

import hashlib
from collections.abc import Iterator
from pathlib import Path

import onnx
from onnx.external_data_helper import set_external_data

from ..model.safe_folder import ONNX_WEIGHTS

PAGE = 4096  # Each tensor starts on a page. Smaller ones stay in the graph, where shapes are inferred from them.


class GraphWriter:
    """A tensor that several graphs hold is saved once."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.offsets = folder, dict[bytes, int]()

    def save(self, graph: onnx.ModelProto, name: str) -> None:
        """It takes the weights out of `graph`."""
        with (self.folder / ONNX_WEIGHTS).open("ab") as file:
            for tensor in _initializers(graph.graph):
                if len(data := tensor.raw_data) < PAGE:
                    continue
                if (digest := hashlib.sha256(data).digest()) not in self.offsets:
                    file.write(bytes(-file.tell() % PAGE))
                    self.offsets[digest] = file.tell()
                    file.write(data)
                set_external_data(tensor, ONNX_WEIGHTS, self.offsets[digest], len(data))
                tensor.ClearField("raw_data")
        (self.folder / name).write_bytes(graph.SerializeToString())


def _initializers(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for attribute in (attribute for node in graph.node for attribute in node.attribute if attribute.HasField("g")):
        yield from _initializers(attribute.g)
