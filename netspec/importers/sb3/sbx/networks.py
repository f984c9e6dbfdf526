"""Finds the networks in SBX's pickled policy, and names their arrays as a state dict would.

The policy has each network as a Flax module, such as `actor`, which holds only options. Its arrays
are in a `TrainState` beside it, such as `actor_state`, together with those of its target.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from netspec.core.errors import show
from netspec.importers.guards import Unreadable
from netspec.importers.pickles.stand_in import StandIn
from netspec.importers.stacks.tensors import too_many_tensors
from netspec.specs import limits

_MOST_NETWORKS = 200
_DEEPEST_TREE = 6

Arrays = dict[str, Any]
"""The arrays in Flax's nested dicts, by their dotted paths: "Dense_0.kernel"."""


class Network(NamedTuple):
    """One network of the policy.

    Attributes:
        key: The key of its model in the result of `load_sb3`, such as "policy" or "qf0_target".
        module: The Flax module, whose attributes are its options.
        arrays: Its parameters and batch statistics.
    """

    key: str
    module: StandIn
    arrays: Arrays


def networks_of(policy: StandIn) -> list[Network]:
    """All networks of a policy, in the order in which `load_sb3` gives their models."""
    networks = list(itertools.islice(_each_network(policy), _MOST_NETWORKS + 1))
    if len(networks) > _MOST_NETWORKS:
        raise Unreadable(f"it holds more than the limit of {_MOST_NETWORKS} networks")
    return networks


def state_dict_of(networks: list[Network]) -> dict[str, Any]:
    """The arrays of all networks, as PyTorch would name and lay them out.

    Each name starts with its network's key, and a kernel of `[..., in, out]` becomes a weight of
    `[out, in, ...]`.
    """
    state_dict = {}
    for network in networks:
        for path, array in network.arrays.items():
            if path.endswith(".kernel") and isinstance(array, np.ndarray) and array.ndim > 1:
                path = path.removesuffix(".kernel") + ".weight"
                array = np.moveaxis(array, (-1, -2), (0, 1))
            state_dict[f"{network.key}.{path}"] = array
    return state_dict


def _each_network(policy: StandIn) -> Iterator[Network]:
    """The networks one at a time, since a file may claim any number of stacked critics."""
    for suffix, arrays in _arrays_by_suffix(policy, "actor_state").items():
        yield Network(f"policy{suffix}", _stock_module(policy, "actor"), arrays)
    for arrays in _arrays_by_suffix(policy, "vf_state").values():
        yield Network("value", _stock_module(policy, "vf"), arrays)
    for suffix, arrays in _arrays_by_suffix(policy, "qf_state").items():
        if "actor_state" in policy:
            for index, critic in enumerate(_unstacked(arrays)):
                yield Network(f"qf{index}{suffix}", _stock_module(policy, "qf"), critic)
        else:  # DQN's Q-network is its policy
            yield Network(f"policy{suffix}", _stock_module(policy, "qf"), arrays)
    for index, state_name in enumerate(["qf1_state", "qf2_state"]):  # TQC keeps its critics apart
        for suffix, arrays in _arrays_by_suffix(policy, state_name).items():
            yield Network(f"qf{index}{suffix}", _stock_module(policy, "qf"), arrays)


def _stock_module(policy: StandIn, name: str) -> StandIn:
    """The policy's Flax module `name`. It raises unless that and its extractor are SBX's own."""
    module = policy.get(name)
    if not isinstance(module, StandIn):
        raise _custom_code_error(name, module)
    if not _is_from_sbx(module.class_name):
        raise _custom_code_error(name, module.class_name)
    extractor = module.get("features_extractor")
    if extractor is not None and not _is_from_sbx(extractor):
        raise _custom_code_error(name, extractor)
    return module


def _is_from_sbx(class_name: Any) -> bool:
    return isinstance(class_name, str) and class_name.startswith("sbx.")


def _custom_code_error(module_name: str, found: Any) -> Unreadable:
    return Unreadable(
        f"its {module_name} has custom code, {show(found)}, which the zip's arrays do not describe"
    )


def _arrays_by_suffix(policy: StandIn, state_name: str) -> dict[str, Arrays]:
    """The arrays in a `TrainState` of the policy, by the suffix of their model's key.

    The suffix is "" for the network itself and "_target" for its target network. The result is
    empty if the policy has no such state.
    """
    if state_name not in policy:
        return {}
    state = policy[state_name]
    if not isinstance(state, StandIn):
        raise Unreadable("it is damaged: a network of its policy has no state")
    trees = {"": _flatten_tree(state.get("params")) | _flatten_tree(state.get("batch_stats", {}))}
    if "target_params" in state:
        trees["_target"] = _flatten_tree(state["target_params"])
    return trees


def _flatten_tree(tree: Any) -> Arrays:
    """Flattens nested dicts: `{"params": {"Dense_0": {"bias": b}}}` gives `{"Dense_0.bias": b}`."""
    leaves: Arrays = {}
    waiting: list[tuple[tuple[str, ...], Any]] = [((), tree)]
    for _ in range(limits.SB3_TENSORS):  # shared branches can make a small file a huge tree
        if not waiting:
            return leaves
        path, node = waiting.pop()
        node = _unfrozen(node)
        if type(node) is dict and len(path) < _DEEPEST_TREE and len(node) < limits.SB3_TENSORS:
            waiting += [((*path, name), node[name]) for name in node if isinstance(name, str)]
        else:
            leaves[".".join(path).removeprefix("params.")] = node
    raise too_many_tensors()


def _unfrozen(node: Any) -> Any:
    """The dict inside a stored `FrozenDict`, or None if it is damaged. Any other node is kept."""
    if not isinstance(node, StandIn) or not node.class_name.endswith(".FrozenDict"):
        return node
    match node:
        case {"_dict": content} | {"__call_args": (content, *_)}:
            return content
    return None


def _unstacked(arrays: Arrays) -> Iterator[Arrays]:
    """The arrays of each critic in a vectorized module, which stacks them along axis 0."""
    not_stacked = Unreadable("its critics are not stacked as SBX stacks them")
    for path, array in arrays.items():
        if not path.startswith("Vmap") or not isinstance(array, np.ndarray) or array.ndim == 0:
            raise not_stacked
    counts = {len(array) for array in arrays.values()}
    if len(counts) != 1:
        raise not_stacked
    for index in range(counts.pop()):
        # Each path loses its first step, which is the name of the "Vmap..." module.
        yield {path.partition(".")[2]: array[index] for path, array in arrays.items()}
