type: CategoricalMLPPolicy
env_spec:
  observation_space:
    type: dict
    spaces: {legal: {type: multi_binary, n: 6}, state: {type: discrete, n: 500}}
  action_space: {type: discrete, n: 6}
action_mask: legal
hidden_sizes: [64]
output_W_init: {type: orthogonal, gain: 0.01}
heads: {value: 1}
