"""Getting a model out: output folders and ONNX export."""
