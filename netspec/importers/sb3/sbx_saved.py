"""What the pickled policy in a zip of SBX's says. SBX is stable-baselines3 on JAX.

The zip has no state dict: the policy holds a tree of Flax parameters for each network. Here they take the names and
axes that PyTorch would give them, as in "policy.Dense_0.weight", so that one `Stack` reads both libraries.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from netspec.core.errors import show
from netspec.importers.pickles.records import StandIn
from netspec.importers.pickles.streams import Unreadable
from netspec.importers.sb3.layers import ACTIVATIONS, Spec
from netspec.importers.sb3.saved import Saved
from netspec.importers.sb3.spaces import from_parts, parts_of
from netspec.spaces import Box, Discrete, MultiDiscrete, Space
from netspec.specs import limits

_DEEPEST_TREE = 6
_SAME_NAME = (
    "tanh",
    "relu",
    "relu6",
    "elu",
    "selu",
    "silu",
    "mish",
    "sigmoid",
    "softplus",
    "identity",
)
_JAX_ACTIVATIONS: dict[str, Spec] = {
    **{name: {"nonlinearity": name} for name in _SAME_NAME},
    "celu": {"nonlinearity": "elu"},
    "gelu": {"nonlinearity": "gelu_tanh"},
    "leaky_relu": ACTIVATIONS["torch.nn.modules.activation.LeakyReLU"],
    "hard_tanh": ACTIVATIONS["torch.nn.modules.activation.Hardtanh"],
}


def stored_activation(policy: StandIn) -> Spec | None:
    """None for the early versions, which had no choice of it."""
    if (function := policy.get("activation_fn")) is None:
        return None
    module, _, name = _function_name(function).rpartition(".")
    if not re.match(r"jax\._src\.(nn|numpy)\.", module) or name not in _JAX_ACTIVATIONS:
        raise Unreadable(
            f"its activation, {show(_function_name(function))}, is not one that is known here. Name or register its "
            "equal, and pass that as activation (--activation)"
        )
    return _JAX_ACTIVATIONS[name]


def _function_name(function: Any) -> str:
    """cloudpickle stores most of JAX's functions whole, inside their wrappers for `jit` or a custom derivative."""
    if not isinstance(function, StandIn):
        return function if isinstance(function, str) else show(function)
    if function.class_name.endswith(".custom_jvp"):
        words = [function.get("__module__"), function.get("__name__")]
        return ".".join(word for word in words if isinstance(word, str))
    if not function.class_name.endswith((".PjitFunction", ".CompiledFunction")):
        return function.class_name
    match function.get("fun"):
        case str(name):
            return name
        case {"__call_args": (_, {"__name__": str(module)}, *_)} if isinstance(
            function.get("function_name"), str
        ):
            return f"{module}.{function['function_name']}"
    return function.class_name


def seen_space(saved: Saved) -> Space:
    """SBX gives its networks a choice as the number that it is, not one-hot."""
    stored = saved.stored_space("observation_space")
    parts = parts_of(saved.space("observation_space"))
    saved.spaces.shifted.discard("observation_space")
    for key, part in parts.items():
        if isinstance(part, Discrete | MultiDiscrete):
            own = stored if key is None else stored.spaces[key]
            start = np.asarray(own.get("start", 0))
            count = part.n if isinstance(part, Discrete) else part.nvec
            parts[key] = Box(start, start + count - 1, part.shape, "int64")
    return from_parts(parts)


@dataclass
class Network:
    """One network of the policy.

    Attributes:
        key: That of its model, which also starts its tensors' names.
        module: The Flax module, whose attributes are its options.
        arrays: Its parameters and statistics, by their paths in Flax.
    """

    key: str
    module: StandIn
    arrays: dict[str, Any]

    def tensors(self) -> dict[str, Any]:
        """A kernel of `[..., in, out]` becomes a weight of `[out, in, ...]`."""
        tensors = {}
        for name, array in self.arrays.items():
            if name.endswith(".kernel") and isinstance(array, np.ndarray) and array.ndim > 1:
                weight = np.moveaxis(array, (-1, -2), (0, 1))
                tensors[f"{self.key}.{name.removesuffix('kernel')}weight"] = weight
            else:
                tensors[f"{self.key}.{name}"] = array
        return tensors


def networks_of(policy: StandIn) -> Iterator[Network]:
    """Each under the key that `load_sb3` gives its model."""
    if "actor_state" in policy:
        for suffix, arrays in _trees(policy["actor_state"]):
            yield Network(f"policy{suffix}", _module(policy, "actor"), arrays)
    if "vf_state" in policy:
        for _, arrays in _trees(policy["vf_state"]):
            yield Network("value", _module(policy, "vf"), arrays)
    if "qf_state" in policy:
        for suffix, arrays in _trees(policy["qf_state"]):
            if "actor_state" not in policy:  # DQN
                yield Network(f"policy{suffix}", _module(policy, "qf"), arrays)
                continue
            for i, member in enumerate(_members(arrays)):
                yield Network(f"qf{i}{suffix}", _module(policy, "qf"), member)
    for i in range(2):  # TQC keeps its two critics apart
        if f"qf{i + 1}_state" in policy:
            for suffix, arrays in _trees(policy[f"qf{i + 1}_state"]):
                yield Network(f"qf{i}{suffix}", _module(policy, "qf"), arrays)


def _module(policy: StandIn, name: str) -> StandIn:
    module: Any = policy.get(name)
    extractor = module.get("features_extractor") if isinstance(module, StandIn) else None
    for found in (getattr(module, "class_name", module), extractor or "sbx."):
        if not isinstance(found, str) or not found.startswith("sbx."):
            raise Unreadable(
                f"its {name} has custom code, {show(found)}, which the zip's arrays do not describe"
            )
    return module


def _trees(state: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """The arrays of a Flax `TrainState` by path, and those of its target, each with the suffix of its key."""
    if not isinstance(state, StandIn):
        raise Unreadable("it is damaged: a network of its policy has no state")
    yield "", _flattened(state.get("params")) | _flattened(state.get("batch_stats", {}))
    if "target_params" in state:
        yield "_target", _flattened(state["target_params"])


def _flattened(tree: Any) -> dict[str, Any]:
    """The leaves by their paths, less the name of the collection, "params"."""
    leaves: dict[str, Any] = {}
    waiting: list[tuple[tuple[str, ...], Any]] = [((), tree)]
    for _ in range(limits.SB3_TENSORS):  # shared branches can make a small file a huge tree
        if not waiting:
            return leaves
        path, node = waiting.pop()
        if isinstance(node, StandIn) and node.class_name.endswith(".FrozenDict"):
            node = node.get("_dict", node.get("__call_args", [None])[0])
        if type(node) is dict and len(path) < _DEEPEST_TREE and len(node) < limits.SB3_TENSORS:
            waiting += [
                ((*path, name), child) for name, child in node.items() if isinstance(name, str)
            ]
        else:
            leaves[".".join(path).removeprefix("params.")] = node
    raise Unreadable(f"it holds more than the limit of {limits.SB3_TENSORS:,} tensors")


def _members(arrays: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The critics of one vectorized module, which has them along the first axis of each array."""
    counts = {
        np.shape(array)[:1] if isinstance(array, np.ndarray) else () for array in arrays.values()
    }
    if len(counts) != 1 or () in counts or not all(name.startswith("Vmap") for name in arrays):
        raise Unreadable("its critics are not stacked as SBX stacks them")
    for i in range(min(counts)[0]):
        yield {name.partition(".")[2]: array[i] for name, array in arrays.items()}
