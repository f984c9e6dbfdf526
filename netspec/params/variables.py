"""A model's values as TensorFlow variables, for `Storage` and for Keras's optimizers."""

import functools
import re
from typing import Any

from netspec.core.errors import NetspecError
from netspec.core.imports import is_tracing, tf, traced
from netspec.params.layout import Layout
from netspec.support.arrays import Floats, backend_named


class _Name(str):
    """A variable's name that denies having a slash.

    Users match on the slashes in a name such as `output/W`. But Keras's Adafactor names its own
    variables after ours, and Keras refuses a name for which `"/" in name` is true.
    """

    def __contains__(self, part: object) -> bool:
        return part != "/" and super().__contains__(part)  # type: ignore[operator]


class Variables:
    """One `tf.Variable` for each parameter. All are read, or written, in one traced call."""

    def __init__(self, layout: Layout, values: dict[str, Any]) -> None:
        self._layout = layout
        self.by_name: dict[str, Any] = {}
        with tf.init_scope():  # they must outlive a trace in which they are first needed
            for record, path in zip(layout.records, _paths(layout), strict=True):
                is_trainable = "trainable" in record.tags
                value = values[record.name].copy()
                variable = tf.Variable(value, trainable=is_trainable, name=path)
                variable._handle_name = _Name(variable.name)
                variable.path = path  # some Keras optimizers match on this
                self.by_name[record.name] = variable

    def read(self) -> Floats:
        """All values as one new vector."""
        _require_eager()
        return self._read().numpy()

    def read_anywhere(self) -> Floats:
        """`read`, also while a function is being traced."""
        with tf.init_scope():
            return self.read()

    def write(self, whole: Floats) -> None:
        _require_eager()
        self._write(tf.constant(whole))

    def write_anywhere(self, whole: Floats) -> None:
        """`write`, right away, also while a function is being traced."""
        with tf.init_scope():
            self.write(whole)

    @functools.cached_property
    def _read(self) -> Any:
        variables = list(self.by_name.values())
        return traced(lambda: join_tensors(variables))

    @functools.cached_property
    def _write(self) -> Any:
        # The graph must not hold `self`, or the two would form a cycle.
        layout = self._layout
        variables = self.by_name

        def write(whole: Any) -> None:
            for name, value in layout.split(whole, backend_named("tensorflow")).items():
                variables[name].assign(value)

        return traced(write, tf.TensorSpec([layout.size]))


def join_tensors(tensors: list[Any]) -> Any:
    """The tensors flattened and end to end. No tensors give an empty vector."""
    return tf.concat([tf.zeros([0]), *(tf.reshape(tensor, [-1]) for tensor in tensors)], 0)


def new_variable(value: Any, trainable: bool) -> Any:
    return tf.Variable(value, trainable=trainable)


def _paths(layout: Layout) -> list[str]:
    """A unique name for each parameter, in the few characters that TensorFlow allows."""
    paths = []
    taken = set()
    for index, record in enumerate(layout.records):
        path = re.sub(r"[^A-Za-z0-9_/]", "_", record.name)
        if not path[0].isalnum():
            path = "p" + path
        if path in taken:
            path = f"p{index}-{path}"
        paths.append(path)
        taken.add(path)
    return paths


def _require_eager() -> None:
    if is_tracing():
        raise NetspecError(
            "NumPy values cannot be read or set inside a tf.function, where that would happen only "
            "while tracing; use get_params() or a *_sym method there"
        )
