"""`model.clone(**overrides)`: a copy with some arguments replaced, which keeps everything else.

1. The new object, the twin, is constructed from the overrides and copies of the other arguments.
2. Each part of the original (a model that its constructor made) is paired with its counterpart:
   the part that the twin has in the same place.
3. `overrides.py` finds the decided places: those whose values in the twin follow from an override.
4. The original's state and attributes are copied over the twin's, as for any copy.
5. The decided places get back the values that the twin's constructor gave them.

A place is an attribute or item at any depth, named by a path such as `("/critics", "[1]")`. A
`Pair` holds a model of the original as `old`, and the one at the same place in the twin as `new`.
"""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

from netspec.copies import construction, records
from netspec.copies.attributes import is_ours
from netspec.copies.departure import with_stand_ins
from netspec.copies.key_paths import follow, put
from netspec.copies.notes import parts_of
from netspec.copies.origins import KeyPath, origin
from netspec.copies.overrides import Memo, Overrides, Pair, attribute_name
from netspec.copies.replacing import replace_everywhere
from netspec.copies.rerun import construct_from, construct_harmlessly
from netspec.copies.stand_ins import tag_of
from netspec.copies.stateful import Stateful, adopt, arguments_of, held, is_model, settings_of
from netspec.core.signature import Arguments


def clone(source: Stateful, new_arguments: Arguments) -> Any:
    """A copy of `source`, as if it had been given these arguments and had lived the same life."""
    memo: Memo = {}
    twin = _empty_twin(source, memo)
    copied_arguments = {
        name: x for name, x in arguments_of(source).items() if name not in new_arguments
    }
    copied_arguments = copy.deepcopy(copied_arguments, memo)
    if is_ours(type(source)):
        construct_from(twin, copied_arguments | new_arguments)
    else:
        construct_harmlessly(twin, copied_arguments, new_arguments)
    if source._stateless:
        return twin

    root = Pair(source, twin)
    part_pairs = list(_part_pairs(root, new_arguments))
    _redirect_to_counterparts(part_pairs, copied_arguments, memo)
    pairs = [root, *part_pairs]
    overrides = Overrides(root, copied_arguments, new_arguments, memo)
    decided = [overrides.decided_places(pair) for pair in pairs]
    with held(pair.old for pair in pairs):
        for pair in pairs:
            _copy_state(pair, overrides)
    for pair, places in reversed(list(zip(pairs, decided, strict=True))):  # parts before makers
        _copy_attributes(pair, places, memo)
    return twin


def _empty_twin(source: Stateful, memo: Memo) -> Any:
    """A new object of `source`'s class, with `__init__` not yet run.

    It is entered in `memo`, so `deepcopy` turns each reference to `source` into one to the twin.
    """
    cls = type(source)
    if source._stateless:
        twin = object.__new__(cls)
    else:
        twin = construction.allocate(cls, lambda: object.__new__(cls))
        # A model's `__reduce__` data can also refer to it by a tag: a placeholder that is copied as
        # a list, which then holds the model's copy. Here that copy is the twin.
        tag = tag_of(source)
        memo[id(tag)] = [twin]
        memo[id(memo)] = [tag]  # `deepcopy`'s keep-alive list, so that `id(tag)` is not reused
    memo[id(source)] = twin
    return twin


def _part_pairs(pair: Pair, new_arguments: Arguments) -> Iterator[Pair]:
    """Yields a `Pair` for each model that both constructors made and left at the same path.

    For example, the old `agent.critic` with the new one. The models that those two made follow,
    recursively. Two models of different classes are not paired.
    """
    new_parts = parts_of(pair.new)
    for path, old in parts_of(pair.old).items():
        is_direct_part = len(origin(pair.old).turns[path]) == 1
        # After `clone(optimizer=model)`, the part in `self._optimizer` comes from that override.
        is_replaced = is_model(new_arguments.get(attribute_name(path)))
        new: Any = new_parts.get(path)
        if is_direct_part and not is_replaced and type(old) is type(new):
            part_pair = Pair(old, new, (*pair.route, path))
            yield part_pair
            yield from _part_pairs(part_pair, new_arguments)


def _redirect_to_counterparts(
    part_pairs: list[Pair], copied_arguments: Arguments, memo: Memo
) -> None:
    """Makes the clone refer to the twin's part wherever the original refers to its own part.

    For what is yet to be copied, an entry in `deepcopy`'s memo is enough. But the
    `copied_arguments` were copied before the twin had parts. If one of them refers to a part, it
    now holds a stray copy of that part, which is replaced here.
    """
    stray_copies = {id(memo[id(pair.old)]): pair.new for pair in part_pairs if id(pair.old) in memo}
    replace_everywhere(copied_arguments, stray_copies)
    memo.update({id(pair.old): pair.new for pair in part_pairs})


def _copy_state(pair: Pair, overrides: Overrides) -> None:
    """Gives the new model the old one's settings, and as much of its state as still fits.

    Settings are what `Stateful._stored_settings` gives; state is what `_get_state` gives.
    """
    new_settings = settings_of(pair.new)
    inherited = {
        name: value
        for name, value in settings_of(pair.old).items()
        if name not in overrides.arguments and new_settings[name] is None  # left at its default
    }
    adopt(pair.new, inherited)
    state = pair.new._state_for_clone(pair.old, overrides.changed_arguments(pair))
    pair.new._set_state(copy.deepcopy(state))


def _copy_attributes(pair: Pair, decided: dict[KeyPath, Any], memo: Memo) -> None:
    """Gives the new model deep copies of the old one's attributes, then puts `decided` back.

    `decided` has, by path, the values that the new constructor computed from an override.
    """
    state = with_stand_ins(pair.old, records.attributes_state(pair.old), settled=memo)
    records.set_attributes_state(pair.new, copy.deepcopy(state, memo))
    for path, value in decided.items():
        with contextlib.suppress(KeyError, ValueError):  # its holder has been removed since
            put(follow(pair.new, path[:-1]), path[-1], value)
