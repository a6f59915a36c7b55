"""Saves the weights of an export's graphs in one file beside them, as ONNX's external data.

ONNX Runtime maps that file into memory, where it would parse and copy weights that are inside a graph.
"""

import hashlib
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnx.external_data_helper import set_external_data

from ..model.safe_folder import ONNX_WEIGHTS

PAGE = 4096  # Each tensor starts on a page. Smaller ones stay in the graph, where shapes are inferred from them.


class WeightsFile:
    """A tensor that several graphs hold is saved once."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.offsets = folder, dict[bytes, int]()

    def initializer(self, values: np.ndarray, name: str) -> TensorProto:
        """It names the place in the file to which the values have been written."""
        if values.nbytes < PAGE:
            return numpy_helper.from_array(values, name)
        data = np.ascontiguousarray(values).data
        if (digest := hashlib.sha256(data).digest()) not in self.offsets:
            with (self.folder / ONNX_WEIGHTS).open("ab") as file:
                file.write(bytes(-file.tell() % PAGE))
                self.offsets[digest] = file.tell()
                file.write(data)
        kind = helper.np_dtype_to_tensor_dtype(values.dtype)
        tensor = TensorProto(name=name, dims=values.shape, data_type=kind, raw_data=b"")
        set_external_data(tensor, ONNX_WEIGHTS, self.offsets[digest], values.nbytes)
        tensor.ClearField("raw_data")
        return tensor
