# 8 x 8 images through a code of 16 choices among 8.
type: Network
layers:
  - {type: input, name: image, shape: [null, 8, 8, 1]}
  - &conv {type: conv2d, num_filters: 16, filter_size: 3, stride: 2, pad: SAME, nonlinearity: elu, weight_normalization: true}
  - {<<: *conv, num_filters: 32}
  - {type: dense, num_units: 128, weight_normalization: true}
  - {type: reshape, shape: [16, 8]}
  - {type: gumbel_softmax, name: code, temperature: 1.0, hard: true}
  - {type: dense, num_units: 128, nonlinearity: elu, weight_normalization: true}
  - {type: reshape, shape: [2, 2, 32]}
  - {<<: *conv, type: transposed_conv2d}
  - {<<: *conv, type: transposed_conv2d, name: reconstruction, num_filters: 1, nonlinearity: sigmoid}
