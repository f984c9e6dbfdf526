"""Models and distributions on PyTorch's and JAX's arrays."""

import jax
import numpy as np
import pytest
import tensorflow as tf
import torch

import netspec
import netspec.layers as L
from netspec import NetspecError, ops
from netspec.policies import GaussianGRUPolicy, GaussianMLPPolicy
from tests.calls import inputs_for, outputs, outputs_sym
from tests.frameworks import TENSORS, TYPES, slopes
from tests.helpers import (
    BOX,
    assert_close,
    assert_equal,
    normal,
    random_batch,
    randomize,
    run_python,
)
from tests.table import MODELS, POLICIES, dense, graph, make

both = pytest.mark.parametrize("framework", ["torch", "jax"])
every_framework = pytest.mark.parametrize("framework", TENSORS)
X = normal(5, 3)


@pytest.mark.parametrize("name", MODELS)
def test_every_model_s_values_and_two_derivatives(name):
    model = make(name)
    inputs, theta, expected = (
        inputs_for(model),
        model.get_param_values(trainable=True),
        outputs(model),
    )

    def value(theta):
        found = outputs_sym(model, inputs, model.params_from(theta, trainable=True))
        return sum(ops.mean(ops.sin(y)) for y in tf.nest.flatten(found))

    reference = slopes("tensorflow", value, theta)
    assert_close(reference[0], sum(np.sin(y).mean() for y in tf.nest.flatten(expected)))
    for framework in ("torch", "jax"):
        assert_close(slopes(framework, value, theta), reference, 2e-4)
    found = outputs_sym(
        model, tf.nest.map_structure(torch.tensor, inputs)
    )  # with the stored values
    assert {(type(y), y.dtype) for y in tf.nest.flatten(found)} == {(torch.Tensor, torch.float32)}
    assert_close(found, expected)


@both
@pytest.mark.parametrize(
    "name",
    ["gaussian_matrix_action", "squashed", "categorical_mlp", "multi_discrete", "multi_binary"],
)
def test_every_distribution(framework, name):
    policy = make(name)
    batch, family = random_batch(policy), policy.distribution
    actions, old = batch["actions"], batch["agent_infos"]
    new = randomize(policy, seed=1).dist_info(batch["observations"], old)
    tensors = tf.nest.map_structure(TENSORS[framework], new)
    for method, arguments in [
        ("kl", [old]),
        ("log_likelihood", [actions]),
        ("likelihood_ratio", [actions, old]),
        ("entropy", []),
    ]:
        found = getattr(family, f"{method}_sym")(*arguments, tensors)
        assert isinstance(found, TYPES[framework])
        assert_close(found, getattr(family, method)(*arguments, new), 1e-4)
    many = {key: np.repeat(value[:1], 3000, 0) for key, value in new.items()}
    seed = torch.Generator().manual_seed(0) if framework == "torch" else jax.random.key(0)
    samples = family.sample_sym(many, seed)  # the seed alone tells the framework
    assert (isinstance(samples, TYPES[framework]), samples.shape) == (
        True,
        family.sample(many).shape,
    )
    assert_close(
        -family.log_likelihood(np.asarray(samples), many).mean(0), family.entropy(many)[0], 0.08
    )
    assert_equal(family.sample_sym(tensors, 7), family.sample_sym(tensors, 7))


@both
def test_the_other_methods(framework):
    tensor, policy, actor, critic = (
        TENSORS[framework],
        make("squashed"),
        make("deterministic"),
        make("discrete_q"),
    )
    info, regressor, rows = policy.dist_info(X), make("GaussianMLPRegressor"), normal(5, 7)
    actions = policy.distribution.sample(info, 0)
    sample, likelihood = policy.distribution.sample_with_log_likelihood_sym(
        policy.dist_info_sym(tensor(X)), 0
    )
    scaled = netspec.build(MODELS["discrete_q"], normalize_outputs=True)
    for found, expected in [
        (policy.head_sym("value", tensor(X)), policy.head("value", X)),
        (policy.get_reparam_action_sym(X, tensor(actions), info), actions),
        (likelihood, policy.distribution.log_likelihood(np.asarray(sample), info)),
        (actor.get_action_sym(X, tensor(actor.get_param_values())), actor.get_actions(X)[0]),
        (critic.get_qvals_sym(tensor(rows)), critic.get_qvals(rows)),
        (scaled.output_scale_sym(tensor(scaled.get_param_values())), 1),
        (
            regressor.log_likelihood_sym(X, tensor(X[:, :2])),
            regressor.predict_log_likelihood(X, X[:, :2]),
        ),
        (
            ops.sum(
                netspec.distributions.Categorical(3).gumbel_softmax_sym(
                    {"logits": tensor(X)}, hard=True, seed=1
                )
            ),
            5,
        ),
    ]:
        assert isinstance(found, TYPES[framework])
        assert_close(found, expected, 1e-3)


@both
@pytest.mark.parametrize("name", [name for name in POLICIES if make(name).recurrent])
def test_segments_with_resets(framework, name):
    policy = make(name)
    policy.get_actions([policy.observation_space.sample(i) for i in range(3)])
    mode, inputs = (
        {"initial_state": policy.get_state(), "resets": normal(3, 4) > 0.3},
        inputs_for(policy),
    )
    params = TENSORS[framework](policy.get_param_values())
    assert_close(policy.dist_info_sym(*inputs, params, **mode), policy.dist_info(*inputs, **mode))


@every_framework
def test_params_from(framework):
    policy = randomize(
        GaussianGRUPolicy(BOX, hidden_dim=2, normalize_observations=True, heads={"value": 1})
    )
    for tags in ({}, {"trainable": True}, {"value": True}, {"regularizable": False}):
        theta, twin = normal(policy.get_param_values(**tags).size, seed=4), policy.clone()
        twin.set_param_values(theta, **tags)
        whole = policy.params_from(TENSORS[framework](theta), **tags)
        assert isinstance(whole, TYPES[framework])
        assert_equal([whole, policy.params_from(theta, **tags)], [twin.get_param_values()] * 2)
        assert_close(
            slopes(
                framework, lambda x, tags=tags: ops.sum(policy.params_from(x, **tags) ** 2), theta
            )[1],
            2 * theta,
        )
    with pytest.raises(NetspecError, match="theta has length 3, expected a vector of length 59"):
        policy.params_from(TENSORS[framework](X[0]), trainable=True)
    with pytest.raises(NetspecError, match="params has length 3"):
        policy.dist_info_sym(X[None], {"prev_action": X[None, :, :2]}, TENSORS[framework](X[0]))


def test_params_from_reads_live_variables_inside_a_graph():
    policy = GaussianMLPPolicy(BOX, hidden_sizes=[], learn_std=False)
    policy.get_params()
    whole = tf.function(lambda theta: policy.params_from(theta, trainable=True))
    whole(tf.zeros(8))
    assert_equal(whole(tf.zeros(8))[8:], randomize(policy).get_param_values()[8:] * 0)
    assert_equal(whole(tf.zeros(8))[8:], policy.get_param_values()[8:])


@every_framework
def test_a_joint_vector(framework):
    joint = randomize(netspec.JointParameterized([make("MLP"), make("gaussian_mlp")]))
    pieces = joint.split(
        joint.params_from(
            TENSORS[framework](joint.get_param_values(trainable=True)), trainable=True
        )
    )
    assert_equal(list(pieces), [member.get_param_values() for member in joint.components])


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: torch.nn.Parameter(torch.tensor(x)),
        lambda x: torch.tensor(x).bfloat16(),
        jax.numpy.asarray,
        lambda x: jax.numpy.asarray(x, "bfloat16"),
    ],
)
def test_the_setters_take_tensors(convert):
    policy, values = GaussianMLPPolicy(BOX, hidden_sizes=[]), np.arange(10, dtype=np.float32)
    policy.set_param_values(convert(values))
    policy.set_param_dict({"mean_network/output/b": convert(values[:2])}, strict=False)
    assert policy.get_param_values().tolist() == [0, 1, 2, 3, 4, 5, 0, 1, 8, 9]
    assert policy.population(convert(values[None])).get_actions(np.zeros((1, 3)), True)[
        0
    ].tolist() == [[6, 7]]
    with pytest.raises(NetspecError, match="holds NaN"):
        policy.set_param_values(convert(values * np.nan))


@both
def test_training_mode(framework):
    network = netspec.build(
        graph(
            [3],
            {"type": "batch_norm", "name": "bn", "epsilon": 1e-9},
            {"type": "dropout", "p": 0.25},
        )
    )
    x = normal(400, 3) * 3 + 1
    first, again, other = (
        np.asarray(network.predict_sym(TENSORS[framework](x), training=True, seed=s))
        for s in (1, 1, 2)
    )
    assert_equal(first, again)
    assert (first != other).any()
    assert_close(first, np.where(first == 0, 0, (x - x.mean(0)) / x.std(0) / 0.75), 1e-4)
    assert (first == 0).mean() == pytest.approx(0.25, abs=0.04)
    network.update_statistics(TENSORS[framework](x))
    assert_close(network.get_param_dict()["bn/mean"], 0.1 * x.mean(0))


def test_jax_keys_of_every_form_and_no_frozen_noise():
    network = netspec.build(graph([3], {"type": "dropout"}))
    draw = jax.jit(
        lambda seed: network.predict_sym(jax.numpy.ones((50, 3)), training=True, seed=seed)
    )
    for make_seed in (jax.random.key, jax.random.PRNGKey, int):
        assert_equal(draw(make_seed(1)), draw(make_seed(1)))
        assert (draw(make_seed(1)) != draw(make_seed(2))).any()
    with pytest.raises(NetspecError, match="under jax.jit a draw with no seed"):
        draw(None)


@pytest.mark.parametrize("vmap", [jax.vmap, torch.func.vmap], ids=["jax", "torch"])
@pytest.mark.parametrize("name", ["gaussian_mlp", "multi_discrete", "conv"])
def test_vmap_of_grad(vmap, name):
    policy, is_jax = make(name), vmap is jax.vmap
    inputs, thetas = (
        inputs_for(policy),
        0.3 * normal(3, policy.get_param_values(trainable=True).size),
    )

    def entropy(theta):
        info = policy.dist_info_sym(*inputs, policy.params_from(theta, trainable=True))
        return ops.mean(policy.distribution.entropy_sym(info))

    found = vmap((jax.grad if is_jax else torch.func.grad)(entropy))(
        TENSORS["jax" if is_jax else "torch"](thetas)
    )
    assert_close(
        found, np.stack([slopes("tensorflow", entropy, theta)[1] for theta in thetas]), 1e-4
    )


def test_jax_s_program_does_not_grow_with_the_sequence():
    network = make("LSTMNetwork")
    gradient = jax.grad(lambda params, x: network.predict_sym(x, params).sum())
    programs = [
        jax.make_jaxpr(gradient)(network.get_param_values(), normal(2, length, 3))
        for length in (3, 300)
    ]
    assert len(programs[0].eqns) == len(programs[1].eqns)


WEIGHTS = np.float64([1, 2, 3])


@netspec.register
class WeightedCell(L.Cell):
    def __init__(self, incoming, **options):
        super().__init__(incoming, **options)
        self.add_param("gain", (3,), 1)

    def initial_state(self, params):
        return {"h": np.zeros(3, np.float32)}

    def forward(self, params, x):
        x *= np.float32(WEIGHTS)
        return np.float32(WEIGHTS) - x * params["gain"] / WEIGHTS.tolist()[1]

    def step(self, params, x, state):
        h = ops.tanh(x + state["h"] @ np.eye(3, dtype=np.float32)) * ops.cast(
            x > np.float32(WEIGHTS)
        )
        return h, {"h": h}


@both
def test_a_user_s_layer_may_mix_in_numpy_arrays(framework):
    network = randomize(
        netspec.build(
            graph(
                [3],
                dense(3),
                {"type": "WeightedCell"},
                {"type": "op", "op": lambda x: ops.sin(x) * np.float32(WEIGHTS)},
            )
        )
    )
    x, theta = normal(2, 4, 3), network.get_param_values()

    def value(params):
        return ops.sum(network.predict_sym(x, params))

    assert_close(slopes(framework, value, theta), slopes("tensorflow", value, theta), 1e-4)
    assert type(network.predict_sym(torch.tensor(x))) is torch.Tensor


@netspec.register
class OnlyTensorFlow(L.Layer):
    def forward(self, params, x):
        return tf.math.asinh(x)


@both
@pytest.mark.parametrize(
    ("layer", "name"),
    [
        (dense(3, nonlinearity=tf.nn.softsign), "the function 'softsign'"),
        ({"type": "OnlyTensorFlow", "name": "mine"}, "layer 'mine'"),
    ],
)
def test_code_for_tensorflow_alone_is_refused_by_name(framework, layer, name):
    network = netspec.build(graph([3], dense(3), layer))
    with pytest.raises(NetspecError, match=f"{name} cannot run in"):
        network.predict_sym(TENSORS[framework](X))
    with pytest.raises(NetspecError, match=f"{name} cannot run in"):
        slopes(
            framework,
            lambda params: ops.sum(network.predict_sym(X, params)),
            network.get_param_values(),
        )


def test_two_frameworks_in_one_call_raise():
    policy = make("gaussian_mlp")
    with pytest.raises(NetspecError, match="tensors of both TensorFlow and PyTorch"):
        policy.dist_info_sym(tf.constant(X), params=torch.tensor(policy.get_param_values()))
    with pytest.raises(NetspecError, match="tensors of both JAX and PyTorch"):
        policy.distribution.sample_sym(policy.dist_info_sym(torch.tensor(X)), jax.random.key(0))


@pytest.mark.parametrize("name", ["gaussian_gru", "conv", "multi_discrete", "squashed"])
def test_the_result_is_on_the_device_of_the_arguments(name):
    """The meta device computes no values, but refuses to mix with the CPU as a GPU does."""
    policy = make(name)
    batch, params = (
        random_batch(policy),
        torch.empty(policy.get_param_values(trainable=True).size, device="meta"),
    )
    new = policy.dist_info_sym(
        batch["observations"], batch["agent_infos"], policy.params_from(params, trainable=True)
    )
    ratio = policy.distribution.likelihood_ratio_sym(batch["actions"], batch["agent_infos"], new)
    assert (ratio + policy.distribution.entropy_sym(new)).device.type == "meta"


@both
def test_no_other_framework_is_imported(framework):
    code = """
        import sys, netspec
        loaded = lambda: sorted({"tensorflow", "keras", "torch", "jax"} & set(sys.modules))
        print(loaded())
        tensor = __import__("torch").tensor if sys.argv[1] == "torch" else __import__("jax").numpy.asarray
        policy = netspec.policies.CategoricalGRUPolicy("CartPole-v1", feature_network=["dropout"], state_include_action=False)
        params = policy.params_from(tensor(policy.get_param_values(trainable=True)), trainable=True)
        policy.distribution.sample_sym(policy.dist_info_sym([[[0] * 4]], params=params, training=True, seed=1), 0)
        policy.set_param_values(params)
        print(loaded())
    """
    assert run_python(code, framework) == f"[]\n['{framework}']\n"


@pytest.mark.parametrize("seed", [3, -3, (3, 4)])
def test_a_seed_draws_the_same_under_jit(seed):
    def draw(seed):
        return ops.random_normal(jax.numpy.zeros(4), seed)

    assert_close([jax.jit(draw)(seed), draw(jax.numpy.asarray(seed))], [draw(seed)] * 2)
    assert (draw(seed) != draw((3, 5))).all()


@both
def test_params_in_the_place_of_state_info_raise(framework):
    policy = GaussianMLPPolicy(BOX)
    with pytest.raises(NetspecError, match="pass that by name, as params="):
        policy.dist_info_sym(X, TENSORS[framework](policy.get_param_values()))


@pytest.mark.parametrize("index", [1.7, -0.5, np.nan])
def test_an_embedding_takes_whole_numbers_only(index):
    network = netspec.build(graph([1], {"type": "embedding", "input_size": 5, "output_size": 2}))
    assert np.isnan(network.predict_sym(jax.numpy.asarray([[index]]))).all()
    with pytest.raises(IndexError):
        network.predict_sym(torch.tensor([[index]]))


@both
def test_unsigned_bounds_and_a_wrong_axis(framework):
    x = TENSORS[framework](np.float32([10, 300]))
    assert_equal(np.asarray(ops.clip(x, np.uint8(0), np.uint8(255))), np.float32([10, 255]))
    with pytest.raises(ValueError, match="axis 1"):
        ops.sum(x, 1)


def test_observations_may_need_a_gradient_or_have_another_precision():
    policy = GaussianMLPPolicy(BOX, normalize_observations=True)
    policy.update_normalizer(torch.full((4, 3), 2.0, dtype=torch.bfloat16, requires_grad=True))
    assert_close(policy.get_param_dict()["normalizer/mean"], np.full(3, 2))
    with pytest.raises(NetspecError, match="outside jit"):
        jax.jit(policy.get_action)(X[0])


def test_flat_to_params_keeps_a_gradient():
    model = netspec.MLP(1, input_shape=2, hidden_sizes=[])
    theta = torch.nn.Parameter(torch.tensor([1.0, 2, 3]))
    W, _ = model.flat_to_params(theta)
    (W**2).sum().backward()
    assert (W.shape, theta.grad.tolist()) == ((2, 1), [2, 4, 0])
