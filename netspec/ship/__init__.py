"""A model as something that runs without Python: ONNX, C, machine code and SavedModel.

    model's signature --tracer--> program --+--> onnx                        export_onnx
            |                               +--> c --+--> c.header           export_c
            |                                        +--> native             policy.compile()
            +--TensorFlow's own tracing--> saved_model                       export_saved_model

This package knows a model only by its signatures (`engine.signatures`), never by its class.
Start with `program`, which defines the primitives. `traced_model` traces a whole model, `targets`
is the table of files that can be written from that, and `checks` runs one against NumPy.

`rounding` makes a program's weights smaller. `trials` finds what that costs, on the inputs of
`typical_inputs`, by running the program in the `interpreter`.
"""
