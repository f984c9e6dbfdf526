type: MLP
input_shape: [1]
output_dim: 1
hidden_sizes: [40, 40]
hidden_nonlinearity: relu
