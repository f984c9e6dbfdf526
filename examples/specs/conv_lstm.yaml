# Inputs that are named after a Dict's keys receive those parts, in their own shapes.
type: CategoricalLSTMPolicy
env_spec:
  observation_space:
    type: dict
    spaces:
      image: {type: box, low: 0, high: 255, shape: [16, 16, 3], dtype: uint8}
      joints: {type: box, low: -1, high: 1, shape: [5]}
  action_space: {type: discrete, n: 4}
feature_network:
  - {type: input, name: image}
  - {type: rescale, scale: 0.00392157}
  - {type: conv2d, num_filters: 8, filter_size: 3, stride: 2, pad: SAME, nonlinearity: relu}
  - {type: max_pool2d, pool_size: 2}
  - {type: flatten, name: seen}
  - {type: input, name: joints}
  - {type: concat, incoming: [seen, joints]}
hidden_dim: 32
