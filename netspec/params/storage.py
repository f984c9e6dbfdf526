"""A model's values: one NumPy vector, and live variables once someone asks for them."""

import functools
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from netspec.core.errors import NetspecError
from netspec.core.imports import is_tracing
from netspec.params.captures import Captures
from netspec.params.layout import Layout
from netspec.params.variables import Variables, join_tensors
from netspec.support.arrays import Floats
from netspec.support.forks import ForkAware, Lock
from netspec.support.transformations import recording, under_jit


class Storage(ForkAware):
    """Holds the values of `layout`.

    `initialize` fills the parameters' views when the values are first read, and must give the same values whenever it
    is called. So a model that is only described, or whose values are loaded, never draws any.

    A `tf.function` reads the values from variables, to which every write is passed on. Those become
    live once they are handed out: from then on they hold the values, and `vector` follows them.

    Attributes:
        stale: Whether `vector` must be refreshed before acting, because variables may have moved.
        written: Whether the values may be other than the first.
        lock: Held during a write, and by a reader that must see one whole vector. Acting does not take it.
    """

    def __init__(self, layout: Layout, initialize: Callable[[dict[str, Any]], None]) -> None:
        super().__init__()
        self.layout = layout
        self.stale = self.written = False
        self.lock = Lock()
        self._initialize = initialize
        self._variables: Variables | None = None
        self._live: Variables | None = None
        self._captures: Captures | None = None
        self._made_in = recording()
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
            with self.lock:
                self.vector[:] = self.read()

    def read(self) -> Floats:
        """The current values. The caller must not change or keep the array."""
        return self._live.read() if self._live else self.vector

    def write(self, flat: Floats, selection: Layout) -> None:
        """Sets the selection's values. All writes come through here, so no trace misses one."""
        self.require_no_trace()
        if self._captures:
            self._captures.before_write()
        partial = selection.size < self.layout.size
        with self.lock.inner:
            if self._variables:
                whole = self.read().copy() if partial else np.empty_like(flat)
                selection.put(whole, flat)
                self._variables.write(whole)
            if partial:
                selection.put(self.vector, flat)
            elif "vector" in vars(self):
                self.vector[:] = flat
            else:
                self.vector = flat.copy()
            self.written = True
            if self._captures:
                self._captures.after_write(self.views)

    def require_no_trace(self) -> None:
        """Refuses a write that would happen only once. A model made in a trace may be written there."""
        trace = recording()
        if trace is None or trace is self._made_in:
            return
        if under_jit():
            raise NetspecError(
                "a model's values cannot be set under jax.jit or in a loop of jax.lax, where that "
                "would happen only once, while tracing; return the new values and set them outside"
            )
        raise NetspecError(
            "NumPy values cannot be set inside a tf.function, where that would happen only once, "
            "while tracing; assign to get_params() there"
        )

    def as_tensor(self, backend: Any, needed: Collection[str]) -> Any:
        """The whole vector in a framework. In a trace, the `needed` parameters stay up to date."""
        if backend.name == "TensorFlow" and is_tracing() and self.layout.size:
            return join_tensors(list(self._own_variables().by_name.values()))
        if backend.name == "JAX" and under_jit():
            self._captures = self._captures or Captures()
            if self._live or not self._captures.are_steady(needed):
                return self._captures.fetched(self._fetch, self.layout.size)
        self.note_read(needed)
        return backend.floats(self._fetch(), "params")

    def note_read(self, names: Collection[str]) -> None:
        """Says that these parameters were read as numbers, which a JAX trace would keep."""
        if under_jit():
            self._captures = self._captures or Captures()
            self._captures.note_constants(names, self.views)

    def _fetch(self) -> Floats:
        """It takes no lock, since a writer may hold that while it waits for this call."""
        return self.read() if self._live else self.vector.copy()

    def variables(self, make: bool = True) -> dict[str, Any]:
        """The live variables by name."""
        if self._live is None and make and self.layout.size:
            self._live = self._own_variables()
            self.stale = not self._frozen
            self.written = True
            if self._captures:  # an assignment to a variable would go unnoticed
                self._captures.discard_traces()
        return self._live.by_name if self._live else {}

    def _own_variables(self) -> Variables:
        if self._variables is None:
            self._variables = Variables(self.layout, self.views)
        return self._variables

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
            self._at_fork = self._live.read_anywhere()

    def after_fork(self) -> None:
        if self._live:
            self.vector[:] = self._at_fork
        if self._variables:
            self._inherited = self._variables  # kept: freeing them calls TensorFlow
        self._variables = self._live = self._captures = None
        self.stale = False
