type: BernoulliMLPRegressor
input_shape: [6]
output_dim: 1
hidden_sizes: [32, 32]
use_trust_region: false
optimizer: {type: FirstOrderOptimizer, learning_rate: 3e-3, max_epochs: 1, batch_size: 256}
