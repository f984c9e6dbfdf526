"""A traced program as machine code in this process, for a model's `compile()`.

`kernel` turns a signature into C, `compiler` builds and loads that, and `buffers` calls it.
"""
