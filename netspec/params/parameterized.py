"""The flat-vector interface."""

from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from netspec.copies.stateful import State, Stateful, origin
from netspec.core.errors import LoadError, NetspecError, expected, show, unknown
from netspec.core.imports import no_autograph
from netspec.params.layout import Layout, ParamInfo
from netspec.params.storage import Storage
from netspec.params.summary import Row
from netspec.params.transfer import (
    Meanings,
    Pairs,
    Side,
    carried_over,
    counterparts,
    pairs_that_fit,
)
from netspec.support.arrays import Floats, as_floats, backend_of
from netspec.support.seeded import Stream, reseed


class Parameterized(Stateful):
    """A model whose values are one flat float32 vector.

    Every method that takes `**tags` works on the parameters that have each tag given as True and lack each given as
    False: `trainable`, `regularizable`, and any that a layer adds.
    """

    _storage: Any = Storage(Layout([]), lambda views: None)
    _given_params: Mapping[
        str, Collection[str]
    ] = {}  # by argument, the parameters whose values came with it

    def __init__(self, seed: int | None = None) -> None:
        self._random = Stream(seed)
        origin(self)  # which dates it

    reseed = reseed

    @property
    def _param_layout(self) -> Layout:
        return self._storage.layout

    def _vector_length(self) -> int:
        return self._storage.layout.size

    def _made_variables(self, make: bool = False) -> dict[str, Any]:
        return self._storage.variables(make) if self._vector_length() else {}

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
        selection = self._param_layout.select(tags)
        with self._storage.lock:
            self._storage.note_read(selection.names)
            return selection.take(self._storage.read())

    def set_param_values(self, flat: Any, /, **tags: bool | None) -> None:
        """Copies a vector in. A wrong length or a value that is not finite raises, and changes nothing."""
        selection = self._param_layout.select(tags)
        flat = self._param_layout.checked(flat, selection, "the vector")
        selection.require_finite(flat, "parameters")
        self._storage.write(flat, selection)

    @no_autograph
    def params_from(self, theta: Any, /, **tags: bool | None) -> Any:
        """The whole vector in `theta`'s framework, differentiably: the selection from `theta`, the rest as stored.

        Under `jax.jit` or in a `tf.function`, the rest is as stored when the function is called.
        """
        layout, backend = self._param_layout, backend_of(theta).beside([theta])
        theta = layout.checked(theta, selection := layout.select(tags), "theta", backend.floats)
        if selection.size == layout.size:
            return backend.owned(theta)
        rest = set(layout.names).difference(selection.names)
        return selection.merge(self._storage.as_tensor(backend, rest), theta, backend)

    def flat_to_params(self, flat: Any, /, **tags: bool | None) -> list[Any]:
        """A copy of `flat` as one NumPy array for each parameter, in its shape.

        A PyTorch tensor that requires a gradient gives views of itself instead, which keep that.
        """
        selection = self._param_layout.select(tags)
        if getattr(flat, "requires_grad", False):
            backend = backend_of(flat).beside([flat])
            flat = self._param_layout.checked(flat, selection, "the vector", backend.floats)
            return list(selection.split(flat, backend).values())
        return list(
            selection.views(
                self._param_layout.checked(flat, selection, "the vector").copy()
            ).values()
        )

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
                    raise NetspecError(
                        f"{show(name)} has shape {array.shape}, expected {views[name].shape}"
                    )
                views[name][...] = array
            elif strict:
                raise NetspecError(unknown("parameter", name, views))
        if strict and left:
            raise NetspecError(
                f"no values for {show(left)}; pass strict=False to leave them as they are"
            )
        layout.require_finite(whole, "parameters")
        self._storage.write(whole, layout)
        return left

    def copy_params_from(self, other: "Parameterized") -> list[str]:
        """Copies each parameter whose name and shape agree with `other`'s, and returns the names left as they were.

        Weights that read a Dict observation follow its parts, if the two models order those otherwise.
        It raises if none agrees, or if weights would be parted from the normalizer they were learned with.
        """
        if not isinstance(other, Parameterized):
            raise expected("a model", other)
        pairs = pairs_that_fit(self._param_layout, other._param_layout)
        if not pairs:
            raise NetspecError(
                "no parameter has the same name and shape in both models: this one has "
                f"{show(self._param_layout.names)}, the other {show(other._param_layout.names)}"
            )
        if len(pairs) in (len(self._param_layout.names), len(other._param_layout.names)):
            self._require_same_units(other)
        return self.set_param_dict(self._values_from(other, pairs), strict=False)

    def _require_same_units(self, source: "Parameterized") -> None:
        """Raises if all of `source`'s weights would give outputs on another scale here."""

    def _values_from(self, source: "Parameterized", pairs: Pairs) -> dict[str, Floats]:
        """The paired values of `source`, with the meaning that they need here."""
        ours = Side(self.get_param_dict(), self._meanings)
        theirs = Side(source.get_param_dict(), source._meanings)
        return carried_over(pairs, ours, theirs)

    @property
    def _meanings(self) -> Meanings:
        return {}

    @no_autograph
    def get_params(self, **tags: bool | None) -> list[Any]:
        """Live `tf.Variable`s. From now on they hold the values, and every NumPy-side read sees their changes."""
        records = self._param_layout.select(tags).records
        variables = self._storage.variables()
        return [variables[record.name] for record in records]

    def _summary_rows(self) -> list[Row]:
        return [
            Row(record.name, "parameter", [], record.shape, record.size)
            for record in self.param_layout()
        ]

    def _get_state(self) -> State:
        return super()._get_state() | (
            {"params": self._storage.read()} if self._vector_length() else {}
        )

    def _set_state(self, state: State) -> None:
        if "params" in state:
            layout, values = self._param_layout, np.asarray(state["params"], np.float32)
            if values.shape != (layout.size,):
                raise LoadError(
                    f"the stored {type(self).__name__} has {values.size} values, but its constructor now makes "
                    f"{layout.size}; has the class changed?"
                )
            self._storage.write(values, layout)
        super()._set_state(state)

    def _state_for_clone(self, source: Any, overridden: Collection[str]) -> State:
        state = super()._state_for_clone(source, overridden)
        if "params" not in state:
            return state
        if not self._vector_length():
            return {key: state[key] for key in state.keys() & {"random"}}
        values = self.get_param_dict()
        values |= self._values_from(source, self._kept_by_clone(source, overridden))
        if not same_layout(self, source):  # the rest of the state belongs to the old layers
            state = {key: state[key] for key in state.keys() & {"random", "statistics"}}
        return state | {"params": np.concatenate([value.ravel() for value in values.values()])}

    def _kept_by_clone(self, source: Any, overridden: Collection[str]) -> dict[str, str]:
        """The parameters that a clone takes from `source`, each with its name there."""
        if same_layout(self, source):
            pairs = counterparts(self._param_layout, source._param_layout)
        else:
            pairs = pairs_that_fit(self._param_layout, source._param_layout)
        for argument in overridden:
            for name in self._given_params.get(argument, ()):
                pairs.pop(name, None)
        return pairs

    def _binding_arguments(self, spec: dict[str, Any]) -> dict[str, Any]:
        return {
            key: value
            for key, value in spec.items()
            if key not in ("seed", "name", "optimizer", "tr_optimizer")
        }


def storage_of(model: Parameterized) -> Storage:
    """It raises for a model that is only a description."""
    _ = model._param_layout
    return model._storage


def same_layout(a: Parameterized, b: Parameterized) -> bool:
    """Whether they have the same names in any order, or else the same order under any layers' names."""
    ours = [(record.name, record.shape) for record in a.param_layout()]
    theirs = [(record.name, record.shape) for record in b.param_layout()]
    return sorted(ours) == sorted(theirs) or _without_layers(ours) == _without_layers(theirs)


def _without_layers(params: list[tuple[str, tuple[int, ...]]]) -> list[tuple[str, tuple[int, ...]]]:
    return [(name.rpartition("/")[2], shape) for name, shape in params]
