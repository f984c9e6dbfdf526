"""The script that wrote `agent.pkl`, under the release that wrote format 1. It is a record: do not run it again.

Its classes refer to the public names whose modules have moved since, and inherit checked options.
"""

from pathlib import Path

import cloudpickle

import netspec.layers as L
from netspec import (
    JointParameterized,
    LayersPowered,
    Parameterized,
    ParamInfo,
    Serializable,
    build,
    export_saved_model,
    from_yaml,
    json_schema,
    read_spec,
    rl,
    soft_update,
)
from netspec.core.kinds import Forwarded, Sizes
from netspec.legacy import StandIn, load_rllab, read_snapshot, set_rllab_params
from netspec.optimizers import FirstOrderOptimizer


class Convolution(L.Conv2DLayer):
    def __init__(self, incoming, **options: Forwarded):
        super().__init__(incoming, 2, 3, **options)


class Adam(FirstOrderOptimizer):
    def __init__(self, **options: Forwarded):
        super().__init__(**options)


class Noise(rl.GaussianNoise):
    def __init__(self, policy, **options: Forwarded):
        super().__init__(policy, **options)


class Agent(LayersPowered, Serializable):
    def __init__(self, sizes: Sizes = (2,)):
        self.graph = [L.InputLayer((None, 3))]
        for size in sizes:
            self.graph.append(L.DenseLayer(self.graph[-1], size, W=0.5, b=1.0))
        LayersPowered.__init__(self, self.graph[-1:])

    def evaluate(self, xs):
        return self.get_output(self.graph[-1], {self.graph[0]: xs})

    def tools(self):
        classes = [JointParameterized, Parameterized, ParamInfo, StandIn]
        specs = [build, from_yaml, json_schema, read_spec]
        return [*classes, *specs, export_saved_model, soft_update, load_rllab, read_snapshot, set_rllab_params]


if __name__ == "__main__":
    stored = {"agent": Agent(), "classes": [Convolution, Adam, Noise]}
    (Path(__file__).parent / "agent.pkl").write_bytes(cloudpickle.dumps(stored, 4))
