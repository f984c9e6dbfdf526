"""Which functions of other libraries compute the same as one of netspec's. It imports and runs none of them."""

import re
import sys
from typing import Any

ALIASES = {"swish": "silu", "softmax_v2": "softmax", "linear": "identity"}

_COMMON = "elu relu sigmoid softmax softplus tanh"
_NAMESPACES = {
    "numpy": "tanh",
    "tensorflow": "identity",
    "tensorflow.nn": f"{_COMMON} gelu leaky_relu relu6 selu swish",
    "tensorflow.compat.v1.nn": f"{_COMMON} leaky_relu relu6 selu swish",
    "tensorflow.compat.v1.compat.v1": "identity",  # another object than `tf.identity`
    "tensorflow.experimental.numpy": "tanh",
    "keras.activations": f"{_COMMON} gelu leaky_relu linear mish relu6 selu swish",
    "keras.ops": f"{_COMMON} leaky_relu relu6 selu swish",
    "keras._tf_keras.keras.backend": _COMMON,  # `tf.keras.backend`
    "tf_keras.activations": f"{_COMMON} gelu linear mish selu swish",
    "tf_keras.backend": _COMMON,
}
_NAMESAKES = {
    r"keras\.ops\.(nn\.)?gelu$": "the tanh approximation",
    r"(np|numpy|keras\.ops)\.identity$": "the identity matrix",
}


def equivalent(function: Any) -> str | None:
    """netspec's name for `function`. Its own name is no guide: a wrapper copies that, and namesakes differ."""
    for path, names in _NAMESPACES.items():
        members = _members(path)
        for name in names.split():
            if members.get(name) is function:
                return ALIASES.get(name, name)
    return None


def _members(path: str) -> dict[str, Any]:
    """Empty if the module is not imported. This reads `__dict__`, since an attribute may load lazily."""
    members: dict[str, Any] = sys.modules
    for name in path.split("."):
        members = getattr(members.get(name), "__dict__", {})
    return members


def namesake(path: str) -> str | None:
    """What a dotted name means in its own library, if that is not netspec's function of the same name."""
    return next((meaning for pattern, meaning in _NAMESAKES.items() if re.search(pattern, path, re.IGNORECASE)), None)
