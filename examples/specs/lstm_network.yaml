type: LSTMNetwork
input_shape: [17]
output_dim: 6
hidden_dim: 64
use_peepholes: true
