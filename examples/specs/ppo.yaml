# For ppo.py: a policy, and a value function apart from it.
type: Models
env_spec: CartPole-v1
models:
  actor:
    type: CategoricalMLPPolicy
    hidden_sizes: [64, 64]
    output_W_init: {type: orthogonal, gain: 0.01}
  value:
    type: MLPValueFunction
    hidden_sizes: [64, 64]
    hidden_nonlinearity: tanh
