"""A row for each layer, function and kind of network."""

from tests.table.parts import TRUNK, dense, graph


def port(name, shape):
    return {"name": name, "layer": name, "dtype": "float32", "shape": shape, "batch_axis": 0}


def side_by_side(*functions, first=None):
    """One row for several nonlinearities, since each row takes seconds."""
    layers = [
        {"type": "nonlinearity", "nonlinearity": x, "name": x, "incoming": "h"} for x in functions
    ]
    joined = {"type": "concat", "incoming": list(functions)}
    return graph([3], dense(2, name="h", nonlinearity=first), *layers, joined)


NONLINEARITIES = [
    "identity",
    "tanh",
    "relu",
    "elu",
    "leaky_relu",
    "gelu",
    "silu",
    "sigmoid",
    "softplus",
    "softmax",
    "selu",
    "mish",
    "relu6",
]
MASKED_SET = [  # about half of the entities are masked
    {"type": "slice", "stop": 1},
    {"type": "op", "name": "mask", "op": "is_positive"},
    dense(4, name="h", incoming="x", num_leading_axes=2),
]

# A row needs at least one parameter, so a layer that has none follows a `dense`.
NETWORKS = {
    **{
        name: graph([3], dense(4), {"type": "nonlinearity", "nonlinearity": name})
        for name in NONLINEARITIES
    },
    "dense_on_matrix": graph([2, 3], dense(4, b=None, nonlinearity="tanh")),
    "param": graph([2, 3], {"type": "param", "num_units": 2}),
    "concat": graph([3], dense(2, name="h"), {"type": "concat", "incoming": ["x", "h", "x"]}),
    "sum": graph([3], *TRUNK),
    "reshape": graph([3], dense(6), {"type": "reshape", "shape": [-1, 2]}),
    "slice": graph(
        [3],
        dense(12),
        {"type": "reshape", "shape": [4, 3]},
        {"type": "slice", "start": 1, "step": 2, "axis": 1},
    ),
    "gru": graph([2, 2], {"type": "gru", "num_units": 3}),
    "lstm": graph(
        [3], {"type": "lstm", "num_units": 3, "use_peepholes": True, "hidden_nonlinearity": "elu"}
    ),
    "weight_norm": graph([3], dense(4, weight_normalization=True, nonlinearity="tanh")),
    "conv2d": graph(
        [5, 4],
        {"type": "conv2d", "num_filters": 2, "filter_size": [3, 2], "stride": 2, "pad": "same"},
    ),
    "transposed_conv2d": graph(
        [2, 3, 2],
        {
            "type": "transposed_conv2d",
            "num_filters": 3,
            "filter_size": 2,
            "stride": [1, 2],
            "weight_normalization": True,
        },
    ),
    **{
        name: graph(
            [4, 5, 1],
            {"type": "conv2d", "num_filters": 2, "filter_size": 1},
            {"type": name, **options},
        )
        for name, options in {
            "max_pool2d": {"pad": "SAME"},
            "avg_pool2d": {"pool_size": 3, "stride": 2, "pad": "SAME"},
            "spatial_softmax": {"temperature": 0.5},
            "flatten": {},
            "dimshuffle": {"pattern": [0, 3, "x", 1, 2]},
            "batch_norm": {"nonlinearity": "tanh", "epsilon": 0.5},
        }.items()
    },
    "layer_norm": graph([3], dense(4), {"type": "layer_norm"}),
    "rms_norm": graph([3], dense(4), {"type": "rms_norm"}),
    "group_norm": graph(
        [3, 2], dense(4, num_leading_axes=2), {"type": "group_norm", "num_groups": 2}
    ),
    "functions_of_any_number": side_by_side(
        "abs", "atan", "cos", "erf", "gelu_tanh", "log_softmax", "sin", "square", "symlog"
    ),
    "functions_of_positive_numbers": side_by_side("log", "log1p", "negative", "sqrt", first="exp"),
    "functions_with_steps": side_by_side(
        "ceil", "floor", "identity", "round", "sign", "trunc", "zeros_like"
    ),
    "functions_of_several": graph(
        [3],
        dense(3, name="h"),
        {"type": "op", "op": "stop_gradient", "name": "fixed", "incoming": "x"},
        {"type": "op", "op": "maximum", "name": "high", "incoming": ["h", "fixed"]},
        {"type": "op", "op": "minimum", "name": "low", "incoming": ["h", "x"]},
        {
            "type": "op",
            "op": "clip",
            "operands": [0.1, "incoming", "incoming"],
            "incoming": ["low", "high"],
        },
    ),
    "product": graph([3], dense(3, name="h"), {"type": "product", "incoming": ["x", "h"]}),
    "dropout": graph([3], dense(3), {"type": "dropout", "p": 0.3}),
    "sde_std": graph([2, 3], {"type": "sde_std", "num_units": 2}),
    "gumbel_softmax": graph([3], dense(4), {"type": "gumbel_softmax"}, dense(2)),
    "rescale": graph([3], dense(3), {"type": "rescale", "scale": 0.5, "offset": -1}),
    "op": graph(
        [3], dense(3, name="h"), {"type": "op", "incoming": ["x", "h"], "op": "scaled_by_total"}
    ),
    "embedding": graph(
        [2],
        {"type": "op", "op": "is_positive"},
        {"type": "embedding", "input_size": 2, "output_size": 3},
    ),
    "dueling": graph(
        [3],
        dense(1, name="v"),
        dense(3, name="a", incoming="x"),
        {"type": "dueling", "incoming": ["v", "a"], "mode": "max"},
    ),
    "leaky_slope": graph(
        [3], dense(4), {"type": "nonlinearity", "nonlinearity": "leaky_relu", "slope": 0.01}
    ),
    "dense_per_entity": graph([3, 2, 2], dense(4, num_leading_axes=2, weight_normalization=True)),
    "conv1d": graph(
        [6, 2], {"type": "conv1d", "num_filters": 3, "filter_size": 3, "stride": 2, "pad": "same"}
    ),
    "clip": graph(
        [3], dense(3), {"type": "clip", "low": [-0.5, 0, -9]}, {"type": "clip", "high": 0.7}
    ),
    "frame_mask": graph(
        [4], dense(4, nonlinearity="relu"), {"type": "frame_mask", "frames": [0, 1, 0, 2]}, dense(2)
    ),
    "rescale_entries": graph(
        [3], dense(3), {"type": "rescale", "scale": [0.5, -2, 0], "offset": 1}
    ),
    "attention": graph([3, 4], {"type": "attention", "num_heads": 2}, {"type": "reduce"}),
    **{
        f"reduce_{mode}": graph(
            [2, 3], *MASKED_SET, {"type": "reduce", "mode": mode, "incoming": ["h", "mask"]}
        )
        for mode in ("max", "mean", "sum")
    },
    "block_masked_attention": graph(
        [3, 2],
        *MASKED_SET,
        {
            "type": "block",
            "repeat": 2,
            "residual": True,
            "layers": [
                {"type": "attention", "num_heads": 2, "incoming": ["input", "mask"]},
                {"type": "block", "layers": [dense(4, num_leading_axes=2, nonlinearity="tanh")]},
            ],
        },
    ),
    "op_operands": graph(
        [3],
        {"type": "op", "op": "subtract", "operands": ["incoming", {"param": [3]}], "name": "d"},
        {"type": "op", "op": "less", "operands": [[0, -1, 0.5], "incoming"], "name": "is_above"},
        {"type": "op", "op": "where", "incoming": ["is_above", "d", "x"]},
    ),
    "atan": graph([3], dense(4, nonlinearity="atan")),
    "take": graph([3, 2], dense(4, num_leading_axes=2), {"type": "take", "indices": [3, 0, 1, 0]}),
    "tied": graph(
        [3], dense(3, name="h", nonlinearity="tanh"), {"type": "tied", "incoming": ["h", "h"]}
    ),
    "conv2d_dilated": graph(
        [5, 4, 2],
        {"type": "conv2d", "num_filters": 2, "filter_size": 2, "dilation": 2, "pad": [1, [0, 2]]},
    ),
    "gru_hidden_bias": graph([3], {"type": "gru", "num_units": 3, "hidden_bias": True}),
    "gru_steps": graph(
        [3, 2],
        dense(3, name="h"),
        {"type": "gru_steps", "incoming": ["x", "h"], "num_units": 3, "reset_after": False},
    ),
    "lstm_steps": graph([3, 2], {"type": "lstm_steps", "num_units": 3}),
    "ImportedNetwork": {
        **graph([3], dense(2, name="y")),
        "type": "ImportedNetwork",
        "interface": {
            "inputs": [port("x", ["n", 3])],
            "outputs": [port("y", ["n", 2])],
            "left_out": {},
            "metadata": {"joints": "hip,knee"},
        },
    },
    "ConvNetwork": {
        "type": "ConvNetwork",
        "output_dim": 2,
        "input_shape": [5, 5, 1],
        "conv_filters": [2, 2],
        "conv_filter_sizes": 2,
        "hidden_nonlinearity": "tanh",
        "weight_normalization": True,
    },
    "two_inputs_two_outputs": {
        **graph(
            [3],
            dense(2, name="h"),
            {"type": "input", "name": "y", "shape": [None, 2]},
            {"type": "sum", "name": "s", "incoming": ["h", "y"]},
        ),
        "outputs": ["s", "h"],
    },
    "MLP": {
        "type": "MLP",
        "output_dim": 2,
        "input_shape": [3],
        "hidden_sizes": [4, 3],
        "name": "net",
    },
    "GRUNetwork": {
        "type": "GRUNetwork",
        "output_dim": 2,
        "input_shape": [3],
        "hidden_dims": [4, 3],
    },
    "LSTMNetwork": {"type": "LSTMNetwork", "output_dim": 2, "input_shape": [3], "hidden_dim": 4},
}
