type: MLP
input_shape: [17]
output_dim: 6
hidden_sizes: [64, 64]
hidden_W_init: {type: orthogonal, gain: 1.4}
weight_normalization: true
