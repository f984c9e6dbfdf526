type: GaussianGRUPolicy
env_spec: Pendulum-v1
hidden_dim: 32
init_std: 1
