"""Matrix products. One with a stored matrix is a dense layer."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from netspec.importers.onnx.drafts import Draft
from netspec.importers.onnx.tensors import (
    NotCovered,
    Tensor,
    Value,
    on_axis,
    op_layer,
    reduce,
    with_rank,
)


def _dense(x: Tensor, W: Value, b: Value = None) -> Tensor:
    def layer_of(source: Draft) -> Draft:
        options = {"num_units": W.shape[1]}
        if len(source.row) > 1:
            options["num_leading_axes"] = len(source.row)
        weights = {"W": W} if b is None else {"W": W, "b": b}
        return Draft("dense", [source], (*source.row[:-1], W.shape[1]), options, weights)

    return on_axis(x, -1, layer_of)


def _swapped(x: Value) -> Value:
    """With its last two axes exchanged."""
    return x.transpose([*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def _is_stored_matrix(x: Value) -> bool:
    return not isinstance(x, Tensor) and math.prod(x.shape[:-2]) == 1 and x.dtype.kind == "f"


def matmul(x: Value, y: Value) -> Value:
    """NumPy's, but a vector keeps the axis of length 1 that makes it a matrix."""
    y = y.reshape([-1, 1]) if y.ndim == 1 else y
    ndim = max(x.ndim, y.ndim)
    x, y = with_rank(x, ndim), with_rank(y, ndim)
    if not isinstance(x, Tensor) and not isinstance(y, Tensor):
        return x @ y
    if _is_stored_matrix(y):
        return _dense(x, y.reshape(y.shape[-2:]))
    if _is_stored_matrix(x):
        return _swapped(matmul(_swapped(y), _swapped(x)))
    shape = (*np.broadcast_shapes(x.shape[:-2], y.shape[:-2]), x.shape[-2], y.shape[-1])
    kept = [axis for axis in range(ndim) if shape[axis] > 1 or axis >= ndim - 2]
    operands = [z.reshape([z.shape[axis] for axis in kept]) for z in (x, y)]
    row = tuple(shape[axis] for axis in kept)
    return Tensor.of(op_layer("matmul", operands, row, least_axes=2), shape)


def _gemm(
    A: Value, B: Value, C: Value = None, *, alpha: float, beta: float, transA: int, transB: int
) -> Tensor:
    """alpha A B + beta C."""
    A = _swapped(A) if transA else with_rank(A, 2)
    B = _swapped(B) if transB else B
    B = B if alpha == 1 else alpha * B
    C = C if C is None or beta == 1 else beta * C
    is_bias = isinstance(C, np.ndarray) and C.size == B.shape[1] == with_rank(C, 2).shape[-1]
    if is_bias and isinstance(A, Tensor) and _is_stored_matrix(B):
        return _dense(A, B, C.reshape(-1))
    return matmul(A, B) if C is None else matmul(A, B) + C


def _einsum(*operands: Value, equation: str) -> Value:
    """Contracts the operands from first to last, each pair by one matrix product."""
    terms, result = subscripts(equation, [x.ndim for x in operands])
    if any(len(set(term)) < len(term) for term in terms):
        raise NotCovered("a letter that comes twice in one operand")
    x, letters = operands[0], terms[0]
    for place in range(1, len(operands)):
        needed = result + "".join(terms[place + 1 :])
        x, letters = _contracted(x, letters, operands[place], terms[place], needed)
    x = _summed(x, letters, needed=result)
    letters = "".join(letter for letter in letters if letter in result)
    return x.transpose([letters.index(letter) for letter in result])


def subscripts(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """A letter for each axis of each operand, and of the result. Digits stand for a `...`."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms = []
    for term, rank in zip(left.split(","), ranks, strict=True):
        hidden = rank - len(term.replace("...", ""))
        terms.append(term.replace("...", "9876543210"[10 - hidden :]))
    digits = "".join(sorted({x for x in "".join(terms) if x.isdigit()}, reverse=True))
    if not arrow:
        result = "..." + "".join(sorted(x for x in left if x.isalpha() and left.count(x) == 1))
    return terms, result.replace("...", digits)


def _summed(x: Value, letters: str, needed: str) -> Value:
    """`x` summed over the axes whose letters are not `needed`, without those axes."""
    axes = [axis for axis, letter in enumerate(letters) if letter not in needed]
    kept = [length for axis, length in enumerate(x.shape) if axis not in axes]
    total = reduce("sum", x, axes) if isinstance(x, Tensor) else x.sum(tuple(axes), keepdims=True)
    return total.reshape(kept)


def _contracted(x: Value, of_x: str, y: Value, of_y: str, needed: str) -> tuple[Value, str]:
    """The product of two operands, with only the `needed` letters, and those letters in order."""
    shared = [letter for letter in of_x if letter in of_y and letter in needed]
    inner = [letter for letter in of_x if letter in of_y and letter not in needed]
    rows = [letter for letter in of_x if letter not in of_y]
    columns = [letter for letter in of_y if letter not in of_x]

    def lengths(z: Value, letters: str, group: Sequence[str]) -> list[int]:
        return [z.shape[letters.index(letter)] for letter in group]

    def as_matrices(z: Value, letters: str, down: list[str], across: list[str]) -> Value:
        shape = [*lengths(z, letters, shared), math.prod(lengths(z, letters, down)), -1]
        return z.transpose([letters.index(a) for a in shared + down + across]).reshape(shape)

    product = matmul(as_matrices(x, of_x, rows, inner), as_matrices(y, of_y, inner, columns))
    shape = [*product.shape[:-2], *lengths(x, of_x, rows), *lengths(y, of_y, columns)]
    return product.reshape(shape), "".join(shared + rows + columns)


TABLE: dict[str, Callable[..., Value]] = {"Einsum": _einsum, "Gemm": _gemm, "MatMul": matmul}
