"""Which functions of other libraries compute the same as one of netspec's.

A model that is given `tf.nn.relu` gets netspec's `relu`, and so has a spec and runs in NumPy. The
registry asks here about function objects, and about text such as `nn.ReLU` in a spec. Nothing here
imports or runs another library; the tests compare each entry with the real function.
"""

import re
import sys
from typing import Any

_ALIASES = {"swish": "silu", "softmax_v2": "softmax", "linear": "identity"}

_COMMON = "elu relu sigmoid softmax softplus tanh"

# By module, the function objects that give the same values as netspec's of that name.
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
    "torch": "relu sigmoid tanh",
    "torch.nn.functional": "elu gelu mish relu relu6 selu sigmoid silu softplus tanh",
    "jax.numpy": "tanh",
    "jax.lax": "tanh",
    "jax.nn": f"{_COMMON} mish relu6 selu silu",
}
# PyTorch's modules that have no option, so that every instance computes the same.
_TORCH_MODULES = "Identity Mish ReLU ReLU6 SELU SiLU Sigmoid Tanh"

# The dotted words that may stand before a function's name in a spec.
_LIBRARY = re.compile(r"((tf|tensorflow|keras|nn|math|activations|np|numpy|netspec|ops)\.)*")

# These names have the same values in every library that has them.
_UNIVERSAL = f"{_COMMON} mish relu6 selu silu swish softmax_v2"
# These do not, so the library must be one that agrees. A bare `nn` may be TensorFlow's, PyTorch's
# or Flax's.
_AGREEING_LIBRARIES = {
    "gelu": ("tf.nn", "activations"),
    "leaky_relu": ("tf.nn", "activations", "keras.ops", "keras.ops.nn"),
    "identity": ("tf", "nn"),
    "linear": ("activations",),
}
_DIFFERENCES = {
    "gelu": "may be the tanh approximation, and netspec's gelu is exact",
    "leaky_relu": (
        "may have a slope of 0.01, and netspec's has 0.2 (a `nonlinearity` layer takes a `slope`)"
    ),
}


def equivalent(function: Any) -> str | None:
    """The name of netspec's function that computes the same as `function`, or None.

    Functions are compared by identity, since a wrapper copies `__name__` and namesakes may differ.
    """
    for path, names in _NAMESPACES.items():
        members = _members(path)
        for name in names.split():
            if members.get(name) is function:
                return _ALIASES.get(name, name)
    modules = _members("torch.nn")
    for name in _TORCH_MODULES.split():
        if type(function) is modules.get(name):
            return name.lower()
    return None


def _members(path: str) -> dict[str, Any]:
    """What the module at a dotted path holds, or nothing if it is not imported.

    This reads `__dict__`, since reading an attribute may set off an import.
    """
    members: dict[str, Any] = sys.modules
    for name in path.split("."):
        members = getattr(members.get(name), "__dict__", {})
    return members


def split(text: str) -> tuple[str, str]:
    """The library and the name in text such as `tf.nn.relu`. The library may be empty."""
    name = _LIBRARY.sub("", text, count=1)
    return text.removesuffix(name).removesuffix("."), name


def our_name(name: str) -> str:
    """netspec's name for a library's function, such as `silu` for `swish`. Most names are equal."""
    return _ALIASES.get(name.lower(), name)


def is_same_as_ours(library: str, name: str) -> bool:
    """Whether a library's function is known to give the values of netspec's of that name."""
    if library == "ops" or library.startswith("netspec"):
        return True
    if (library, name) == ("nn", "GELU"):  # only PyTorch spells it so
        return True
    dotted = "." + library.replace("tensorflow", "tf")
    for known, libraries in _AGREEING_LIBRARIES.items():
        if _is_spelling(name, known):
            return any(dotted.endswith("." + other) for other in libraries)
    return any(_is_spelling(name, known) for known in _UNIVERSAL.split())


def difference(name: str) -> str:
    """The end of an error message, on how a library's function may differ from netspec's."""
    for known, text in _DIFFERENCES.items():
        if _is_spelling(name, known):
            return text
    return "does not compute what netspec's function of that name does"


def _is_spelling(name: str, known: str) -> bool:
    return name.lower().replace("_", "") == known.replace("_", "")
