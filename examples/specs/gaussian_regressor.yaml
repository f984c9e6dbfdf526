type: GaussianMLPRegressor
input_shape: [17]
output_dim: 1
adaptive_std: true
step_size: 0.1
optimizer: {type: PenaltyLbfgsOptimizer, max_opt_itr: 20}
