"""Random nests of containers and models, randomly changed, come back as they are."""

import collections
import functools
import threading
import types

import numpy as np
import pytest

import netspec
from netspec import MLP, NetspecError, Serializable
from tests.copies.holders import Pair, Record, Slotted
from tests.copies.routes import WITHOUT_CODE, every_route, net
from tests.helpers import randomize

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def as_array(a, b):
    array = np.empty(2, object)
    array[0] = a
    array[1] = b
    return array


CONTAINERS = [
    lambda a, b: [a, b],
    lambda a, b: (a, b),
    lambda a, b: {"z": a, 1: b},
    lambda a, b: collections.OrderedDict(z=a, a=b),
    lambda a, b: collections.deque([a, b], maxlen=9),
    lambda a, b: types.SimpleNamespace(a=a, b=b),
    Record,
    Slotted,
    Pair,
    as_array,
]


def grow(rng, depth, known):
    """A random nest. It may hold again what is in `known`, to which it adds its models and containers."""
    draw = rng.random()
    if draw < 0.15:
        return int(rng.integers(100))
    if draw < 0.3 and known:
        return known[rng.integers(len(known))]
    if draw < 0.4 and depth:
        made = Nest(int(rng.integers(10**6)), depth - 1)
    elif draw < 0.55 or not depth:
        made = net(int(rng.integers(1, 3)))
    else:
        made = CONTAINERS[rng.integers(len(CONTAINERS))](
            grow(rng, depth - 1, known), grow(rng, depth - 1, known)
        )
    known.append(made)
    return made


@netspec.register
class Nest(Serializable):
    def __init__(self, plan, depth=3, given=None, label=""):
        rng = np.random.default_rng(plan)
        known = [self, *filter(None, [given])]
        self.lock = threading.Lock()
        self.a = [net(), grow(rng, depth, known)]
        self.b = {"k": grow(rng, depth, known), "model": net()}
        self.given = given


def places(value):
    """What a value holds, by key, written with no help from netspec."""
    if isinstance(value, Nest):
        return {
            key: x for key, x in sorted(vars(value).items()) if key in ("a", "b", "given", "later")
        }
    if isinstance(value, Record | Slotted | types.SimpleNamespace):
        return {key: getattr(value, key) for key in ("a", "b", "later") if hasattr(value, key)}
    if isinstance(value, dict):
        return dict(value)
    if isinstance(value, list | tuple | collections.deque | np.ndarray):
        return dict(enumerate(value))
    return {}


def reach(root):
    found = {id(root): root}
    for value in (pending := [root]):
        pending += [
            found.setdefault(id(x), x) for x in places(value).values() if id(x) not in found
        ]
    return pending


def is_model(value):
    return isinstance(value, Serializable)


def picture(root):
    """The nest as nested lists: its types, sharing, values and numbers."""
    numbers = {}

    def draw(value):
        if not isinstance(value, tuple | int):
            if id(value) in numbers:
                return numbers[id(value)]
            numbers[id(value)] = f"object {len(numbers)}"
        own = value if isinstance(value, int) else None
        if isinstance(value, MLP):
            own = value.get_param_values().tolist()
        return [
            type(value).__name__,
            own,
            [(key, draw(x)) for key, x in places(value).items() if x is not None],
        ]

    return draw(root)


def holds_a_new_slotted(agent, made):
    return any(isinstance(x, Slotted) and id(x) not in made for x in reach(agent))


def disturb(rng, root):
    """One random change to something that leads to a model."""
    holders = [
        x
        for x in reach(root)
        if places(x) and not isinstance(x, tuple) and any(map(is_model, reach(x)))
    ]
    holder = holders[rng.integers(len(holders))]
    keys = list(places(holder))
    draw = rng.random()
    key = keys[rng.integers(len(keys))]
    new = grow(rng, 2, [x for x in reach(root) if any(map(is_model, reach(x)))])
    if isinstance(holder, list | collections.deque) and draw < 0.6:
        (holder.reverse, holder.pop, functools.partial(holder.append, new))[int(draw * 5)]()
    elif isinstance(holder, dict) and draw < 0.6:
        holder.pop(key) if draw < 0.3 else holder.update({f"new {draw}": new})
    elif isinstance(holder, list | collections.deque | dict | np.ndarray):
        holder[key] = new
    elif draw < 0.2:
        delattr(holder, key)
    else:
        setattr(holder, "later" if draw < 0.5 and not isinstance(holder, Slotted) else key, new)


@pytest.mark.parametrize("changes", [0, 1, 4])
@every_route
def test_random_nests_randomly_changed(route, changes, tmp_path):
    for seed in range(12):
        rng = np.random.default_rng([seed, changes])
        agent = Nest(seed, given=[None, net(), Nest(seed + 1, 1)][seed % 3])
        made = {id(x): x for x in reach(agent)}
        for _ in range(changes):
            disturb(rng, agent)
        for i, model in enumerate(x for x in reach(agent) if isinstance(x, MLP)):
            randomize(model, seed=i)
        before = picture(agent)
        try:
            twin = route(agent, tmp_path)
        except NetspecError as error:  # a file cannot make an object of an ordinary class
            assert route in WITHOUT_CODE.values() and holds_a_new_slotted(agent, made), seed
            assert "it is a Slotted, which only a constructor can make" in str(error)
            continue
        assert picture(twin) == before, seed
        assert picture(route(twin, tmp_path)) == before, seed
        for model in (x for x in reach(twin) if isinstance(x, MLP)):
            randomize(model, seed=99)
        assert picture(agent) == before, seed
