"""A model as one ONNX file, derived from the traced Flax network."""
