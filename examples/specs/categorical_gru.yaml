type: CategoricalGRUPolicy
env_spec: CartPole-v1
hidden_dim: 32
