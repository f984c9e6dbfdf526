"""A traced program as machine code in this process, for a model's `compile()`.

| File | Job |
|---|---|
| `kernel.py` | Traces a model's step, and has its C written and built |
| `source.py`, `functions.py`, `products.py` | Write that C, for a block of rows at a time |
| `product.c` | The matrix product that it calls |
| `step.c` | The one call from Python, which checks the arrays, draws the noise and packs results |
| `runtime.py` | Has those two files built, once in a process |
| `compiler.py`, `loading.py` | Build any C on this system, and load it |
| `calls.py` | Binds a kernel to a parameter vector, as a function |
| `costs.py` | Says on how many rows NumPy is faster |
| `subgraphs.py` | `compile()` for the models that are no policies |
"""
