"""The header under other people's compilers, and on emulated chips. Each skips without its tools."""

import re
import shutil
import subprocess

import numpy as np
import pytest

import netspec
from benchmarks import cortex_m4, microcontrollers
from netspec.policies import GaussianGRUPolicy
from tests.helpers import BOX, normal, randomize
from tests.ship.shipping import STRICT
from tests.table import make

on_cortex_m4 = pytest.mark.skipif(not cortex_m4.IS_INSTALLED, reason="needs Arm's gcc, and QEMU")


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"needs {programs}")


@on_cortex_m4
@pytest.mark.parametrize("weights", ["float32", "float16", "int8"])
def test_an_episode_on_a_cortex_m4_is_that_of_act(weights, tmp_path):
    policy = randomize(GaussianGRUPolicy(BOX, hidden_dim=19))
    error = netspec.export_c(policy, tmp_path / "policy.h", weights=weights)
    xs = np.tanh(normal(4, 3))
    source = f"""#include "policy.h"
        {cortex_m4.array("xs", xs)}
        static void run(void) {{
          static policy_context context;
          float action[2] = {{0}};
          for (int t = 0; t < 4; t++) {{
            report(policy_selftest(&context) + policy_act(&context, xs + 3 * t, action));
            report(action[0]), report(action[1]);
          }}
        }}"""
    found = cortex_m4.run(source, tmp_path).reported.reshape(4, 3)
    expected = [[0, *policy.act(x, deterministic=True)] for x in xs]
    np.testing.assert_allclose(found, expected, atol=1e-5 + error)


@on_cortex_m4
def test_a_weight_takes_few_instructions():
    for row in (
        microcontrollers.mlp((146, 64, 64, 4), "tanh"),
        microcontrollers.convolution(9, 8, 6),
    ):
        assert 1 < row.ours <= 3.2


@on_cortex_m4
def test_what_is_not_called_takes_no_flash(tmp_path):
    source = """#include "policy.h"
        policy_context context;
        float x[3], y[2];
        static void run(void) { report(policy_act(&context, x, y)); }"""
    sizes = []
    for extra in (1, 500):
        policy = make("squashed", heads={"value": extra})
        netspec.export_c(policy, tmp_path / "policy.h", metadata={"text": "x" * 10 * extra})
        sizes.append(cortex_m4.run(source, tmp_path).flash)
    assert abs(sizes[1] - sizes[0]) < 50  # a larger context has longer offsets


_ON_AVR = """\
#include <avr/io.h>
#include <avr/sleep.h>
#include "policy.h"
static policy_context context;
int main(void) {
  float x[3] = {0}, y[2];
  UCSR0B = 1 << TXEN0;
  const int faults = policy_selftest(&context) + policy_act(&context, x, y);
  for (char i = 0; i < 2; i++) {
    while (!(UCSR0A & 1 << UDRE0)) {}
    UDR0 = i ? '\\n' : faults ? 'N' : pgm_read_byte(policy_metadata() + 2);
  }
  sleep_mode();
}
"""


@needs("avr-gcc", "avr-g++", "simavr")
@pytest.mark.parametrize(
    ("chip", "compiler", "weights", "hidden"),
    [
        ("atmega328p", "avr-gcc -std=c99", "int8", 20),
        ("atmega328p", "avr-g++ -std=c++11 -x c++", "float16", 20),
        ("atmega2560", "avr-gcc -std=c99", "float32", 80),  # beyond the first 64 KiB
        ("atmega2560", "avr-gcc -std=c99 -fno-toplevel-reorder", "float32", 80),  # the text too
    ],
)
def test_on_avr_the_constants_stay_in_flash(chip, compiler, weights, hidden, tmp_path):
    policy = netspec.policies.GaussianMLPPolicy(BOX, hidden_sizes=[hidden] * 4, seed=0)
    netspec.export_c(policy, tmp_path / "policy.h", weights=weights, metadata={"Y": 1})
    (tmp_path / "main.c").write_text(_ON_AVR)
    command = [*compiler.split(), f"-mmcu={chip}", "-Os", *STRICT, "main.c", "-lm"]
    subprocess.run(command, cwd=tmp_path, check=True)
    sizes = subprocess.check_output(["avr-size", "a.out"], cwd=tmp_path, text=True)
    assert sizes.splitlines()[1].split()[1] == "0"  # bytes of `data`
    command = ["simavr", "-m", chip, "-f", "16000000", "a.out"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert re.search(r"Y\.", done.stdout + done.stderr)


@needs("clang")
def test_microsoft_s_dialect_has_no_restrict(tmp_path):
    netspec.export_c(make("squashed"), tmp_path / "policy.h")
    for name in ("math.h", "stdint.h"):
        (tmp_path / name).touch()
    command = ["clang", "--driver-mode=cl", "/E", "/I.", "/Tc", "policy.h"]
    text = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert set(re.findall(r"\w*restrict\b", text)) == {"__restrict"}
