# For CartPole without velocities, which the last observations give away.
type: CategoricalMLPPolicy
env_spec:
  observation_space: {type: box, low: -5, high: 5, shape: [2]}
  action_space: {type: discrete, n: 2}
history: 4
hidden_sizes: [64, 64]
normalize_observations: true
output_W_init: {type: orthogonal, gain: 0.01}
heads: {value: 1}
