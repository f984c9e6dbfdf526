# For sac.py on images. The actor reads the critic's encoder, and the target has a copy of it.
type: Models
env_spec:
  observation_space: {type: box, low: 0, high: 255, shape: [12, 12, 1], dtype: uint8}
  action_space: {type: box, low: -1, high: 1, shape: [2]}
shared:
  encoder:
    - {type: rescale, scale: 0.00392157}
    - {type: conv2d, num_filters: 8, filter_size: 4, stride: 2, nonlinearity: relu}
    - {type: conv2d, num_filters: 8, filter_size: 3, nonlinearity: relu}
    - {type: dense, num_units: 16}
    - {type: layer_norm, nonlinearity: tanh}
models:
  actor:
    type: GaussianMLPPolicy
    feature_network: encoder
    hidden_sizes: [64, 64]
    hidden_nonlinearity: relu
    adaptive_std: true
    std_share_network: true
    max_std: 7
    squash: true
  critic:
    type: ContinuousMLPQFunction
    feature_network: encoder
    ensemble: 2
    hidden_sizes: [64, 64]
    action_merge_layer: 0
  target_critic: {copy_of: critic}
