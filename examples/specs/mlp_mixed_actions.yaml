# A move and one of three tools, of which the observation says which are at hand.
type: MLPPolicy
env_spec:
  observation_space:
    type: dict
    spaces:
      joints: {type: box, low: -1, high: 1, shape: [8]}
      at_hand: {type: multi_binary, n: 3}
  action_space:
    type: dict
    spaces:
      move: {type: box, low: -2, high: 2, shape: [2]}
      tool: {type: discrete, n: 3}
action_mask: at_hand
hidden_sizes: [64, 64]
