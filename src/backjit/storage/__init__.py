"""Models outside the process: their file, and their export to ONNX."""
