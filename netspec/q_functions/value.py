"""The critic of a state alone, which observes as a policy does."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeVar

from netspec import ops
from netspec.core.imports import no_autograph
from netspec.core.kinds import Forwarded, Function, Sizes
from netspec.core.registry import register
from netspec.engine.signatures import Named, Signature, of_graph
from netspec.layers.base import Params
from netspec.models.observer import Observer
from netspec.networks import MLP
from netspec.networks.network import NetworkLike
from netspec.networks.stacks import MLP_OPTIONS
from netspec.ops import Array
from netspec.spaces.env_spec import EnvSpecLike

V = TypeVar("V", bound="MLPValueFunction")


@register
class MLPValueFunction(Observer):
    """An MLP gives the value of an observation.

    Args:
        value_network: Takes the place of the MLP. It may have cells, and so may `feature_network`.
    """

    _supersedes = {"value_network": MLP_OPTIONS}  # noqa: RUF012

    def __init__(
        self,
        env_spec: EnvSpecLike,
        *,
        hidden_sizes: Sizes = (32, 32),
        hidden_nonlinearity: Function | None = ops.tanh,
        value_network: NetworkLike | None = None,
        **options: Forwarded,
    ) -> None:
        super().__init__(env_spec, **options)
        wiring = self._wiring
        network = value_network or wiring.stack(
            MLP, 1, hidden_sizes=hidden_sizes, hidden_nonlinearity=hidden_nonlinearity
        )
        self._l_value = wiring.attach_to("value_network", network, wiring.features, 1)
        self._finish([self._l_value])

    def predict(self, observations: Any, *, initial_state: Any = None, resets: Any = None) -> Array:
        """The values, `[batch, 1]`, of observations that are flattened or as the environment's.

        With cells, it takes flattened `[batch, time, ...]` and gives `[batch, time, 1]`; see
        `get_output` for the other arguments.
        """
        feeds = {self._l_observation: self._flat_observations(observations)}
        return self.get_output(self._l_value, feeds, initial_state=initial_state, resets=resets)

    def compile(self: V) -> V:
        """Makes `predict` run through generated C, as `Policy.compile` does. It returns `self`."""
        from netspec.ship.native.subgraphs import compile_outputs

        compile_outputs(self, [self._l_value])
        return self

    @no_autograph
    def predict_sym(self, observations: Any, params: Array | None = None, **mode: Any) -> Array:
        """`predict` on tensors, for flattened observations.

        For the other arguments, see `get_output_sym`.
        """
        feeds = {self._l_observation: self._flat_input(observations)}
        return self.get_output_sym(self._l_value, feeds, params, **mode)

    def _signatures(self) -> dict[str, Signature]:
        """An export takes observations as a policy's does, and calls its output "value"."""
        whole_graph = of_graph(self)

        def predict(
            params: Params, inputs: Sequence[Array], state: Params, noise: Any
        ) -> tuple[Named, Named]:
            outputs, next_state = whole_graph.function(params, inputs, state, noise)
            [value] = outputs.values()
            return {"value": value}, next_state

        signature = dataclasses.replace(
            whole_graph,
            inputs=[self._observations_port()],
            function=predict,
            headline=("value", "value"),
        )
        return {"predict": signature}
