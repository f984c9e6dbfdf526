# Few parameters, as evolution strategies like.
type: CategoricalMLPPolicy
env_spec: CartPole-v1
hidden_sizes: [8]
