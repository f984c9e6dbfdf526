type: DeterministicMLPRegressor
input_shape: [4]
output_dim: 1
hidden_sizes: [64, 64]
optimizer: {type: LbfgsOptimizer, max_opt_itr: 25}
