"""`netspec.pure` gives what NumPy's acting gives, for every row of the table and in each framework."""

import functools
import gc
import weakref

import jax
import numpy as np
import pytest
import tensorflow as tf
import torch

import netspec
from netspec import EnvSpec, NetspecError
from netspec.policies import CategoricalMLPPolicy, GaussianMLPPolicy, MLPPolicy
from netspec.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from netspec.spaces.goals import GoalBox
from netspec.spaces.images import Image
from tests.frameworks import TENSORS, quick_jit, run_on, slopes, to_numpy
from tests.helpers import BOX, assert_close, assert_equal, normal, randomize, run_python
from tests.interop.pure_cases import ACTORS, at_time, observe
from tests.table import MODELS, make

EVERYWHERE = ["numpy", *TENSORS]
DONES = np.array([[False, True, False], [True, False, False], [False, False, False]])


def run(framework, function, *arguments):
    if framework != "numpy":
        return run_on(framework, function, *arguments)
    result = function(*arguments)
    assert all(type(array) is np.ndarray for array in tf.nest.flatten(result))
    return result


def acted(model, observations):
    """What `step` must give, from the model's own methods. It moves the model's episodes on."""
    flat = model.observation_space.flatten_n(observations)
    if not isinstance(model, netspec.policies.Policy):
        action = model.get_actions(observations)
        outputs = {"action": action, "raw_action": action, "q": model.get_qvals(flat)}
        return outputs | ({"quantiles": model.get_quantiles(flat)} if model.num_quantiles else {})
    before = model.get_state()
    raw, info = model.get_actions(observations, deterministic=True)
    outputs = {"action": model.env_action(raw), "raw_action": raw, **info}
    if info:
        outputs["log_likelihood"] = model.distribution.log_likelihood(raw, info)
    for name in model.to_spec()["heads"] or {}:
        if model.recurrent:
            fed = {key: info[key][:, None] for key in model.state_info_keys}
            outputs[name] = model.head(name, flat[:, None], fed, initial_state=before)[:, 0]
        else:
            outputs[name] = model.head(name, flat)
    return outputs


def episodes_of(model, observations):
    """The outputs of three steps, and the state after the resets that follow each."""
    model.reset([True] * 3)
    steps = []
    for time, dones in enumerate(DONES):
        outputs = acted(model, at_time(model, observations, time))
        model.reset(dones)
        steps.append((outputs, model.get_state() if hasattr(model, "get_state") else {}))
    return tf.nest.map_structure(lambda *arrays: np.stack(arrays), *steps)


def pure_episodes(framework, model, observations):
    """`episodes_of`, through `pure`. In JAX it is one `lax.scan`."""
    pure = netspec.pure(model)

    def advance(params, state, observed, dones):
        outputs, state = pure.step(params, observed, state)
        state = pure.reset(params, state, dones)
        return state, (outputs, state)

    def scanned(params, observations, dones):
        start = pure.initial_state(params, 3)
        return jax.lax.scan(lambda s, x: advance(params, s, *x), start, (observations, dones))[1]

    def looped(params, observations, dones):
        state = pure.initial_state(params, 3)
        steps = []
        for time in range(3):
            state, step = advance(params, state, at_time(model, observations, time), dones[time])
            steps.append(step)
        stack = {"numpy": np.stack, "torch": torch.stack, "tensorflow": tf.stack}[framework]
        return tf.nest.map_structure(lambda *arrays: stack(arrays), *steps)

    function = scanned if framework == "jax" else looped
    return run(framework, function, model.get_param_values(), observations, DONES)


@pytest.mark.parametrize("framework", EVERYWHERE)
@pytest.mark.parametrize("name", ACTORS)
def test_it_acts_as_the_policy_does(name, framework):
    model = make(name)
    observations = observe(model, 3, 3)
    found = pure_episodes(framework, model, observations)
    expected = episodes_of(model, observations)
    assert_close(found, expected, 1e-4)
    for ours, theirs in zip(tf.nest.flatten(found), tf.nest.flatten(expected), strict=True):
        in_32_bits = jax.dtypes.canonicalize_dtype(theirs.dtype)
        assert ours.dtype == (in_32_bits if framework == "jax" else theirs.dtype)


NESTED = Tuple(
    [Discrete(3, start=10**8), MultiDiscrete([[2], [3]], -1), Dict({"on": MultiBinary(2)})]
)
UNUSUAL = {
    "nested": EnvSpec(NESTED, Tuple([Box(0, 5, (2, 1)), Dict({"a": MultiDiscrete([2, 2])})])),
    "scalars": EnvSpec(Box(-1, 1, ()), Box(-1, 3, ())),
    "choice": EnvSpec(Discrete(3), Box(-3, 3, (2,), "int32")),
}


@pytest.mark.parametrize("framework", EVERYWHERE)
@pytest.mark.parametrize("name", UNUSUAL)
def test_it_acts_in_unusual_spaces(name, framework):
    model = randomize(MLPPolicy(UNUSUAL[name], hidden_sizes=[4], squash=True, heads={"a b": 2}))
    observations = observe(model, 3, 3)
    found = pure_episodes(framework, model, observations)
    assert_close(found, episodes_of(model, observations), 1e-4)


@pytest.mark.parametrize("framework", TENSORS)
def test_it_takes_every_form_of_a_batch_that_get_actions_takes(framework):
    goal = {"observation": normal(2, 2), "desired_goal": normal(2, 1), "other": normal(2, 1)}
    pair = Tuple([Box(-9, 9, (2,)), Discrete(3)])
    cases = [
        (Image(-9, 9, (2, 3, 4)), normal(2, 3, 4, 2)),
        (GoalBox(-9, 9, (3,)), goal),
        (Box(-9, 9, (2,)), list(normal(2, 2))),
        (pair, [(normal(2), np.array(2)), (normal(2, seed=1), np.array(0))]),
    ]
    for space, observations in cases:
        model = randomize(CategoricalMLPPolicy(EnvSpec(space, Discrete(3)), hidden_sizes=[]))
        step = functools.partial(netspec.pure(model).step, model.get_param_values())
        outputs, _ = run_on(framework, step, observations, {})
        assert_close(outputs["logits"], model.get_actions(observations)[1]["logits"])


@pytest.mark.parametrize("name", ["masked", "mixed", "gaussian_gru", "conv"])
def test_a_tf_function_may_leave_the_batch_size_open(name):
    model = make(name)
    pure = netspec.pure(model)
    observations = observe(model, 3)
    specs = tf.nest.map_structure(
        lambda x: tf.TensorSpec((None, *x.shape[1:]), x.dtype), observations
    )

    @tf.function(input_signature=[tf.TensorSpec([None]), specs, tf.TensorSpec([None], tf.bool)])
    def step(params, observations, dones):
        state = pure.initial_state(params, tf.shape(dones)[0])
        outputs, state = pure.step(params, observations, state)
        if MODELS[name].get("normalize_observations"):
            params = pure.update_normalizer(params, observations)
        return outputs, pure.reset(params, state, dones), params

    found = to_numpy(step(model.get_param_values(), observations, DONES[0]))
    model.reset([True] * 3)
    outputs = acted(model, observations)
    model.reset(DONES[0])
    if MODELS[name].get("normalize_observations"):
        model.update_normalizer(observations)
    assert_close(found, (outputs, model.get_state(), model.get_param_values()), 1e-4)


KEYS = {
    "numpy": lambda seed: seed,
    "tensorflow": lambda seed: tf.constant([seed, 1]),
    "torch": lambda seed: torch.Generator().manual_seed(seed),
    "jax": jax.random.key,
}


@pytest.mark.parametrize("framework", EVERYWHERE)
def test_draws_follow_the_distribution_and_each_part_has_its_own(framework):
    actions = Tuple([Box(-1, 1, (1,)), Box(-1, 1, (1,)), Discrete(3), Discrete(3)])
    model = randomize(MLPPolicy(EnvSpec(BOX.observation_space, actions), hidden_sizes=[]))
    pure = netspec.pure(model)
    step = quick_jit(pure.step) if framework == "jax" else pure.step

    def draw(seed):
        observations = np.zeros((20_000, 3), np.float32)
        return to_numpy(step(model.get_param_values(), observations, {}, KEYS[framework](seed))[0])

    outputs = draw(1)
    raw = outputs["raw_action"]
    for part in (0, 1):
        noise = (raw[part] - outputs[f"{part}/mean"]) / np.exp(outputs[f"{part}/log_std"])
        assert_close([noise.mean(), noise.std()], [0.0, 1.0], 0.03)
        assert_equal(outputs["action"][part], raw[part].clip(-1, 1))
    for part in (2, 3):
        assert_close(np.bincount(raw[part]) / 20_000, outputs[f"{part}/prob"][0], 0.015)
    assert_close(np.corrcoef([part.ravel() for part in raw]), np.eye(4), 0.03)
    assert_close(outputs["log_likelihood"], model.distribution.log_likelihood(raw, outputs))
    assert_equal(draw(1), outputs)
    assert (draw(2)["raw_action"][0] != raw[0]).any()


def test_vmap_runs_several_vectors_and_keys_at_once():
    model = make("gaussian_gru")
    pure = netspec.pure(model)
    observations = observe(model, 2)

    def step(params, key):
        return pure.step(params, observations, pure.initial_state(params, 2), key)

    vectors = 0.5 * normal(3, model.get_param_values().size)
    legacy_keys = jax.random.split(jax.random.PRNGKey(0), 3)
    together = to_numpy(quick_jit(jax.vmap(step))(vectors, legacy_keys))
    alone = to_numpy(quick_jit(step)(vectors[2], jax.random.wrap_key_data(legacy_keys[2])))
    assert_close(tf.nest.map_structure(lambda x: x[2], together), alone)


@pytest.mark.parametrize("framework", TENSORS)
@pytest.mark.parametrize("name", ["gaussian_gru", "squashed"])
def test_the_likelihood_has_the_gradient_of_a_policy_gradient(name, framework):
    """That is the gradient of `dist_info_sym` on the recorded episode, where actions are data."""
    model = make(name, normalize_observations=True)
    model.update_normalizer(normal(50, 3))
    pure = netspec.pure(model)
    observations = observe(model, 2, 4)

    def episode(params):
        first, state = pure.step(params, observations[0], pure.initial_state(params, 4), 1)
        return first, pure.step(params, observations[1], state, 2)[0]

    def through_pure(params):
        return netspec.ops.sum(sum(outputs["log_likelihood"] for outputs in episode(params)))

    steps = run_on(framework, episode, model.get_param_values())
    recorded = tf.nest.map_structure(lambda *arrays: np.stack(arrays, 1), *steps)

    def on_the_record(params):
        info = model.dist_info_sym(observations.swapaxes(0, 1), recorded, params=params)
        return netspec.ops.sum(model.distribution.log_likelihood_sym(recorded["raw_action"], info))

    found = slopes(framework, through_pure, model.get_param_values()).gradient
    expected = slopes("torch", on_the_record, model.get_param_values()).gradient
    assert_close(found, expected * pure.trainable, 1e-3)
    assert found.any()


@pytest.mark.parametrize("framework", TENSORS)
def test_statistics_and_frozen_weights_get_no_gradient(framework):
    model = GaussianMLPPolicy(BOX, hidden_sizes=[], learn_std=False, normalize_observations=True)
    model.update_normalizer(normal(9, 3))
    pure = netspec.pure(model)
    observations = observe(model, 4)

    def likelihood(params):
        return netspec.ops.sum(pure.step(params, observations, {}, 1)[0]["log_likelihood"])

    gradient = slopes(framework, likelihood, model.get_param_values()).gradient
    assert_equal(gradient != 0, pure.trainable)


def test_an_action_is_differentiable():
    model = make("squashed")
    params = torch.tensor(model.get_param_values(), requires_grad=True)
    observations = observe(model, 4)
    outputs, _ = netspec.pure(model).step(params, observations, {}, 1)
    sample = model.distribution.sample_sym(model.dist_info_sym(observations, params=params), 1)
    gradients = [torch.autograd.grad(x.sum(), params)[0] for x in (outputs["action"], sample)]
    assert_close(*gradients)


def test_a_state_continues_in_dist_info_and_in_the_policy():
    model = make("gaussian_gru")
    pure = netspec.pure(model)
    params = model.get_param_values()
    first, second = observe(model, 2, 3)
    _, state = pure.step(params, first, pure.initial_state(params, 3), key=0)
    outputs, _ = pure.step(params, second, state)

    fed = {"prev_action": outputs["prev_action"][:, None]}
    info = model.dist_info_sym(torch.tensor(second[:, None]), fed, initial_state=state)
    assert_close(info["mean"][:, 0], outputs["mean"])
    model.set_state(state)
    assert_close(model.get_actions(second, deterministic=True)[0], outputs["raw_action"])


def test_trainable_marks_theta():
    model = make("bounded_std", normalize_observations=True)
    trainable = netspec.pure(model).trainable
    assert_equal(model.get_param_values()[trainable], model.get_param_values(trainable=True))
    assert not trainable.all()


def test_it_neither_reads_nor_changes_nor_keeps_the_policy():
    model = make("gaussian_gru", normalize_observations=True)
    pure = netspec.pure(model)
    params = model.get_param_values()
    observations = observe(model, 3)
    model.get_actions(observations)
    twin = model.clone()

    def use():
        outputs, state = pure.step(params, observations, pure.initial_state(params, 3), key=0)
        updated = pure.update_normalizer(params, observations)
        return outputs, pure.reset(params, state, DONES[0]), updated

    before = use()
    assert_equal(model.get_param_values(), params)
    assert_equal(model.get_state(), twin.get_state())
    randomize(model, seed=5).update_normalizer(observations)
    alive = weakref.ref(model)
    del model, twin
    gc.collect()
    assert alive() is None
    assert_equal(use(), before)


@pytest.mark.parametrize("convert", [np.array, torch.tensor])
def test_results_share_no_memory_with_the_arguments(convert):
    model = make("gaussian_gru")
    pure = netspec.pure(model)
    params = convert(model.get_param_values())
    start = pure.initial_state(params, 1)
    outputs, state = pure.step(params, observe(model, 1), start)
    arrays = [np.asarray(x) for x in tf.nest.flatten([params, start, outputs, state])]
    assert not any(np.shares_memory(x, y) for i, x in enumerate(arrays) for y in arrays[:i])


def test_numpy_arguments_import_no_framework():
    code = """
        import sys, numpy as np, netspec
        box = netspec.spaces.Box(-1, 1, (2,))
        policy = netspec.policies.GaussianGRUPolicy(netspec.EnvSpec(box, box), normalize_observations=True)
        pure = netspec.pure(policy)
        params = pure.update_normalizer(policy.get_param_values(), np.eye(2))
        outputs, state = pure.step(params, np.eye(2), pure.initial_state(params, 2), (1, 2))
        pure.reset(params, state, [1, 0])
        print(outputs["log_likelihood"].shape, {"tensorflow", "torch", "jax"} & set(sys.modules))
    """
    assert run_python(code) == "(2,) set()\n"


@pytest.mark.parametrize("framework", EVERYWHERE)
def test_bad_arguments_are_named(framework):
    model = make("categorical_gru")
    pure = netspec.pure(model)
    convert = TENSORS.get(framework, np.asarray)
    params = convert(model.get_param_values())
    theta = convert(model.get_param_values(trainable=True))
    seen = tf.nest.map_structure(convert, observe(model, 3))
    state = pure.initial_state(params, 3)
    calls = {
        "its trainable part, theta": lambda: pure.step(theta, seen, state),
        "params has length": lambda: pure.initial_state(theta, 3),
        "batch_size": lambda: pure.initial_state(params, 2.5),
        r"part 'z'.*rows of shape \(2, 2\)": lambda: pure.step(
            params, seen | {"z": seen["z"][0]}, state
        ),
        "one length": lambda: pure.step(params, seen | {"a": seen["a"][:2]}, state),
        "a dict with the keys": lambda: pure.step(params, {"z": seen["z"]}, state),
        "a state with the keys": lambda: pure.step(params, seen, {}),
        "each of the observations": lambda: pure.step(params, seen, pure.initial_state(params, 1)),
        "each of the dones": lambda: pure.reset(params, state, convert(np.ones(1))),
        "dones": lambda: pure.reset(params, state, convert(np.ones((3, 1)))),
        "bad observations": lambda: pure.update_normalizer(params, convert(np.ones((3, 5)))),
    }
    for message, call in calls.items():
        with pytest.raises(NetspecError, match=message):
            call()


def test_a_bad_value_raises_in_numpy_and_gives_nan_on_tensors():
    model = make("categorical_mlp")
    pure = netspec.pure(model)
    params = model.get_param_values()
    good = observe(model, 1)
    for change in [{"a": [3]}, {"a": [0.5]}, {"z": good["z"] * np.nan}, {"z": good["z"] * np.inf}]:
        with pytest.raises(NetspecError):
            pure.step(params, good | change, {})
        tensors = {key: torch.tensor(part) for key, part in (good | change).items()}
        assert pure.step(params, tensors, {})[0]["log_likelihood"].isnan().all()

    masked = make("mixed")
    pure = netspec.pure(masked)
    params = masked.get_param_values()
    stuck = observe(masked, 1) | {"legal": np.zeros((1, 5))}
    with pytest.raises(NetspecError, match="no legal choice"):
        pure.step(params, stuck, pure.initial_state(params, 1))


@pytest.mark.parametrize("method", ["get_action", "env_action", "reset", "update_normalizer"])
def test_a_subclass_s_own_method_is_refused_by_name(method):
    cls = type("Mine", (GaussianMLPPolicy,), {method: lambda self, *args: None})
    with pytest.raises(NetspecError, match=f"netspec.pure would skip Mine's own {method}"):
        netspec.pure(cls(BOX))


def test_what_cannot_be_given_is_refused():
    with pytest.raises(NetspecError, match="the head 'mean'"):
        netspec.pure(GaussianMLPPolicy(BOX, heads={"mean": 1}))
    with pytest.raises(NetspecError, match="expected a policy"):
        netspec.pure(make("MLP"))

    class Doubled(Box):
        def flatten_n(self, xs):
            return 2 * super().flatten_n(xs)

    model = GaussianMLPPolicy(EnvSpec(Doubled(-1, 1, (3,)), BOX.action_space))
    with pytest.raises(NetspecError, match="Doubled's own flatten_n"):
        netspec.pure(model).step(model.get_param_values(), torch.ones(2, 3), {})
