"""What a header has for firmware: forms of weights, the self-test, sampling, heads and texts."""

import ctypes
import hashlib
import json
import re
import subprocess
import zlib

import numpy as np
import pytest

import netspec
from netspec import EnvSpec, NetspecError, ops
from netspec.policies import CategoricalMLPPolicy, GaussianMLPPolicy
from netspec.spaces import Box, Dict, Discrete, MultiBinary
from tests.helpers import BOX, assert_close, normal, randomize
from tests.importers.onnx_files import written
from tests.ship.shipping import STRICT, episode, joined, status_and_output
from tests.table import MODELS, built, dense, make


class Header:
    """A model's header as a library, with one context. `edit` changes its text first."""

    def __init__(self, model, folder, flags=(), edit=str, **options):
        folder = folder / str(len(list(folder.iterdir())))
        folder.mkdir()
        self.error = netspec.export_c(model, folder / "f.h", "f", **options)
        self.text = (folder / "f.h").read_text()
        self.sizes = {key: int(n) for key, n in re.findall(r"#define F_(\w+) (\d+)", self.text)}
        source = edit(self.text).replace("static inline", "")
        (folder / "f.c").write_text(source + "const long context_size = sizeof(f_context);\n")
        command = [
            "cc",
            "-std=c99",
            *STRICT,
            *flags,
            "-shared",
            "-fPIC",
            "f.c",
            "-o",
            "f.so",
            "-lm",
        ]
        subprocess.run(command, cwd=folder, check=True)
        self.library = ctypes.CDLL(str(folder / "f.so"))
        size = ctypes.c_long.in_dll(self.library, "context_size").value
        self.context = ctypes.create_string_buffer(size)
        if options.get("weights") == "external":
            self.point_at(model.get_param_values())

    def point_at(self, params):
        self.params = params
        ctypes.c_void_p.from_buffer(self.context).value = params.ctypes.data

    def status(self, function, *arrays):
        pointers = [ctypes.c_void_p(x.ctypes.data) for x in arrays]
        return getattr(self.library, f"f_{function}")(self.context, *pointers)

    def output(self, function, size, *inputs):
        output = np.zeros(self.sizes[size], np.float32)
        assert self.status(function, *map(np.float32, inputs), output) == 0
        return output

    def step(self, x):
        if "ACTION_SIZE" in self.sizes:
            return self.output("act", "ACTION_SIZE", x)
        return self.output("predict", "OUTPUT_SIZE", x)

    def string(self, name):
        function = getattr(self.library, f"f_{name}")
        function.restype = ctypes.c_char_p
        return function().decode()


def errors_in_an_episode(header, model):
    """How far the header is from the model's own methods, at each step."""
    header.status("reset")
    return [
        np.abs(header.step(joined(x.inputs.values())) - status_and_output(model, x)[1:]).max()
        for x in episode(model, 1)
    ]


QUICK = ["gaussian_lstm", "transposed_conv2d", "attention", "embedding"]
EVERY = [x if x in QUICK else pytest.param(x, marks=pytest.mark.slow) for x in MODELS]


# Forms of weights


@pytest.mark.parametrize("name", EVERY)
def test_external_weights_are_replaced_with_no_rebuild(name, tmp_path):
    model = make(name)
    header = Header(model, tmp_path, ["-DNETSPEC_SCALAR"], weights="external")
    assert header.error == 0
    assert header.status("selftest") == 0
    header.point_at(randomize(model, seed=1).get_param_values())
    assert max(errors_in_an_episode(header, model)) < 1e-4
    assert header.status("selftest") == 2
    assert header.status("params_crc32") % 2**32 == zlib.crc32(header.params.tobytes())


def test_external_weights_change_within_an_episode_and_must_be_there(tmp_path):
    policy = make("gaussian_gru")
    header = Header(policy, tmp_path, weights="external")
    for seed in range(3):
        header.point_at(randomize(policy, seed).get_param_values())
        assert_close(header.step(normal(3)), policy.act(normal(3), deterministic=True))
    ctypes.memset(header.context, 0, len(header.context))
    assert header.status("act", normal(3), normal(2)) == 1
    assert header.status("selftest") == 2
    assert header.status("params_crc32") == zlib.crc32(b"")


@pytest.mark.parametrize(("weights", "most"), [("float16", 0.02), ("int8", 0.3)])
@pytest.mark.parametrize("name", EVERY)
def test_rounded_weights_stay_near_and_pass_the_self_test(name, weights, most, tmp_path):
    model = make(name)
    flags = ["-DNETSPEC_SCALAR"] if weights == "int8" else []
    header = Header(model, tmp_path, flags, weights=weights)
    assert header.status("selftest") == 0
    assert np.median(errors_in_an_episode(header, model)) < min(most, 2 * header.error + 1e-5)


def test_float16_is_exact_for_its_own_numbers_and_refuses_any_larger(tmp_path):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    halves = np.float32(halves[np.isfinite(halves)])
    halves = halves[::-15]  # every exponent, of both signs
    network = built([1], dense(len(halves), b=None))
    network.set_param_values(halves)
    header = Header(network, tmp_path, weights="float16")
    assert header.error == 0
    np.testing.assert_array_equal(header.step([1]), halves)

    network.set_param_values(1.01 * halves)
    with pytest.raises(NetspecError, match="float16 holds no number beyond"):
        netspec.export_c(network, tmp_path / "x.h", weights="float16")
    assert not (tmp_path / "x.h").exists()


def test_int8_has_a_scale_for_each_unit_and_leaves_other_constants_exact(tmp_path):
    W = normal(5, 4) * np.float32([1e-6, 1, 1e6, 0])
    b = normal(4) * 1e-9
    mixing = np.eye(4, dtype=np.float32)
    mixing[1, 3] = 1e-3
    mixing[3, 3] = 7
    mix = {"type": "op", "op": lambda x: ops.matmul(x, mixing), "output_shape": [None, 4]}
    network = built([5], dense(4), mix)
    network.set_param_values(joined([W, b]))
    scales = np.abs(W).max(0) / 127 + 1e-30
    rounded = np.rint(W / scales) * scales
    found = Header(network, tmp_path, weights="int8").step(normal(5))
    np.testing.assert_allclose(found, (normal(5) @ rounded + b) @ mixing, rtol=1e-4)


@pytest.mark.parametrize("case", ["normalized", "masked", "bounded"])
def test_the_error_is_that_of_the_inputs_that_the_model_meets(case, tmp_path):
    """On standard normal inputs it would be far too large, or far too small."""
    rng = np.random.default_rng(0)
    if case == "bounded":
        xs = rng.uniform(0, 500, (300, 6))
        space = Box(0, 500, 6)
    else:
        xs = rng.normal(40, 0.01, (300, 6))
        space = Box(-np.inf, np.inf, 6)
    options = {"normalize_observations": True, "heads": {"value": 1}, "seed": 0}
    options |= {"feature_network": [dense(16, nonlinearity="relu")], "hidden_sizes": []}
    observations = list(xs)
    if case == "masked":
        env_spec = EnvSpec(Dict({"legal": MultiBinary(2), "x": space}), Discrete(2))
        policy = CategoricalMLPPolicy(env_spec, action_mask="legal", **options)
        observations = [{"legal": [1, 1], "x": x} for x in xs]
    else:
        policy = GaussianMLPPolicy(EnvSpec(space, Box(-1, 1, 1)), **options)
    if case != "bounded":
        policy.update_normalizer(observations)
    flat = policy.observation_space.flatten_n(observations)
    header = Header(policy, tmp_path, weights="int8")
    found = [header.output("heads", "HEADS_SIZE", x) for x in flat]
    error = np.abs(found - policy.head("value", flat)).max()
    assert error / 2 < header.error < error * 4


@pytest.mark.parametrize("weights", ["float16", "int8"])
def test_a_table_of_integers_is_not_rounded(weights, tmp_path):
    graph = """(float[N, 3] x) => (int64[N] id) {
        q = MatMul(x, W)
        best = ArgMax<axis=1, keepdims=0>(q)
        id = Gather(ids, best)
    }"""
    ids = [5, 2049, 7001]
    eye = np.eye(3, dtype=np.float32)
    network = netspec.load_onnx(written(tmp_path / "x.onnx", graph, W=eye / 3, ids=ids))
    header = Header(network, tmp_path, weights=weights)
    assert [header.step(x)[0] for x in eye] == ids


def test_a_model_of_positive_inputs_has_an_error_and_a_self_test(tmp_path):
    """Every standard normal input gives it NaN."""
    log = {"type": "op", "op": ops.log, "output_shape": [None, 40]}
    network = built([40], log, dense(3))
    header = Header(network, tmp_path, weights="int8")
    xs = np.random.default_rng(0).random((300, 40))
    error = np.abs([header.step(x) for x in xs] - network.predict(xs)).max()
    assert error / 2 < header.error < error * 4
    assert header.status("selftest") == 0
    wrong = Header(network, tmp_path, edit=lambda text: text.replace("0.693147181f", "0.7f"))
    assert wrong.status("selftest") == 1


def test_no_error_is_claimed_for_a_model_that_gives_only_nan(tmp_path):
    log = {"type": "op", "op": lambda x: ops.log(x - 100), "output_shape": [None, 2]}
    with pytest.raises(NetspecError, match="error of rounded weights cannot be found"):
        netspec.export_c(built([2], log, dense(3)), tmp_path / "x.h", weights="int8")


# The self-test


@pytest.mark.parametrize("weights", ["float32", "float16", "int8"])
def test_the_self_test_finds_a_wrong_weight_that_no_input_reaches(weights, tmp_path):
    network = built([2], dense(2, nonlinearity="relu"), dense(2))
    network.set_param_values([1, 2, 3, 4, -1e3, 1, 5, 6, 7, 8, 0.1, 0.2])

    def corrupt(text):
        changed, count = re.subn(r"(table_0\[4\].*\n *)[^,]+", r"\g<1>0", text)
        assert count == 1
        return changed

    header = Header(network, tmp_path, ["-O2"], corrupt, weights=weights)
    assert_close(header.step([0, 0]), network.predict([0, 0]), 0.05)
    assert header.status("selftest") == 2


def test_the_self_test_finds_wrong_arithmetic(tmp_path):
    def corrupt(text):
        return text.replace("m + 2.0f", "m + 2.1f")  # in tanh

    assert Header(make("gaussian_gru"), tmp_path, edit=corrupt).status("selftest") == 1


def test_the_self_test_takes_infinite_outputs(tmp_path):
    mask = np.float32([0, 0, -np.inf])
    masked = {"type": "op", "op": lambda x: x + mask, "output_shape": [None, 3]}
    network = built([2], dense(3, nonlinearity="tanh"), masked)
    assert Header(network, tmp_path).status("selftest") == 0
    wrong = Header(network, tmp_path, edit=lambda text: text.replace("m + 2.0f", "m + 2.1f"))
    assert wrong.status("selftest") == 1


# Sampling and heads


@pytest.mark.parametrize(
    "name", ["gaussian_gru", "categorical_gru", "multi_binary", "mixed", "deterministic"]
)
def test_a_sample_is_numpy_s_for_the_noise_that_the_comment_asks_for(name, tmp_path):
    policy = make(name)
    header = Header(policy, tmp_path)
    policy.reseed(5)
    rng = np.random.default_rng(np.random.SeedSequence(5, spawn_key=(0,)))  # the policy's own
    draws = {
        "standard normal": lambda n: rng.standard_normal(n, np.float32),
        "standard Gumbel": lambda n: rng.gumbel(size=n),
        "uniform": lambda n: rng.random(n, np.float32),
    }
    layout = re.findall(rf"from \d+: (\d+) of ({'|'.join(draws)})", header.text)
    inputs = np.random.default_rng(0)
    for _ in range(20):
        observation = policy.observation_space.sample(inputs)
        x = joined(observation.values() if isinstance(observation, dict) else [observation])
        noise = joined([[], *(draws[kind](int(n)) for n, kind in layout)])
        assert len(noise) == header.sizes["NOISE_SIZE"]
        if len(noise):
            assert header.status("sample", x, noise * np.nan, normal(20)) == 1
        action = policy.act(observation)
        parts = action.values() if isinstance(action, dict) else [action]
        assert_close(header.output("sample", "ACTION_SIZE", x, noise), joined(parts))


def test_heads_read_the_episode_and_take_no_step(tmp_path):
    policy = make("gaussian_gru", heads={"a": 2, "A": 1, "b c": 3}, state_include_action=False)
    header = Header(policy, tmp_path)
    xs = normal(4, 3)
    expected = np.hstack([policy.head(name, xs[None])[0] for name in ("a", "A", "b c")])
    for x, heads in zip(xs, expected, strict=True):
        assert_close(header.output("heads", "HEADS_SIZE", x), heads)
        assert_close(header.step(x), policy.act(x, deterministic=True))
    assert [n for key, n in header.sizes.items() if key.endswith("OFFSET")] == [0, 2, 3]


# Texts


@pytest.mark.parametrize("repeats", [1, 3000])
def test_metadata_stays_text(repeats, tmp_path):
    metadata = {'a"\\': "*/ /* ??/ ??= $_exp( {0} %s é😀\0\x7f\n#error \\" * repeats, "n": [1.5]}
    policy = GaussianMLPPolicy(BOX, hidden_sizes=[2])
    header = Header(policy, tmp_path, metadata=metadata)
    assert json.loads(header.string("metadata")) == metadata
    spec = json.dumps(policy.to_spec(), separators=(",", ":"))
    assert header.string("spec_hash") == hashlib.sha256(spec.encode()).hexdigest()
