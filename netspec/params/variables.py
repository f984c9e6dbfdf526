"""A model's values as live TensorFlow variables."""

import functools
from typing import Any

from netspec.core.errors import NetspecError
from netspec.core.imports import is_tracing, tf, traced
from netspec.params.layout import Layout
from netspec.support.arrays import Floats, backend_named


class _Name(str):
    """Users match on the slashes in a variable's name, but Adafactor reuses it where Keras refuses `"/" in name`."""

    def __contains__(self, part: object) -> bool:
        return part != "/" and super().__contains__(part)  # type: ignore[operator]


class Variables:
    """One `tf.Variable` for each parameter. All are read, or written, in one traced call."""

    def __init__(self, layout: Layout, values: dict[str, Any]) -> None:
        self._layout = layout
        self.by_name: dict[str, Any] = {}
        with tf.init_scope():
            for r, path in zip(layout.records, _paths(layout), strict=True):
                variable = tf.Variable(
                    values[r.name].copy(), trainable="trainable" in r.tags, name=path
                )
                variable._handle_name = _Name(variable.name)
                variable.path, self.by_name[r.name] = (
                    path,
                    variable,
                )  # some Keras optimizers match on `path`

    def read(self) -> Floats:
        _require_eager()
        return self._read().numpy()

    def read_anywhere(self) -> Floats:
        """`read`, also while a function is being traced."""
        with tf.init_scope():
            return self.read()

    def write(self, whole: Floats) -> None:
        _require_eager()
        self._write(tf.constant(whole))

    @functools.cached_property
    def _read(self) -> Any:
        variables = list(self.by_name.values())
        return traced(lambda: join_tensors(variables))

    @functools.cached_property
    def _write(self) -> Any:
        layout, variables = self._layout, self.by_name

        def write(whole: Any) -> None:
            for name, value in layout.split(whole, backend_named("tensorflow")).items():
                variables[name].assign(value)

        return traced(write, tf.TensorSpec([layout.size]))


def join_tensors(tensors: list[Any]) -> Any:
    return tf.concat([tf.zeros([0]), *(tf.reshape(tensor, [-1]) for tensor in tensors)], 0)


def new_variable(value: Any, trainable: bool) -> Any:
    return tf.Variable(value, trainable=trainable)


def _paths(layout: Layout) -> list[str]:
    """A unique name for each parameter, in the few characters that TensorFlow allows."""
    paths: dict[str, None] = {}
    for index, record in enumerate(layout.records):
        path = "".join(
            c if c.isascii() and (c.isalnum() or c in "_/") else "_" for c in record.name
        )
        path = path if path[0].isalnum() else "p" + path
        paths[f"p{index}-{path}" if path in paths else path] = None
    return list(paths)


def _require_eager() -> None:
    if is_tracing():
        raise NetspecError(
            "NumPy values cannot be read or set inside a tf.function, where that would happen only while tracing; "
            "use get_params() or a *_sym method there"
        )
