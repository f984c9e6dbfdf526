"""The guide's tables of defaults that differ from rllab's show the defaults that the code has."""

import inspect
import re

import pytest

import netspec
from netspec import layers, ops, optimizers, policies, q_functions, regressors, rl
from tests.helpers import ROOT

NAMES = {"tanh": ops.tanh} | {
    name: getattr(package, name)
    for package in (netspec, layers, optimizers, policies, q_functions, regressors, rl)
    for name in package.__all__
}


def code_in(cell):
    return re.findall(r"`([^`]+)`", cell)


def documented_defaults():
    """Each class or function in the tables, with the argument and the code of its default."""
    _, section = (ROOT / "docs/from-rllab.md").read_text().split("\n## Defaults\n")
    for row in re.findall(r"(?m)^\|(.*`.*)\|$", section):
        owners, argument, default, _ = row.split("|")
        for owner in code_in(owners):
            yield owner, code_in(argument)[0], code_in(default)[0]


def test_the_tables_are_found():
    assert len(list(documented_defaults())) > 30


@pytest.mark.parametrize(("owner", "argument", "default"), sorted(set(documented_defaults())))
def test_a_documented_default_is_that_of_the_signature(owner, argument, default):
    actual = inspect.signature(NAMES[owner]).parameters[argument].default
    assert actual == eval(default, dict(NAMES))
