"""The API pages are complete. `make docs` builds them from the docstrings."""

import inspect

import pytest

import netspec
from tests.helpers import ROOT

API = ROOT / "docs/api"
EXPORTED = [getattr(netspec, name) for name in netspec.__all__]
PACKAGES = [netspec, *filter(inspect.ismodule, EXPORTED)]

each_package = pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.__name__)


def undocumented_methods(cls):
    for name, member in inspect.getmembers(cls):
        is_method = inspect.isroutine(member) or isinstance(member, property)
        if is_method and not name.startswith("_") and not inspect.getdoc(member):
            yield f"{cls.__name__}.{name}"


@each_package
def test_every_public_name_and_method_has_a_docstring(package):
    missing = []
    for name in package.__all__:
        value = getattr(package, name)
        if not value.__doc__:
            missing.append(name)
        if inspect.isclass(value):
            missing += undocumented_methods(value)
    assert missing == []


@each_package
def test_every_public_package_has_its_page(package):
    page = API / f"{package.__name__.removeprefix('netspec.')}.md"
    assert f"::: {package.__name__}" in page.read_text().splitlines()
    assert f"]({page.name})" in (API / "index.md").read_text()
