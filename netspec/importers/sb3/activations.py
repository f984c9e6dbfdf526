"""The activation of the hidden layers: PyTorch's classes and JAX's functions, in netspec's terms.

An activation has no tensor, so unlike the rest of a network it is read from the policy's options.
"""

import re
from typing import Any

from netspec.core.errors import show
from netspec.importers.guards import Unreadable
from netspec.importers.pickles.stand_in import StandIn
from netspec.importers.sb3.saved import BY_HAND, Saved
from netspec.importers.stacks.activations import (
    HARD_TANH,
    LEAKY_RELU,
    RELU,
    TANH,
    TORCH_ACTIVATIONS,
    Activation,
)

_JAX_MODULE = re.compile(r"jax\._src\.(nn|numpy)\.")
_JAX_ACTIVATIONS = {
    "celu": Activation("elu"),
    "elu": Activation("elu"),
    "gelu": Activation("gelu_tanh"),  # JAX approximates it by default
    "hard_tanh": HARD_TANH,
    "identity": Activation("identity"),
    "leaky_relu": LEAKY_RELU,
    "mish": Activation("mish"),
    "relu": RELU,
    "relu6": Activation("relu6"),
    "selu": Activation("selu"),
    "sigmoid": Activation("sigmoid"),
    "silu": Activation("silu"),
    "softplus": Activation("softplus"),
    "tanh": TANH,
}


def stored_activation(saved: Saved) -> Activation | None:
    """The activation that the file names; None if that was left to the algorithm's default."""
    if saved.sbx_policy is not None:
        return _jax_activation(saved.sbx_policy.get("activation_fn"))
    name = saved.kwargs.activation_fn
    if name is None:
        return None
    if not isinstance(name, str) or name not in TORCH_ACTIVATIONS:
        problem = _unknown_activation_message(saved.kwargs.printed("activation_fn"))
        raise Unreadable(f"{problem}; or {BY_HAND}")
    return TORCH_ACTIVATIONS[name]


def _jax_activation(function: Any) -> Activation | None:
    """The activation for a stored function of JAX's. SBX's early versions stored none."""
    if function is None:
        return None
    full_name = _jax_function_name(function)
    module, _, name = full_name.rpartition(".")
    if not _JAX_MODULE.match(module) or name not in _JAX_ACTIVATIONS:
        raise Unreadable(_unknown_activation_message(show(full_name)))
    return _JAX_ACTIVATIONS[name]


def _jax_function_name(function: Any) -> str:
    """The "module.name" of a stored function, or a description for a message if it has none.

    Most of JAX's functions are wrapped in `custom_jvp` or `jit`, and the file has the wrapper.
    """
    if isinstance(function, str):
        return function
    if not isinstance(function, StandIn):
        return show(function)
    if function.class_name.endswith(".custom_jvp"):
        words = [function.get("__module__"), function.get("__name__")]
        return ".".join(word for word in words if isinstance(word, str))
    if function.class_name.endswith((".PjitFunction", ".CompiledFunction")):
        match function:
            case {"fun": str(full_name)}:
                return full_name
            # The wrapped function was stored whole too, as a call with its code and its globals.
            case {
                "fun": {"__call_args": (_, {"__name__": str(module)}, *_)},
                "function_name": str(name),
            }:
                return f"{module}.{name}"
    return function.class_name


def _unknown_activation_message(name: str) -> str:
    return (
        f"its activation, {name}, is not one that is known here. Name or register its equal, and "
        "pass that as activation (--activation)"
    )
