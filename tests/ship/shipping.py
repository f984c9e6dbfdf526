"""For tests of exports: what a model's own methods give, and ways to run its ONNX file and its C."""

import subprocess
from typing import NamedTuple

import numpy as np

import netspec
from netspec.policies import Policy
from netspec.q_functions import ContinuousMLPQFunction, MLPValueFunction, QFunction
from netspec.regressors import Regressor
from netspec.spaces import Box, Dict
from tests.helpers import normal

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]


class Hundredfold(ContinuousMLPQFunction):
    """A critic with a `_sym` method of its own, which an export must follow."""

    def get_qval_sym(self, *args, **mode):
        return 100 * super().get_qval_sym(*args, **mode)


# What an export must give


class TimeStep(NamedTuple):
    """Arrays of `[rows, ...]`, by their names in ONNX. A network's only output has the key 0."""

    inputs: dict
    outputs: dict


def episode(model, rows, steps=4):
    """Random inputs for some time steps, and what the model's public methods give for them."""
    if isinstance(model, Regressor):
        return [_regressor_step(model, normal(rows, *model.input_shape))]
    if isinstance(model, MLPValueFunction):
        xs = normal(rows, model.observation_space.flat_dim)
        return [TimeStep({"observations": xs}, {"value": model.get_value(xs)})]
    if not isinstance(model, Policy | QFunction):
        return _network_steps(model, rows, steps)
    rng = np.random.default_rng(0)
    batches = [[model.observation_space.sample(rng) for _ in range(rows)] for _ in range(steps)]
    if isinstance(model, QFunction):
        return [_critic_step(model, batch) for batch in batches]
    model.reset()
    return [_policy_step(model, batch) for batch in batches]


def _regressor_step(regressor, xs):
    info = regressor.dist_info(xs) if hasattr(regressor, "distribution") else {}
    prediction = info["mean"] if "mean" in info else regressor.predict(xs)
    return TimeStep({"xs": xs}, {"prediction": prediction, **info})


def _policy_step(policy, observations):
    raw_actions, info = policy.get_actions(observations, deterministic=True)
    actions = policy.env_action(raw_actions)
    if isinstance(actions, dict):
        outputs = {f"action_{key}": part for key, part in actions.items()}
    else:
        outputs = {"action": actions}
    outputs |= {key: info[key] for key in policy.distribution.dist_info_keys if key != "action"}
    return TimeStep(_observation_inputs(policy.observation_space, observations), outputs)


def _critic_step(critic, observations):
    inputs = _observation_inputs(critic.observation_space, observations)
    if hasattr(critic, "get_qvals"):
        arguments = [observations]
        outputs = {"q": critic.get_qvals(observations), "action": critic.get_actions(observations)}
    else:
        inputs["actions"] = normal(len(observations), critic.action_space.flat_dim)
        arguments = [observations, inputs["actions"]]
        outputs = {"q": critic.get_qval(*arguments)}
    if critic.num_quantiles:
        outputs["quantiles"] = critic.get_quantiles(*arguments)
    return TimeStep(inputs, outputs)


def _observation_inputs(space, observations):
    def stacked(part, elements):
        return np.array(elements, np.float32 if isinstance(part, Box) else np.int64)

    if not isinstance(space, Dict):
        return {"observations": stacked(space, observations)}
    return {
        key: stacked(part, [observation[key] for observation in observations])
        for key, part in space.spaces.items()
    }


def _network_steps(network, rows, steps):
    layers = [layer for layer in network.layers if isinstance(layer, netspec.layers.InputLayer)]
    leading = (rows, steps) if network.recurrent else (rows,)
    inputs = {
        layer.name: normal(*leading, *layer.shape[1:], seed=i) for i, layer in enumerate(layers)
    }
    outputs = network.predict(inputs)
    if not isinstance(outputs, dict):
        outputs = {0: outputs}
    if not network.recurrent:
        return [TimeStep(inputs, outputs)]
    return [TimeStep(_at_time(inputs, t), _at_time(outputs, t)) for t in range(steps)]


def _at_time(sequences, t):
    return {key: x[:, t] for key, x in sequences.items()}


# Running an export


def onnx_session(model, folder, **options):
    """Exports `folder/model.onnx`, has ONNX check it, and opens it in ONNX Runtime."""
    import onnx
    import onnxruntime

    path = folder / "model.onnx"
    netspec.export_onnx(model, path, **options)
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


def run_onnx(session, feeds):
    """The outputs by name."""
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def joined(arrays):
    """The arrays end to end, as a header takes and gives them."""
    return np.concatenate([np.ravel(x) for x in arrays]).astype(np.float32)


def status_and_output(model, step):
    """What a step that succeeds gives. A policy's header has only the action."""
    outputs = step.outputs
    if isinstance(model, Policy):
        outputs = {key: y for key, y in outputs.items() if key.startswith("action")}
    return joined([0, *outputs.values()])


def run_c(folder, models, inputs):
    """Builds one program with the headers of all the `models`, under the sanitizers, and runs it.

    Each model runs one episode on `inputs[name]`, which has an entry for each step. The result has
    an array for each model, with a row for each step: the status, and then the output.
    Each header's self-test must pass after the first step.
    """
    lines = ["#include <stdio.h>"]
    for name, model in models.items():
        netspec.export_c(model, folder / f"{name}.h", name)
        lines.append(f'#include "{name}.h"')
    lines.append("int main(void) {")
    lines += [_c_episode(name, model, len(inputs[name])) for name, model in models.items()]
    lines.append("return 0;\n}\n")
    (folder / "main.c").write_text("\n".join(lines))
    command = ["cc", "-std=c99", *STRICT, *SANITIZERS, "main.c", "-o", "main", "-lm"]
    subprocess.run(command, cwd=folder, check=True)

    done = subprocess.run(
        [folder / "main"],
        input=joined([x for name in models for x in inputs[name]]).tobytes(),
        stdout=subprocess.PIPE,
        check=True,
        env={"ASAN_OPTIONS": "detect_leaks=0"},
    )
    printed = iter(done.stdout.splitlines())
    return {name: np.array([next(printed).split() for _ in inputs[name]], float) for name in models}


def _c_episode(name, model, steps):
    """A block of C that reads each step's input from stdin, and prints a line for it."""
    is_policy = isinstance(model, Policy)
    verb = "act" if is_policy else "predict"
    input_size = f"{name.upper()}_{'OBSERVATION' if is_policy else 'INPUT'}_SIZE"
    output_size = f"{name.upper()}_{'ACTION' if is_policy else 'OUTPUT'}_SIZE"
    return f"""{{
        static {name}_context context;
        float x[{input_size}], y[{output_size}] = {{0}};
        {name}_reset(&context);
        for (int step = 0; step < {steps}; step++) {{
            if (fread(x, sizeof x, 1, stdin) != 1) return 2;
            printf("%d", {name}_{verb}(&context, x, y));
            for (int i = 0; i < {output_size}; i++) printf(" %.9g", y[i]);
            puts("");
            if (step == 0 && {name}_selftest(&context)) return 3;
        }}
    }}"""
