"""Draws one output of a model over two entries of its flat input.

The other entries are in the middle of their ranges, and a recurrent model is at the start of an
episode. It runs the model's main signature, as the exports do, and so never asks for its class.
"""

from typing import NamedTuple

import numpy as np

from netspec.cli.plots.figures import Figure, new_figure
from netspec.core.errors import NetspecError, printable, unknown
from netspec.engine.powered import LayersPowered
from netspec.engine.signatures import Port, Signature, exported_signatures, identifiers
from netspec.layers.base import Params
from netspec.layers.statistics import nonzero_std
from netspec.ops import Array
from netspec.spaces import Box

_POINTS = 101  # along each axis
_MOST_INPUTS = 2000


class _Shown(NamedTuple):
    """What the colours show: a value for each point of the grid, and the label of the bar."""

    values: Array
    label: str


def draw(
    model: LayersPowered,
    entries: list[int],
    extent: list[float] | None,
    index: int | None,
    head: str | None,
) -> Figure:
    """The heat map.

    Args:
        entries: The two entries of the flat input that run across and up.
        extent: `[left, right, bottom, top]`; by default, the ranges of those entries.
        index: Which entry of the output to show.
        head: The head of a policy to show, in place of its action.
    """
    signature = next(iter(exported_signatures(model, "a heat map").values()))
    params = model.get_param_dict()
    port = _varied_input(signature)
    low, high = _input_range(port, params)
    across, up = entries
    if max(entries) >= len(low) or across == up:
        raise NetspecError(
            f"expected --axes as two different entries from 0 to {len(low) - 1}, found {entries}"
        )
    extent = extent or [low[across], high[across], low[up], high[up]]
    rows = _grid_of_inputs((low + high) / 2, entries, extent)
    shown = _select(signature, _outputs(signature, params, rows), index, head)

    figure = new_figure(6.4, 5)
    input_name = "observation" if port.space else "input"
    axes = figure.add_subplot(xlabel=f"{input_name}[{across}]", ylabel=f"{input_name}[{up}]")
    axes.set_title(type(model).__name__, parse_math=False)
    pixels = shown.values.reshape(_POINTS, _POINTS)
    image = axes.imshow(pixels, origin="lower", extent=extent, aspect="auto")
    figure.colorbar(image).set_label(printable(shown.label), parse_math=False)
    return figure


def _varied_input(signature: Signature) -> Port:
    """The first input. Only an observation may have others beside it, as a critic's actions."""
    port, *others = signature.inputs
    if (others and not port.space) or not port.shape or np.prod(port.shape) > _MOST_INPUTS:
        raise NetspecError(
            f"a heat map needs a model with one input, of at most {_MOST_INPUTS:,} numbers"
        )
    return port


def _input_range(port: Port, params: Params) -> tuple[Array, Array]:
    """The lowest and highest value of each entry of the flat input.

    Those are the space's bounds. Where it has none, they are two standard deviations around the
    mean of the model's normalizer, or else ±2.
    """
    if port.statistics:
        mean = params[f"{port.statistics}/mean"].ravel()
        std = nonzero_std(params[f"{port.statistics}/std"]).ravel()
    else:
        mean = np.zeros(np.prod(port.shape))
        std = np.ones_like(mean)
    low = mean - 2 * std
    high = mean + 2 * std
    if isinstance(port.space, Box):
        bounds = np.array(port.space.bounds, float)  # [2, *shape]
        is_bounded = (np.abs(bounds) < 1e30).all(axis=0).ravel()  # float32's largest means none
        low = np.where(is_bounded, port.space.low.ravel(), low)
        high = np.where(is_bounded, port.space.high.ravel(), high)
    return low, high


def _grid_of_inputs(middle: Array, entries: list[int], extent: list[float]) -> Array:
    """A row of input for each pixel, from the bottom left: `middle`, but for the two entries."""
    left, right, bottom, top = extent
    xs, ys = np.meshgrid(np.linspace(left, right, _POINTS), np.linspace(bottom, top, _POINTS))
    rows = np.tile(middle, (_POINTS * _POINTS, 1))
    rows[:, entries] = np.column_stack([xs.ravel(), ys.ravel()])
    return rows


def _outputs(signature: Signature, params: Params, rows: Array) -> dict[str, Array]:
    """The outputs by name, for these rows of the first input, and zeros as any other."""
    inputs = [np.zeros((len(rows), *port.shape), np.float32) for port in signature.inputs]
    inputs[0][...] = rows.reshape(inputs[0].shape)
    state = signature.state_layout(params).start_rows(len(rows))
    outputs, _ = signature.function(params, inputs, state, None)
    return outputs


def _select(
    signature: Signature, outputs: dict[str, Array], index: int | None, head: str | None
) -> _Shown:
    """The one number for each row that `--head` and `--index` choose."""
    name, label = signature.headline
    if head:
        [name] = identifiers([f"head_{head}"])
        label = head
        if name not in outputs:
            heads = [key.removeprefix("head_") for key in outputs if key.startswith("head_")]
            raise NetspecError(unknown("head", head, heads))
    values = outputs[name]
    is_discrete_critic = name == "q" and "action" in outputs
    if is_discrete_critic and values.ndim == 3:  # an ensemble, which acts by its members' mean
        values = values.mean(axis=2)
    values = values.reshape(_POINTS * _POINTS, -1)
    if index is None and is_discrete_critic:
        return _Shown(values.max(axis=1), "value of the best action")

    column = index or 0
    width = values.shape[1]
    if column >= width:
        raise NetspecError(f"expected --index from 0 to {width - 1}, found {index}")
    return _Shown(values[:, column], f"{label} {column}" if width > 1 else label)
