"""A Griffe extension that describes netspec's public API as it is at run time.

Griffe reads source code, in which a constructor ends in `**options: Forwarded`, and a class gets
its methods and options from private bases. This extension imports netspec instead, and replaces
what Griffe has read with one object for each public name:

- A signature is that of `inspect.signature`, without the annotations, most of which are private.
- A class has the methods and `Args:` of its private bases. For a public base, it has a link.
- An object with several public names is described once, and its other names are listed as aliases.
"""

import importlib
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import griffe

import netspec
from netspec.core import registry
from netspec.core.plain import signature_of

PACKAGES: list[ModuleType] = [
    importlib.import_module(f"netspec.{name}")
    for name in netspec.__all__
    if inspect.ismodule(getattr(netspec, name))
]

# The path under which each public object is described, by its id. A package's wins over netspec's.
PATHS: dict[int, str] = {
    id(value): f"{module.__name__}.{name}"
    for module in [netspec, *PACKAGES]
    for name in module.__all__
    if getattr(value := getattr(module, name), "__name__", None) == name
}

KINDS = {
    inspect.Parameter.POSITIONAL_ONLY: griffe.ParameterKind.positional_only,
    inspect.Parameter.POSITIONAL_OR_KEYWORD: griffe.ParameterKind.positional_or_keyword,
    inspect.Parameter.VAR_POSITIONAL: griffe.ParameterKind.var_positional,
    inspect.Parameter.KEYWORD_ONLY: griffe.ParameterKind.keyword_only,
    inspect.Parameter.VAR_KEYWORD: griffe.ParameterKind.var_keyword,
}

Section = griffe.DocstringSection


class PublicApi(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **kwargs: Any) -> None:
        fill(pkg, netspec)
        for package in PACKAGES:
            name = package.__name__.removeprefix("netspec.")
            pkg.set_member(name, griffe.Module(name, filepath=pkg.filepath))
            fill(pkg[name], package)


def fill(described: griffe.Module, module: ModuleType) -> None:
    """Replaces the members of `described` with the public names of `module`."""
    described.members.clear()
    described.imports.clear()
    described.exports = list(module.__all__)
    aliases = []
    for name in page_order(module):
        value = getattr(module, name)
        if inspect.ismodule(value):
            continue
        if value is Any:
            text = "The annotation for a NumPy array or a tensor."
            described.set_member(name, attribute(name, text))
        elif PATHS[id(value)] != f"{module.__name__}.{name}":
            aliases.append(f"- `{module.__name__}.{name}` is [`{PATHS[id(value)]}`][].")
        elif inspect.isclass(value):
            described.set_member(name, describe_class(value))
        else:
            described.set_member(name, describe_function(name, value, inspect.getdoc(value)))
    # Each page has an introduction of its own, in place of the module's docstring.
    text = "\n".join(["Aliases:", "", *aliases]) if aliases else ""
    described.docstring = docstring([griffe.DocstringSectionText(text)])


def page_order(module: ModuleType) -> list[str]:
    """Functions, then base classes such as `Policy`, then the other classes."""
    classes = [x for name in module.__all__ if inspect.isclass(x := getattr(module, name))]

    def key(name: str) -> tuple[bool, int, str]:
        value = getattr(module, name)
        descendants = sum(value in cls.__mro__[1:] for cls in classes)
        return inspect.isclass(value), -descendants, name

    return sorted(module.__all__, key=key)


def attribute(name: str, text: str | None) -> griffe.Attribute:
    return griffe.Attribute(name, docstring=docstring(parse(text)))


def describe_function(name: str, function: Callable[..., Any], text: str | None) -> griffe.Function:
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name != "self":
            default = default_of(parameter)
            kind = KINDS[parameter.kind]
            parameters.append(griffe.Parameter(parameter.name, kind=kind, default=default))
    return griffe.Function(
        name, parameters=griffe.Parameters(*parameters), docstring=docstring(parse(text))
    )


def default_of(parameter: inspect.Parameter) -> str | None:
    if parameter.default is parameter.empty:
        return None
    if inspect.isfunction(parameter.default):
        return parameter.default.__name__
    return repr(parameter.default)


def describe_class(cls: type) -> griffe.Class:
    public_bases = [base for base in cls.__mro__[1:] if id(base) in PATHS]
    covered = {ancestor for base in public_bases for ancestor in base.__mro__}
    own = [x for x in cls.__mro__ if x not in covered and x.__module__.startswith("netspec")]

    described = griffe.Class(cls.__name__)
    arguments: list[str] = []
    if inspect.isfunction(cls.__init__):
        constructor = describe_function("__init__", cls.__init__, None)
        described.set_member("__init__", constructor)
        arguments = [parameter.name for parameter in constructor.parameters]

    sections = merged_sections([*own, *option_groups(own)], arguments)
    sections += parse(origin_of(cls, public_bases))
    described.docstring = docstring(sections)

    members = {name: value for x in reversed(own) for name, value in vars(x).items()}
    for name, value in members.items():
        is_property = isinstance(value, property)
        if name.startswith("_") or not (is_property or inspect.isroutine(value)):
            continue
        member = getattr(cls, name)
        if not member.__doc__ and any(hasattr(base, name) for base in public_bases):
            continue  # an override with nothing new to say
        if callable(member):
            described.set_member(name, describe_function(name, member, inspect.getdoc(member)))
        else:
            described.set_member(name, attribute(name, inspect.getdoc(member)))
    return described


def option_groups(classes: list[type]) -> list[type]:
    """The dataclasses whose fields the constructors of `classes` accept as options."""
    groups: list[type] = []
    for cls in classes:
        if "__init__" in vars(cls) and hasattr(cls, "to_spec"):
            for group in signature_of(cls).groups:
                groups += group.__mro__[:-1]
    return groups


def merged_sections(classes: list[type], arguments: list[str]) -> list[Section]:
    """The text of the first class, and the `Args:` and `Attributes:` of them all."""
    sections: list[Section] = []
    parameters: dict[str, griffe.DocstringParameter] = {}
    attributes: list[griffe.DocstringAttribute] = []
    for cls in classes:
        for section in parse(cls.__doc__):
            if isinstance(section, griffe.DocstringSectionParameters):
                for parameter in section.value:
                    parameters.setdefault(parameter.name, parameter)
            elif isinstance(section, griffe.DocstringSectionAttributes):
                attributes += section.value
            elif cls is classes[0]:  # a private base's text is for those who derive from it
                sections.append(section)
    if parameters:
        in_order = sorted(parameters.values(), key=lambda x: arguments.index(x.name))
        sections.append(griffe.DocstringSectionParameters(in_order))
    if attributes:
        sections.append(griffe.DocstringSectionAttributes(attributes))
    return sections


def origin_of(cls: type, public_bases: list[type]) -> str:
    """Says what a spec calls the class, and where its inherited parts are described."""
    sentences = []
    if name := registry.name_of(cls):
        sentences.append(f"In a spec, it is `type: {name}`.")
    if public_bases:
        links = ", ".join(f"[`{base.__name__}`][{PATHS[id(base)]}]" for base in public_bases)
        sentences.append(f"For inherited arguments and methods, see {links}.")
    return " ".join(sentences)


def parse(text: str | None) -> list[Section]:
    return griffe.Docstring(text or "").parse(
        "google", warnings=False, returns_multiple_items=False, returns_named_value=False
    )


def docstring(sections: list[Section]) -> griffe.Docstring:
    result = griffe.Docstring("")
    result.parsed = sections
    return result
