"""`compile()` of networks, critics and regressors, and the product that all kernels share."""

import copy
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import netspec
from netspec import NetspecError
from netspec.engine.evaluate import Evaluation
from netspec.ship.native.runtime import source
from tests.calls import inputs_for, outputs
from tests.helpers import assert_close, normal, randomize
from tests.table import CRITICS, NETWORKS, REGRESSORS, built, dense, make

# These have a product or a shape of their own kind. The others differ only within a row, which
# `test_c.py` checks, and run here when the slow tests do.
QUICK = {
    *("dense_per_entity", "conv2d_dilated", "transposed_conv2d", "block_masked_attention", "tied"),
    *("weight_norm", "two_inputs_two_outputs", "GRUNetwork", "embedding", "ImportedNetwork"),
    *("GaussianMLPRegressor", "CategoricalMLPRegressor", "continuous_q", "discrete_quantiles"),
}


def forbid_numpy(monkeypatch):
    monkeypatch.setattr(Evaluation, "__call__", lambda *_: pytest.fail("it went through NumPy"))


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name in QUICK else [pytest.mark.slow])
        for name in NETWORKS | REGRESSORS | CRITICS
    ],
)
def test_every_model_compiles_and_sees_new_values(name, monkeypatch):
    plain = randomize(make(name), seed=1)
    batches = [inputs_for(plain, rows) for rows in (1, 3, 50)]
    expected = [outputs(plain, inputs) for inputs in batches]
    model = randomize(make(name).compile(), seed=1)
    forbid_numpy(monkeypatch)
    assert_close([outputs(model, inputs) for inputs in batches], expected, 2e-5)


def test_a_compiled_network_takes_any_array_and_raises_as_before():
    plain = built([3], dense(5, nonlinearity="tanh"), dense(2))
    network = plain.clone().compile()
    xs = normal(6, 3)
    for given in (xs, xs[::2], xs.astype(float), xs.tolist(), xs[0], xs.reshape(2, 3, 3), xs[:0]):
        assert_close(network.predict(given), plain.predict(given))
    with pytest.raises(NetspecError, match=r"expected 'x' with rows of shape \(3,\)"):
        network.predict(normal(6, 4))
    with pytest.raises(NetspecError, match="holds infinity"):
        network.predict(np.float32([[0, np.inf, 0]]))


class Doubling(netspec.MLP):
    def get_output(self, *args, **mode):
        return [2 * y for y in super().get_output(*args, **mode)]


def test_a_subclass_keeps_its_own_methods_and_its_copies_work():
    network = Doubling(2, input_shape=3)
    expected = network.predict(normal(4, 3))
    network.compile()
    for twin in (network, copy.deepcopy(network), pickle.loads(pickle.dumps(network))):
        assert_close(twin.predict(normal(4, 3)), expected)


def test_a_step_leaks_no_reference():
    policy = make("categorical_gru").compile()
    observation = policy.observation_space.sample(0)
    watched = [np.dtype(np.float32), np.dtype(np.int64), policy.distribution.dist_info_keys[0]]

    def counts():
        for _ in range(100):
            policy.get_action(observation)
        return [*map(sys.getrefcount, watched), sys.getallocatedblocks() // 100]

    assert np.abs(np.subtract(counts(), counts())).max() <= 1


# Every height and width of a tile, with runs and places as a convolution has them. Each array has
# just the room that the product may use, so that a sanitizer sees one float too many.
AGAINST_PLAIN_LOOPS = """
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static float *numbers(long count) {
  float *x = malloc(count * sizeof(float));
  for (long i = 0; i < count; i++) x[i] = (float)(rand() % 17 - 8);
  return x;
}

int main(void) {
  long wrong = 0;
  for (long columns = 1; columns <= 450; columns += 1 + columns / 9)
    for (long n = 1; n <= 14; n++) {
      const long places = n % 3 ? 1 : 2, runs = n % 4 ? 1 : 3, run = 1 + (n + columns) % 7;
      const long rows = n * places * places, spare = LANES - 1;
      const Product p = {99, {{places, 31}, {places, 2}}, {runs, 17}, {run, 2}, columns, columns};
      float *x = numbers(n * 99), *weights = numbers(runs * run * columns + spare);
      float *bias = numbers(columns + spare), *result = numbers(rows * columns + spare);
      multiply(&p, n, result, x, weights, n % 2 ? bias : NULL);
      for (long r = 0; r < rows; r++)
        for (long j = 0; j < columns; j++) {
          const float *row = x + r / (places * places) * 99 + r / places % places * 31 + r % places * 2;
          float sum = n % 2 ? bias[j] : 0;
          for (long k = 0; k < runs * run; k++)
            sum += row[k / run * 17 + k % run * 2] * weights[k * columns + j];
          wrong += sum != result[r * columns + j];
        }
      free(x), free(weights), free(bias), free(result);
    }
  printf("%d lanes, %ld wrong", LANES, wrong);
}
"""


def has_cpu_flag(flag):
    info = Path("/proc/cpuinfo")
    return info.exists() and flag in info.read_text().split()


@pytest.mark.parametrize(
    ("command", "lanes", "can_run"),
    [
        ("cc -mavx512f -fsanitize=address", 16, has_cpu_flag("avx512f")),
        ("cc -mavx2 -mfma", 8, has_cpu_flag("avx2")),
        ("cc -DNETSPEC_NO_VECTORS -fsanitize=address", 1, True),
        ("clang -mavx2 -mfma", 8, has_cpu_flag("avx2")),
        ("aarch64-linux-gnu-gcc -static", 4, shutil.which("qemu-aarch64")),
    ],
    ids=["avx512", "avx2", "none", "clang", "neon"],
)
def test_the_product_is_right_with_each_kind_of_vector(command, lanes, can_run, tmp_path):
    if not can_run or not shutil.which(command.split()[0]):
        pytest.skip("this machine lacks the compiler or the processor")
    (tmp_path / "main.c").write_text(source("product.c") + AGAINST_PLAIN_LOOPS)
    subprocess.run([*command.split(), "-O1", "main.c", "-o", "main"], cwd=tmp_path, check=True)
    emulator = ["qemu-aarch64"] if "aarch64" in command else []
    done = subprocess.run([*emulator, tmp_path / "main"], capture_output=True, text=True)
    assert done.stdout == f"{lanes} lanes, 0 wrong", done.stderr
