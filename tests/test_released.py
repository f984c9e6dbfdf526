"""What a release offered stays on offer. `python -m tests.test_released` appends what is new to the list.

Each line of `data/released.txt` is a fact, such as a name or a base class, and may end in a signature.
"""

import argparse
import ast
import contextlib
import importlib
import inspect
from inspect import Parameter
from pathlib import Path
from unittest import mock

import pytest

import netspec
import netspec.cli
from netspec.core import registry

RELEASED = Path(__file__).parent / "data/released.txt"

# What CONTRIBUTING.md teaches, beyond each package's `__all__`.
TAUGHT = {
    "netspec.core.kinds": "Count Flag Forwarded Fraction Function Integer Kind Name NonNegative Number Numbers Positive Rate Seed Size Sizes SomeSizes Tags",
    "netspec.core.registry": "register",
    "netspec.layers.base": "Incoming Layer Params",
    "netspec.layers.initializers": "Init ONES ORTHOGONAL XAVIER ZEROS",
    "netspec.spaces.env_spec": "EnvSpecLike",
}
HOOKS = {"netspec.policies.Policy": ["_complete", "_features", "_linear", "_require_actions"]}
OPERATORS = ["__call__", "__contains__", "__getitem__", "__iter__", "__len__"]


class Text(str):
    """Stands in a signature as it is."""

    __repr__ = str.__str__


def written(parameters):
    """A signature without annotations, and with no module's name in its defaults."""

    def bare(p):
        default = p.default if p.default is p.empty else Text(getattr(p.default, "__name__", repr(p.default)))
        return p.replace(annotation=p.empty, default=default)

    return str(inspect.Signature([bare(p) for p in parameters if p.name != "self"]))


def signature(value):
    """Empty for what is not called: a module, a property, a constant or an annotation."""
    if (
        not callable(value)
        or getattr(value, "__module__", "") in ("typing", "collections.abc")
        or hasattr(value, "__metadata__")
    ):
        return ""
    if inspect.isclass(value) and inspect.isfunction(value.__init__):
        value = value.__init__  # where both are inherited, Python 3.10 would describe `__new__`
    elif inspect.isclass(value) and not inspect.isfunction(value.__new__):
        return "()"
    return written(inspect.signature(value).parameters.values())


def is_ours(cls):
    return inspect.isclass(cls) and cls.__module__.startswith("netspec")


def public_names(module):
    for name in module.__all__:
        value = getattr(module, name)
        yield f"{module.__name__}.{name}", value
        if inspect.ismodule(value):
            yield from public_names(value)


def class_facts(path, cls, public):
    bases = cls.__mro__[1:-1]
    yield from (f"{path} derives from {name}" for name, value in public.items() if any(value is x for x in bases))
    yield from (f"{path} derives from {base.__name__}" for base in bases if base.__module__ == "builtins")
    members = {name for base in cls.__mro__ if is_ours(base) for name in vars(base)}
    for name in sorted(members):
        if not name.startswith("_") or name in OPERATORS or name in HOOKS.get(path, ()):
            yield f"{path}.{name}{signature(getattr(cls, name))}"
            if isinstance(inspect.getattr_static(cls, name), classmethod | staticmethod):
                yield f"{path}.{name} needs no instance"


def command_facts(command, parser):
    """A command reads as a function: its flags are keyword-only, and the names of its other arguments are free."""
    parameters = []
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, own in action.choices.items():
                yield from command_facts(f"{command} {name}", own)
        elif action.option_strings:
            count = 1 if action.nargs is None else action.nargs
            yield from (f"{command} {flag} takes {count}" for flag in action.option_strings)
            name = max(action.option_strings, key=len).lstrip("-").replace("-", "_")
            if action.default is not argparse.SUPPRESS:
                default = Parameter.empty if action.required else action.default
                parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default))
        else:
            default = Parameter.empty if action.required else action.default
            parameters.append(Parameter(action.dest, Parameter.POSITIONAL_ONLY, default=default))
            parameters += [Parameter("more", Parameter.VAR_POSITIONAL)] * (action.nargs in ("+", "*"))
    yield command + written(sorted(parameters, key=lambda p: p.kind))


def the_parser():
    patch = mock.patch.object(argparse.ArgumentParser, "parse_known_args", autospec=True, side_effect=SystemExit)
    with patch as parse, contextlib.suppress(SystemExit):
        netspec.cli.main([])
    return parse.call_args.args[0]


def facts():
    """The lines that are true today."""
    public = dict(public_names(netspec))
    for module, names in TAUGHT.items():
        public |= {f"{module}.{name}": getattr(importlib.import_module(module), name) for name in names.split()}
    for path, value in public.items():
        yield path + signature(value)
        if is_ours(value):
            yield from class_facts(path, value, public)
    for name, entry in sorted((registry.classes() | registry.functions()).items()):
        if registry.is_builtin(entry):
            yield f"spec {name}{signature(entry)}"
            yield from (f"spec {name} is {path}" for path, value in public.items() if value is entry)
    yield from command_facts("$ netspec", the_parser())


def split(line):
    fact, bracket, rest = line.partition("(")
    return fact, bracket + rest


def parse(text):
    """Each parameter as (position, name, default), with None for what it lacks; where `*args` starts; any `**`."""
    found = ast.parse(f"def f{text}: pass").body[0].args
    positional = [*found.posonlyargs, *found.args]
    defaults = [*[None] * (len(positional) - len(found.defaults)), *found.defaults, *found.kw_defaults]
    places = [*range(len(positional)), *[None] * len(found.kwonlyargs)]
    names = [*[None] * len(found.posonlyargs), *(p.arg for p in [*found.args, *found.kwonlyargs])]
    parameters = [(i, name, x and ast.unparse(x)) for i, name, x in zip(places, names, defaults, strict=True)]
    return parameters, len(positional) if found.vararg else None, bool(found.kwarg)


def takes_every_call(old, new):
    """Whether each call that fits the signature `old` fits `new`, and means the same."""
    if old == new or not (old and new):
        return old == new
    (before, args_before, kwargs_before), (now, args_now, kwargs_now) = parse(old), parse(new)
    for place, name, default in before:
        same = [p for p in now if place in (None, p[0]) and name in (None, p[1]) and default in (None, p[2])]
        if not same:
            return False
        now.remove(same[0])
    return all(default for _, _, default in now) and args_before in (None, args_now) and kwargs_now >= kwargs_before


def broken(released, present):
    """The released lines that no longer hold."""
    present = dict(map(split, present))
    pairs = map(split, released)
    return [fact + old for fact, old in pairs if fact not in present or not takes_every_call(old, present[fact])]


def append(file, present):
    released = file.read_text().splitlines()
    if lost := broken(released, present):
        raise SystemExit("\n".join(["these no longer hold, so nothing was added:", *lost]))
    known = set(released)
    with file.open("a") as out:
        out.writelines(line + "\n" for line in present if line not in known)


def test_all_that_was_released_still_holds():
    released = RELEASED.read_text().splitlines()
    assert len(released) >= 2514
    assert broken(released, facts()) == []


@pytest.mark.parametrize(
    ("old", "new", "holds"),
    [
        ("f(a, b=1)", "f(a, b=1, c=2, *args, d=3, **kwargs)", True),
        ("f(a, b)", "f(a, b=1)", True),
        ("f(a, /)", "f(b)", True),
        ("f(*, a=1, b=2)", "f(b=2, *, c=3, a=1)", True),
        ("f(a)", "g(a)", False),
        ("f(a)", "f", False),
        ("f", "f()", False),
        ("f(a, b=1)", "f(a)", False),
        ("f(a, b=1)", "f(a, **kwargs)", False),
        ("f(a)", "f(b)", False),
        ("f(*, a=1)", "f(*, b=1)", False),
        ("f(a=1)", "f(a=2)", False),
        ("f(a=None)", "f(a)", False),
        ("f(*, a=tanh)", "f(*, a=relu)", False),
        ("f(a, b)", "f(b, a)", False),
        ("f(a, b=1)", "f(a, c=2, b=1)", False),
        ("f(a, b=1)", "f(a, *, b=1)", False),
        ("f(a)", "f(a, /)", False),
        ("f(a)", "f(a, b)", False),
        ("f(a)", "f(a, *, b)", False),
        ("f(*args)", "f(a=1, *args)", False),
        ("f(*args)", "f()", False),
        ("f(**kwargs)", "f()", False),
    ],
)
def test_only_a_compatible_change_passes(old, new, holds):
    assert broken([old], [new, "another(x)"]) == ([] if holds else [old])


def test_a_change_to_the_library_is_seen(monkeypatch):
    before = list(facts())
    monkeypatch.setattr(netspec.MLP, "__module__", "netspec.elsewhere")
    monkeypatch.setattr(netspec.MLP, "added", lambda self: None, raising=False)
    assert broken(before, facts()) == []
    monkeypatch.setattr(netspec, "__all__", [name for name in netspec.__all__ if name != "load"])
    monkeypatch.setattr(netspec.Serializable, "to_yaml", lambda self, indent: None)
    monkeypatch.setattr(netspec.policies.Policy, "_features", None)
    lost = {split(line)[0] for line in broken(before, facts())}
    assert lost >= {"netspec.load", "netspec.MLP.to_yaml", "netspec.policies.Policy._features"}


def test_the_command_only_appends(tmp_path):
    file = tmp_path / "released.txt"
    file.write_text("g\nf(a)\n")
    append(file, ["f(a, b=1)", "g", "h"])
    with pytest.raises(SystemExit, match=r"f\(a, b=1\)"):
        append(file, ["f(a)", "g", "h", "i"])
    assert file.read_text() == "g\nf(a)\nf(a, b=1)\nh\n"


if __name__ == "__main__":
    append(RELEASED, list(facts()))
