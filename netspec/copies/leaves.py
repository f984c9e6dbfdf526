"""How the copy gets each leaf that does not pickle. These ways are tried in order:

1. A framework's variable, layer or optimizer is the constructor's new one, given the numbers.
2. So is a model that is no `Serializable`.
3. Anything else that a constructor made, such as a lock or a closure, is that run's counterpart.
4. A function that was attached later goes by cloudpickle.
5. What replaced something of the constructor's, such as None, goes back to that.

If none applies, `CannotTravel` is raised.
"""

import copy
from dataclasses import dataclass
from typing import Any

from netspec.copies import arrays, pickling, tensorflow
from netspec.copies.attributes import is_ours, own_attributes
from netspec.copies.contents import is_data
from netspec.copies.fingerprints import fingerprint_of
from netspec.copies.notes import alive_in, argument_objects
from netspec.copies.origins import KeyPath, Origin, origin
from netspec.copies.reductions import (
    Reduction,
    has_advanced,
    has_gradient_hooks,
    is_bare_model,
    is_of_another_process,
    same,
    with_state,
    with_values,
)
from netspec.copies.rerun import Remade, stored_origin
from netspec.copies.stand_ins import StandIn
from netspec.copies.stateful import Stateful, is_model, state_of
from netspec.copies.substitution import LeftToConstructor, Substitution
from netspec.core.imports import is_a


@dataclass
class CannotTravel(Exception):
    """A leaf that no copy can have, and where the model holds it, if that is known."""

    leaf: object
    path: KeyPath | None
    reason: str = "no constructor made it"


def reduce_leaf(substitution: Substitution, leaf: Any) -> Reduction:
    """The reduction for a leaf's stand-in."""
    if isinstance(leaf, Origin):
        return _of_origin(substitution, leaf)
    if isinstance(leaf, LeftToConstructor):
        return _as_constructor_leaves_it(substitution, leaf, leaf.path)
    if id(leaf) in substitution.tied_arrays:
        return arrays.reduction_of(leaf, substitution.tied_arrays, substitution.substitute)
    if has_advanced(leaf) or _is_trained_module(substitution, leaf):
        raise CannotTravel(leaf, substitution.nearest_path(leaf), "a new one would start over")
    return (
        _of_framework(substitution, leaf)
        or _of_bare_model(substitution, leaf)
        or substitution.from_constructor(leaf, Remade.take)
        or _by_value(substitution, leaf)
        or _as_constructor_leaves_it(substitution, leaf, substitution.present_paths.get(id(leaf)))
    )


def _is_trained_module(substitution: Substitution, leaf: object) -> bool:
    """Whether it is a scripted module of PyTorch's whose values are no longer the first."""
    if not is_a(leaf, "torch", "nn", "Module"):
        return False
    rerun = substitution.rerun
    if rerun is None or id(leaf) not in rerun.paths:
        return True
    first = origin(substitution.model).fingerprints.get(rerun.paths[id(leaf)])
    return first != fingerprint_of(leaf)


def _of_framework(substitution: Substitution, leaf: Any) -> Reduction | None:
    """For a variable, layer or optimizer of TensorFlow's, or a PyTorch tensor with hooks."""
    substitute = substitution.substitute
    if tensorflow.is_variable(leaf) and id(leaf) in substitution.variables:
        owned = substitution.variables[id(leaf)]
        return Reduction(tensorflow.variable_of, (substitute(owned.holder), owned.key))
    if not (tensorflow.holds_numbers(leaf) or has_gradient_hooks(leaf)):
        return None
    blank = substitution.from_constructor(leaf, Remade.take)
    if blank is None and tensorflow.is_optimizer(leaf):
        blank = Reduction(tensorflow.new_optimizer, substitute(tensorflow.optimizer_recipe(leaf)))
    if blank is None:  # its own pickle must do
        return Reduction(same, (leaf,))
    filling = _filling(leaf)
    return Reduction(filling.function, (StandIn(leaf, blank), *map(substitute, filling.arguments)))


def _filling(leaf: Any) -> Reduction:
    """The call that gives a counterpart the leaf's numbers, less that first argument."""
    if has_gradient_hooks(leaf):
        return Reduction(with_values, (leaf.detach(),))
    if tensorflow.is_optimizer(leaf):
        state = tensorflow.optimizer_state(leaf)
        return Reduction(tensorflow.fill_optimizer, (tensorflow.trained_by(leaf), state))
    if tensorflow.is_layer(leaf):
        return Reduction(tensorflow.fill_layer, (tensorflow.layer_state(leaf),))
    return Reduction(tensorflow.assigned, (leaf.numpy(),))


def _of_bare_model(substitution: Substitution, leaf: Any) -> Reduction | None:
    """The constructor's counterpart, given the values and the attributes that are plain data."""
    if not is_bare_model(leaf):
        return None
    blank = substitution.from_constructor(leaf, Remade.take)
    if blank is None:
        return None
    data = {name: value for name, value in own_attributes(leaf).items() if is_data(value)}
    return Reduction(with_state, (StandIn(leaf, blank), copy.deepcopy(state_of(leaf)), data))


def _by_value(substitution: Substitution, leaf: object) -> Reduction | None:
    """Cloudpickles a function or the like. What it shares with the model's state stays shared."""
    # These are left to the pickler. That of `multiprocessing` can hand a pipe to a new process.
    if type(leaf) is object or issubclass(type(leaf), Stateful) or is_of_another_process(leaf):
        return Reduction(same, (leaf,))
    if not callable(leaf) and not is_ours(type(leaf)):
        return None

    def refer(value: object) -> Any:
        is_in_state = id(value) in substitution.travelling and value is not leaf
        is_shared = is_model(value) or (is_in_state and not callable(value))
        return substitution.substitute(value) if is_shared or substitution.maker_of(value) else None

    try:
        pickled = pickling.dumps(leaf, refer)
    except Exception:  # an object may refuse to be pickled with any error
        return None
    if callable(leaf) and not pickled.references:
        return Reduction(same, (pickling.Packed(leaf),))
    return Reduction(pickling.revive, (pickled.payload, None, pickled.references))


def _as_constructor_leaves_it(
    substitution: Substitution, leaf: object, path: KeyPath | None
) -> Reduction:
    """Whatever the constructor leaves at the leaf's place, such as None for a file opened later."""
    model = substitution.model
    rerun = substitution.rerun
    is_argument = rerun and rerun.call and id(leaf) in argument_objects(model)
    if rerun is None or is_argument or path not in origin(model).fingerprints:
        raise CannotTravel(leaf, path or substitution.nearest_path(leaf))
    rerun.is_needed = True
    return Reduction(Remade.take, (rerun, path))


def _of_origin(substitution: Substitution, notes: Origin) -> Reduction:
    """The model's notes, on those of the constructor's objects that travel in this pickle."""
    alive = alive_in(notes)
    objects = {path: x for path, x in alive.items() if id(x) in substitution.travelling}
    turns = {path: turn for path, turn in notes.turns.items() if path in objects}
    fingerprints = {path: tuple(fields) for path, fields in notes.fingerprints.items()}
    substitutes = {path: substitution.substitute(x) for path, x in objects.items()}
    return Reduction(stored_origin, (fingerprints, notes.kept, turns, substitutes))
