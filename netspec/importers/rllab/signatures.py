"""The constructors of rllab's model classes, which tell what each stored argument is.

rllab's `quick_init` stores all of a constructor's arguments by position, under `__args`. So a class
can be read only if its signature is listed here.
"""

import re
from typing import Any, NamedTuple

from netspec.core.errors import NetspecError, show
from netspec.importers.guards import shortened
from netspec.importers.pickles.stand_in import StandIn

_GAUSSIAN_MLP = """
    env_spec hidden_sizes learn_std init_std adaptive_std std_share_network std_hidden_sizes min_std
    std_hidden_nonlinearity hidden_nonlinearity output_nonlinearity mean_network std_network"""
_RECURRENT = "name env_spec hidden_dim feature_network state_include_action hidden_nonlinearity"

_TENSORFLOW_SIGNATURES = {
    "GaussianMLPPolicy": f"name {_GAUSSIAN_MLP} std_parametrization",
    "CategoricalMLPPolicy": "name env_spec hidden_sizes hidden_nonlinearity prob_network",
    "DeterministicMLPPolicy": """
        name env_spec hidden_sizes hidden_nonlinearity output_nonlinearity prob_network bn""",
    "CategoricalConvPolicy": """
        name env_spec conv_filters conv_filter_sizes conv_strides conv_pads hidden_sizes
        hidden_nonlinearity output_nonlinearity prob_network""",
    "GaussianGRUPolicy": f"{_RECURRENT} gru_layer_cls learn_std init_std output_nonlinearity",
    "GaussianLSTMPolicy": f"""
        {_RECURRENT} learn_std init_std output_nonlinearity lstm_layer_cls use_peepholes""",
    "CategoricalGRUPolicy": f"{_RECURRENT} gru_layer_cls",
    "CategoricalLSTMPolicy": """
        name env_spec hidden_dim feature_network prob_network state_include_action
        hidden_nonlinearity forget_bias use_peepholes lstm_layer_cls""",
    "ContinuousMLPQFunction": """
        env_spec hidden_sizes hidden_nonlinearity action_merge_layer output_nonlinearity bn""",
    "MLP": """
        name output_dim hidden_sizes hidden_nonlinearity output_nonlinearity hidden_W_init
        hidden_b_init output_W_init output_b_init input_var input_layer input_shape
        batch_normalization weight_normalization""",
}
_THEANO_SIGNATURES = {
    "GaussianMLPPolicy": f"{_GAUSSIAN_MLP} dist_cls",
    "CategoricalMLPPolicy": "env_spec hidden_sizes hidden_nonlinearity num_seq_inputs prob_network",
    "DeterministicMLPPolicy": """
        env_spec hidden_sizes hidden_nonlinearity hidden_W_init hidden_b_init output_nonlinearity
        output_W_init output_b_init bn""",
    "ContinuousMLPQFunction": """
        env_spec hidden_sizes hidden_nonlinearity hidden_W_init hidden_b_init action_merge_layer
        output_nonlinearity output_W_init output_b_init bn""",
}

# The folder of a class's file, such as `sandbox.rocky.tf.policies`. A project that keeps its own
# copy of rllab puts more packages in front.
_TENSORFLOW_FOLDER = re.compile(r"(\w+\.)*(sandbox\.rocky|garage)\.tf\.\w+")
_THEANO_FOLDER = re.compile(r"(\w+\.)*rllab\.\w+")

_MOST_VALUES_SHOWN = 5


class ConstructorCall(NamedTuple):
    """How an rllab model was made.

    Attributes:
        class_name: Without its module. netspec's class has the same name.
        arguments: By name, as plain data.
    """

    class_name: str
    arguments: dict[str, Any]


def constructor_call(stored: Any) -> ConstructorCall:
    """Names a pickled model's arguments. An unknown class or argument raises `NetspecError`."""
    module, _, class_name = getattr(stored, "class_name", "").rpartition(".")
    names = _parameter_names(module, class_name)
    if not names:
        raise NetspecError(f"the class {describe(stored)} is unknown")
    values = stored.get("__args")
    keywords = stored.get("__kwargs", {})
    if not isinstance(values, tuple | list) or not isinstance(keywords, dict):
        raise NetspecError(
            f"this {class_name} was not stored with its arguments, as quick_init stores them"
        )
    starts_with_env_spec = bool(values) and isinstance(values[0], StandIn)
    if names[:2] == ["name", "env_spec"] and starts_with_env_spec:  # early garage swapped them
        names[:2] = ["env_spec", "name"]
    if len(values) > len(names):
        surplus = values[len(names) :]
        extra = ", ".join(describe(value) for value in surplus[:_MOST_VALUES_SHOWN])
        raise NetspecError(
            f"this {class_name} has an unknown trailing argument after {names[-1]}: {extra}"
        )
    for keyword in keywords:
        if keyword not in names:
            raise NetspecError(f"this {class_name} has the unknown argument {show(keyword)}")
    return ConstructorCall(class_name, dict(zip(names, values, strict=False)) | keywords)


def describe(value: Any) -> str:
    """A stored value for a message. An object is shown as its class, and a name in full."""
    if isinstance(value, StandIn):
        return shortened(value.class_name)
    return repr(value[:200]) if isinstance(value, str) else show(value)


def _parameter_names(module: str, class_name: str) -> list[str]:
    """The parameters of a class's constructor, in order; none if the class is not rllab's own."""
    folder, _, file = module.rpartition(".")
    # A fork's class of the same name, in a file of its own, may order its weights in any way.
    home_file = "network" if class_name == "MLP" else class_name.lower()
    if file.replace("_", "") != home_file:
        return []
    if _TENSORFLOW_FOLDER.fullmatch(folder):
        return _TENSORFLOW_SIGNATURES.get(class_name, "").split()
    if _THEANO_FOLDER.fullmatch(folder):
        return _THEANO_SIGNATURES.get(class_name, "").split()
    return []
