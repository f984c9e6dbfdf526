"""A model as something that runs without Python: ONNX, C, machine code and SavedModel."""
