"""Figures, metric series and ONNX exports."""
