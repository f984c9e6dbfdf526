"""Compares an imported network with its original, on random inputs and several rows.

The original may take only one row at a time. The network always gets all rows in one call, so a
wrong batch axis, or an original that mixes its rows, shows as a difference.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError, show
from netspec.importers.guards import Unreadable
from netspec.importers.onnx.ports import shape_for
from netspec.networks import ImportedNetwork
from netspec.networks.interface import Port

Arrays = Mapping[str, NDArray[Any]]

_FEWEST_ROWS = 3
_RELATIVE_ERROR = 1e-4  # of the largest entry of an output's row
_NUDGE = 2e-6  # about 16 roundings of float32


class Run(NamedTuple):
    """One call of the original, with its arrays by name, on that many rows."""

    inputs: Arrays
    outputs: Arrays
    rows: int


def sample_runs(
    original: Callable[[Arrays], Arrays], inputs: Sequence[Port], rows: int
) -> list[Run]:
    """Runs of the original on several kinds of random input.

    An input may be a mask, an index or a positive reading, and nothing says which. So some kinds
    may make the original raise `Unreadable` or give NaN, and those runs are dropped if others work.
    """
    rng = np.random.default_rng(0)
    runs: list[Run] = []
    with_nan: list[Run] = []
    failure = Unreadable("it cannot be run")
    for attempt, kind in enumerate(["normal", "unit", "bits"] * 2 + ["zeros"] * _FEWEST_ROWS):
        if attempt >= 3 and len(runs) * rows >= _FEWEST_ROWS:
            break
        feeds = {port.name: _draw(port, shape_for(port, rows), kind, rng) for port in inputs}
        try:
            run = Run(feeds, original(feeds), rows)
        except Unreadable as error:
            failure = error
        else:
            has_nan = any(np.isnan(output).any() for output in run.outputs.values())
            (with_nan if has_nan else runs).append(run)
    if not runs and not with_nan:
        raise failure
    return runs if len(runs) * rows >= _FEWEST_ROWS else runs + with_nan


def _draw(port: Port, shape: Sequence[int], kind: str, rng: np.random.Generator) -> NDArray[Any]:
    if kind == "zeros":
        values: Any = np.zeros(shape)
    elif kind == "normal" and port.dtype == "uint8":  # pixels
        values = rng.integers(0, 256, shape)
    elif kind == "bits" or not port.holds_floats:
        values = rng.integers(0, 4 if kind == "normal" and port.dtype != "bool" else 2, shape)
    else:
        values = rng.standard_normal(shape) if kind == "normal" else rng.random(shape)
    return np.asarray(values, port.dtype)


def require_agreement(network: ImportedNetwork, runs: Sequence[Run], original: str) -> None:
    """Raises `Unreadable` unless the network gives the outputs of these runs of the `original`."""
    interface = network.interface
    feeds = {
        port.layer: _all_rows(port, [(run.inputs[port.name], run.rows) for run in runs])
        for port in interface.inputs
        if port.layer
    }
    layers = [str(port.layer) for port in interface.outputs]
    try:
        with np.errstate(all="ignore"):
            results = network.get_output(layers, feeds)
            nudged = network.get_output(layers, {key: _nudged(x) for key, x in feeds.items()})
    except NetspecError as error:
        raise Unreadable(
            f"the imported network fails where {original} does not: {error}"
        ) from error

    for port, ours, nearby in zip(interface.outputs, results, nudged, strict=True):
        theirs = _all_rows(port, [(run.outputs[port.name], run.rows) for run in runs])
        if not port.holds_floats and ours.shape == theirs.shape:
            ours = np.where(np.isfinite(ours), ours, theirs)  # `predict` raises there, as for 1 / 0
        problem = _difference(ours, nearby, np.asarray(theirs, np.float64))
        if problem:
            raise Unreadable(
                f"the imported network's output {show(port.name)} differs from that of {original} "
                f"{problem}, as it does if the original mixes the rows of a batch"
            )


def _all_rows(port: Port, arrays: Sequence[tuple[NDArray[Any], int]]) -> NDArray[Any]:
    """The port's arrays from each run, with the number of its rows, as one array of rows."""
    if port.batch_axis is None:
        return np.concatenate([np.broadcast_to(x, (rows, *x.shape)) for x, rows in arrays])
    return np.concatenate([np.moveaxis(x, port.batch_axis, 0) for x, _ in arrays])


def _nudged(x: NDArray[Any]) -> NDArray[Any]:
    """`x` with a change of the size of rounding errors. Whole numbers stay, as they are exact."""
    if x.dtype.kind != "f":
        return x
    signs = np.random.default_rng(0).choice([-1, 1], x.shape)
    return np.where(x % 1 == 0, x, x.astype(np.float32) * (1 + _NUDGE * signs))


def _difference(ours: NDArray[Any], nearby: NDArray[Any], theirs: NDArray[Any]) -> str | None:
    """How the outputs differ by more than rounding explains, if they do.

    A network may magnify rounding, as a normalizer with a tiny variance does. How far its outputs
    move for `nearby` inputs shows by how much.
    """
    if ours.shape != theirs.shape:
        return f"in its shape, {ours.shape} against {theirs.shape}"
    ours, nearby, theirs = (x.reshape(len(x), -1) for x in (ours, nearby, theirs))
    with np.errstate(all="ignore"):
        errors = np.abs(ours - theirs)
        moves = np.abs(ours - nearby)
    sizes = np.abs(theirs)
    scale = np.max(sizes, 1, keepdims=True, where=np.isfinite(sizes), initial=0.01)
    sensitivity = np.max(moves, 1, keepdims=True, where=np.isfinite(moves), initial=0)
    is_same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
    is_close = errors <= _RELATIVE_ERROR * scale + 4 * sensitivity
    wrong = ~is_close & ~is_same
    return f"by {errors[wrong].max():.3g}" if wrong.any() else None
