"""What the rows are made of: spaces, a trunk, and shorthands for specs."""

VECTOR = {"type": "box", "low": -1, "high": 1, "shape": [3]}
BOX = {
    "observation_space": VECTOR,
    "action_space": {"type": "box", "low": -2, "high": 3, "shape": [2]},
}
CHOICE = {"observation_space": VECTOR, "action_space": {"type": "discrete", "n": 4}}
MIXED = {
    "observation_space": {
        "type": "dict",
        "spaces": {
            "z": {"type": "box", "low": 0, "high": 1, "shape": [2, 2]},
            "a": {"type": "discrete", "n": 3},
        },
    },
    "action_space": {"type": "discrete", "n": 3, "start": -1},
}
IMAGE = {"type": "box", "low": 0, "high": 3, "shape": [3, 4, 2], "dtype": "uint8"}
TRUNK = [
    {"type": "dense", "name": "a", "num_units": 4, "nonlinearity": "elu"},
    {"type": "dense", "name": "b", "num_units": 4, "W": {"type": "orthogonal", "gain": 1.4}},
    {"type": "sum", "incoming": ["a", "b"]},
]


def graph(shape, *layers):
    """The spec of a network: an input `x` with rows of `shape`, and then `layers`."""
    return {
        "type": "Network",
        "layers": [{"type": "input", "name": "x", "shape": [None, *shape]}, *layers],
    }


def dense(size, **options):
    return {"type": "dense", "num_units": size, **options}


def policy(name, env_spec, **options):
    return {"type": name, "env_spec": env_spec, **options}


def with_mask(actions, always):
    """The choices in `always` are legal in every sample."""
    parts = {
        "x": VECTOR,
        "legal": {"type": "box", "low": always, "high": 1, "dtype": "int8"},
        "n": {"type": "discrete", "n": 2},
    }
    return {"observation_space": {"type": "dict", "spaces": parts}, "action_space": actions}
