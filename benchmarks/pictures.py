"""Draws the manual's pictures into `docs/images`, from what the manual itself says.

    python -m benchmarks.pictures

The speeds are read from the tables of `docs/performance.md`, so draw again after changing those.
The examples' learning curves are `benchmarks.learning`'s.
"""

import re
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from netspec import cli, rl

DOCS = Path(__file__).parents[1] / "docs"
IMAGES = DOCS / "images"
BLUE = "#3465a4"

# A bar's label, and how its row begins in `docs/performance.md`.
ACTING = {
    "17-64-64-6, 1 row": "compiled: 17-64-64-6, 1 row | ONNX",
    "17-64-64-6, 8 rows": "compiled: 17-64-64-6, 8 rows | ONNX",
    "17-64-64-6, 256 rows": "compiled: 17-64-64-6, 256 rows | ONNX",
    "48-512-256-128-12, 1 row": "compiled: 48-512-256-128-12, 1 row | ONNX",
    "48-512-256-128-12, 8 rows": "compiled: 48-512-256-128-12, 8 rows | ONNX",
    "48-512-256-128-12, 256 rows": "compiled: 48-512-256-128-12, 256 rows | ONNX",
    "An LSTM, 1 row": "compiled: one LSTM step | ONNX",
    "The Atari network, 1 row": "compiled: the Atari network, 1 row | ONNX",
}
TRAINING = {
    "PPO's update": "PPO's update: 2,048 samples, 10 epochs, minibatches of 64 | SB3",
    "PPO on HalfCheetah, end to end": "PPO on HalfCheetah",
    "A TRPO step, TensorFlow": "one TRPO step, 5,000 samples, TensorFlow",
    "A TRPO step, JAX": "one TRPO step, 5,000 samples, JAX",
    "A TRPO step, PyTorch": "one TRPO step, 5,000 samples, PyTorch",
    "TRPO on HalfCheetah, end to end": "TRPO on HalfCheetah",
}


def blocks(page: str, language: str) -> list[str]:
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def new_axes(height: float) -> tuple[Figure, Axes]:
    figure = Figure((7, height), layout="constrained")
    axes = figure.add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def draw_speeds(rows: dict[str, str], peer: str, picture: str) -> None:
    table = (DOCS / "performance.md").read_text()
    ratios = []
    for start in rows.values():
        [ratio] = re.findall(rf"(?m)^\| {re.escape(start)}.* ([\d.]+)x faster", table)
        ratios.append(float(ratio))

    figure, axes = new_axes(height=0.8 + 0.3 * len(rows))
    bars = axes.barh(list(rows), ratios, color=BLUE)
    axes.bar_label(bars, fmt="%.1fx", padding=3)
    axes.axvline(1, color="0.6", linestyle="--", linewidth=1)
    axes.invert_yaxis()
    axes.set_xlabel(f"Times as fast as {peer}")
    figure.savefig(IMAGES / picture)


def draw_layer_graph(folder: Path) -> None:
    spec = folder / "conv_lstm.yaml"
    spec.write_text(blocks("specs.md", "yaml")[-1])
    if cli.main(["plot", str(spec), "-o", str(IMAGES / "layer-graph.png")]):
        raise SystemExit(1)


def draw_tutorial_curve(folder: Path) -> None:
    """Runs the tutorial's training, and notes the episodes of each batch that it learns from."""
    (folder / "cartpole.yaml").write_text(blocks("tutorial.md", "yaml")[0])
    program = "\n".join(blocks("tutorial.md", "python")).replace(
        '"cartpole.', f'"{folder}/cartpole.'
    )
    with mock.patch.object(rl, "add_advantages", wraps=rl.add_advantages) as add_advantages:
        exec(program, {})

    batches: list[list[dict[str, Any]]] = [call.args[0] for call in add_advantages.call_args_list]
    steps = np.cumsum([sum(len(path["rewards"]) for path in paths) for paths in batches])
    returns = [np.mean([path["rewards"].sum() for path in paths]) for paths in batches]
    figure, axes = new_axes(height=2.6)
    axes.plot(steps, returns, color=BLUE)
    axes.set(xlabel="Steps", ylabel="Mean return", ylim=(0, 520))
    figure.savefig(IMAGES / "tutorial-curve.png")


if __name__ == "__main__":
    draw_speeds(ACTING, "ONNX Runtime", "speed-of-acting.png")
    draw_speeds(TRAINING, "stable-baselines3", "speed-of-training.png")
    with tempfile.TemporaryDirectory() as scratch:
        draw_layer_graph(Path(scratch))
        draw_tutorial_curve(Path(scratch))
