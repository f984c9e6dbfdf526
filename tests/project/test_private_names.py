"""A user's subclass has private attributes of its own, and a later release must not take their names.

`private_names.txt` has each released class with its private names of one word, such as `_seed`.
Those are the ones that a user may well choose too, so a class gains no more of them.
"""

import dis
import inspect
from pathlib import Path

import netspec

LINES = Path(__file__).with_name("private_names.txt").read_text().splitlines()
RELEASED = {name: set(private) for name, *private in map(str.split, LINES)}


def public_class(name):
    packages = [netspec, *(getattr(netspec, package) for package in netspec.__all__)]
    return next(getattr(x, name) for x in packages if name in getattr(x, "__all__", ()))


def names_of(cls):
    """What the class's body defines, and the attributes that its methods assign."""
    yield from vars(cls)
    for member in vars(cls).values():
        wrapped = [getattr(member, name, None) for name in ("init", "func", "fget")]
        for function in filter(inspect.isfunction, [member, *wrapped]):
            steps = dis.get_instructions(inspect.unwrap(function))
            yield from (step.argval for step in steps if step.opname == "STORE_ATTR")


def test_no_released_class_gains_a_private_name_of_one_word():
    gained = set()
    for name, released in RELEASED.items():
        for base in public_class(name).__mro__[:-1]:
            one_word = {x for x in names_of(base) if x.startswith("_") and x.count("_") == 1}
            gained |= {f"{base.__name__}.{x}" for x in one_word - released}
    assert not gained, f"give each of these a name of several words: {sorted(gained)}"
