"""The packages form levels, and each imports only from the levels below its own."""

import ast
import collections
import graphlib
import re

import pytest

from tests.helpers import ROOT

LEVELS = [
    ["core"],
    ["support"],
    ["copies"],
    ["specs"],
    ["params"],
    ["ops"],
    ["spaces"],
    ["layers", "distributions"],
    ["engine"],
    ["optimizers", "ship"],
    ["networks"],
    ["models"],
    ["policies"],
    ["q_functions", "regressors"],
    ["interop", "io", "rl"],
    ["importers"],
    ["legacy"],
    ["cli"],
]
LEVEL_OF = {package: level for level, packages in enumerate(LEVELS) for package in packages}

ITSELF = ("self", "cls", "super()")
SOURCE = ROOT / "netspec"
TREES = {path.relative_to(SOURCE): ast.parse(path.read_text()) for path in SOURCE.glob("*/**/*.py")}


def imported(tree, for_types_too=True):
    """Each name that a module imports from netspec, as a list such as `["core", "errors", "at"]`."""
    skipped = set()
    for node in ast.walk(tree):
        if (
            not for_types_too
            and isinstance(node, ast.If)
            and "TYPE_CHECKING" in ast.dump(node.test)
        ):
            skipped.update(node.body)
        if isinstance(node, ast.Import | ast.ImportFrom) and node not in skipped:
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [(prefix + alias.name).split(".") for alias in node.names]
            yield from (name[1:] for name in names if name[0] == "netspec" and name[1:])


def named_in_text(tree):
    """The packages of the modules that it names in a string, as an import at first use does."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            match = re.fullmatch(r"netspec\.(\w+)[\w.:]*", node.value)
            if match and match[1] in LEVEL_OF:
                yield match[1]


def test_every_package_has_a_level():
    assert {path.parent.name for path in SOURCE.glob("*/__init__.py")} == LEVEL_OF.keys()


@pytest.mark.parametrize("package", LEVEL_OF)
def test_no_package_imports_from_one_above_it(package):
    """The registry's search is told by `netspec/__init__.py` which packages it may import."""
    allowed = {package} | {other for other in LEVEL_OF if LEVEL_OF[other] < LEVEL_OF[package]}
    for path, tree in TREES.items():
        if path.parts[0] == package:
            names = {name[0] for name in imported(tree)}
            if path.as_posix() == "layers/__init__.py":
                names.discard("LayersPowered")  # for type checkers; `netspec` itself puts it there
            assert names <= allowed, path
            if path.name != "module_names.py":  # the table of what stored pickles name
                assert set(named_in_text(tree)) <= allowed, path


def test_no_two_modules_import_each_other():
    modules = {path.with_suffix("").parts: tree for path, tree in TREES.items()}
    needs = collections.defaultdict(set)
    for module, tree in modules.items():
        for name in imported(tree, for_types_too=False):
            needs[module] |= {other for other in modules if tuple(name[: len(other)]) == other}
    graphlib.TopologicalSorter(needs).prepare()  # raises CycleError, which names the modules
    assert ("core", "errors") in needs["core", "registry"]


def test_no_package_uses_another_s_underscored_names():
    """A subclass may use those of its own ancestors, through `self`."""
    definers = collections.defaultdict(set)
    uses = []
    for path, tree in TREES.items():
        package = path.parts[0]
        uses += [(path, name[-1]) for name in imported(tree) if name[0] != package]
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                definers[node.name].add(package)
            elif isinstance(getattr(node, "ctx", None), ast.Store):
                definers[getattr(node, "attr", None) or getattr(node, "id", None)].add(package)
            elif isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ITSELF:
                uses.append((path, node.attr))
    private = [(path, name) for path, name in uses if re.match("_[^_]", name) and definers[name]]
    foreign = [f"{path}: {name}" for path, name in private if path.parts[0] not in definers[name]]
    assert not foreign, foreign


def test_few_modules_name_tensorflow():
    users = [path for path, tree in TREES.items() if ["core", "imports", "tf"] in imported(tree)]
    assert {path.as_posix() for path in users if path.parent.name != "keras"} == {
        "io/kinds/tensorflow.py",
        "ops/backends/tensorflow.py",
        "ops/transforms/tensorflow.py",
        "params/variables.py",
        "ship/saved_model.py",
    }
