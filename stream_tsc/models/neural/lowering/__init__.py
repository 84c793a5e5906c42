"""Lowering of ONNX operators to causal layers."""
