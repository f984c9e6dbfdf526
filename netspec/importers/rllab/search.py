"""Finds the models among a snapshot's records, without converting the rest.

A record is a pickled value in its inert form, such as a `Call` for an object (see `pickles`).
A snapshot is mostly a dict such as `{"itr": 7, "policy": ..., "env": ...}`. It may also be a bare
model, or hold the models inside its algorithm.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from netspec.core.errors import show
from netspec.importers.guards import Unreadable, shortened
from netspec.importers.pickles.records import Call, Record

_LEVELS = 4
_MOST_RECORDS_IN_A_LEVEL = 100_000
_MOST_MODELS = 1000


class _Located(NamedTuple):
    """A record, and the keys that lead to it from the top of the snapshot: "algo.policy"."""

    path: str
    record: Record


def find_models(root: Record) -> dict[str, Call]:
    """Searches a snapshot breadth first, and returns the least deeply nested models, by path."""
    if is_model(root):
        return {"policy": root}
    level = [_Located("", root)]
    for _ in range(_LEVELS - 1):
        level = list(itertools.islice(_next_level(level), _MOST_RECORDS_IN_A_LEVEL))
        models = {path: record for path, record in level if is_model(record)}
        if len(models) > _MOST_MODELS:
            raise Unreadable(f"it holds more than the limit of {_MOST_MODELS:,} models")
        if models:
            return models
    return {}


def is_model(record: Record) -> bool:
    """Whether a record looks like a model, even one of a class that is unknown here."""
    if not isinstance(record, Call) or not isinstance(record.state, dict):
        return False
    if "Policy" in record.name or "QFunction" in record.name:
        return True
    # rllab pickles a model with these two keys. Some environments have them too.
    return "params" in record.state and "__args" in record.state and "Env" not in record.name


def children(record: Record) -> Iterable[tuple[Record, Record]]:
    """The keys and values in a record: a mapping's entries, a sequence's items, or attributes."""
    if isinstance(record, Call):
        record = record.entries or record.state
    if isinstance(record, dict):
        return record.items()
    if isinstance(record, list | tuple):
        return enumerate(record)
    return ()


def _next_level(level: list[_Located]) -> Iterator[_Located]:
    """The children of all the records in `level`, each with its path."""
    for path, record in level:
        for key, child in children(record):
            name = shortened(key) if isinstance(key, str) else show(key)
            yield _Located(f"{path}.{name}" if path else name, child)
