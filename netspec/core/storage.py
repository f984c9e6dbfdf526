"""A model's values: one NumPy vector, and live variables once someone asks for them."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from netspec.core.errors import NetspecError
from netspec.core.forks import ForkAware
from netspec.core.imports import is_tracing, tf, traced
from netspec.core.layout import Floats, Layout


class Storage(ForkAware):
    """Holds the values of `layout`.

    `initialize` fills the parameters' views when the values are first read, and must give the same values whenever it
    is called. So a model that is only described, or whose values are loaded, never draws any.

    Attributes:
        stale: Whether `vector` must be refreshed before acting, because variables may have moved.
    """

    def __init__(self, layout: Layout, initialize: Callable[[dict[str, Any]], None]) -> None:
        super().__init__()
        self.layout = layout
        self.stale = False
        self._initialize = initialize
        self._live: _Variables | None = None
        self._frozen = 0

    @functools.cached_property
    def vector(self) -> Floats:
        """Only ever written in place, so views of it stay valid."""
        vector = np.zeros(self.layout.size, np.float32)
        self._initialize(self.layout.views(vector))
        return vector

    @functools.cached_property
    def views(self) -> dict[str, Any]:
        vector = self.vector.view()
        vector.flags.writeable = False
        return self.layout.views(vector)

    def refresh(self) -> None:
        """Brings `vector` and `views` up to date, unless they are frozen."""
        if self.stale:
            self.vector[:] = self.read()

    def read(self) -> Floats:
        """The current values. The caller must not change or keep the array."""
        return self._live.read() if self._live else self.vector

    def write(self, flat: Floats, selection: Layout) -> None:
        partial = selection.size < self.layout.size
        if self._live:
            whole = self._live.read() if partial else np.empty_like(flat)
            selection.put(whole, flat)
            self._live.write(whole)
        elif not partial and "vector" not in vars(self):
            self.vector = flat.copy()
            return
        if partial:
            selection.put(self.vector, flat)
        else:
            self.vector[:] = flat

    def variables(self) -> dict[str, Any]:
        if self._live is None:
            self._live = _Variables(self.layout, self.views)
            self.stale = not self._frozen
        return self._live.by_name

    @contextmanager
    def frozen(self) -> Iterator[None]:
        self.refresh()
        self._frozen += 1
        self.stale = False
        try:
            yield
        finally:
            self._frozen -= 1
            self.stale = self._live is not None and not self._frozen

    # TensorFlow's threads do not survive a fork, so a child that called it would hang. It gets the values in NumPy.

    def before_fork(self) -> None:
        if self._live:
            with tf.init_scope():
                self._at_fork = self._live.read()

    def after_fork(self) -> None:
        if self._live:
            self.vector[:] = self._at_fork
            self._parents, self._live, self.stale = self._live, None, False  # kept: freeing them calls TensorFlow


class _Variables:
    """One `tf.Variable` for each parameter. All are read, or written, in one traced call."""

    def __init__(self, layout: Layout, values: dict[str, Any]) -> None:
        self._layout = layout
        with tf.init_scope():
            self.by_name = {
                r.name: tf.Variable(values[r.name].copy(), trainable="trainable" in r.tags, name=_scope_name(r.name))
                for r in layout.records
            }

    def read(self) -> Floats:
        _require_eager()
        return self._read().numpy()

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
            for name, value in split_tensor(layout, whole).items():
                variables[name].assign(value)

        return traced(write, tf.TensorSpec([layout.size]))


def join_tensors(tensors: list[Any]) -> Any:
    return tf.concat([tf.zeros([0]), *(tf.reshape(tensor, [-1]) for tensor in tensors)], 0)


def split_tensor(layout: Layout, whole: Any) -> dict[str, Any]:
    """Each parameter of `layout` from a tensor of the whole vector."""
    whole = tf.cast(whole, tf.float32)
    if not whole.shape.is_compatible_with([layout.size]):
        raise layout.length_error("params", tuple(whole.shape), layout.size)
    pieces = tf.split(whole, [record.size for record in layout.records]) if layout.records else []
    return {r.name: tf.reshape(piece, r.shape) for r, piece in zip(layout.records, pieces, strict=True)}


def _scope_name(name: str) -> str:
    """TensorFlow allows few characters in a name, and Keras names its optimizers' slots after the variable."""
    safe = "".join(c if c.isascii() and (c.isalnum() or c in "_/") else "_" for c in name)
    return safe if safe[0].isalnum() else "p" + safe


def _require_eager() -> None:
    if is_tracing():
        raise NetspecError(
            "NumPy values cannot be read or set inside a tf.function, where that would happen only while tracing; "
            "use get_params() or a *_sym method there"
        )
