"""Plans how a copy gets each leaf: an object that does not pickle, such as a lock or a closure.

Most come from a second run of the constructor. The object that this run leaves at the leaf's place
is the leaf's counterpart. These ways are tried in order:

1. For a framework's variable, layer or optimizer, the counterpart is given the leaf's numbers.
2. For a model that is no `Serializable`, the counterpart is given the leaf's state.
3. For anything else that a constructor made, the counterpart is taken as it is.
4. A function that was attached later goes by cloudpickle.
5. A leaf that replaced a value of the constructor's, such as None, goes back to that value.

If none applies, `CannotTravel` is raised.

Each way gives a `Reduction`: the function and arguments that the pickle stores, and calls on
loading. The `Substitution` is the work in progress on one model's state. Its `substitute(x)` is
what the pickler gets for `x`: `x` itself, or a stand-in that pickles as such a call. Its `rerun`
stands for the constructor's second run, and is loaded as a `Remade`, whose `take(path)` gives the
object that this run left at `path`.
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
    """Returns the call that makes a copy of `leaf` on loading, or raises `CannotTravel`.

    Before the five ways above come three things that are only treated as leaves: a model's
    `Origin`, the marker of a dropped attribute, and an array that shares memory.
    """
    if isinstance(leaf, Origin):
        return _reduce_origin(substitution, leaf)
    if isinstance(leaf, LeftToConstructor):
        return _reduce_to_constructors_value(substitution, leaf, leaf.path)
    if id(leaf) in substitution.aliased_arrays:
        return arrays.reduction_of(leaf, substitution.aliased_arrays, substitution.substitute)
    if has_advanced(leaf) or _is_trained_module(substitution, leaf):
        raise CannotTravel(leaf, substitution.nearest_path(leaf), "a new one would start over")
    return (
        _reduce_framework_object(substitution, leaf)
        or _reduce_bare_model(substitution, leaf)
        or substitution.from_constructor(leaf, Remade.take)
        or _reduce_by_cloudpickle(substitution, leaf)
        or _reduce_to_constructors_value(
            substitution, leaf, substitution.present_paths.get(id(leaf))
        )
    )


def _is_trained_module(substitution: Substitution, leaf: object) -> bool:
    """Whether it is a PyTorch module whose values a new run of the constructor would not give.

    Only a scripted module is a leaf; others pickle as usual.
    """
    if not is_a(leaf, "torch", "nn", "Module"):
        return False
    rerun = substitution.rerun
    if rerun is None or id(leaf) not in rerun.paths:  # the constructor did not make it
        return True
    first = origin(substitution.model).fingerprints.get(rerun.paths[id(leaf)])
    return first != fingerprint_of(leaf)


def _reduce_framework_object(substitution: Substitution, leaf: Any) -> Reduction | None:
    """How to pickle a TensorFlow variable, layer or optimizer, or a PyTorch tensor with hooks.

    A variable of a model or a Keras layer is looked up in its owner's copy. For the rest, loading
    gets a new object, from the constructor or an optimizer's configuration, and writes the stored
    numbers into it. It returns None for any other leaf.
    """
    substitute = substitution.substitute
    if tensorflow.is_variable(leaf) and id(leaf) in substitution.variables:
        owned = substitution.variables[id(leaf)]
        return Reduction(tensorflow.variable_of, (substitute(owned.holder), owned.key))
    if not (tensorflow.holds_numbers(leaf) or has_gradient_hooks(leaf)):
        return None
    make_new = substitution.from_constructor(leaf, Remade.take)
    if make_new is None and tensorflow.is_optimizer(leaf):
        make_new = Reduction(
            tensorflow.new_optimizer, substitute(tensorflow.optimizer_recipe(leaf))
        )
    if make_new is None:  # nothing can make a counterpart, so the framework's own pickling must do
        return Reduction(same, (leaf,))
    filling = _call_that_writes_numbers(leaf)
    return Reduction(
        filling.function, (StandIn(leaf, make_new), *map(substitute, filling.arguments))
    )


def _call_that_writes_numbers(leaf: Any) -> Reduction:
    """The call that writes the leaf's numbers into a new object, less its first argument.

    For a variable it is `assigned(<new variable>, numbers)`. The caller adds the new object.
    """
    if has_gradient_hooks(leaf):
        return Reduction(with_values, (leaf.detach(),))
    if tensorflow.is_optimizer(leaf):
        state = tensorflow.optimizer_state(leaf)
        return Reduction(tensorflow.fill_optimizer, (tensorflow.trained_by(leaf), state))
    if tensorflow.is_layer(leaf):
        return Reduction(tensorflow.fill_layer, (tensorflow.layer_state(leaf),))
    return Reduction(tensorflow.assigned, (leaf.numpy(),))


def _reduce_bare_model(substitution: Substitution, leaf: Any) -> Reduction | None:
    """How to pickle a model that is no `Serializable`, and so has no recorded arguments.

    Loading takes the one that the constructor's second run makes, and gives it the leaf's state and
    those of its attributes that are plain data. It returns None for any other leaf, or if no
    constructor made this one.
    """
    if not is_bare_model(leaf):
        return None
    make_new = substitution.from_constructor(leaf, Remade.take)
    if make_new is None:
        return None
    data = {name: value for name, value in own_attributes(leaf).items() if is_data(value)}
    return Reduction(with_state, (StandIn(leaf, make_new), copy.deepcopy(state_of(leaf)), data))


def _reduce_by_cloudpickle(substitution: Substitution, leaf: object) -> Reduction | None:
    """Cloudpickles a function or an object of netspec's. None if that is not possible.

    What the leaf shares with the model's state stays shared in the copy. A bare `object()`, a
    `Stateful` or an object of `multiprocessing` or `subprocess` goes to the caller's pickler as it
    is.
    """
    # These are left to the pickler. That of `multiprocessing` can hand a pipe to a new process.
    if type(leaf) is object or issubclass(type(leaf), Stateful) or is_of_another_process(leaf):
        return Reduction(same, (leaf,))
    if not callable(leaf) and not is_ours(type(leaf)):
        return None

    def refer(value: object) -> Any:
        """The substitute of a value that must stay outside the cloudpickle, and else None."""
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


def _reduce_to_constructors_value(
    substitution: Substitution, leaf: object, path: KeyPath | None
) -> Reduction:
    """A reduction to what the constructor leaves at `path`, such as None for a file opened later.

    This is the last resort, so it raises `CannotTravel` if the constructor leaves nothing there.
    """
    model = substitution.model
    rerun = substitution.rerun
    # An argument must itself travel, since the rerun needs it. A clone has no call: its constructor
    # has run already.
    is_needed_by_rerun = rerun and rerun.call and id(leaf) in argument_objects(model)
    if rerun is None or is_needed_by_rerun or path not in origin(model).fingerprints:
        raise CannotTravel(leaf, path or substitution.nearest_path(leaf))
    rerun.is_needed = True
    return Reduction(Remade.take, (rerun, path))


def _reduce_origin(substitution: Substitution, notes: Origin) -> Reduction:
    """How to pickle `notes`, which say what a model's constructor left in its attributes.

    They refer to those objects weakly, and weak references do not pickle. So the objects are
    passed themselves, but only those that the pickle holds anyway. For the models among them,
    `turns` says when the constructor made each. All checksums (`fingerprints`, `kept`) are stored.
    """
    alive = alive_in(notes)
    pickled_ids = substitution.travelling
    objects = {path: x for path, x in alive.items() if id(x) in pickled_ids}
    turns = {path: turn for path, turn in notes.turns.items() if path in objects}
    fingerprints = {path: tuple(fields) for path, fields in notes.fingerprints.items()}
    substitutes = {path: substitution.substitute(x) for path, x in objects.items()}
    return Reduction(stored_origin, (fingerprints, notes.kept, turns, substitutes))
