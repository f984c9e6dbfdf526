"""`Parameterized`, the flat-vector interface of every model.

It checks what the caller gives against the `Layout`, and leaves the values to the `Storage`, which
a subclass sets up. Its private methods are the hooks through which `copies` and `io` store and
clone those values.
"""

from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from netspec.copies.origins import origin
from netspec.copies.stateful import State, Stateful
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
from netspec.params.views import StorageView
from netspec.support.arrays import Floats, as_floats, backend_of
from netspec.support.seeded import Stream, reseed


class Parameterized(Stateful):
    """The base class of all models: their weights are one flat float32 vector.

    ```python
    theta = policy.get_param_values(trainable=True)
    policy.set_param_values(theta + 0.01, trainable=True)
    ```

    A *parameter* is one named array, such as `hidden_0/W`. The full vector also has parameters that
    are not trained, such as normalization statistics. To select some, pass `**tags`: `tag=True`
    keeps the parameters that have the tag, and `tag=False` those that do not. The tags are
    `trainable`, `regularizable`, and any that a layer adds.
    """

    # A model with no parameters keeps this empty one. A joint model has a stand-in.
    _storage: Any = Storage(Layout([]), lambda views: None)
    # For each argument that brings values of its own, such as a network, the parameters it fills.
    _given_params: Mapping[str, Collection[str]] = {}

    def __init__(self, seed: int | None = None) -> None:
        self._random = Stream(seed)
        origin(self)  # gives it the serial number by which copies know when it was made

    reseed = reseed

    @property
    def _param_layout(self) -> Layout:
        return self._storage.layout

    def _vector_length(self) -> int:
        return self._storage.layout.size

    def _made_variables(self, make: bool = False) -> dict[str, Any]:
        return self._storage.variables(make) if self._vector_length() else {}

    def frozen(self) -> AbstractContextManager[None]:
        """A context manager for acting at full speed while the weights are in `tf.Variable`s.

        After `get_params`, each NumPy call first checks the variables for changes. Inside
        `with model.frozen():` they are read only once. A `set_param_values` in the block still
        takes effect.
        """
        return self._storage.frozen()

    def param_layout(self, **tags: bool | None) -> list[ParamInfo]:
        """Returns a `ParamInfo` for each selected parameter: name, shape, offset, size and tags.

        The offsets are into the vector that `get_param_values` returns for the same tags.
        """
        return list(self._param_layout.select(tags).records)

    def get_param_shapes(self, **tags: bool | None) -> list[tuple[int, ...]]:
        """The shape of each parameter, in order."""
        return [record.shape for record in self.param_layout(**tags)]

    def get_param_dtypes(self, **tags: bool | None) -> list[np.dtype[np.float32]]:
        """The dtype of each parameter: always float32."""
        return [np.dtype(np.float32) for _ in self.param_layout(**tags)]

    def get_param_values(self, **tags: bool | None) -> Floats:
        """Returns a copy of the selected parameters, as one flat float32 array."""
        selection = self._param_layout.select(tags)
        with self._storage.lock:
            self._storage.note_read(selection.names)
            return selection.take(self._storage.read())

    def set_param_values(self, flat: Any, /, **tags: bool | None) -> None:
        """Sets the selected parameters from a flat vector, in the order of `get_param_values`.

        A wrong length, NaN or infinity raises an error and leaves the model unchanged.
        """
        selection = self._param_layout.select(tags)
        flat = self._param_layout.checked(flat, selection, "the vector")
        selection.require_finite(flat, "parameters")
        self._storage.write(flat, selection)

    @no_autograph
    def params_from(self, theta: Any, /, **tags: bool | None) -> Any:
        """Builds the full parameter vector from `theta`, which holds only the selected parameters.

        ```python
        params = policy.params_from(theta, trainable=True)
        dist_info = policy.dist_info_sym(observations, params=params)
        ```

        The result is in the framework of `theta`, and is differentiable with respect to it. The
        other entries are the model's current ones. Under `jax.jit` or in a `tf.function`, they are
        read each time the function is called.
        """
        layout = self._param_layout
        backend = backend_of(theta).on_device_of([theta])
        selection = layout.select(tags)
        theta = layout.checked(theta, selection, "theta", backend.floats)
        if selection.size == layout.size:
            return backend.owned(theta)
        rest = set(layout.names).difference(selection.names)
        return selection.merge(self._storage.as_tensor(backend, rest), theta, backend)

    def flat_to_params(self, flat: Any, /, **tags: bool | None) -> list[Any]:
        """Splits a copy of `flat` into a list of NumPy arrays, one in the shape of each parameter.

        A PyTorch tensor that requires a gradient is split into views instead, which keep the
        gradient.
        """
        selection = self._param_layout.select(tags)
        if getattr(flat, "requires_grad", False):
            backend = backend_of(flat).on_device_of([flat])
            flat = self._param_layout.checked(flat, selection, "the vector", backend.floats)
            return list(selection.split(flat, backend).values())
        flat = self._param_layout.checked(flat, selection, "the vector")
        return list(selection.views(flat.copy()).values())

    def get_param_dict(self, **tags: bool | None) -> dict[str, Floats]:
        """Returns a copy of each selected parameter, as a dict of arrays by name."""
        return self._param_layout.select(tags).views(self.get_param_values(**tags))

    def set_param_dict(self, values: Mapping[str, Any], strict: bool = True) -> list[str]:
        """Sets parameters from a dict of arrays by name, like PyTorch's `load_state_dict`.

        With `strict`, `values` must have every parameter and nothing else. Otherwise, unknown names
        are ignored. A wrong shape always raises an error and leaves the model unchanged.

        Returns:
            The names of the parameters that were not set.
        """
        layout = self._param_layout
        whole = self.get_param_values()
        views = layout.views(whole)
        for name, value in values.items():
            if name in views:
                array = as_floats(value, show(name))
                shape = views[name].shape
                if array.shape != shape:
                    raise NetspecError(f"{show(name)} has shape {array.shape}, expected {shape}")
                views[name][...] = array
            elif strict:
                raise NetspecError(unknown("parameter", name, views))
        unchanged = [name for name in views if name not in values]
        if strict and unchanged:
            raise NetspecError(
                f"no values for {show(unchanged)}; pass strict=False to leave them as they are"
            )
        layout.require_finite(whole, "parameters")
        given = layout.only(values)  # a PyTorch optimizer in another thread may be moving the rest
        self._storage.write(given.take(whole), given)
        return unchanged

    def copy_params_from(self, other: "Parameterized") -> list[str]:
        """Copies from the model `other` every parameter that has the same name and shape.

        If the two models order the keys of a Dict observation differently, the weights are
        reordered to match. It raises an error if no parameter matches, or if weights would be
        separated from the observation normalizer that they were trained with.

        Returns:
            The names of the parameters that were not copied.
        """
        if not isinstance(other, Parameterized):
            raise expected("a model", other)
        ours = self._param_layout
        theirs = other._param_layout
        pairs = pairs_that_fit(ours, theirs)
        if not pairs:
            raise NetspecError(
                "no parameter has the same name and shape in both models: this one has "
                f"{show(ours.names)}, the other {show(theirs.names)}"
            )
        self._require_units_if_whole(other)
        return self.set_param_dict(self._values_from(other, pairs), strict=False)

    def _require_units_if_whole(self, source: "Parameterized") -> None:
        """`_require_same_units`, if a copy from `source` would cover one of the two models."""
        ours = self._param_layout
        theirs = source._param_layout
        if len(pairs_that_fit(ours, theirs)) in (len(ours.names), len(theirs.names)):
            self._require_same_units(source)

    def _require_same_units(self, source: "Parameterized") -> None:
        """Raises if all of `source`'s weights would give outputs on another scale here."""

    def _values_from(self, source: "Parameterized", pairs: Pairs) -> dict[str, Floats]:
        """The paired values of `source`, with the meaning that they need here."""
        ours = Side(self.get_param_dict(), self._param_meanings)
        theirs = Side(source.get_param_dict(), source._param_meanings)
        return carried_over(pairs, ours, theirs)

    @property
    def _param_meanings(self) -> Meanings:
        """What each parameter's values depend on, as `params.transfer` explains."""
        return {}

    @no_autograph
    def get_params(self, **tags: bool | None) -> list[Any]:
        """Returns the selected parameters as a list of `tf.Variable`s, for training in TensorFlow.

        From the first call on, the variables hold the weights. The model's NumPy methods, such as
        `act` and `get_param_values`, see every change to them.
        """
        records = self._param_layout.select(tags).records
        variables = self._storage.variables()
        return [variables[record.name] for record in records]

    def _summary_rows(self) -> list[Row]:
        return [
            Row(record.name, "parameter", [], record.shape, record.size)
            for record in self.param_layout()
        ]

    def _get_state(self) -> State:
        state = super()._get_state()
        if not self._vector_length():
            return state
        return state | {"params": self._storage.read()}

    def _set_state(self, state: State) -> None:
        if "params" in state:
            layout = self._param_layout
            values = np.asarray(state["params"], np.float32)
            if values.shape != (layout.size,):
                raise LoadError(
                    f"the stored {type(self).__name__} has {values.size} values, but its "
                    f"constructor now makes {layout.size}; has the class changed?"
                )
            self._storage.write(values, layout)
        super()._set_state(state)

    def _state_for_clone(self, source: Any, overridden: Collection[str]) -> State:
        """The source's state, with its values where they fit and this model's own elsewhere."""
        state = super()._state_for_clone(source, overridden)
        if "params" not in state:
            return state
        if not self._vector_length():
            return _only(state, "random")
        values = self.get_param_dict()
        values |= self._values_from(source, self._kept_by_clone(source, overridden))
        if not same_layout(self, source):  # the rest of the state belongs to the old layers
            state = _only(state, "random", "statistics")
        return state | {"params": np.concatenate([value.ravel() for value in values.values()])}

    def _kept_by_clone(self, source: Any, overridden: Collection[str]) -> dict[str, str]:
        """The parameters that a clone takes from `source`, each with its name there."""
        if same_layout(self, source):
            pairs = counterparts(self._param_layout, source._param_layout)
        else:
            pairs = pairs_that_fit(self._param_layout, source._param_layout)
        for name in given_by(self, overridden):
            pairs.pop(name, None)
        return pairs

    def _binding_arguments(self, spec: dict[str, Any]) -> dict[str, Any]:
        not_binding = ("seed", "name", "optimizer", "tr_optimizer", "backend")
        return {key: value for key, value in spec.items() if key not in not_binding}


def _only(state: State, *keys: str) -> State:
    return {key: state[key] for key in keys if key in state}


def storage_of(model: Parameterized) -> Storage:
    """A model's storage. It raises for a network that has no input yet, and so no values."""
    _ = model._param_layout  # which is what raises there
    return model._storage


def view_of(member: Parameterized) -> StorageView:
    """The storage of a model that is known to be a member of a group."""
    return member._storage


def given_by(model: Parameterized, arguments: Collection[str]) -> set[str]:
    """The parameters whose values these arguments brought."""
    return {name for argument in arguments for name in model._given_params.get(argument, ())}


def note_given(model: Parameterized, argument: str, names: Collection[str]) -> None:
    """Notes that `argument` brought these values, so a clone that overrides it keeps them."""
    model._given_params = {**model._given_params, argument: sorted(names)}


def stream_of(model: Parameterized) -> Stream:
    """What a model draws its samples from."""
    return model._random


def same_layout(a: Parameterized, b: Parameterized) -> bool:
    """Whether two models have the same parameters, but for their order or their layers' names."""
    ours = [(record.name, record.shape) for record in a.param_layout()]
    theirs = [(record.name, record.shape) for record in b.param_layout()]
    return sorted(ours) == sorted(theirs) or _without_layers(ours) == _without_layers(theirs)


def _without_layers(params: list[tuple[str, tuple[int, ...]]]) -> list[tuple[str, tuple[int, ...]]]:
    """The names and shapes with `W` for `hidden_0/W`."""
    return [(name.rpartition("/")[2], shape) for name, shape in params]
