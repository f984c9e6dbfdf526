"""`model.clone(**overrides)`: a copy with some arguments replaced, which keeps everything else.

1. A twin is constructed from copies of the original's arguments, and the overrides.
2. Each part of the original is paired with the part that the twin has in the same place.
3. `overrides.py` finds the places in the twin that the overrides have decided.
4. The original's state and attributes are copied over the twin's, as for any copy.
5. The decided places are put back.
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
    kept = {name: x for name, x in arguments_of(source).items() if name not in new_arguments}
    kept = copy.deepcopy(kept, memo)
    if is_ours(type(source)):
        construct_from(twin, kept | new_arguments)
    else:
        construct_harmlessly(twin, kept, new_arguments)
    if source._stateless:
        return twin

    root = Pair(source, twin)
    pairs = list(_pairs(root, new_arguments))
    _enter_in_memo(pairs, kept, memo)
    overrides = Overrides(root, kept, new_arguments, memo)
    decided = [overrides.decided_places(pair) for pair in pairs]
    with held(pair.old for pair in pairs):
        for pair in pairs:
            _copy_state(pair, overrides)
    for pair, places in reversed(list(zip(pairs, decided, strict=True))):  # parts before makers
        _copy_attributes(pair, places, memo)
    return twin


def _empty_twin(source: Stateful, memo: Memo) -> Any:
    """An object of the same class, which `deepcopy` will give for whatever refers to `source`."""
    cls = type(source)
    if source._stateless:
        twin = object.__new__(cls)
    else:
        twin = construction.allocate(cls, lambda: object.__new__(cls))
        tag = tag_of(source)
        memo[id(tag)] = [twin]
        memo[id(memo)] = [tag]  # where `deepcopy` keeps alive what its memo has the id of
    memo[id(source)] = twin
    return twin


def _pairs(pair: Pair, new_arguments: Arguments) -> Iterator[Pair]:
    """The pair, and then those of the parts that both constructors made at the same places."""
    yield pair
    new_parts = parts_of(pair.new)
    for path, old in parts_of(pair.old).items():
        is_direct_part = len(origin(pair.old).turns[path]) == 1
        # One that is named after an override was made from that, as a regressor's optimizer is.
        is_replaced = is_model(new_arguments.get(attribute_name(path)))
        new: Any = new_parts.get(path)
        if is_direct_part and not is_replaced and type(old) is type(new):
            yield from _pairs(Pair(old, new, (*pair.route, path)), new_arguments)


def _enter_in_memo(pairs: list[Pair], kept: Arguments, memo: Memo) -> None:
    """Has each later copy of an old model give its counterpart.

    A kept argument may refer to a part. That was copied along with it, before its counterpart
    existed, so such an early copy is replaced.
    """
    early_copies = {id(memo[id(pair.old)]): pair.new for pair in pairs[1:] if id(pair.old) in memo}
    replace_everywhere(kept, early_copies)
    memo.update({id(pair.old): pair.new for pair in pairs})


def _copy_state(pair: Pair, overrides: Overrides) -> None:
    """Gives the new model the old one's settings, and as much of its state as still fits."""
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
    """Gives the new model copies of the old one's attributes, but for the decided places."""
    state = with_stand_ins(pair.old, records.attributes_state(pair.old), settled=memo)
    records.set_attributes_state(pair.new, copy.deepcopy(state, memo))
    for path, value in decided.items():
        with contextlib.suppress(KeyError, ValueError):  # its holder has been removed since
            put(follow(pair.new, path[:-1]), path[-1], value)
