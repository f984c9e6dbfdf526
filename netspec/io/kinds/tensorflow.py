"""TensorFlow's tensors, variables and generators, and Keras's layers and optimizers."""

from typing import Any

import numpy as np

from netspec.copies import tensorflow
from netspec.core.errors import NetspecError
from netspec.core.imports import is_a, tf
from netspec.io.kinds.base import (
    Accessed,
    Kind,
    Node,
    Place,
    Reader,
    Writer,
    cannot_make,
    require_class,
)
from netspec.params.variables import new_variable


class Tensor(Kind):
    name = "tf_tensor"

    def takes(self, value: Any) -> bool:
        return is_a(value, "tensorflow", "Tensor") and hasattr(value, "numpy")

    def write(self, value: Any, place: Place, writer: Writer) -> Node:
        return {"tensor": writer.add_tensor(np.asarray(value), place)}

    def read(self, node: Node, existing: Any, reader: Reader) -> Any:
        return tf.constant(reader.tensor(node["tensor"]))


class Variable(Kind):
    name = "variable"

    def takes(self, value: Any) -> bool:
        return tensorflow.is_variable(value)

    def write(self, value: Any, place: Place, writer: Writer) -> Node:
        numbers = np.asarray(value.numpy())
        writer.note_weights(numbers, place)
        return {"tensor": writer.add_tensor(numbers, place), "trainable": bool(value.trainable)}

    def read(self, node: Node, existing: Any, reader: Reader) -> Any:
        stored = reader.tensor(node["tensor"])
        if not self.takes(existing):
            return new_variable(stored, bool(node["trainable"]))
        before = np.array(existing.numpy())
        were, are = ((str(x.dtype), x.shape) for x in (stored, before))
        if were != are:
            raise NetspecError(
                f"its dtype and shape were {were}, but the given variable's are {are}"
            )
        reader.on_failure(lambda: existing.assign(before))
        return tensorflow.assigned(existing, stored)


class Generator(Accessed):
    name = "tf_generator"

    def takes(self, value: Any) -> bool:
        return is_a(value, "tensorflow", "random", "Generator")

    def get_state(self, value: Any) -> Any:
        return {
            "algorithm": int(getattr(value.algorithm, "value", value.algorithm)),
            "state": value.state.numpy(),
        }

    def set_state(self, value: Any, state: Any) -> None:
        value.reset(state["state"])

    def make(self, node: Node, state: Any) -> Any:
        return tf.random.Generator.from_state(state["state"], state["algorithm"])


class Layer(Accessed):
    name = "keras_layer"

    def takes(self, value: Any) -> bool:
        return tensorflow.is_layer(value)

    def get_state(self, value: Any) -> Any:
        return tensorflow.layer_state(value)

    def set_state(self, value: Any, state: Any) -> None:
        tensorflow.fill_layer(value, state)

    def write(self, value: Any, place: Place, writer: Writer) -> Node:
        for numbers in tensorflow.numbers_of(value):
            writer.note_weights(numbers, place)
        return super().write(value, place, writer)


class Optimizer(Kind):
    """It is built at its first step, so a reader may have to build it, once it has all the variables."""

    name = "keras"

    def takes(self, value: Any) -> bool:
        return tensorflow.is_optimizer(value)

    def write(self, value: Any, place: Place, writer: Writer) -> Node:
        writer.require_counterpart(value, place)
        state = tensorflow.optimizer_state(value)
        for numbers in state["numbers"]:
            writer.note_weights(numbers, place)
        trained: list[Node | None] = []
        writer.at_the_end(
            lambda: trained.extend(map(writer.reference_to, tensorflow.trained_by(value)))
        )
        return {
            "class": type(value).__name__,
            "state": writer.write(state, place.at(".state")),
            "trained": trained,
        }

    def read(self, node: Node, existing: Any, reader: Reader) -> Any:
        if not self.takes(existing):
            raise cannot_make(node["class"])
        require_class(node["class"], existing)

        def fill() -> None:
            trained = [reference and reader.referenced(reference) for reference in node["trained"]]
            if trained and all(x is not None for x in trained) and not existing.built:
                existing.build(trained)
            before = tensorflow.optimizer_state(existing)
            reader.on_failure(lambda: tensorflow.fill_optimizer(existing, (), before))
            tensorflow.fill_optimizer(existing, (), reader.read(node["state"]))

        reader.at_the_end(fill)
        return existing


KINDS = (Variable(), Tensor(), Generator(), Layer(), Optimizer())
