"""Decides what the pickler is given for each object in one model's state: itself, or a stand-in.

Either is called the object's substitute. A stand-in is needed for a leaf, which is an object that
does not pickle, and for whatever holds a leaf. It pickles as its reduction, a recipe for the copy.

A new stand-in is queued with no reduction yet. `departure.py` works that queue off, which keeps
the recursion shallow, and lets stand-ins refer to each other in cycles.

A model's "maker" is the model whose constructor made it. A `Rerun` stands for running a constructor
again on loading, to get a new lock or closure. A "holder" is any object that refers to others, and
a "resource" belongs to the running program, as a file or a logger does.
"""

import functools
import inspect
import sys
import types
from collections.abc import Callable, Container
from typing import Any, NamedTuple

from netspec.copies import arrays, pickling, tensorflow
from netspec.copies.attributes import is_ours
from netspec.copies.contents import is_code, is_opaque
from netspec.copies.key_paths import is_no_model, walk
from netspec.copies.notes import made_by
from netspec.copies.origins import KeyPath, Origin
from netspec.copies.reach import Node, Reach
from netspec.copies.reductions import Reduction, is_of_another_process
from netspec.copies.resources import is_environment, is_resource
from netspec.copies.stand_ins import End, Rerun, StandIn, announced_maker_of, stand_in_for
from netspec.copies.stateful import Stateful, arguments_of
from netspec.core import registry
from netspec.core.nests import ATOMS, leaves


class LeftToConstructor:
    """Takes the place of an attribute that cannot travel and need not, such as a named resource."""

    def __init__(self, path: KeyPath) -> None:
        self.path = path


class Unplanned(NamedTuple):
    """A stand-in that has no reduction yet, and the node of its original."""

    stand_in: StandIn
    node: Node


_BOOKKEEPING = (StandIn, End, Origin, pickling.Packed, LeftToConstructor)  # never taken apart


class Substitution:
    """The substitutes for one model's state, and what is known of the objects in it.

    Args:
        state: What the model's `__getstate__` gave.
        settled: The ids of objects that need no substitute, since they have their copies already.

    Attributes:
        in_state: Every object that a pickler would reach from the state.
        rerun: The second run of the model's constructor. None if its class's `__getstate__` leaves
            netspec's record out; then no constructor runs.
    """

    def __init__(self, model: Stateful, state: Any, settled: Container[int]) -> None:
        self.model = model
        self.state = state
        self.unplanned: list[Unplanned] = []
        self._substitutes: dict[int, Any] = {}

        made = made_by(model).values()
        from_the_call = {*map(id, made), *map(id, leaves(arguments_of(model)))}

        def is_settled(value: object) -> bool:
            # A script's function that was attached later is left to the pickler, as in any object.
            is_attached = _is_script_function(value) and id(value) not in from_the_call
            return is_attached or id(value) in settled

        self.aliased_arrays = arrays.aliased_arrays(model, made)
        self.reach = Reach(is_settled, _is_bookkeeping, self.aliased_arrays)
        self.reach.explore(state)

        self.in_state = [node.value for node in self.reach.nodes.values()]
        reruns = [x for x in self.in_state if isinstance(x, Rerun) and x.original is model]
        self.rerun = reruns[0] if reruns else None
        self._packed = {id(x.entry): x for x in self.in_state if isinstance(x, pickling.Packed)}

    def substitute(self, value: Any) -> Any:
        """What the pickler is to be given for `value`. It is the same object at each call."""
        if type(value) in ATOMS:
            return value
        node = self.reach.explore(value)
        if not node.needs_stand_in:
            return value
        if id(value) not in self._substitutes:
            self._substitutes[id(value)] = self._new_substitute(node)
        return self._substitutes[id(value)]

    def _new_substitute(self, node: Node) -> Any:
        """The substitute of an object that the pickler cannot be given as it is.

        A tuple is rebuilt from substitutes, and a class or a named function is wrapped in `Packed`.
        Anything else gets a stand-in, which is queued in `unplanned`.
        """
        value = node.value
        if issubclass(type(value), StandIn | End):
            return value
        if type(value) is tuple:  # it cannot be made empty and filled later, as a stand-in is
            return tuple(map(self.substitute, value))
        # A class or function goes as code, unless a constructor made it and can make it again.
        if isinstance(value, pickling.Packed):
            return self.substitute(value.entry) if self.maker_of(value.entry) else value
        if not self.maker_of(value):
            if id(value) in self._packed:
                return self._packed[id(value)]
            if _goes_by_name(value):
                return pickling.Packed(value)
        stand_in = stand_in_for(value)
        self.unplanned.append(Unplanned(stand_in, node))
        return stand_in

    def maker_of(self, value: object) -> Rerun | None:
        """The run of a constructor that would make `value`: the model's own, or its maker's."""
        if self.rerun and id(value) in self.rerun.paths:
            return self.rerun
        return announced_maker_of(value)

    def from_constructor(self, value: object, method: Callable[..., Any]) -> Reduction | None:
        """How to get `value`'s copy from a constructor's second run. None if none made `value`.

        The result is the call `method(remade, path)`. This also marks that run as needed.

        Args:
            method: `Remade.take` or `Remade.shell`.
        """
        maker = self.maker_of(value)
        if maker is None:
            return None
        maker.is_needed = True
        return Reduction(method, (maker, maker.paths[id(value)]))

    def is_indivisible(self, value: object) -> bool:
        """Whether an object that holds a leaf must count as one leaf itself.

        Most holders are rebuilt around their leaves: a dict with a lock is copied, with a new lock.
        But a log writer might not work around another file, so it is replaced whole.
        """
        cls = type(value)
        if is_environment(value) or is_ours(cls):
            # These are rebuilt to keep their state, unless that lies in other processes.
            within = [self.reach.nodes[key].value for key in self.reach.within(value)]
            return any(map(is_of_another_process, within))
        if hasattr(cls, "__wrapped__"):  # an ordinary dict or list in a `tf.Module`'s proxy
            return False
        if is_resource(value) and not is_code(value):  # a method or a partial can be rebuilt
            return True
        return is_opaque(value) and callable(value)  # a library's callable, such as a `tf.function`

    @functools.cached_property
    def travelling(self) -> set[int]:
        """The ids of the objects that go into the pickle.

        That is all that the state leads to, except the insides of an object that is replaced whole
        (see `is_indivisible`).
        """

        def stays_behind(node: Node) -> bool:
            return node.needs_stand_in and self.is_indivisible(node.value)

        return self.reach.within(self.state, stops=stays_behind)

    @functools.cached_property
    def variables(self) -> dict[int, tensorflow.Owned]:
        """By id, the owner of each TensorFlow variable that belongs to a model or a Keras layer."""
        return tensorflow.variables_within(self.model)

    @functools.cached_property
    def present_paths(self) -> dict[int, KeyPath]:
        """By id, the shortest path at which the model holds each object now."""
        paths: dict[int, KeyPath] = {}
        for path, value in list(walk(self.model, is_no_model)):
            paths.setdefault(id(value), path)
        return paths

    def nearest_path(self, leaf: object) -> KeyPath | None:
        """The path to `leaf`; or, if only a pickler can see it, to its nearest holder."""
        nodes = [self.reach.nodes[id(leaf)]]
        for node in nodes:  # the list grows, outwards from the leaf
            if id(node.value) in self.present_paths:
                return self.present_paths[id(node.value)]
            nodes += [holder for holder in node.holders if not any(holder is x for x in nodes)]
        return None


def _is_bookkeeping(value: object) -> bool:
    """Whether it is one of this package's own helper objects, which are never taken apart."""
    return issubclass(type(value), _BOOKKEEPING)


def _is_script_function(value: Any) -> bool:
    """Whether it is a function that `__main__` holds under the function's own name."""
    if type(value) is not types.FunctionType:
        return False
    return getattr(sys.modules["__main__"], value.__name__, None) is value


def _goes_by_name(value: object) -> bool:
    """Whether it is a class, or a function that is registered or stands at the top of a script."""
    if isinstance(value, type) or registry.name_of(value) is not None:
        return True
    return inspect.isfunction(value) and "<" not in value.__qualname__ and not value.__closure__
