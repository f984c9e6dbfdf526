"""Reads the file that `save` of a policy, an actor or a Q-network writes.

It is a file of `torch.save`, with `{"data": the constructor's arguments, "state_dict": tensors}`.
It records neither the class nor SB3's version, so those are told by which arguments there are.
"""

from typing import Any

from netspec.core.errors import show
from netspec.importers.guards import Unreadable
from netspec.importers.pickles.stand_in import StandIn
from netspec.importers.sb3.saved import PolicyKwargs, Saved
from netspec.importers.stacks.tensors import checked_state_dict, uncompiled_name


def read_policy_file(content: Any, module_names: set[str]) -> Saved:
    """Reads the content and the `module_names` that a `TorchReader` found in the file."""
    arguments = content.get("data") if type(content) is dict else None
    if type(arguments) is not dict or "observation_space" not in arguments:
        raise Unreadable(
            "it does not hold a policy's spaces, as `model.save` and `policy.save` write them; "
            "read_state_dict opens whatever torch.save wrote"
        )
    kwargs = {key: value for key, value in arguments.items() if value is not None}
    tensors = checked_state_dict(content.get("state_dict"))

    extractor = arguments.get("features_extractor")
    if isinstance(extractor, StandIn):  # only an actor or a Q-network is given one ready made
        kwargs["features_extractor_class"] = extractor.class_name
        tensors = _as_in_whole_policy(tensors)
    if "action_net.0.weight" in tensors:  # only in ARS is `action_net` an MLP
        kwargs["squash_output"] = _ars_ends_in_tanh(tensors, module_names)

    def printed(key: str) -> str:
        value = kwargs.get(key)
        if isinstance(value, StandIn):
            return value.class_name
        return value if isinstance(value, str) else show(value)

    return Saved(
        policy_class="not recorded",
        # With `sde_net_arch`, assume a release in which that option had an effect: one before 1.3.
        release=(1, 2) if "sde_net_arch" in arguments else (2, 0),
        kwargs=PolicyKwargs(kwargs.get, printed),
        observation_space=kwargs.get("observation_space"),
        action_space=kwargs.get("action_space"),
        tensors=tensors,
        # Every actor-critic policy takes `ortho_init`, and all but the maskable one take `use_sde`.
        is_maskable="ortho_init" in arguments and "use_sde" not in arguments,
    )


def _as_in_whole_policy(tensors: dict[str, Any]) -> dict[str, Any]:
    """The tensors of an actor or a Q-network, under the names that they have in its policy."""
    if "q_net.0.weight" in tensors:
        module = "q_net"
    elif "quantile_net.0.weight" in tensors:
        module = "quantile_net"
    else:
        module = "actor"
    return {f"{module}.{key}": tensor for key, tensor in tensors.items()}


def _ars_ends_in_tanh(tensors: dict[str, Any], module_names: set[str]) -> bool:
    """Whether an ARS policy had `squash_output`, which it leaves out of the file.

    Its linear layers are the modules 0, 2, 4, ... of `action_net`. If a further module follows the
    last of them, that is the tanh.
    """
    modules = {uncompiled_name(name) for name in module_names}
    if "action_net.0" not in modules:
        raise Unreadable(
            "it does not say whether ARS squashed its output; import the zip of `model.save`"
        )
    linear_layers = sum(key.endswith(".weight") for key in tensors)
    return f"action_net.{2 * linear_layers - 1}" in modules
