"""The header on a Cortex-M4 at `-Os`, in instructions for each weight, against plain C.

The whole step counts, activations and checks included. A convolution's weight counts once for each
place at which it is used.
"""

import itertools
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import netspec
from benchmarks import cortex_m4
from benchmarks.measure import Row
from netspec.policies import GaussianMLPPolicy
from netspec.spaces import Box

_MOST_PER_WEIGHT = 3.2

# Eight sums at a time, as one would write it by hand. A convolution is `dense` at each place.
_PLAIN = """
#include <math.h>
static inline float relu(float x) { return x > 0 ? x : 0; }
static inline float elu(float x) { return x > 0 ? x : expf(x) - 1; }
static inline float same(float x) { return x; }
static __attribute__((noinline)) void dense(
    const float *x, int runs, int run, int gap, const float *W, int n, float *y, float f(float)) {
  const float *b = W + runs * run * n;
  int j = 0;
  for (; j + 8 <= n; j += 8) {
    float a0 = b[j], a1 = b[j + 1], a2 = b[j + 2], a3 = b[j + 3];
    float a4 = b[j + 4], a5 = b[j + 5], a6 = b[j + 6], a7 = b[j + 7];
    const float *w = W + j;
    for (int r = 0; r < runs; r++) {
      for (const float *p = x + r * gap, *end = p + run; p != end; w += n) {
        const float v = *p++;
        a0 += v * w[0], a1 += v * w[1], a2 += v * w[2], a3 += v * w[3];
        a4 += v * w[4], a5 += v * w[5], a6 += v * w[6], a7 += v * w[7];
      }
    }
    y[j] = a0, y[j + 1] = a1, y[j + 2] = a2, y[j + 3] = a3;
    y[j + 4] = a4, y[j + 5] = a5, y[j + 6] = a6, y[j + 7] = a7;
  }
  for (; j < n; j++) {
    float a = b[j];
    const float *w = W + j;
    for (int r = 0; r < runs; r++) {
      for (int k = 0; k < run; k++, w += n) a += x[r * gap + k] * *w;
    }
    y[j] = a;
  }
  for (j = 0; j < n; j++) y[j] = f(y[j]);
}
"""


def count(
    definitions: str, step: str, x: np.ndarray, outputs: int, folder: Path
) -> cortex_m4.Result:
    """Counts `step`, which reads the array `x` and writes the array `y`."""
    source = f"""{definitions}
        float x[] = {{{", ".join(f"{float(entry).hex()}f" for entry in x.ravel())}}}, y[{outputs}];
        static void run(void) {{
          COUNTED({step});
          for (int i = 0; i < {outputs}; i++) report(y[i]);
        }}"""
    return cortex_m4.run(source, folder)


def compare(work: str, model, plain: str, weights: int, form: str = "float32") -> Row:
    """`plain` is the body of a function that does what the model does, with `params`."""
    is_policy = isinstance(model, GaussianMLPPolicy)
    shape = model.observation_space.shape if is_policy else model.input_layer.output_shape[1:]
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    y = model.act(x, deterministic=True) if is_policy else model.predict(x)
    params = cortex_m4.array("params", model.get_param_values())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        error = netspec.export_c(model, folder / "policy.h", weights=form)
        header = '#include "policy.h"\nstatic policy_context context;\n'
        step = f"policy_{'act' if is_policy else 'predict'}(&context, x, y)"
        if form == "external":
            header += params
            step = f"context.params = params; {step}"
        ours = count(header, step, x, y.size, folder)
        by_hand = f"{_PLAIN}{params}static void plain(const float *x, float *y) {{ {plain} }}"
        theirs = count(by_hand, "plain(x, y)", x, y.size, folder)
    np.testing.assert_allclose(ours.reported, y.ravel(), atol=1e-4 + 2 * error)
    np.testing.assert_allclose(theirs.reported, y.ravel(), atol=1e-4)
    costs = (ours.instructions / weights, theirs.instructions / weights)
    target = _MOST_PER_WEIGHT if form in ("float32", "external") else None
    unit = "instructions a weight"
    return Row(f"Cortex-M4, {work}", "plain C, eight sums", *costs, at_most=target, unit=unit)


def mlp(sizes: Sequence[int], nonlinearity: str, form: str = "float32") -> Row:
    env_spec = netspec.EnvSpec(Box(-np.inf, np.inf, sizes[0]), Box(-9, 9, sizes[-1]))
    policy = GaussianMLPPolicy(
        env_spec, hidden_sizes=sizes[1:-1], hidden_nonlinearity=nonlinearity, seed=0
    )
    first, second = sizes[1:-1]
    lines = [f"float h1[{first}], h2[{second}];"]
    function = "tanhf" if nonlinearity == "tanh" else nonlinearity
    layers = [("x", "h1", function), ("h1", "h2", function), ("h2", "y", "same")]
    offset = 0
    for (x, y, f), (k, n) in zip(layers, itertools.pairwise(sizes), strict=True):
        lines.append(f"dense({x}, 1, {k}, 0, params + {offset}, {n}, {y}, {f});")
        offset += (k + 1) * n
    weights = sum(k * n for k, n in itertools.pairwise(sizes))
    work = f"{'-'.join(map(str, sizes))}, {nonlinearity}, {form}"
    return compare(work, policy, " ".join(lines), weights, form)


def convolution(side: int, channels: int, filters: int) -> Row:
    layers = [
        {"type": "input", "shape": [None, side, side, channels]},
        {"type": "conv2d", "num_filters": filters, "filter_size": 3, "nonlinearity": "relu"},
    ]
    network = netspec.build({"type": "Network", "layers": layers}, seed=0)
    places = side - 2
    plain = f"""
        for (int i = 0; i < {places}; i++) for (int j = 0; j < {places}; j++)
          dense(x + (i * {side} + j) * {channels}, 3, {3 * channels}, {side * channels}, params,
                {filters}, y + (i * {places} + j) * {filters}, relu);"""
    work = f"{filters} filters of 3x3 on {side}x{side}x{channels}, relu"
    return compare(work, network, plain, places**2 * 9 * channels * filters)


def rows() -> Iterator[Row]:
    if not cortex_m4.IS_INSTALLED:
        return
    for nonlinearity in ("tanh", "relu", "elu"):
        yield mlp((146, 64, 64, 4), nonlinearity)
    yield mlp((146, 61, 50, 7), "tanh")
    for form in ("external", "float16", "int8"):
        yield mlp((146, 64, 64, 4), "tanh", form)
    yield convolution(16, 3, 8)
    yield convolution(12, 8, 14)
