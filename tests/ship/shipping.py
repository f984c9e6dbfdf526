"""What a shipped model must give, from the model's own public methods; and a C program around any headers."""

import subprocess

import numpy as np

import netspec
from netspec.policies import Policy
from netspec.q_functions import QFunction
from netspec.regressors import Regressor
from netspec.spaces import Box, Dict
from tests.helpers import normal

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
SANITIZED = [
    "cc",
    "-std=c99",
    *STRICT,
    "-fsanitize=address,undefined,float-cast-overflow",
    "-fno-sanitize-recover=all",
]


def episode(model, rows, steps=4):
    """The inputs and the outputs of each step, by their names in ONNX."""
    if not isinstance(model, Policy | QFunction | Regressor):
        return _of_network(model, rows, steps)
    if isinstance(model, Regressor):
        xs = normal(rows, *model.input_shape)
        info = model.dist_info(xs) if hasattr(model, "distribution") else {}
        prediction = info["mean"] if "mean" in info else model.predict(xs)
        return [({"xs": xs}, {"prediction": prediction, **info})]
    if isinstance(model, Policy):
        model.reset()
    rng, space = np.random.default_rng(0), model.observation_space
    batches = [[space.sample(rng) for _ in range(rows)] for _ in range(steps)]
    return [_of_observer(model, batch) for batch in batches]


def _of_observer(model, batch):
    space = model.observation_space
    parts = (
        {key: (part, [x[key] for x in batch]) for key, part in space.spaces.items()}
        if isinstance(space, Dict)
        else {}
    )
    parts = parts or {"observations": (space, batch)}
    inputs = {
        key: np.array(xs, np.float32 if isinstance(own, Box) else np.int64)
        for key, (own, xs) in parts.items()
    }
    if isinstance(model, Policy):
        raw, info = model.get_actions(batch, deterministic=True)
        keys = [key for key in model.distribution.dist_info_keys if key != "action"]
        action = model.env_action(raw)
        parts = (
            {f"action_{key}": x for key, x in action.items()}
            if isinstance(action, dict)
            else {"action": action}
        )
        return inputs, parts | {key: info[key] for key in keys}
    if hasattr(model, "get_qvals"):
        more = {"quantiles": model.get_quantiles(batch)} if model.num_quantiles else {}
        return inputs, {"q": model.get_qvals(batch), "action": model.get_actions(batch)} | more
    actions = normal(len(batch), model.action_space.flat_dim)
    more = {"quantiles": model.get_quantiles(batch, actions)} if model.num_quantiles else {}
    return inputs | {"actions": actions}, {"q": model.get_qval(batch, actions)} | more


def _of_network(model, rows, steps):
    layers = [layer for layer in model.layers if isinstance(layer, netspec.layers.InputLayer)]
    leading = (rows, steps) if model.recurrent else (rows,)
    inputs = {
        layer.name: normal(*leading, *layer.shape[1:], seed=i) for i, layer in enumerate(layers)
    }
    outputs = model.predict(inputs)
    outputs = outputs if isinstance(outputs, dict) else {0: outputs}
    if not model.recurrent:
        return [(inputs, outputs)]
    return [
        tuple({key: x[:, t] for key, x in named.items()} for named in (inputs, outputs))
        for t in range(steps)
    ]


def joined(arrays):
    return np.concatenate([np.ravel(x) for x in arrays]).astype(np.float32)


def run_c(folder, models, inputs, command=SANITIZED):
    """One program with all the models, by name. For each, the status and then the outputs of each step."""
    lines, body = ["#include <stdio.h>"], []
    for name, model in models.items():
        netspec.export_c(model, folder / f"{name}.h", name)
        verb, given, made = (
            ("act", "OBSERVATION", "ACTION")
            if isinstance(model, Policy)
            else ("predict", "INPUT", "OUTPUT")
        )
        lines.append(f'#include "{name}.h"')
        body.append(f"""{{
            static {name}_context context;
            float x[{name.upper()}_{given}_SIZE], y[{name.upper()}_{made}_SIZE] = {{0}};
            {name}_reset(&context);
            for (int step = 0; step < {len(inputs[name])}; step++) {{
                if (fread(x, sizeof x, 1, stdin) != 1) return 2;
                printf("%d", {name}_{verb}(&context, x, y));
                for (int i = 0; i < {name.upper()}_{made}_SIZE; i++) printf(" %.9g", y[i]);
                puts("");
            }}
        }}""")
    (folder / "main.c").write_text(
        "\n".join([*lines, "int main(void) {", *body, "return 0;", "}\n"])
    )
    subprocess.run([*command, "main.c", "-o", "main", "-lm"], cwd=folder, check=True)
    data = joined([x for name in models for x in inputs[name]]).tobytes()
    done = subprocess.run(
        [folder / "main"],
        input=data,
        stdout=subprocess.PIPE,
        check=True,
        env={"ASAN_OPTIONS": "detect_leaks=0"},
    )
    printed = iter(done.stdout.splitlines())
    return {name: np.array([next(printed).split() for _ in inputs[name]], float) for name in models}
