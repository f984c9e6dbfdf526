"""On PyTorch and JAX, each optimizer takes the step that it takes on TensorFlow, or refuses alike."""

import copy
import functools
import pickle

import jax
import numpy as np
import pytest
import torch

import netspec
from netspec import FlatObjective, NetspecError, SpecError, ops
from netspec.optimizers import (
    ConjugateGradientOptimizer,
    FiniteDifferenceHvp,
    FirstOrderOptimizer,
    LbfgsOptimizer,
    MeanKL,
    PenaltyLbfgsOptimizer,
)
from netspec.optimizers.descent import Descent
from netspec.optimizers.watching import traces
from netspec.regressors import DeterministicMLPRegressor, GaussianMLPRegressor
from tests.frameworks import TYPES
from tests.helpers import assert_close, assert_equal, normal, random_batch, run_python, surrogate
from tests.optimizers.problems import DATA, attach_line, attach_trpo, line, squared_error_of
from tests.table import dense, graph, make

on_the_others = pytest.mark.parametrize("backend", ["torch", "jax"])

OPTIMIZERS = {
    "trust region": ConjugateGradientOptimizer,
    "penalty": PenaltyLbfgsOptimizer,
    "l-bfgs": LbfgsOptimizer,
    "adam": functools.partial(FirstOrderOptimizer, max_epochs=3, batch_size=6, seed=0),
    "keras": functools.partial(
        FirstOrderOptimizer, max_epochs=3, batch_size=6, seed=0, optimizer={"type": "SGD"}
    ),
}


@functools.cache
def step_on_a_line(name, backend):
    optimizer = OPTIMIZERS[name](backend=backend)
    model = attach_line(optimizer)
    result = optimizer.optimize(DATA)
    assert result.accepted
    return [model.get_param_values(), result.loss_before, result.loss_after, result.constraint or 0]


@on_the_others
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_each_optimizer_takes_tensorflow_s_step(name, backend):
    assert_close(step_on_a_line(name, backend), step_on_a_line(name, "tensorflow"), 2e-4)


TRUST_REGIONS = {
    "tags": ("gaussian_mlp", {"tags": {"regularizable": True}}),
    "slices": ("gaussian_adaptive", {"num_slices": 2}),
    "differences": ("gaussian_mlp", {"hvp_approach": FiniteDifferenceHvp()}),
    "recurrent": ("categorical_lstm", {}),
}


@functools.cache
def trpo_step(case, backend):
    name, options = TRUST_REGIONS[case]
    policy = make(name)
    optimizer = ConjugateGradientOptimizer(cg_iters=4, reg_coeff=0.1, backend=backend, **options)
    assert attach_trpo(optimizer, policy).optimize(random_batch(policy)).accepted
    return policy.get_param_values()


@on_the_others
@pytest.mark.parametrize("case", TRUST_REGIONS)
def test_a_trust_region_takes_tensorflow_s_step(case, backend):
    tolerance = 1e-3 if case == "differences" else 1e-5
    assert_close(trpo_step(case, backend), trpo_step(case, "tensorflow"), tolerance)


@on_the_others
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_nan_or_a_zero_gradient_changes_nothing(name, backend):
    optimizer = OPTIMIZERS[name](backend=backend)
    error = squared_error_of(line())
    model = attach_line(optimizer, lambda params, batch: batch["scale"] * error(params, batch))
    for scale, reason in [(np.nan, "batch['scale'] holds NaN"), (0, "the gradient is zero")]:
        result = optimizer.optimize(DATA | {"scale": scale})
        assert not result.accepted
        assert reason in result.reason
        assert_equal(model.get_param_values(), line().get_param_values())


@on_the_others
@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda params, batch: params, "must return a scalar, found shape"),
        (lambda params, batch: 1.0, "must return a scalar tensor"),
        (lambda params, batch: ops.sum(batch["x"]), "does not depend on params"),
        (lambda params, batch: ops.sum(ops.stop_gradient(params)), "does not depend on params"),
    ],
)
def test_a_bad_loss_raises(loss, message, backend):
    optimizer = LbfgsOptimizer(backend=backend)
    attach_line(optimizer, loss)
    with pytest.raises(NetspecError, match=message):
        optimizer.optimize(DATA)


@on_the_others
def test_a_dist_info_that_does_not_pass_params_on_raises(backend):
    policy = make("gaussian_mlp")
    dist_info, loss = surrogate(policy)
    constraint = MeanKL(lambda params, batch: dist_info(None, batch), policy.distribution)
    optimizer = ConjugateGradientOptimizer(backend=backend)
    optimizer.update_opt(loss, policy, (constraint, 0.01))
    with pytest.raises(NetspecError, match="dist_info does not depend on params"):
        optimizer.optimize(random_batch(policy))


@on_the_others
def test_an_objective_has_a_line_s_derivatives(backend):
    model = line()
    objective = FlatObjective(model, squared_error_of(model), backend=backend)
    xs = np.c_[DATA["x"], np.ones(40)]
    theta, v = normal(2, 4).astype(float)
    errors = xs @ theta - DATA["y"][:, 0]
    assert_close(objective.value_and_grad(theta, DATA), (np.mean(errors**2), xs.T @ errors / 20))
    assert_close(copy.deepcopy(objective).hvp(theta, v, DATA), xs.T @ xs @ v / 20)


@on_the_others
def test_a_call_with_no_tensor_means_the_backend_and_reads_present_values(backend):
    target = line()

    def loss(params, _):
        [prediction] = target.predict_sym(np.ones(3))
        assert isinstance(prediction, TYPES[backend])
        return prediction + ops.sum(params * np.arange(4.0))

    objective = FlatObjective(line(), loss, backend=backend)
    for value in (1, 2, 3):
        target.set_param_values(np.full(4, value))
        assert objective.value(np.ones(4)) == 4 * value + 6
    assert isinstance(target.predict_sym(np.ones(3)), TYPES["tensorflow"])


def test_jax_sees_a_value_change_within_a_jitted_helper_and_a_loop():
    settings = {"a": 1.0, "b": 1.0}
    helper = jax.jit(lambda x: settings["a"] * x)

    def body(_, x):
        return settings["b"] * x

    objective = FlatObjective(
        line(), lambda params, _: jax.lax.fori_loop(0, 1, body, helper(params.sum())), backend="jax"
    )
    assert objective.value(np.ones(4)) == 4
    settings["a"] = 2.0
    assert objective.value(np.ones(4)) == 8
    settings["b"] = 3.0
    assert objective.value(np.ones(4)) == 24


def test_jax_keeps_a_bounded_number_of_programs(monkeypatch):
    monkeypatch.setattr(traces, "_MOST_ENTRIES", 2)
    sizes = []

    def loss(params, xs):
        sizes.append(len(xs))
        return ops.sum(params) * ops.sum(xs)

    objective = FlatObjective(line(), loss, backend="jax")
    for rows in (1, 2, 1, 3, 1, 2):
        assert objective.value(np.ones(4), np.ones(rows)) == 4 * rows
    assert sizes == [1, 2, 3, 2]


def test_jax_refuses_an_integer_that_it_would_wrap_around():
    objective = FlatObjective(line(), lambda params, ns: params[0] * ns.max(), backend="jax")
    assert objective.value(np.ones(4), np.array([1, 2**20])) == 2**20
    with pytest.raises(NetspecError, match=f"the integer {2**31}, which does not fit"):
        objective.value(np.ones(4), np.array([1, 2**31]))


def test_jax_takes_minibatches_in_a_loop_with_float64_moments(monkeypatch):
    """The gradient's square is too small for float32, and the loss itself still gets float32."""

    def run(backend):
        def loss(params, batch, seed):
            assert params.dtype == (params * np.ones(4)).dtype
            return 1e-25 * squared_error_of(line())(params, batch)

        optimizer = FirstOrderOptimizer(max_epochs=3, batch_size=8, seed=0, backend=backend)
        model = attach_line(optimizer, loss)
        assert optimizer.optimize(DATA).accepted
        return model.get_param_values()

    expected = run("torch")
    monkeypatch.setattr(Descent, "_single_step", lambda *_: pytest.fail("a single step"))
    assert_close(run("jax"), expected, 1e-6)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_torch_differentiates_whatever_mode_the_caller_is_in(mode):
    optimizer = LbfgsOptimizer(backend="torch")
    attach_line(optimizer)
    with mode():
        assert optimizer.optimize(DATA).accepted


def test_torch_computes_in_float32_under_the_callers_autocast():
    model = netspec.MLP(1, input_shape=3, seed=0)
    xs = normal(5, 3)
    objective = FlatObjective(
        model, lambda params, xs: model.predict_sym(xs, params).sum(), backend="torch"
    )
    with torch.autocast("cpu"):
        value = objective.value(model.get_param_values(), xs)
    assert value == pytest.approx(model.predict(xs).sum(), abs=1e-5)


def test_a_torch_loss_that_writes_in_place_gets_the_same_batch_each_time():
    model = line()
    optimizer = LbfgsOptimizer(backend="torch")
    optimizer.update_opt(lambda params, batch: (params - batch["ys"].mul_(2)).square().sum(), model)
    optimizer.optimize({"ys": np.arange(4.0)})
    assert_close(model.get_param_values(), 2 * np.arange(4.0), 1e-4)


@on_the_others
def test_batch_norms_move_by_the_steps_that_are_not_padding(backend):
    model = netspec.build(graph([3], {"type": "batch_norm", "name": "bn"}, dense(1)), seed=0)
    xs = normal(3, 4, 3) + 1000  # so far from 0 that float32 would lose the variance
    valids = np.arange(4) < np.arange(1, 4)[:, None]

    def loss(params, batch):
        rows = ops.reshape(batch["xs"], (-1, 3))
        return ops.mean(ops.square(model.predict_sym(rows, params, training=True) - 1))

    optimizer = FirstOrderOptimizer(max_epochs=1, backend=backend)
    optimizer.update_opt(loss, model)
    assert optimizer.optimize({"xs": xs, "valids": valids}).accepted
    values = model.get_param_dict()
    assert_close(values["bn/mean"], 0.1 * xs[valids].mean(0))
    assert_close(values["bn/variance"], 0.9 + 0.1 * xs[valids].var(0), 1e-4)


@functools.cache
def predictions_after_two_fits(backend):
    optimizer = {"type": "ConjugateGradientOptimizer", "cg_iters": 3}
    regressor = GaussianMLPRegressor(3, 1, optimizer=optimizer, seed=0, backend=backend)
    for _ in range(2):
        assert regressor.fit(DATA["x"], DATA["y"]).accepted
    return regressor.dist_info(DATA["x"])


@on_the_others
def test_a_regressor_fits_as_on_tensorflow(backend):
    assert_close(
        predictions_after_two_fits(backend), predictions_after_two_fits("tensorflow"), 1e-3
    )


def test_a_wrong_name_and_two_names_are_refused():
    with pytest.raises(SpecError, match="backend: expected one of"):
        LbfgsOptimizer(backend="pytorch")
    with pytest.raises(SpecError, match="backend: expected one of"):
        FlatObjective(line(), squared_error_of(line()), backend="numpy")
    with pytest.raises(SpecError, match="leave one of them out"):
        DeterministicMLPRegressor(3, 1, optimizer=LbfgsOptimizer(backend="jax"), backend="torch")


@on_the_others
def test_files_of_another_backend_go_on_training_where_only_this_one_is_installed(
    backend, tmp_path
):
    other = "jax" if backend == "torch" else "torch"
    adam = {"type": "FirstOrderOptimizer", "max_epochs": 2, "tolerance": 0}
    regressor = DeterministicMLPRegressor(3, 1, optimizer=adam, seed=0, backend=other)
    (tmp_path / "spec.yaml").write_text(regressor.to_yaml())
    regressor.fit(DATA["x"], DATA["y"])
    netspec.save(regressor, tmp_path / "saved")
    netspec.Checkpoints(tmp_path / "run").save(1, regressor=regressor)
    pickled = pickle.dumps(regressor)
    regressor.fit(DATA["x"], DATA["y"])
    (tmp_path / "all.pkl").write_bytes(pickle.dumps((pickled, adam, DATA, regressor)))
    code = """
        import os, pickle, sys
        sys.modules["tensorflow"] = sys.modules[sys.argv[1]] = None
        os.chdir(sys.argv[2])
        import numpy as np, pytest, netspec
        from netspec.regressors import DeterministicMLPRegressor

        pickled, adam, data, expected = pickle.load(open("all.pkl", "rb"))
        restored = DeterministicMLPRegressor(3, 1, optimizer=adam)
        netspec.Checkpoints("run").restore(regressor=restored)
        built = netspec.build("spec.yaml")
        built.fit(data["x"], data["y"])
        for regressor in (pickle.loads(pickled), restored, built):
            assert regressor.fit(data["x"], data["y"]).accepted
            assert np.allclose(regressor.get_param_values(), expected.get_param_values(), atol=1e-5)
        assert netspec.load("saved").clone().fit(data["x"], data["y"]).accepted  # with new moments

        for missing in (sys.argv[1], "tensorflow"):
            with pytest.raises(ImportError, match=f"pip install {missing}"):
                DeterministicMLPRegressor(3, 1, backend=missing).fit(data["x"], data["y"])
    """
    run_python(code, other, tmp_path)


@on_the_others
def test_every_optimizer_runs_where_tensorflow_cannot_be_imported(backend):
    code = """
        import sys
        sys.modules["tensorflow"] = None
        import numpy as np, netspec
        from netspec import ops, optimizers

        policy = netspec.policies.GaussianMLPPolicy("Pendulum-v1", hidden_sizes=[], seed=0)
        dist_info = lambda params, batch: policy.dist_info_sym(batch, params=params)
        loss = lambda params, batch: ops.mean(ops.square(dist_info(params, batch)["mean"] - 1))
        bound = (optimizers.MeanKL(dist_info, policy.distribution), 0.01)
        for cls, constraint in [
            (optimizers.ConjugateGradientOptimizer, bound),
            (optimizers.PenaltyLbfgsOptimizer, bound),
            (optimizers.FirstOrderOptimizer, None),
            (optimizers.LbfgsOptimizer, None),
        ]:
            optimizer = cls(backend=sys.argv[1])
            optimizer.update_opt(loss, policy, constraint)
            result = optimizer.optimize(np.eye(3))
            assert result.accepted, result
        print(result.loss_after)
    """
    assert float(run_python(code, backend)) < 1e-6
