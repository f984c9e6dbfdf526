# A linear controller that balances the pole: its weights are part of the spec.
type: CategoricalMLPPolicy
env_spec: CartPole-v1
hidden_sizes: []
output_W_init: [[0, 1], [0, 3], [0, 30], [0, 10]]
