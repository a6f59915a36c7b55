"""Writes ONNX graphs, in fp32 or int8."""
