"""Networks: graphs of layers with their values."""

# A list of layer specs becomes a model in three steps:
#
#   nodes.py      checks each spec, and gives it its name and its incoming
#   blueprint.py  expands the blocks (blocks.py), checks the graph, and makes the `Layer` objects
#   network.py    gives those layers their values
#
# stacks.py writes the usual lists: `MLP`, `ConvNetwork`, `GRUNetwork` and `LSTMNetwork`.
# imported.py has the network that `load_onnx` and `from_torch` give, and interface.py its ports.

from netspec.networks.imported import ImportedNetwork
from netspec.networks.network import Network
from netspec.networks.stacks import MLP, ConvNetwork, GRUNetwork, LSTMNetwork

__all__ = ["MLP", "ConvNetwork", "GRUNetwork", "ImportedNetwork", "LSTMNetwork", "Network"]
