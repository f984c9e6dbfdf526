type: RecurrentCategoricalPolicy
env_spec:
  observation_space: {type: box, low: -.inf, high: .inf, shape: [17]}
  action_space: {type: multi_discrete, nvec: [3, 2]}
hidden_dims: [64, 32]
heads: {auxiliary: 5}
