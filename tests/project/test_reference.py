"""`docs/reference.md` is what the docstrings say. `python -m tests.project.test_reference` writes it."""

import importlib
import inspect
import re
import typing

import netspec
from netspec.core.plain import signature_of
from tests.helpers import ROOT

REFERENCE = ROOT / "docs/reference.md"
PACKAGES = [
    "netspec",
    *(f"netspec.{name}" for name in netspec.__all__ if inspect.ismodule(getattr(netspec, name))),
]


def signature(name, function):
    def shown(parameter):
        text = str(parameter.replace(annotation=parameter.empty))
        return re.sub(r"<function (\w+) at \w+>", r"\1", text)

    found = inspect.signature(function)
    parameters = [p for p in found.parameters.values() if p.name != "self"]
    stars = [p for p in parameters if p.kind in (p.KEYWORD_ONLY, p.VAR_POSITIONAL)][:1]
    words = [
        word
        for p in parameters
        for word in ["*"] * (p in stars and p.kind is p.KEYWORD_ONLY) + [shown(p)]
    ]
    return f"{name}({', '.join(words)})"


def docs(value):
    return inspect.cleandoc(value.__doc__ or "")


def as_markdown(text):
    """Turns a docstring's `Args:` and `Attributes:` into lists."""
    text = re.sub(r"(?m)^ {8}", "  ", re.sub(r"(?m)^ {4}(\w+):", r"- `\1`:", text))
    return re.sub(
        r"(?m)^(Args|Attributes):$",
        lambda title: "Arguments:\n" if title[1] == "Args" else "Attributes:\n",
        text,
    )


def describe_class(name, cls, public):
    # What a private base gives is described here; what a public one gives, under that one.
    bases = [base for base in cls.__mro__[1:] if base in public]
    own = [
        x
        for x in cls.__mro__
        if x.__module__.startswith("netspec") and not any(issubclass(base, x) for base in bases)
    ]
    has_init = inspect.isfunction(cls.__init__)
    yield f"### {name}\n\n`{signature(name, cls.__init__) if has_init else name}`"
    nearest = [
        base
        for base in bases
        if not any(other is not base and issubclass(other, base) for other in bases)
    ]
    if nearest:
        yield (
            "Derives from "
            + " and ".join(f"[{base.__name__}](#{base.__name__.lower()})" for base in nearest)
            + "."
        )
    groups = [
        g
        for x in own
        if "__init__" in vars(x) and hasattr(x, "to_spec")
        for g in signature_of(x).groups
    ]
    texts = [
        re.split(r"(?m)^(?=Args:|Attributes:)", docs(x))
        for x in (*own, *(x for g in groups for x in g.__mro__[:-1]))
    ]
    yield texts[0][0].strip()  # a base's summary is written for whoever derives from it
    for title in ("Args:", "Attributes:"):
        if entries := [
            part.removeprefix(title).rstrip()
            for parts in texts
            for part in parts
            if part.startswith(title)
        ]:
            yield as_markdown(title + "".join(entries))
    members = {
        key: value
        for x in reversed(own)
        for key, value in vars(x).items()
        if not key.startswith("_")
    }
    for key, value in members.items():
        function = value.fget if isinstance(value, property) else getattr(value, "__func__", value)
        if inspect.isfunction(function) and (
            docs(function) or not any(hasattr(base, key) for base in bases)
        ):
            text = docs(function) or inspect.getdoc(getattr(cls, key))
            assert text, f"{name}.{key} has no docstring"
            yield f"**`.{key if isinstance(value, property) else signature(key, function)}`** {as_markdown(text)}"


def reference():
    modules = [importlib.import_module(name) for name in PACKAGES]
    homes = {id(getattr(module, name)): module for module in modules for name in module.__all__}
    public = {
        value
        for module in modules
        for name in module.__all__
        if inspect.isclass(value := getattr(module, name))
    }
    parts = [
        "# Reference\n\nEvery public name, from the docstrings. An option is described under the class that introduces it."
    ]
    for module in modules:
        parts.append(f"## {module.__name__}\n\n{docs(module)}")
        values = {
            name: x for name in module.__all__ if not inspect.ismodule(x := getattr(module, name))
        }
        for name, value in list(
            values.items()
        ):  # other names come first, where they stand under no class
            if value is typing.Any:
                parts.append(f"`{name}` annotates a NumPy array or a tensor.")
            elif homes[id(value)] is not module or getattr(value, "__name__", name) != name:
                parts.append(f"`{name}` is `{homes[id(value)].__name__}.{value.__name__}`.")
            else:
                continue
            del values[name]
        for name, value in values.items():
            if inspect.isclass(value):
                assert docs(value), f"{name} has no docstring"
                parts += describe_class(name, value, public)
            else:
                assert docs(value), f"{name} has no docstring"
                parts.append(
                    f"### {name}\n\n`{signature(name, value)}`\n\n{as_markdown(docs(value))}"
                )
    names = sorted(
        name
        for table in (netspec.core.registry.classes(), netspec.core.registry.functions())
        for name, entry in table.items()
        if netspec.core.registry.is_builtin(entry)
    )
    return (
        "\n\n".join([*parts, "## Names in specs", ", ".join(f"`{name}`" for name in names)]) + "\n"
    )


def test_the_public_names_and_signatures_are_those_of_the_reference():
    advice = "run `python -m tests.project.test_reference`, and check what it changes"
    assert reference().splitlines() == REFERENCE.read_text().splitlines(), advice


if __name__ == "__main__":
    REFERENCE.write_text(reference())
