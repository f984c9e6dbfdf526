"""TensorFlow's tensors, variables and generators, and Keras's layers and optimizers.

`copies.tensorflow` reads and sets the state of Keras's objects, for pickles too.
"""

from typing import Any, TypedDict

import numpy as np

from netspec.copies import tensorflow
from netspec.core.errors import NetspecError
from netspec.core.imports import is_a, tf
from netspec.io.kinds.base import (
    FrameworkOptimizer,
    Kind,
    OptimizerFields,
    Place,
    Reader,
    StateFields,
    WithState,
    Writer,
)
from netspec.io.schema import Node
from netspec.params.variables import new_variable


class TensorFields(TypedDict):
    tensor: str


class Tensor(Kind[TensorFields]):
    name = "tf_tensor"

    def takes(self, value: Any) -> bool:
        return is_a(value, "tensorflow", "Tensor") and hasattr(value, "numpy")

    def write(self, value: Any, place: Place, writer: Writer) -> TensorFields:
        return {"tensor": writer.add_tensor(np.asarray(value), place)}

    def read(self, node: TensorFields, existing: Any, reader: Reader) -> Any:
        return tf.constant(reader.take_tensor(node["tensor"]))


class VariableFields(TypedDict):
    tensor: str
    trainable: bool


class Variable(Kind[VariableFields]):
    """A TensorFlow or Keras variable."""

    name = "variable"
    must_stay = True

    def takes(self, value: Any) -> bool:
        return tensorflow.is_variable(value)

    def write(self, value: Any, place: Place, writer: Writer) -> VariableFields:
        numbers = np.asarray(value.numpy())
        writer.note_weights(numbers, place)
        return {"tensor": writer.add_tensor(numbers, place), "trainable": bool(value.trainable)}

    def read(self, node: VariableFields, existing: Any, reader: Reader) -> Any:
        """Assigns the stored value to `existing` if it is a variable, or makes a `tf.Variable`."""
        stored = reader.take_tensor(node["tensor"])
        if not self.takes(existing):
            return new_variable(stored, bool(node["trainable"]))
        before = np.array(existing.numpy())
        stored_form = (str(stored.dtype), stored.shape)
        given_form = (str(before.dtype), before.shape)
        if stored_form != given_form:
            raise NetspecError(
                f"its dtype and shape were {stored_form}, but the given variable's are {given_form}"
            )
        reader.on_failure(lambda: existing.assign(before))
        existing.assign(stored)
        return existing


class Generator(WithState):
    name = "tf_generator"
    can_be_made = True

    def takes(self, value: Any) -> bool:
        return is_a(value, "tensorflow", "random", "Generator")

    def get_state(self, value: Any) -> Any:
        algorithm = getattr(value.algorithm, "value", value.algorithm)  # an enum, or its number
        return {"algorithm": int(algorithm), "state": value.state.numpy()}

    def set_state(self, value: Any, state: Any) -> None:
        value.reset(state["state"])

    def make(self, state: Any) -> Any:
        return tf.random.Generator.from_state(state["state"], state["algorithm"])


class Layer(WithState):
    name = "keras_layer"

    def takes(self, value: Any) -> bool:
        return tensorflow.is_layer(value)

    def get_state(self, value: Any) -> Any:
        return tensorflow.layer_state(value)

    def set_state(self, value: Any, state: Any) -> None:
        tensorflow.fill_layer(value, state)

    def write(self, value: Any, place: Place, writer: Writer) -> StateFields:
        for numbers in tensorflow.numbers_of(value):
            writer.note_weights(numbers, place)
        return super().write(value, place, writer)


class Optimizer(FrameworkOptimizer):
    """A Keras optimizer makes its moments at its first step, so the reader may have to build it."""

    name = "keras"

    def takes(self, value: Any) -> bool:
        return tensorflow.is_optimizer(value)

    def write(self, value: Any, place: Place, writer: Writer) -> OptimizerFields:
        writer.require_counterpart(value, place)
        state = tensorflow.optimizer_state(value)
        for numbers in state["numbers"]:
            writer.note_weights(numbers, place)
        trained: list[Node | None] = []

        def refer_to_variables() -> None:
            for variable in tensorflow.trained_by(value):
                trained.append(writer.reference_to(variable))

        writer.at_the_end(refer_to_variables)
        return {
            "class": type(value).__name__,
            "state": writer.write(state, place.at(".state")),
            "trained": trained,
        }

    def fill(self, node: OptimizerFields, optimizer: Any, reader: Reader) -> None:
        variables = [reader.variable_for(reference) for reference in node["trained"]]
        has_all_variables = all(variable is not None for variable in variables)
        if variables and has_all_variables and not optimizer.built:
            optimizer.build(variables)
        before = tensorflow.optimizer_state(optimizer)
        reader.on_failure(lambda: tensorflow.fill_optimizer(optimizer, (), before))
        tensorflow.fill_optimizer(optimizer, (), reader.read(node["state"]))


KINDS = (Variable(), Tensor(), Generator(), Layer(), Optimizer())
