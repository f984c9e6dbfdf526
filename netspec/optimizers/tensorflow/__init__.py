"""The optimizers' TensorFlow code: the user's functions and their derivatives, as graphs.

The algorithms, one folder up, work on NumPy vectors and call these graphs.

- `traced`: a function of a batch, traced once for all batch sizes. The rest builds on it.
- `user_function`, `scalar`, `kl`: the loss and the constraint, with gradients and curvature.
- `batch_norms`, `padding`: what a batch norm in training mode needs from the loss around it.
- `blocks`, `tiles`: faster forms of minibatch descent and of the Fisher product. `xla` says when
  they may be compiled.
"""
