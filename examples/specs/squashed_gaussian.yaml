type: GaussianMLPPolicy
env_spec: Pendulum-v1
hidden_sizes: [64, 64]
hidden_nonlinearity: relu
adaptive_std: true
std_share_network: true
max_std: 7
squash: true
