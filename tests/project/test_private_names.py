"""A user's subclass has private attributes of its own, and a later release must not take their names.

`private_names.txt` has each released class with its private names of one word, such as `_seed`.
Those are the ones that a user may well choose too, so a class gains no more of them.
"""

import dis
import inspect
from pathlib import Path

from tests.helpers import public_names

FILE = Path(__file__).with_name("private_names.txt")
LINES = FILE.read_text().splitlines()
RELEASED = {name: set(private) for name, *private in map(str.split, LINES)}


def names_of(cls):
    """What the class's body defines, and the attributes that its methods assign."""
    yield from vars(cls)
    for member in vars(cls).values():
        wrapped = [getattr(member, name, None) for name in ("init", "func", "fget")]
        for function in filter(inspect.isfunction, [member, *wrapped]):
            steps = dis.get_instructions(inspect.unwrap(function))
            yield from (step.argval for step in steps if step.opname == "STORE_ATTR")


def private_words(cls):
    return {name for name in names_of(cls) if name.startswith("_") and name.count("_") == 1}


def test_no_released_class_gains_a_private_name_of_one_word():
    gained = set()
    for name, released in RELEASED.items():
        for base in public_names()[name].__mro__[:-1]:
            gained |= {f"{base.__name__}.{x}" for x in private_words(base) - released}
    assert not gained, f"give each of these a name of several words: {sorted(gained)}"


def add_new_classes():
    lines = list(LINES)
    for name, cls in public_names().items():
        if inspect.isclass(cls) and cls.__module__.startswith("netspec") and name not in RELEASED:
            words = set().union(*map(private_words, cls.__mro__[:-1]))
            lines.append(" ".join([name, *sorted(words)]))
    FILE.write_text("\n".join(sorted(lines)) + "\n")
