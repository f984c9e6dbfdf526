type: MLPValueFunction
env_spec: Pendulum-v1
hidden_sizes: [64, 64]
normalize_observations: true
