"""Draws a model's layers as boxes on a grid, each below those that feed it.

A layer's row is its depth in the graph. It takes the column of its leftmost incoming edge, or the
next free one to the right. An edge that skips rows takes a cell in each, so it crosses no box.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from netspec.cli.plots.figures import Figure, new_figure
from netspec.core.errors import NetspecError, printable
from netspec.engine.graph import post_order
from netspec.engine.powered import LayersPowered, graph_of
from netspec.layers import Layer
from netspec.layers.base import one_member, size_of, type_name
from netspec.params.joint import renamers_of
from netspec.params.parameterized import Parameterized

_MOST_LAYERS = 300
_HALF_BOX_HEIGHT = 0.27  # in rows
_INPUT_COLOR = "#d9ead3"
_OUTPUT_COLOR = "#fce5cd"
_HIDDEN_COLOR = "#dbe7f6"
_LINE_COLOR = "0.4"


class Cell(NamedTuple):
    column: int
    row: int


@dataclass(eq=False)
class Box:
    """One layer. A group's shared layer is one box, which each of its users feeds."""

    label: str
    is_output: bool = False
    incoming: list["Box"] = field(default_factory=list)


def _boxes_of(model: Parameterized) -> list[Box]:
    """A box for each layer of a model or of its members, each after those that feed it."""
    boxes: dict[str, Box] = {}
    for member, rename in renamers_of(model):
        if not isinstance(member, LayersPowered):
            raise NetspecError(f"cannot draw a {type(member).__name__}, which has no layers")
        graph = graph_of(member)
        names = {layer: rename(name) for layer, name in graph.names.items()}
        for layer, name in names.items():
            box = boxes.setdefault(name, Box(_label_of(layer, name)))
            box.is_output |= layer in graph.outputs
            box.incoming += [boxes[names[source]] for source in layer.incoming]
    return post_order(boxes.values(), lambda box: box.incoming)


class Grid:
    """The cells of a graph's layers and edges. `layers` has each after those that feed it.

    Attributes:
        cells: That of each layer.
        routes: For each edge, the cells from its source's to its target's.
    """

    def __init__(self, layers: list[Box]) -> None:
        self.cells: dict[Box, Cell] = {}
        self.routes: list[list[Cell]] = []
        self._taken: set[Cell] = set()
        self._passes: dict[tuple[Box, int], Cell] = {}  # where a layer's edges cross a row
        rows = _rows_of(layers)
        for layer in layers:
            self._add(layer, rows[layer])

    def _add(self, layer: Box, row: int) -> None:
        routes = [self._route_from(source, row) for source in dict.fromkeys(layer.incoming)]
        leftmost = min((route[-1].column for route in routes), default=0)
        cell = self._take_free_cell(leftmost, row)
        self.cells[layer] = cell
        self.routes += [[*route, cell] for route in routes]

    def _route_from(self, source: Box, target_row: int) -> list[Cell]:
        """From a layer's cell down to the row above the target. One layer's edges share cells."""
        route = [self.cells[source]]
        for row in range(route[0].row + 1, target_row):
            if (source, row) not in self._passes:
                self._passes[source, row] = self._take_free_cell(route[-1].column, row)
            route.append(self._passes[source, row])
        return route

    def _take_free_cell(self, column: int, row: int) -> Cell:
        """The first free cell of a row, from this column on."""
        while Cell(column, row) in self._taken:
            column += 1
        self._taken.add(Cell(column, row))
        return Cell(column, row)


def _rows_of(layers: list[Box]) -> dict[Box, int]:
    """Each layer is one row below its lowest source, and an input just above its first use."""
    rows: dict[Box, int] = {}
    for layer in layers:
        rows[layer] = 1 + max((rows[source] for source in layer.incoming), default=-1)
    for layer in layers:
        if not layer.incoming:
            users = [other for other in layers if layer in other.incoming]
            rows[layer] = min((rows[user] - 1 for user in users), default=0)
    return rows


def draw(model: Parameterized) -> Figure:
    boxes = _boxes_of(model)
    if not 0 < len(boxes) <= _MOST_LAYERS:
        raise NetspecError(
            f"can draw from 1 to {_MOST_LAYERS} layers, and this model has {len(boxes)}"
        )
    grid = Grid(boxes)
    connected = [cell for route in grid.routes for cell in route]
    columns = 1 + max((cell.column for cell in connected), default=0)
    rows = 1 + max((cell.row for cell in connected), default=0)

    figure = new_figure(3.1 * max(columns, 1.5), 0.85 * rows + 0.5)
    axes = figure.add_subplot(xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5))
    axes.set_axis_off()
    axes.set_title(type(model).__name__, parse_math=False)
    for route in grid.routes:
        _draw_edge(axes, route)
    for box in boxes:
        _draw_box(axes, grid.cells[box], box.label, _color_of(box))
    return figure


def _draw_edge(axes: Any, route: list[Cell]) -> None:
    """A line from the bottom of the first box to the top of the last, which ends in an arrow."""
    points = []
    for cell in route:
        points.append((cell.column, cell.row - _HALF_BOX_HEIGHT))
        points.append((cell.column, cell.row + _HALF_BOX_HEIGHT))
    *line, tip = points[1:-1]
    xs, ys = zip(*line, strict=True)
    axes.plot(xs, ys, color=_LINE_COLOR, linewidth=1)
    arrow = {"arrowstyle": "-|>", "color": _LINE_COLOR, "shrinkA": 0, "shrinkB": 0}
    axes.annotate("", xy=tip, xytext=line[-1], arrowprops=arrow)


def _draw_box(axes: Any, cell: Cell, label: str, color: str) -> None:
    box = {"boxstyle": "round,pad=0.35", "facecolor": color, "edgecolor": _LINE_COLOR}
    axes.text(*cell, label, ha="center", va="center", fontsize=9, bbox=box, parse_math=False)


def _label_of(layer: Layer, name: str) -> str:
    """Two lines: its name, and its type, output shape and number of parameters."""
    name = printable(name)
    if len(name) > 37:
        name = "…" + name[-36:]
    detail = f"{type_name(type(one_member(layer)))} {layer.output_shape[1:]}"
    size = size_of(layer)
    if size:
        detail += f", {size:,} params"
    return f"{name}\n{detail}"


def _color_of(box: Box) -> str:
    if not box.incoming:
        return _INPUT_COLOR
    return _OUTPUT_COLOR if box.is_output else _HIDDEN_COLOR
