type: GRUNetwork
input_shape: [17]
output_dim: 6
hidden_dims: [64, 64]
