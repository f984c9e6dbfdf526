type: CategoricalMLPPolicy
env_spec: CartPole-v1
hidden_sizes: [64, 64]
output_W_init: {type: orthogonal, gain: 0.01}
heads: {value: 1}
