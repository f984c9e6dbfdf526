type: GaussianMLPPolicy
env_spec: Pendulum-v1
hidden_sizes: [64, 64]
hidden_nonlinearity: tanh
min_std: 1e-6
normalize_observations: true
observation_clip: 10
