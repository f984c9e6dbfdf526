"""Registered functions for the table. A pickle that holds one imports this module, so it stays light."""

import netspec


@netspec.register
def scaled_by_total(x, h):
    return netspec.ops.concat([x, x * netspec.ops.sum(h, -1, keepdims=True)])


@netspec.register
def is_positive(x):
    return netspec.ops.cast(x > 0)
