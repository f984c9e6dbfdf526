type: CategoricalMLPRegressor
input_shape: [64]
output_dim: 10
tr_optimizer: {type: ConjugateGradientOptimizer, cg_iters: 20, max_backtracks: 50}
