"""Reads a `Population` or a `FlatObjective` from a pickle of format 1 or 2.

Those were pickled as plain objects, with all their internals: an actor and its graph, or a problem
and its closures. Each internal object arrives with the attributes that it had then, as an instance
of today's class of that name, or of `module_names.Gone`. None is used. The functions here only pick
out what the population or objective was made from, and it makes its internals anew.
"""

import inspect
from typing import Any

from netspec.copies.stateful import State
from netspec.params.parameterized import Parameterized
from netspec.policies.population import Population

Attributes = dict[str, Any]


def converted(owner: object, old: Attributes) -> Attributes:
    """Today's attributes for `owner`, a population or an objective, from its `old` ones."""
    return _population(old) if isinstance(owner, Population) else _objective(old)


def _population(old: Attributes) -> Attributes:
    attributes = dict(old)
    actor = vars(attributes.pop("_actor"))
    return attributes | {
        "_vectors": actor["_vector"],
        "_in_box_units": False,  # as for every policy of these formats
        "_stored_episodes": _stored_episodes(vars(actor["episodes"])),
    }


def _stored_episodes(episodes: Attributes) -> State:
    """What `Episodes.to_stored` gives, from the attributes of an old `Episodes`."""
    if not episodes["_state"]:
        return {}
    layer_names = vars(episodes["_graph"])["names"]
    entries = {}
    for key, value in episodes["_state"].items():
        if isinstance(key, str):  # "prev_action"
            entries[key] = value
        else:  # a cell, and its state by name
            entries |= {f"{layer_names[key]}/{name}": entry for name, entry in value.items()}
    waiting = [False] * episodes["_rows"] if episodes["_fresh"] is None else episodes["_fresh"]
    return {"episodes": entries, "waiting": waiting}


def _objective(old: Attributes) -> Attributes:
    attributes = dict(old)
    problem = vars(attributes.pop("_problem"))
    closure_around_loss = vars(problem["loss"])["_function"]
    selected_names = [record.name for record in vars(problem["selection"])["records"]]
    return attributes | {
        "_model": problem["target"],
        "_framework_name": "tensorflow",  # the only one that these formats had
        "_loss_function": inspect.getclosurevars(closure_around_loss).nonlocals["function"],
        "_wanted_tags": _tags_that_select(problem["target"], selected_names),
    }


def _tags_that_select(model: Parameterized, names: list[str]) -> dict[str, bool]:
    """Tags that select the parameters of these `names`. The pickle has only the names.

    Each tag that all of them have is required, and each that none has is excluded. That includes
    every condition that chose them, so it selects no others.
    """
    records = model.param_layout()
    selected = [record for record in records if record.name in names]
    wanted = {}
    for tag in sorted({tag for record in records for tag in record.tags}):
        count = sum(tag in record.tags for record in selected)
        if count in (0, len(selected)):
            wanted[tag] = count > 0
    return wanted
