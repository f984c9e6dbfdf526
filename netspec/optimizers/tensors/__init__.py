"""The part of the optimizers that works on tensors: the user's functions and their derivatives.

The algorithms, one folder up, work on NumPy vectors and call these. Each is written once, over the
table of `ops/transforms`, and so runs in TensorFlow, PyTorch and JAX.

- `traced`: a function of a batch, from NumPy arrays to NumPy arrays. The rest builds on it.
- `user_function`, `scalar`, `kl`: the loss and the constraint, with gradients and curvature.
- `batch_norms`, `padding`: what a batch norm in training mode needs from the loss around it.
- `blocks`, `tiles`: faster forms of minibatch descent and of the Fisher product.
"""
