# For sac.py: a squashed Gaussian, twin critics and their target.
type: Models
env_spec: Pendulum-v1
models:
  actor:
    type: GaussianMLPPolicy
    hidden_sizes: [64, 64]
    hidden_nonlinearity: relu
    adaptive_std: true
    std_share_network: true
    max_std: 7
    squash: true
    normalize_observations: true
  critic:
    type: ContinuousMLPQFunction
    ensemble: 2
    hidden_sizes: [64, 64]
    action_merge_layer: 0
    normalize_observations: true
    observation_clip: 5
  target_critic: {copy_of: critic}
