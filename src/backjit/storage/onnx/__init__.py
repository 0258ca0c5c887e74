"""Export to ONNX. Nothing else imports `onnx`, and nothing imports this until it is asked for."""
