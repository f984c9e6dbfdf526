"""Another library's function is recorded under netspec's name only if it computes the same."""

import functools
import inspect
import pickle
import types

import jax
import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

import netspec
from netspec import MLP, ops
from netspec.core import formats, registry
from tests.helpers import assert_close, normal, randomize, run_python
from tests.table import NONLINEARITIES

X = np.linspace(-8, 8, 24, dtype=np.float32).reshape(2, 3, 4)


def namesakes():
    """Each public function of the three libraries that has a nonlinearity's name, with netspec's."""
    ours = {name: getattr(ops, name) for name in (*NONLINEARITIES, "gelu_tanh")}
    ours |= {"swish": ops.silu, "linear": ops.identity}
    modules = [tf, keras, np, tf.keras.backend]
    found = {}
    for module in modules:
        for name, value in list(vars(module).items()):
            if isinstance(value, types.ModuleType):
                public = (
                    name[0] != "_"
                    and name not in ("python", "src")
                    and all(value is not x for x in modules)
                )
                modules += [value] * (
                    public
                    and getattr(value, "__name__", "").startswith(("tensorflow._api.", "keras."))
                )
            elif callable(value) and not inspect.isclass(value) and name.lower() in ours:
                found[f"{module.__name__}.{name}"] = value, ours[name.lower()]
    return found


def computes_the_same(theirs, ours, x=X):
    try:
        y = np.asarray(theirs(tf.constant(x)))
    except Exception:  # it takes a size, a sparse tensor or only keywords
        return False
    return y.shape == x.shape and np.allclose(y, ours(x), rtol=1e-6, atol=1e-6)


def test_exactly_the_functions_that_compute_the_same_are_replaced():
    found = namesakes()
    assert {"numpy.identity", "keras.ops.gelu", "tensorflow._api.v2.sparse.softmax"} <= found.keys()
    wrong = [
        path
        for path, (theirs, ours) in found.items()
        if registry.own_function(theirs)
        is not (ours if computes_the_same(theirs, ours) else theirs)
    ]
    assert wrong == []


def doubled(function):
    @functools.wraps(function)
    def wrapper(x):
        return 2 * function(x)

    return wrapper


def one_layer(function):
    model = randomize(MLP(4, input_shape=3, hidden_sizes=[], output_nonlinearity=function))
    p = model.get_param_dict()
    xs = 3 * normal(5, 3)
    return model, xs, xs @ p["output/W"] + p["output/b"]


@pytest.mark.parametrize(
    ("function", "pickles"),
    [
        (keras.ops.gelu, True),
        (doubled(ops.relu), True),
        (doubled(keras.ops.tanh), True),
        (
            doubled(tf.nn.relu),
            False,
        ),  # `wraps` copies TensorFlow's dispatcher, which cloudpickle cannot store
    ],
)
def test_a_namesake_acts_as_itself_and_has_no_spec(function, pickles):
    model, xs, before = one_layer(function)
    copy = pickle.loads(pickle.dumps(model)) if pickles else model.clone()
    assert_close([copy.predict(xs), copy.predict_sym(xs)], [function(tf.constant(before))] * 2)
    with pytest.raises(netspec.SpecError, match="is not registered"):
        model.to_spec()


def test_a_wrapper_of_netspec_s_function_is_the_user_s_own(tmp_path):
    wrapper = doubled(ops.relu)
    model, xs, before = one_layer(netspec.register(wrapper, name="doubled_relu"))
    (tmp_path / "model").write_bytes(pickle.dumps((model, xs, 2 * np.maximum(before, 0))))
    code = """
        import pickle, sys, numpy as np, netspec
        model, xs, ys = pickle.load(open(sys.argv[1], "rb"))
        by_name = netspec.MLP(1, input_shape=1, hidden_nonlinearity=np.tanh).to_spec()["hidden_nonlinearity"]
        print(np.allclose(model.predict(xs), ys), by_name, {"tensorflow", "keras"} & set(sys.modules))
    """
    assert run_python(code, tmp_path / "model") == "True tanh set()\n"


def meanings(library, name):
    """What `library.name` is in each of the libraries that a spec's writer may have had in mind."""
    roots = {
        "tf": [tf],
        "tensorflow": [tf],
        "keras": [keras],
        "np": [np],
        "activations": [keras.activations],
        "nn": [tf.nn, torch.nn, jax.nn],
    }
    first, *rest = library.split(".")
    for root in roots[first]:
        function = getattr(functools.reduce(getattr, rest, root), name, None)
        if function is not None and root is torch.nn:
            yield lambda x, module=function: module()(torch.tensor(x.numpy()[0])).numpy()[None]
        elif function is not None:
            yield (lambda x, f=function: f(x.numpy())) if root is jax.nn else function


LIBRARIES = "tf tf.nn tensorflow.nn tf.math tf.keras.activations keras.activations activations keras.ops keras.ops.nn np nn"
NAMES = """elu gelu identity leaky_relu linear mish relu relu6 selu sigmoid silu softmax softplus swish tanh
ELU GELU Identity LeakyReLU Linear Mish ReLU ReLU6 SELU Sigmoid SiLU Softmax Softplus Tanh"""


@pytest.mark.filterwarnings("ignore:Implicit dimension")
@pytest.mark.parametrize("library", LIBRARIES.split())
def test_a_library_s_function_as_text_has_that_library_s_values_or_is_refused(library):
    for name in NAMES.split():
        ours = registry.find_function(name)
        theirs = list(meanings(library, name))
        if theirs and all(computes_the_same(function, ours, X[:1]) for function in theirs):
            assert registry.find_function(f"{library}.{name}") is ours
        elif theirs:
            with pytest.raises(netspec.SpecError, match=f"write {ours.__name__} for netspec's"):
                registry.find_function(f"{library}.{name}")


def test_a_stored_model_s_constructor_still_gets_the_function_that_it_got():
    text = "type: MLP\noutput_dim: 1\nhidden_nonlinearity: nn.LeakyReLU"
    with pytest.raises(netspec.SpecError, match="line 3: hidden_nonlinearity: .*slope of 0.01"):
        netspec.from_yaml(text)
    for version in (2, 3):
        with formats.reading(version):
            assert netspec.from_yaml(text).to_spec()["hidden_nonlinearity"] == "leaky_relu"


def on_own_tensors(function, x):
    return np.asarray(
        function(torch.tensor(x) if "torch" in function.__module__ else jax.numpy.asarray(x))
    )


TORCH_MODULES = [
    getattr(torch.nn, name)() for name in NAMES.split() if name[0].isupper() and name != "Linear"
]


@pytest.mark.parametrize("library", [torch, torch.nn.functional, jax.nn, jax.numpy, jax.lax, None])
def test_a_function_of_pytorch_or_jax_is_replaced_only_by_one_with_its_values(library):
    functions = (
        TORCH_MODULES if library is None else [vars(library).get(name) for name in NAMES.split()]
    )
    replaced = [x for x in functions if x is not None and registry.own_function(x) is not x]
    assert replaced
    for function in replaced:
        assert_close(registry.own_function(function)(X), on_own_tensors(function, X))


@pytest.mark.parametrize(
    "function",
    [
        torch.nn.LeakyReLU(),
        torch.nn.functional.leaky_relu,
        torch.nn.ELU(0.5),
        jax.nn.gelu,
        jax.nn.leaky_relu,
    ],
)
def test_any_other_of_theirs_runs_only_on_their_tensors(function):
    model, xs, before = one_layer(function)
    for call in (model.predict, model.predict_sym):
        with pytest.raises(netspec.NetspecError, match="runs only on its tensors"):
            call(xs)
    given = torch.tensor(xs) if "torch" in function.__module__ else jax.numpy.asarray(xs)
    assert_close(np.asarray(model.predict_sym(given)), on_own_tensors(function, before))
