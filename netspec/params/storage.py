"""A model's values: one NumPy vector, and live variables once someone asks for them.

Every `Parameterized` reads and writes through its `Storage`, which is in one of three states:

1. There is only `vector`.
2. A `tf.function` has read the values, so TensorFlow variables exist. `vector` still holds the
   values, and every write is passed on to the variables.
3. `get_params()` has handed the variables out, so anyone may assign to them. They are live: they
   hold the values, and `vector` is a copy that must be refreshed before it is used.

JAX's traces are kept up to date by `params.captures`.

In any of the three, a PyTorch module may hold the values too, as `SharedTensors`. Those are written
without the storage's knowledge, so it calls `synchronize` before it relies on `vector`.
"""

import functools
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError
from netspec.core.imports import is_tracing
from netspec.params.captures import Captures
from netspec.params.layout import Layout
from netspec.params.variables import Variables, join_tensors
from netspec.support.arrays import Floats, spacious_floats
from netspec.support.forks import ForkAware, Lock
from netspec.support.transformations import recording, under_jit


class SharedTensors(Protocol):
    """A tensor for each parameter. It lies in the vector's own memory, or else is *apart* from it.

    Attributes:
        any_apart: Whether a tensor may be apart, as one on a GPU is.
    """

    any_apart: bool

    def pull(self) -> None:
        """Copies the tensors that are apart into the vector."""

    def push(self, values: Mapping[str, Floats]) -> None:
        """Writes the named parameters into the vector and the tensors. It follows a `pull`.

        It leaves the others alone, since another thread may be training them.
        """

    def synchronize_at_optimizer_steps(self) -> None:
        """From now on, calls `synchronize_traces` around each step of a PyTorch optimizer."""


class Storage(ForkAware):
    """Holds the values of `layout`.

    `initialize` fills the parameters' views when the values are first read, and must give the same
    values whenever it is called. So a model that is only described, or whose values are loaded,
    never draws any.

    Attributes:
        stale: Whether `vector` must be refreshed before acting, since variables or tensors that
            lie elsewhere may have changed.
        written: Whether the values may be other than those that `initialize` gives.
        lock: Held during a write, and by a reader that must see one whole vector. Acting does not
            take it.
        tensors: Those of the model's PyTorch modules, once it has one.
    """

    def __init__(self, layout: Layout, initialize: Callable[[dict[str, Floats]], None]) -> None:
        super().__init__()
        self.layout = layout
        self.stale = False
        self.written = False
        self.lock = Lock()
        self.tensors: SharedTensors | None = None
        self._initialize = initialize
        self._last_agreed: Floats | None = None  # what tensors and variables both held last
        self._variables: Variables | None = None
        self._live: Variables | None = None  # the same, once they are handed out
        self._captures: Captures | None = None
        self._made_in = recording()  # the trace in which the model was made, if any
        self._frozen_depth = 0  # how many `frozen` blocks are open

    @functools.cached_property
    def vector(self) -> Floats:
        """The flat vector. It is only ever written in place, so views of it stay valid."""
        vector = spacious_floats(self.layout.size)
        self._initialize(self.layout.views(vector))
        return vector

    @functools.cached_property
    def views(self) -> dict[str, Floats]:
        """Each parameter by name, as a read-only view of `vector`."""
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
        if self.tensors:
            self.synchronize()
            return self.vector
        return self._live.read() if self._live else self.vector

    def peek(self) -> Floats:
        """`read`, but first values that it has to draw are not kept."""
        if "vector" in vars(self):
            return self.read()
        vector = np.zeros(self.layout.size, np.float32)
        self._initialize(self.layout.views(vector))
        return vector

    def write(self, flat: Floats, selection: Layout) -> None:
        """Sets the selection's values. All writes come through here, so no trace misses one."""
        self.require_no_trace()
        if self._captures:
            self._captures.before_write()
        is_partial = selection.size < self.layout.size
        with self.lock.inner:  # which spares `set_param_values` two calls
            if self.tensors:
                self.synchronize()
                self.tensors.push(selection.views(flat.copy()))
                self.synchronize()
                return
            if self._variables:
                whole = self.read().copy() if is_partial else np.empty_like(flat)
                selection.put(whole, flat)
                self._variables.write(whole)
            if is_partial:
                selection.put(self.vector, flat)
            elif "vector" in vars(self):
                self.vector[:] = flat
            else:  # reading `vector` would draw first values, only to replace them
                vector = spacious_floats(flat.size)
                vector[:] = flat
                self.vector = vector
            self.written = True
            if self._captures:
                self._captures.after_write(self.views)

    def share_with(self, make_tensors: Callable[["Storage"], SharedTensors]) -> SharedTensors:
        """The tensors that hold the values too. The first call makes them, on the vector."""
        with self.lock:
            if self.tensors is None:
                self.vector[:] = self.read()
                self._last_agreed = self.vector.copy() if self._variables else None
                self.tensors = make_tensors(self)
                self.written = True
                if self._captures:  # a write to a tensor would go unnoticed
                    self._captures.discard_traces()
                if self._variables:
                    self._note_trace(self.tensors)
            return self.tensors

    def _note_trace(self, tensors: SharedTensors) -> None:
        """Says that a trace reads a copy of the tensors' values, for `synchronize_traces`."""
        _read_by_traces.add(self)
        tensors.synchronize_at_optimizer_steps()

    def synchronize(self) -> None:
        """Gives the vector, the shared tensors and any variables what each of them was given."""
        if self.tensors is None:
            return
        self.tensors.pull()
        if self._variables:
            self._merge_with_variables(self.tensors, self._variables)
        if self._captures:
            self._captures.after_write(self.views)
        self.update_stale()

    def _merge_with_variables(self, tensors: SharedTensors, variables: Variables) -> None:
        """Each entry takes its value from the side that has changed it since they last agreed."""
        agreed = self.vector if self._last_agreed is None else self._last_agreed
        in_variables = variables.read_anywhere() if self._live else agreed
        in_tensors = self.vector.copy()
        merged = np.where(bits(in_tensors) != bits(agreed), in_tensors, in_variables)
        tensors.push(self._changed_parameters(in_tensors, merged))
        present = self.vector.copy()  # a tensor of another dtype may have rounded its share
        if not same_bits(present, in_variables):
            variables.write_anywhere(present)
        self._last_agreed = present

    def _changed_parameters(self, old: Floats, new: Floats) -> dict[str, Floats]:
        """The parameters of the vector `new` that differ from those of `old`."""
        before = self.layout.views(old)
        after = self.layout.views(new)
        return {name: value for name, value in after.items() if not same_bits(value, before[name])}

    @property
    def has_live_variables(self) -> bool:
        return self._live is not None

    @property
    def is_lent(self) -> bool:
        """Whether TensorFlow or PyTorch holds the values too."""
        return self._variables is not None or self.tensors is not None

    def update_stale(self) -> None:
        """Sets `stale`, after a change in where the values lie."""
        are_elsewhere = self._live is not None or bool(self.tensors and self.tensors.any_apart)
        self.stale = are_elsewhere and not self._frozen_depth

    def require_no_trace(self) -> None:
        """Refuses a write in a trace, where it would happen once and not at each call.

        A model that was made in that same trace may be written there.
        """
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
        """The whole vector in a framework.

        In a trace, the parameters named in `needed` have their present values at each later call.
        """
        if backend.name == "TensorFlow" and is_tracing() and self.layout.size:
            return join_tensors(list(self._ensure_variables().by_name.values()))
        if backend.name == "JAX" and under_jit():
            self._captures = self._captures or Captures()
            if self._live or self.tensors or not self._captures.are_steady(needed):
                return self._captures.fetched(self._fetch, self.layout.size)
        self.note_read(needed)
        return backend.floats(self._fetch(), "params")

    def note_read(self, names: Collection[str]) -> None:
        """Says that these parameters were read as numbers, which a JAX trace would keep."""
        if under_jit():
            self._captures = self._captures or Captures()
            if self.tensors:
                self.synchronize()
                self._note_trace(self.tensors)
            self._captures.note_constants(names, self.views)

    def _fetch(self) -> Floats:
        """A copy of the values. It takes no lock, which a writer may hold as it waits for JAX."""
        return self.read().copy()

    def variables(self, make: bool = True) -> dict[str, Any]:
        """The variables by name, which are live from now on. Without `make`, only if they were."""
        self.synchronize()
        if self._live is None and make and self.layout.size:
            self._live = self._ensure_variables()
            self.update_stale()
            self.written = True
            if self._captures:  # an assignment to a variable would go unnoticed
                self._captures.discard_traces()
        return self._live.by_name if self._live else {}

    def _ensure_variables(self) -> Variables:
        self.synchronize()
        if self._variables is None:
            self._variables = Variables(self.layout, self.views)
            if self.tensors:
                self._last_agreed = self.vector.copy()
                self._note_trace(self.tensors)
        return self._variables

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Refreshes `vector` once, and not again until the block ends."""
        self.refresh()
        self._frozen_depth += 1
        self.stale = False
        try:
            yield
        finally:
            self._frozen_depth -= 1
            self.update_stale()

    # TensorFlow's threads do not survive a fork, so a child that called it would hang. The child
    # gets the values in NumPy, and forgets the variables.

    def before_fork(self) -> None:
        if self.tensors:
            self.synchronize()
        elif self._live:
            self._values_at_fork = self._live.read_anywhere()

    def after_fork(self) -> None:
        if self._live and not self.tensors:
            self.vector[:] = self._values_at_fork
        if self._variables:
            self._inherited = self._variables  # kept: freeing them calls TensorFlow
        self._variables = None
        self._live = None
        self._captures = None
        self.update_stale()


_read_by_traces: "weakref.WeakSet[Storage]" = weakref.WeakSet()


def synchronize_traces() -> None:
    """Passes on what was written to any PyTorch module whose model a trace reads.

    A `tf.function` reads its variables, and a jitted function its constants, without a call to the
    model. So this runs where PyTorch is known to have written, and before netspec runs a trace.
    """
    for storage in list(_read_by_traces):
        storage.synchronize()


def same_bits(first: Floats, second: Floats) -> bool:
    return np.array_equal(bits(first), bits(second))


def bits(values: Floats) -> NDArray[np.int32]:
    """The same memory as integers, for a comparison in which NaN equals itself."""
    return values.view(np.int32)
