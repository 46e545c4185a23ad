"""Models in other formats: ONNX out, Juice in."""
