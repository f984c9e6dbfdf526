"""The method by which a module calls each kind of model."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from netspec import ops
from netspec.core.errors import NetspecError, show
from netspec.distributions.base import Info
from netspec.engine.overrides import overrides
from netspec.engine.powered import LayersPowered, graph_of
from netspec.layers import Layer
from netspec.networks.imported import ImportedNetwork
from netspec.networks.network import Network, as_predicted
from netspec.ops import Array
from netspec.policies import DeterministicMLPPolicy
from netspec.policies.base import Policy, head_names, named_outputs, outputs_sym
from netspec.q_functions import MLPValueFunction
from netspec.q_functions.critic import only_value

# A model's main method is the first of these that it has.
_MAIN_METHODS = ("dist_info_sym", "get_qvals_sym", "get_qval_sym", "get_value_sym", "predict_sym")


class Method(NamedTuple):
    """How a module computes its model.

    Attributes:
        call: Takes the module's arguments, and gives its result.
        from_outputs: Gives the same result from the outputs of the model's graph. It is None if the
            result takes more than those.
        is_users: Whether `call` runs a method that a user wrote.
        signature: That of the model's main method.
    """

    call: Callable[..., Any]
    from_outputs: Callable[[list[Array]], Any] | None
    is_users: bool
    signature: inspect.Signature


def method_of(model: LayersPowered) -> Method:
    is_users = any(overrides(model, name) for name in dir(model) if name.endswith("_sym"))
    names = [name for name in _MAIN_METHODS if hasattr(model, name)]
    main = getattr(model, names[0]) if names else functools.partial(_all_outputs, model)
    call = main
    from_outputs: Callable[[list[Array]], Any] | None = None
    if isinstance(model, Policy):
        _require_distinct_keys(model)
        from_outputs = functools.partial(named_outputs, model)
        in_one_pass = not any(overrides(model, name) for name in _POLICY_METHODS)
        call = functools.partial(outputs_sym if in_one_pass else _method_by_method, model)
    elif isinstance(model, Network) and not isinstance(model, ImportedNetwork):
        from_outputs = functools.partial(as_predicted, model)
    elif names[:1] == ["get_qvals_sym"]:
        from_outputs = _one_or_list
    elif isinstance(model, MLPValueFunction):
        from_outputs = functools.partial(_values, graph_of(model).outputs[0])
    return Method(call, None if is_users else from_outputs, is_users, inspect.signature(main))


def _all_outputs(model: LayersPowered, inputs: Any, params: Array = None, **mode: Any) -> Any:
    """For a user's own model of layers that has none of the main methods."""
    return _one_or_list(model.get_output_sym(graph_of(model).outputs, inputs, params, **mode))


def _values(layer: Layer, outputs: list[Array]) -> Array:
    return only_value(layer, outputs[0])


def _one_or_list(outputs: list[Array]) -> Array | list[Array]:
    return outputs[0] if len(outputs) == 1 else outputs


_POLICY_METHODS = ("dist_info_sym", "head_sym", "get_action_sym")


def _method_by_method(policy: Policy, observations: Any, *args: Any, **named: Any) -> Info:
    """A policy's outputs, each from the method that gives it, since a user overrides one."""
    if isinstance(policy, DeterministicMLPPolicy) and overrides(policy, "get_action_sym"):
        mode = {name: value for name, value in named.items() if name != "state_info"}
        actions = policy.get_action_sym(observations, **mode)
        outputs = {"action": ops.flatten(actions, len(policy.action_space.shape))}
    else:
        outputs = dict(policy.dist_info_sym(observations, *args, **named))
    for name in head_names(policy):
        outputs[name] = policy.head_sym(name, observations, *args, **named)
    return outputs


def _require_distinct_keys(policy: Policy) -> None:
    keys = ["action"] if isinstance(policy, DeterministicMLPPolicy) else []
    keys += policy.distribution.dist_info_keys
    for name in head_names(policy):
        if name in keys:
            raise NetspecError(
                f"the head {show(name)} has the name of one of the distribution's values, "
                "so a module cannot give both; rename the head"
            )
