"""Pictures of a model."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from netspec.core.errors import NetspecError, printable, unknown
from netspec.core.imports import require
from netspec.engine.powered import LayersPowered, graph_of
from netspec.engine.signatures import Port, Signature, exported_signatures, identifiers
from netspec.layers import Layer
from netspec.layers.base import size_of, type_name
from netspec.layers.statistics import scale
from netspec.spaces import Box
from netspec.support.atomic import replacing

_MOST_LAYERS = 300


def _figure(width: float, height: float) -> Any:
    return require("matplotlib.figure", "plotting").Figure((width, height), layout="constrained")


def write(figure: Any, path: str) -> None:
    kind, known = Path(path).suffix[1:].lower(), ("png", "svg", "pdf")
    if kind not in known:
        raise NetspecError(
            f"expected a picture's name to end in one of {', '.join(known)}; found {path!r}"
        )
    with replacing(path) as draft, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a name in a script that the font lacks
        figure.savefig(draft, format=kind, dpi=110)


def graph(model: LayersPowered) -> Any:
    """Each layer as a box, below those that feed it."""
    layers, names = graph_of(model).layers, graph_of(model).names
    if not 0 < len(layers) <= _MOST_LAYERS:
        raise NetspecError(
            f"can draw from 1 to {_MOST_LAYERS} layers, and this model has {len(layers)}"
        )
    places, routes = _arrange(layers)
    columns, rows = (
        (1 + max(place[i] for route in routes.values() for place in route) for i in (0, 1))
        if routes
        else (1, 1)
    )
    figure = _figure(3.1 * max(columns, 1.5), 0.85 * rows + 0.5)
    axes = figure.add_subplot(xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5))
    axes.set_axis_off()
    axes.set_title(type(model).__name__, parse_math=False)
    for route in routes.values():
        points = [(x, y + dy) for x, y in route for dy in (-0.27, 0.27)][1:-1]
        axes.plot(*zip(*points[:-1], strict=True), color="0.4", linewidth=1)
        axes.annotate(
            "",
            points[-1],
            points[-2],
            arrowprops={"arrowstyle": "-|>", "color": "0.4", "shrinkA": 0, "shrinkB": 0},
        )
    for layer in layers:
        name, size = printable(names[layer]), size_of(layer)
        detail = f"{type_name(type(layer))} {layer.output_shape[1:]}" + (
            f", {size:,} params" if size else ""
        )
        color = (
            "#d9ead3"
            if not layer.incoming
            else "#fce5cd"
            if layer in graph_of(model).outputs
            else "#dbe7f6"
        )
        box = {"boxstyle": "round,pad=0.35", "facecolor": color, "edgecolor": "0.4"}
        label = f"{name if len(name) < 38 else '…' + name[-36:]}\n{detail}"
        axes.text(
            *places[layer], label, ha="center", va="center", fontsize=9, bbox=box, parse_math=False
        )
    return figure


def _arrange(layers: list[Layer]) -> tuple[dict[Any, Any], dict[Any, list[Any]]]:
    """Each layer's column and row, and each edge's. An edge that skips rows gets a free place in each."""
    depth: dict[Layer, int] = {}
    for layer in layers:
        depth[layer] = 1 + max((depth[source] for source in layer.incoming), default=-1)
    for layer in (layer for layer in layers if not layer.incoming):
        depth[layer] = min(
            (depth[other] - 1 for other in layers if layer in other.incoming), default=0
        )
    places: dict[Any, tuple[int, int]] = {}

    def place(key: Any, row: int, column: int) -> tuple[int, int]:
        while key not in places and (column, row) in places.values():
            column += 1
        return places.setdefault(key, (column, row))

    routes = {}
    for layer in layers:
        for source in layer.incoming:
            route = routes[source, layer] = [places[source]]
            for row in range(depth[source] + 1, depth[layer]):
                route.append(place((source, row), row, route[-1][0]))
        own = place(
            layer,
            depth[layer],
            min((routes[source, layer][-1][0] for source in layer.incoming), default=0),
        )
        for source in dict.fromkeys(layer.incoming):
            routes[source, layer].append(own)
    return places, routes


def heat_map(
    model: Any, shown: list[int], span: list[float] | None, index: int | None, head: str | None
) -> Any:
    """An output over two entries of the flat input. The others are mid-range, and episodes at their start."""
    signature = next(iter(exported_signatures(model, "a heat map").values()))
    params = model.get_param_dict()
    port, *others = signature.inputs
    if (others and not port.space) or not port.shape or np.prod(port.shape) > 2000:
        raise NetspecError("a heat map needs a model with one input, of at most 2,000 numbers")
    low, high = _input_range(port, params)
    if max(shown) >= len(low) or shown[0] == shown[1]:
        raise NetspecError(
            f"expected --axes as two different entries from 0 to {len(low) - 1}, found {shown}"
        )
    extent = span or [bound[i] for i in shown for bound in (low, high)]
    rows = np.tile((low + high) / 2, (101 * 101, 1))
    rows[:, shown] = np.stack(
        np.meshgrid(*np.linspace(extent[::2], extent[1::2], 101).T), -1
    ).reshape(-1, 2)
    outputs, (name, label) = _outputs(signature, params, rows), signature.headline
    if head:
        name, label = identifiers([f"head_{head}"])[0], head
        if name not in outputs:
            raise NetspecError(
                unknown(
                    "head",
                    head,
                    [x.removeprefix("head_") for x in outputs if x.startswith("head_")],
                )
            )
    values = outputs[name].reshape(len(rows), -1)
    if index is None and name == "q" and "action" in outputs:
        column, label = values.max(1), "value of the best action"
    elif (index or 0) < values.shape[1]:
        column, label = (
            values[:, index or 0],
            f"{label} {index or 0}" if values.shape[1] > 1 else label,
        )
    else:
        raise NetspecError(f"expected --index from 0 to {values.shape[1] - 1}, found {index}")
    figure, what = _figure(6.4, 5), "observation" if port.space else "input"
    axes = figure.add_subplot(xlabel=f"{what}[{shown[0]}]", ylabel=f"{what}[{shown[1]}]")
    axes.set_title(type(model).__name__, parse_math=False)
    image = axes.imshow(column.reshape(101, 101), origin="lower", extent=extent, aspect="auto")
    figure.colorbar(image).set_label(printable(label), parse_math=False)
    return figure


def _input_range(port: Port, params: Any) -> tuple[Any, Any]:
    """The space's bounds; where it has none, two standard deviations of the statistics, or else ±2."""
    mean, std = np.outer([0, 1], np.ones(np.prod(port.shape)))
    if port.statistics:
        mean, std = (
            params[f"{port.statistics}/mean"].ravel(),
            scale(params[f"{port.statistics}/std"]).ravel(),
        )
    low, high, space = mean - 2 * std, mean + 2 * std, port.space
    if isinstance(space, Box):
        bounded = (np.abs(np.array(space.bounds, float)) < 1e30).all(0).ravel()
        low, high = (
            np.where(bounded, space.low.ravel(), low),
            np.where(bounded, space.high.ravel(), high),
        )
    return low, high


def _outputs(signature: Signature, params: Any, rows: Any) -> dict[str, Any]:
    """For these rows of the first input, and zeros as any other."""
    inputs = [np.zeros((len(rows), *port.shape), np.float32) for port in signature.inputs]
    inputs[0][...] = rows.reshape(inputs[0].shape)
    state = signature.state_layout(params).start_rows(len(rows))
    return signature.function(params, inputs, state, None)[0]
