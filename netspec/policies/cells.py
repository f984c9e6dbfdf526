"""The options of a recurrent policy, and the network that they describe."""

from dataclasses import dataclass
from typing import Any

from netspec import ops
from netspec.core.kinds import Flag, Nonlinearity, Number, Size, SomeSizes
from netspec.layers import Layer
from netspec.models.observing import Observing
from netspec.networks import GRUNetwork, LSTMNetwork, Network


@dataclass(kw_only=True)
class Gru:
    """The options of a policy with GRU cells.

    Args:
        hidden_dim: The size of the hidden state.
        hidden_dims: The sizes of several stacked recurrent layers, in place of `hidden_dim`.
        state_include_action: Whether the previous action is an input of the network.
        layer_normalization: Applies layer normalization inside each recurrent layer.
        hidden_nonlinearity: The activation function inside each recurrent layer.
    """

    hidden_dim: Size = 32
    hidden_dims: SomeSizes | None = None
    state_include_action: Flag = True
    layer_normalization: Flag = False
    hidden_nonlinearity: Nonlinearity | None = ops.tanh

    def features(self, wiring: Observing) -> Layer:
        """What the cells read: the policy's features, and perhaps the previous action."""
        return wiring.with_previous_action() if self.state_include_action else wiring.features

    def network(self, wiring: Observing, **more: Any) -> Network:
        """The cells and a linear output, as wide as the flat action. `more` has other options."""
        options = dict(vars(self))
        del options["state_include_action"]
        kind = LSTMNetwork if isinstance(self, Lstm) else GRUNetwork
        return wiring.stack(kind, wiring.env_spec.action_space.flat_dim, **options, **more)


@dataclass(kw_only=True)
class Lstm(Gru):
    """The options of a policy with LSTM cells.

    Args:
        forget_bias: A constant that is added to the forget gate's input.
        use_peepholes: Lets the gates read the previous cell state.
    """

    forget_bias: Number = 1.0
    use_peepholes: Flag = False
