type: DeterministicMLPPolicy
env_spec: Pendulum-v1
hidden_sizes: [64, 64]
output_W_init: {type: uniform, low: -3e-3, high: 3e-3}
normalize_observations: true
observation_clip: 5
