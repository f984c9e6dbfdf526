"""Another library's function is recorded under netspec's name only if it computes the same."""

import functools
import inspect
import pickle
import types
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf

import netspec
from netspec import MLP, ops
from netspec.core import registry
from tests.helpers import assert_close, normal, randomize, run_python

X = np.linspace(-8, 8, 24, dtype=np.float32).reshape(2, 3, 4)


def namesakes():
    """Each public function of the three libraries that is called as one of netspec's is, with that one."""
    ours = {name: entry for name, entry in registry.functions().items() if registry.is_builtin(entry)}
    ours |= {"swish": ops.silu, "linear": ops.identity}
    modules, found = [tf, keras, np, tf.keras.backend], {}
    for module in modules:
        for name, value in list(vars(module).items()):
            if isinstance(value, types.ModuleType):
                public = name[0] != "_" and name not in ("python", "src") and all(value is not x for x in modules)
                modules += [value] * (
                    public and getattr(value, "__name__", "").startswith(("tensorflow._api.", "keras."))
                )
            elif callable(value) and not inspect.isclass(value) and name.lower() in ours:
                found[f"{module.__name__}.{name}"] = value, ours[name.lower()]
    return found


def computes_the_same(theirs, ours):
    try:
        y = np.asarray(theirs(tf.constant(X)))
    except Exception:  # it takes a size, a sparse tensor or only keywords
        return False
    return y.shape == X.shape and np.allclose(y, ours(X), rtol=1e-6, atol=1e-6)


def test_exactly_the_functions_that_compute_the_same_are_replaced():
    found = namesakes()
    assert {"numpy.identity", "keras.ops.gelu", "tensorflow._api.v2.sparse.softmax"} <= found.keys()
    wrong = [
        path
        for path, (theirs, ours) in found.items()
        if registry.own_function(theirs) is not (ours if computes_the_same(theirs, ours) else theirs)
    ]
    assert wrong == []


def doubled(function):
    @functools.wraps(function)
    def wrapper(x):
        return 2 * function(x)

    return wrapper


def one_layer(function):
    model = randomize(MLP(4, input_shape=3, hidden_sizes=[], output_nonlinearity=function))
    p, xs = model.get_param_dict(), 3 * normal(5, 3)
    return model, xs, xs @ p["output/W"] + p["output/b"]


@pytest.mark.parametrize(
    ("function", "pickles"),
    [
        (keras.ops.gelu, True),
        (doubled(ops.relu), True),
        (doubled(keras.ops.tanh), True),
        (doubled(tf.nn.relu), False),  # `wraps` copies TensorFlow's dispatcher, which cloudpickle cannot store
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
    with pytest.raises(netspec.NetspecError, match="'relu' already names"):
        netspec.register(wrapper)
    model, xs, before = one_layer(netspec.register(wrapper, name="doubled_relu"))
    (tmp_path / "model").write_bytes(pickle.dumps((model, xs, 2 * np.maximum(before, 0))))
    code = """
        import pickle, sys, numpy as np, netspec
        model, xs, ys = pickle.load(open(sys.argv[1], "rb"))
        by_name = netspec.MLP(1, input_shape=1, hidden_nonlinearity=np.tanh).to_spec()["hidden_nonlinearity"]
        print(np.allclose(model.predict(xs), ys), by_name, {"tensorflow", "keras"} & set(sys.modules))
    """
    assert run_python(code, tmp_path / "model") == "True tanh set()\n"


@pytest.mark.parametrize("text", ["keras.ops.gelu", "tf.keras.ops.nn.gelu", "np.identity", "keras.ops.identity"])
def test_a_namesake_in_a_spec_means_netspec_s_function_with_a_warning(text):
    name = text.rpartition(".")[2]
    with pytest.warns(UserWarning, match=f"read as netspec's {name}, though in its own library it is the"):
        model = netspec.from_yaml(f"{{type: MLP, output_dim: 1, input_shape: 1, hidden_nonlinearity: {text}}}")
    assert model.to_spec()["hidden_nonlinearity"] == name
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert one_layer(f"tf.nn.{name}")[0].to_spec()["output_nonlinearity"] == name
