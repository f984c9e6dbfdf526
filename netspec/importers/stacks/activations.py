"""The activation of hidden layers, and PyTorch's classes of those in netspec's terms."""

from typing import Any, NamedTuple

from netspec.core.kinds import to_function
from netspec.core.plain import Spec


class Activation(NamedTuple):
    """An activation, in one of two forms.

    Attributes:
        nonlinearity: The value for the `nonlinearity` option of a dense or convolutional layer.
        own_layer: The spec of a separate layer, for an activation that the option cannot express.
    """

    nonlinearity: Any = None
    own_layer: Spec | None = None

    def as_layer(self) -> Spec:
        """The spec of a layer that applies this activation and does nothing else."""
        return self.own_layer or {"type": "nonlinearity", "nonlinearity": self.nonlinearity}


TANH = Activation("tanh")
RELU = Activation("relu")
LEAKY_RELU = Activation(
    own_layer={"type": "nonlinearity", "nonlinearity": "leaky_relu", "slope": 0.01}
)
HARD_TANH = Activation(own_layer={"type": "clip", "low": -1, "high": 1})

TORCH_ACTIVATIONS = {
    "torch.nn.modules.activation.CELU": Activation("elu"),  # equal to ELU at the default alpha
    "torch.nn.modules.activation.ELU": Activation("elu"),
    "torch.nn.modules.activation.GELU": Activation("gelu"),
    "torch.nn.modules.activation.Hardtanh": HARD_TANH,
    "torch.nn.modules.activation.LeakyReLU": LEAKY_RELU,
    "torch.nn.modules.activation.Mish": Activation("mish"),
    "torch.nn.modules.activation.ReLU": RELU,
    "torch.nn.modules.activation.ReLU6": Activation("relu6"),
    "torch.nn.modules.activation.SELU": Activation("selu"),
    "torch.nn.modules.activation.Sigmoid": Activation("sigmoid"),
    "torch.nn.modules.activation.SiLU": Activation("silu"),
    "torch.nn.modules.activation.Softplus": Activation("softplus"),
    "torch.nn.modules.activation.Tanh": TANH,
    "torch.nn.modules.linear.Identity": Activation(None),
}
"""By the class's full name. Each has PyTorch's defaults, as when it is made without arguments."""


def given_activation(given: Any) -> Activation:
    """The user's `activation`: PyTorch's class or its name, or else a function of netspec's.

    PyTorch's meaning of a name comes first, as its leaky ReLU has another slope than netspec's.
    """
    for full_name, activation in TORCH_ACTIVATIONS.items():
        class_name = full_name.rpartition(".")[2]
        if isinstance(given, type) and f"{given.__module__}.{given.__name__}" == full_name:
            return activation
        if isinstance(given, str) and given.replace("_", "").lower() == class_name.lower():
            return activation
    return Activation(to_function(given))
