"""rllab's classes and their positional arguments, as netspec's specs. What cannot be converted exactly is refused."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from netspec.core.errors import NetspecError, printable, show
from netspec.core.plain import Spec
from netspec.importers.pickles.records import StandIn

_GAUSSIAN = (
    "env_spec hidden_sizes learn_std init_std adaptive_std std_share_network std_hidden_sizes min_std "
    "std_hidden_nonlinearity hidden_nonlinearity output_nonlinearity mean_network std_network"
)
_CELL = "name env_spec hidden_dim feature_network state_include_action hidden_nonlinearity"
_INITS = "hidden_W_init hidden_b_init", "output_W_init output_b_init"

_TENSORFLOW = {
    "GaussianMLPPolicy": f"name {_GAUSSIAN} std_parametrization",
    "CategoricalMLPPolicy": "name env_spec hidden_sizes hidden_nonlinearity prob_network",
    "DeterministicMLPPolicy": "name env_spec hidden_sizes hidden_nonlinearity output_nonlinearity prob_network bn",
    "CategoricalConvPolicy": (
        "name env_spec conv_filters conv_filter_sizes conv_strides conv_pads hidden_sizes hidden_nonlinearity "
        "output_nonlinearity prob_network"
    ),
    "GaussianGRUPolicy": f"{_CELL} gru_layer_cls learn_std init_std output_nonlinearity",
    "GaussianLSTMPolicy": f"{_CELL} learn_std init_std output_nonlinearity lstm_layer_cls use_peepholes",
    "CategoricalGRUPolicy": f"{_CELL} gru_layer_cls",
    "CategoricalLSTMPolicy": (
        "name env_spec hidden_dim feature_network prob_network state_include_action hidden_nonlinearity forget_bias "
        "use_peepholes lstm_layer_cls"
    ),
    "ContinuousMLPQFunction": "env_spec hidden_sizes hidden_nonlinearity action_merge_layer output_nonlinearity bn",
    "MLP": (
        f"name output_dim hidden_sizes hidden_nonlinearity output_nonlinearity {' '.join(_INITS)} input_var "
        "input_layer input_shape batch_normalization weight_normalization"
    ),
}
_THEANO_HIDDEN = f"env_spec hidden_sizes hidden_nonlinearity {_INITS[0]}"
_THEANO = {
    "GaussianMLPPolicy": f"{_GAUSSIAN} dist_cls",
    "CategoricalMLPPolicy": "env_spec hidden_sizes hidden_nonlinearity num_seq_inputs prob_network",
    "DeterministicMLPPolicy": f"{_THEANO_HIDDEN} output_nonlinearity {_INITS[1]} bn",
    "ContinuousMLPQFunction": f"{_THEANO_HIDDEN} action_merge_layer output_nonlinearity {_INITS[1]} bn",
}
_PACKAGES = {r"(sandbox\.rocky|garage)\.tf": _TENSORFLOW, "rllab": _THEANO}

# Arguments that netspec lacks, with the one value (or the end of its name) under which nothing is lost.
_FIXED: dict[str, Any] = {
    "gru_layer_cls": ".core.layers.GRULayer",
    "lstm_layer_cls": ".core.layers.LSTMLayer",
    "dist_cls": ".diagonal_gaussian.DiagonalGaussian",
    "num_seq_inputs": 1,
    "bn": False,
    "batch_normalization": False,
    "weight_normalization": False,
}
_FUNCTIONS = {"rectify": "relu", "linear": "identity", "softmax_v2": "softmax", "swish": "silu"} | {
    name: name
    for name in ("tanh", "relu", "elu", "leaky_relu", "sigmoid", "softplus", "softmax", "identity")
}
_OWN_NETWORK = (
    "hidden_sizes",
    "hidden_dim",
    "hidden_nonlinearity",
    "output_nonlinearity",
    "forget_bias",
    "use_peepholes",
)


def spec_of(stored: Any) -> Spec:
    """The spec of a pickled rllab model."""
    kind, arguments = _arguments(stored)
    for name in _ignored_by_rllab(arguments):
        arguments.pop(name, None)
    for name in arguments.keys() & _FIXED.keys():
        value, wanted = arguments.pop(name), _FIXED[name]
        if isinstance(wanted, str):
            is_wanted = isinstance(value, str) and value.endswith(wanted)
        else:
            is_wanted = bool(np.isscalar(value) and value == wanted)
        if not is_wanted:
            raise NetspecError(f"{name}={_named(value)} has no exact counterpart")
    spec: Spec = {"type": kind} | {
        name: _converted(name, value) for name, value in arguments.items()
    }
    if kind.endswith("Policy"):
        spec["rescale_actions"] = False  # rllab's output was the action, even after a tanh
    last = spec.get("prob_network") or spec
    if kind.startswith("Categorical") and last.get("output_nonlinearity", "softmax") != "softmax":
        raise NetspecError(
            f"its probabilities come from {show(last['output_nonlinearity'])}, not from a softmax"
        )
    if spec.get("mean_network") and spec.get("std_network"):
        spec["std_network"].pop("name", None)  # it may be the mean's too
    return spec


def _arguments(stored: Any) -> tuple[str, dict[str, Any]]:
    module, _, kind = getattr(stored, "class_name", "").rpartition(".")
    folder, _, file = module.rpartition(".")
    # A fork's class of the same name, in a file of its own, may order its weights in any way.
    is_at_home = file.replace("_", "") == ("network" if kind == "MLP" else kind.lower())
    tables = (
        table
        for package, table in _PACKAGES.items()
        if re.fullmatch(rf"(\w+\.)*{package}\.\w+", folder)
    )
    names = next(tables, {}).get(kind, "").split() if is_at_home else []
    if not names:
        raise NetspecError(f"the class {_named(stored)} is unknown")
    values, keywords = stored.get("__args"), stored.get("__kwargs", {})
    if not isinstance(values, tuple | list) or not isinstance(keywords, dict):
        raise NetspecError(
            f"this {kind} was not stored with its arguments, as quick_init stores them"
        )
    if (
        names[:2] == ["name", "env_spec"] and values and isinstance(values[0], StandIn)
    ):  # early garage
        names[:2] = "env_spec", "name"
    if len(values) > len(names):
        extra = ", ".join(map(_named, values[len(names) :][:5]))
        raise NetspecError(
            f"this {kind} has an unknown trailing argument after {names[-1]}: {extra}"
        )
    if strange := [keyword for keyword in keywords if keyword not in names]:
        raise NetspecError(f"this {kind} has the unknown argument {show(strange[0])}")
    return kind, dict(zip(names, values, strict=False)) | keywords


def _ignored_by_rllab(arguments: dict[str, Any]) -> list[str]:
    """The options that had no effect there, and would raise here; and initializers, since the values are stored."""
    ignored = [
        "std_share_network",
        "input_var",
        *(name for name in arguments if name.endswith("_init")),
    ]
    adaptive = np.isscalar(arguments.get("adaptive_std")) and bool(arguments["adaptive_std"])
    if arguments.get("mean_network") is not None or arguments.get("prob_network") is not None:
        ignored += [
            *_OWN_NETWORK,
            "bn",
            "lstm_layer_cls",
            *(name for name in arguments if name.startswith("conv_")),
        ]
    if arguments.get("std_network") is not None:
        ignored += ["init_std", "adaptive_std"]
    if arguments.get("std_network") is not None or not adaptive:
        ignored += ["std_hidden_sizes", "std_hidden_nonlinearity"]
    if arguments.get("std_network") is not None or adaptive:
        ignored.append("learn_std")
    if (layer := arguments.get("input_layer")) is None or _class(layer) == "InputLayer":
        ignored.append("input_layer")
    return ignored


def _converted(name: str, value: Any) -> Any:
    if value is None:
        return None
    if name == "env_spec":
        spaces = value.get("__args") if _class(value) == "EnvSpec" else None
        if not isinstance(spaces, tuple | list) or len(spaces) != 2:
            raise NetspecError(f"its env_spec, {_named(value)}, is not rllab's EnvSpec")
        return {
            "observation_space": _space(spaces[0], itertools.count()),
            "action_space": _space(spaces[1], itertools.count()),
        }
    if name.endswith("_network") and _class(value) == "MLP":
        return spec_of(value)
    if name.endswith("nonlinearity"):
        module, _, function = value.rpartition(".") if isinstance(value, str) else ("", "", "")
        if (
            _class(value) == "Elemwise" and _class(value.get("scalar_op")) == "Tanh"
        ):  # Theano's is an object
            return "tanh"
        if (
            module.partition(".")[0] in ("tensorflow", "lasagne", "theano")
            and function in _FUNCTIONS
        ):
            return _FUNCTIONS[function]
        raise NetspecError(f"its {name}, {_named(value)}, is an unknown function")
    if isinstance(value, dict) or name.endswith("_network"):
        raise NetspecError(f"its {name}, {_named(value)}, is of an unknown class")
    return value


def _space(stored: Any, counter: Iterator[int], level: int = 0) -> Spec:
    kind, parts = _class(stored), stored.get("_components") if isinstance(stored, dict) else None
    if kind == "Box" and "low" in stored and "high" in stored:
        return {"type": "box", "low": stored["low"], "high": stored["high"]}
    if kind == "Discrete":
        return {"type": "discrete", "n": stored.get("_n", stored.get("n"))}
    # Shared parts can make a small file a huge tree.
    if (
        kind == "Product"
        and isinstance(parts, tuple | list)
        and level < 16
        and all(next(counter) < 10_000 for _ in parts)
    ):
        return {"type": "tuple", "spaces": [_space(part, counter, level + 1) for part in parts]}
    raise NetspecError(f"the space {_named(stored)} is unknown, or too intricate")


def _class(value: Any) -> str:
    return value.class_name.rpartition(".")[2] if isinstance(value, StandIn) else ""


def _named(value: Any) -> str:
    if isinstance(value, StandIn):
        return printable(value.class_name[:200])
    return repr(value[:200]) if isinstance(value, str) else show(value)
