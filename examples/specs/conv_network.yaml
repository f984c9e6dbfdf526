type: ConvNetwork
input_shape: [28, 28, 1]
output_dim: 10
conv_filters: [16, 32]
conv_filter_sizes: 3
conv_strides: 2
conv_pads: SAME
batch_normalization: true
