"""The models in a zip of SBX's, which is stable-baselines3 on JAX and Flax.

The zip has no state dict: its pickled policy holds a tree of parameters for each network.
`networks` gives those the names and axes that PyTorch would, as in "policy.Dense_0.weight".
`architecture` can then lay them out with the same `Tensors`, `Stack` and blueprints as SB3's.
"""
