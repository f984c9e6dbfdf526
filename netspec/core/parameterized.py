"""The flat-vector interface."""

import warnings
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from netspec.core.errors import LoadError, NetspecError, expected, show, unknown
from netspec.core.imports import no_autograph
from netspec.core.layout import Floats, Layout, ParamInfo, as_floats
from netspec.core.seeded import Seeded
from netspec.core.stateful import State, held
from netspec.core.storage import Storage


class Parameterized(Seeded):
    """A model whose values are one flat float32 vector.

    Every method that takes `**tags` works on the parameters that have each tag given as True and lack each given as
    False: `trainable`, `regularizable`, and any that a layer adds.
    """

    _storage: Storage
    _given_params: Mapping[str, Collection[str]] = {}  # by argument, the parameters whose values came with it

    def __init__(self, seed: int | None = None) -> None:
        Seeded.__init__(self, seed)
        self._declare(Layout([]), lambda views: None)

    def _declare(self, layout: Layout, initialize: Callable[[dict[str, Any]], None]) -> None:
        self._storage = Storage(layout, initialize)
        self._state_lock = self._storage.lock

    def _vector_owners(self) -> list["Parameterized"]:
        """The models that hold its values."""
        return [self]

    def _vector_length(self) -> int:
        return self._storage.layout.size if hasattr(self, "_storage") else 0

    def _made_variables(self) -> dict[str, Any]:
        return self._storage.variables(make=False) if hasattr(self, "_storage") else {}

    @property
    def _param_layout(self) -> Layout:
        return self._storage.layout

    def _read_params(self) -> Floats:
        return self._storage.read()

    def _write_params(self, flat: Floats, selection: Layout) -> None:
        self._storage.write(flat, selection)

    def _live_params(self) -> dict[str, Any]:
        return self._storage.variables()

    def frozen(self) -> AbstractContextManager[None]:
        """Reads the live variables once, and acts on those values at NumPy speed until the block ends.

        A `set_param_values` inside the block is still seen.
        """
        return self._storage.frozen()

    def param_layout(self, **tags: bool | None) -> list[ParamInfo]:
        """Name, shape, offset, size and tags of each parameter. Offsets index `get_param_values(**tags)`."""
        return list(self._param_layout.select(tags).records)

    def get_param_shapes(self, **tags: bool | None) -> list[tuple[int, ...]]:
        """The shape of each parameter, in order."""
        return [record.shape for record in self.param_layout(**tags)]

    def get_param_dtypes(self, **tags: bool | None) -> list[np.dtype[np.float32]]:
        """The dtype of each parameter: always float32."""
        return [np.dtype(np.float32) for _ in self.param_layout(**tags)]

    def get_param_values(self, **tags: bool | None) -> Floats:
        """A copy of the values, as one vector."""
        with held(self._vector_owners()):
            return self._param_layout.select(tags).take(self._read_params())

    def set_param_values(self, flat: Any, /, **tags: bool | None) -> None:
        """Copies a vector in. A wrong length or a value that is not finite raises, and changes nothing."""
        selection = self._param_layout.select(tags)
        flat = self._checked_vector(flat, selection, "the vector")
        selection.require_finite(flat, "parameters")
        self._write_params(flat, selection)

    def _checked_vector(self, flat: Any, selection: Layout, what: str) -> Floats:
        array = as_floats(flat, what)
        if array.shape != (selection.size,):
            raise self._param_layout.length_error(what, array.shape, selection.size)
        return array

    def flat_to_params(self, flat: Any, /, **tags: bool | None) -> list[Floats]:
        """A copy of `flat` as one array for each parameter, in its shape."""
        selection = self._param_layout.select(tags)
        return list(selection.views(self._checked_vector(flat, selection, "the vector").copy()).values())

    def get_param_dict(self, **tags: bool | None) -> dict[str, Floats]:
        """A copy of each parameter, by name."""
        return self._param_layout.select(tags).views(self.get_param_values(**tags))

    def set_param_dict(self, values: Mapping[str, Any], strict: bool = True) -> list[str]:
        """Copies parameters in by name, and returns the names of those left as they were.

        With `strict`, `values` must hold every parameter and nothing else. Without, names that the model lacks are
        passed over. A wrong shape always raises, and then nothing changes.
        """
        layout, whole = self._param_layout, self.get_param_values()
        views = layout.views(whole)
        left = [name for name in views if name not in values]
        for name, value in values.items():
            if name in views:
                array = as_floats(value, show(name))
                if array.shape != views[name].shape:
                    raise NetspecError(f"{show(name)} has shape {array.shape}, expected {views[name].shape}")
                views[name][...] = array
            elif strict:
                raise NetspecError(unknown("parameter", name, views))
        if strict and left:
            raise NetspecError(f"no values for {show(left)}; pass strict=False to leave them as they are")
        layout.require_finite(whole, "parameters")
        self._write_params(whole, layout)
        return left

    def copy_params_from(self, other: "Parameterized") -> list[str]:
        """Copies each parameter whose name and shape agree with `other`'s, and returns the names left as they were.

        If none agrees, it raises.
        """
        if not isinstance(other, Parameterized):
            raise expected("a model", other)
        shapes = {record.name: record.shape for record in self.param_layout()}
        values = {name: x for name, x in other.get_param_dict().items() if shapes.get(name) == x.shape}
        if not values:
            raise NetspecError(
                f"no parameter has the same name and shape in both models: this one has {show(list(shapes))}, "
                f"the other {show([record.name for record in other.param_layout()])}"
            )
        return self.set_param_dict(values, strict=False)

    @no_autograph
    def get_params(self, **tags: bool | None) -> list[Any]:
        """Live `tf.Variable`s. From now on they hold the values, and every NumPy-side read sees their changes."""
        records = self._param_layout.select(tags).records
        variables = self._live_params()
        return [variables[record.name] for record in records]

    def _get_state(self) -> State:
        return super()._get_state() | ({"params": self._read_params()} if self._vector_length() else {})

    def _set_state(self, state: State) -> None:
        if "params" in state:
            layout, values = self._param_layout, np.asarray(state["params"], np.float32)
            if values.shape != (layout.size,):
                raise LoadError(
                    f"the stored {type(self).__name__} has {values.size} values, but its constructor now makes "
                    f"{layout.size}; has the class changed?"
                )
            self._write_params(values, layout)
        super()._set_state(state)

    def _state_for_clone(self, source: Any, overridden: Collection[str]) -> State:
        state = super()._state_for_clone(source, overridden)
        if "params" not in state:
            return state
        ours, theirs = self._storage.layout, source._storage.layout
        values = theirs.views(state["params"])
        if _outline(ours, by_name=True) != _outline(theirs, by_name=True):
            if _outline(ours) != _outline(theirs):
                self._warn_of_dropped_values(source)
                return {key: state[key] for key in ("random",) if key in state}
            values = ours.views(state["params"])
        for argument in overridden:
            values |= {name: self._storage.views[name] for name in self._given_params.get(argument, ())}
        return state | {"params": np.concatenate([values[record.name].ravel() for record in ours.records])}

    def _warn_of_dropped_values(self, source: "Parameterized") -> None:
        if source._storage.written:
            warnings.warn(
                f"this clone of a {type(self).__name__} has other parameters, so it starts from fresh values; keep "
                "those that still fit with twin.copy_params_from(model), or with set_param_dict(..., strict=False)",
                stacklevel=2,
            )

    def _binding_arguments(self, spec: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in spec.items() if key not in ("seed", "name", "optimizer", "tr_optimizer")}


def _outline(layout: Layout, by_name: bool = False) -> list[tuple[str, tuple[int, ...]]]:
    """What makes two layouts the same: the same names in any order, or else the same order under any layers' names."""
    if by_name:
        return sorted((record.name, record.shape) for record in layout.records)
    return [(record.name.rpartition("/")[2], record.shape) for record in layout.records]
