type: CategoricalMLPPolicy
env_spec: CartPole-v1
hidden_sizes: [32, 32]
hidden_nonlinearity: tanh
seed: 0
