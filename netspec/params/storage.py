"""A model's values: one NumPy vector, and live variables once someone asks for them."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from netspec.core.arrays import Floats
from netspec.core.forks import ForkAware, Lock
from netspec.params.layout import Layout
from netspec.params.variables import Variables


class Storage(ForkAware):
    """Holds the values of `layout`.

    `initialize` fills the parameters' views when the values are first read, and must give the same values whenever it
    is called. So a model that is only described, or whose values are loaded, never draws any.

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
        self._live: Variables | None = None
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
        partial, self.written = selection.size < self.layout.size, True
        with self.lock.inner:
            if self._live:
                whole = self._live.read() if partial else np.empty_like(flat)
                selection.put(whole, flat)
                self._live.write(whole)
            if partial:
                selection.put(self.vector, flat)
            elif "vector" in vars(self):
                self.vector[:] = flat
            else:
                self.vector = flat.copy()

    def variables(self, make: bool = True) -> dict[str, Any]:
        if self._live is None and make and self.layout.size:
            self._live = Variables(self.layout, self.views)
            self.stale, self.written = not self._frozen, True
        return self._live.by_name if self._live else {}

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
            self._inherited, self._live, self.stale = self._live, None, False  # kept: freeing them calls TensorFlow
