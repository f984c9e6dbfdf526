"""Keras's optimizers inside `FirstOrderOptimizer`.

The user's Keras optimizer never takes a step. It is reduced to its `settings`, a plain mapping that
a spec or a pickle can hold, and `given` keeps those up to date if the user changes the optimizer
later. `building` makes a private optimizer from them, with which `rule` computes each step.
"""
