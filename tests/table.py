"""Every public layer and model, as a spec. A test fails if one is missing.

Each row goes through all of `tests/conformance`, and through the tests of copies, specs and exports.
A new layer's row goes in `NETWORKS`, and a new model's in `POLICIES`, `REGRESSORS` or `CRITICS`.
"""

import netspec
import tests.functions  # noqa: F401
from tests.helpers import randomize

VECTOR = {"type": "box", "low": -1, "high": 1, "shape": [3]}
BOX = {
    "observation_space": VECTOR,
    "action_space": {"type": "box", "low": -2, "high": 3, "shape": [2]},
}
CHOICE = {"observation_space": VECTOR, "action_space": {"type": "discrete", "n": 4}}
MIXED = {
    "observation_space": {
        "type": "dict",
        "spaces": {
            "z": {"type": "box", "low": 0, "high": 1, "shape": [2, 2]},
            "a": {"type": "discrete", "n": 3},
        },
    },
    "action_space": {"type": "discrete", "n": 3, "start": -1},
}
IMAGE = {"type": "box", "low": 0, "high": 3, "shape": [3, 4, 2], "dtype": "uint8"}
TRUNK = [
    {"type": "dense", "name": "a", "num_units": 4, "nonlinearity": "elu"},
    {"type": "dense", "name": "b", "num_units": 4, "W": {"type": "orthogonal", "gain": 1.4}},
    {"type": "sum", "incoming": ["a", "b"]},
]


def graph(shape, *layers):
    """The spec of a network: an input `x` with rows of `shape`, and then `layers`."""
    return {
        "type": "Network",
        "layers": [{"type": "input", "name": "x", "shape": [None, *shape]}, *layers],
    }


def dense(size, **options):
    return {"type": "dense", "num_units": size, **options}


def port(name, shape):
    return {"name": name, "layer": name, "dtype": "float32", "shape": shape, "batch_axis": 0}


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


def policy(name, env_spec, **options):
    return {"type": name, "env_spec": env_spec, **options}


def with_mask(actions, always):
    """The choices in `always` are legal in every sample."""
    parts = {
        "x": VECTOR,
        "legal": {"type": "box", "low": always, "high": 1, "dtype": "int8"},
        "n": {"type": "discrete", "n": 2},
    }
    return {"observation_space": {"type": "dict", "spaces": parts}, "action_space": actions}


PAIR = {"type": "multi_discrete", "nvec": [2, 3]}
PARTS = {
    "type": "dict",
    "spaces": {
        "move": BOX["action_space"],
        "tool": {"type": "discrete", "n": 3, "start": 1},
        "lights": {"type": "multi_binary", "n": 2},
    },
}
FROZEN_TRUNK = {"feature_network/*": {"trainable": False}, "*/b/W": ["trainable"]}
TWO_INPUTS = [
    {"type": "input", "name": "actions"},
    {"type": "input", "name": "observations"},
    dense(2, name="h", nonlinearity="tanh"),
    {"type": "product", "incoming": ["h", "actions"]},
    dense(3),
]

POLICIES = {
    "gaussian_mlp": policy(
        "GaussianMLPPolicy", BOX, hidden_sizes=[4], normalize_observations=True, observation_clip=2
    ),
    "gaussian_adaptive": policy(
        "GaussianMLPPolicy",
        BOX,
        hidden_sizes=[4],
        adaptive_std=True,
        std_hidden_sizes=[3],
        feature_network=TRUNK,
    ),
    "gaussian_shared": policy(
        "GaussianMLPPolicy",
        BOX,
        hidden_sizes=[4],
        std_share_network=True,
        std_parametrization="softplus",
    ),
    "gaussian_matrix_action": policy(
        "GaussianMLPPolicy",
        BOX | {"action_space": {"type": "box", "low": -1, "high": 1, "shape": [2, 2]}},
        mean_network=[dense(4)],
        std_network={"type": "MLP", "output_dim": 4, "hidden_sizes": []},
    ),
    "gaussian_gru": policy(
        "GaussianGRUPolicy", BOX, hidden_dims=[4, 3], feature_network=TRUNK, rescale_actions=True
    ),
    "gaussian_lstm": policy(
        "GaussianLSTMPolicy", BOX, hidden_dim=4, use_peepholes=True, state_include_action=False
    ),
    "categorical_mlp": policy("CategoricalMLPPolicy", MIXED, hidden_sizes=[4]),
    "categorical_cell_in_trunk": policy(
        "CategoricalMLPPolicy", CHOICE, prob_network=[{"type": "gru", "num_units": 4}]
    ),
    "categorical_gru": policy(
        "CategoricalGRUPolicy", MIXED, hidden_dim=4, normalize_observations=True
    ),
    "squashed": policy("GaussianMLPPolicy", BOX, hidden_sizes=[4], squash=True, heads={"value": 1}),
    "deterministic": policy(
        "DeterministicMLPPolicy", BOX, hidden_sizes=[4], hidden_nonlinearity="elu"
    ),
    "conv": policy(
        "CategoricalConvPolicy",
        CHOICE | {"observation_space": IMAGE},
        conv_filters=2,
        conv_filter_sizes=2,
        hidden_nonlinearity="tanh",
        normalize_observations=True,
    ),
    "multi_discrete": policy(
        "RecurrentCategoricalPolicy",
        BOX | {"action_space": {"type": "multi_discrete", "nvec": [2, 3], "start": [1, 0]}},
        hidden_dims=[3, 3],
        layer_normalization=True,
    ),
    "multi_binary": policy(
        "CategoricalLSTMPolicy",
        BOX | {"action_space": {"type": "multi_binary", "n": [2, 2]}},
        hidden_dim=3,
        layer_normalization=True,
        heads={"aux": 2},
    ),
    "entities": policy(
        "CategoricalMLPPolicy",
        CHOICE,
        hidden_sizes=[],
        feature_network=[
            {"type": "reshape", "shape": [3, 1]},
            dense(4, num_leading_axes=2),
            {
                "type": "block",
                "residual": True,
                "layers": ["layer_norm", {"type": "attention", "num_heads": 2}],
            },
            {"type": "reduce", "mode": "max"},
        ],
    ),
    "categorical_lstm": policy("CategoricalLSTMPolicy", CHOICE, hidden_dim=4, forget_bias=0.5),
    "bounded_std": policy(
        "GaussianMLPPolicy",
        BOX,
        hidden_sizes=[4],
        init_std=[0.2, 0.5],
        max_std=0.9,
        feature_network=TRUNK,
        param_tags=FROZEN_TRUNK,
    ),
    "gru_adaptive_std": policy(
        "GaussianGRUPolicy", BOX, hidden_dim=4, adaptive_std=True, init_std=[0.2, 0.5], max_std=2
    ),
    "masked": policy(
        "CategoricalGRUPolicy",
        with_mask(PAIR, [1, 0, 0, 0, 1]),
        hidden_dim=3,
        action_mask="legal",
        normalize_observations=True,
        observation_epsilon=0.1,
        heads={"value": 1},
    ),
    "mixed": policy(
        "MLPPolicy",
        with_mask(PARTS, [0, 1, 0, 0, 0]),
        hidden_sizes=[4],
        action_mask="legal",
        observation_keys=["x"],
        feature_network=[{"type": "gru", "num_units": 3}],
        rescale_actions=True,
        init_std=[0.5, 2],
    ),
}

REGRESSORS = {
    name: {"type": name, "input_shape": [3], "output_dim": 2, "hidden_sizes": [4], **options}
    for name, options in {
        "GaussianMLPRegressor": {
            "adaptive_std": True,
            "optimizer": {"type": "PenaltyLbfgsOptimizer", "max_opt_itr": 5},
        },
        "CategoricalMLPRegressor": {
            "tr_optimizer": {
                "type": "ConjugateGradientOptimizer",
                "hvp_approach": "FiniteDifferenceHvp",
            }
        },
        "BernoulliMLPRegressor": {"normalize_inputs": False},
        "DeterministicMLPRegressor": {
            "optimizer": {
                "type": "FirstOrderOptimizer",
                "max_epochs": 2,
                "optimizer": {"type": "RMSprop", "rho": 0.8},
            }
        },
    }.items()
}

CRITICS = {
    "value": policy(
        "MLPValueFunction",
        BOX,
        hidden_sizes=[4],
        normalize_observations=True,
        observation_std_epsilon=0.1,
    ),
    "continuous_q": policy(
        "ContinuousMLPQFunction",
        BOX,
        hidden_sizes=[4, 3],
        hidden_nonlinearity="tanh",
        feature_network=TRUNK,
        normalize_observations=True,
    ),
    "discrete_q": policy(
        "DiscreteMLPQFunction", MIXED, hidden_sizes=[4], hidden_nonlinearity="tanh", dueling="mean"
    ),
    "discrete_quantiles": policy(
        "DiscreteMLPQFunction",
        with_mask({"type": "discrete", "n": 3}, [0, 0, 1]),
        action_mask="legal",
        num_quantiles=2,
        dueling="mean",
        normalize_outputs=True,
        q_network=[dense(4, nonlinearity="tanh"), dense(6)],
    ),
    "continuous_quantiles": policy(
        "ContinuousMLPQFunction", BOX, num_quantiles=3, q_network=TWO_INPUTS
    ),
}

MODELS = NETWORKS | POLICIES | REGRESSORS | CRITICS


def make(name, **overrides):
    """The model of a row, with random values."""
    return randomize(netspec.build(MODELS[name], **({"seed": 0} | overrides)))


def built(shape, *layers):
    """The network of `graph(shape, *layers)`, with random values."""
    return randomize(netspec.build(graph(shape, *layers)))
