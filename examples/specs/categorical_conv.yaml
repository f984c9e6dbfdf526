# The Atari network of Mnih et al. (2015).
type: CategoricalConvPolicy
env_spec:
  observation_space: {type: box, low: 0, high: 255, shape: [84, 84, 4], dtype: uint8}
  action_space: {type: discrete, n: 6}
feature_network:
  - {type: rescale, scale: 0.00392157}
conv_filters: [32, 64, 64]
conv_filter_sizes: [8, 4, 3]
conv_strides: [4, 2, 1]
conv_pads: [VALID, VALID, VALID]
hidden_sizes: [512]
