type: GaussianLSTMPolicy
env_spec: Pendulum-v1
hidden_dims: [32, 32]
layer_normalization: true
squash: true
