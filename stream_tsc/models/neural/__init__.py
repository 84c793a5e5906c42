"""Serving of ONNX networks."""
