type: ContinuousMLPQFunction
env_spec: Pendulum-v1
hidden_sizes: [64, 64]
action_merge_layer: 0
normalize_observations: true
observation_clip: 5
