"""Networks: graphs of layers with their values."""

from netspec.networks.network import Network
from netspec.networks.stacks import MLP, ConvNetwork, GRUNetwork, LSTMNetwork

__all__ = ["MLP", "ConvNetwork", "GRUNetwork", "LSTMNetwork", "Network"]
