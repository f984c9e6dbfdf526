"""The docs' examples run: today's, and those of the last release.

A page's Python blocks run in order, as one program. The tutorial's shell blocks run too.
At a release, `python -m tests.project.test_docs` copies the examples to `tests/data/released`.
"""

import ast
import os
import re
import shutil
import subprocess
import sys
import types
from pathlib import Path

import pytest

from tests.helpers import ROOT

RELEASED = ROOT / "tests/data/released"
TUTORIAL = Path("docs/tutorial.md")


def pages(root):
    found = [*root.glob("*.md"), *root.glob("docs/**/*.md")]
    return sorted(page.relative_to(root) for page in found)


def blocks(file):
    return re.findall(r"^```(\w+)\n(.*?)^```", file.read_text(), re.DOTALL | re.MULTILINE)


def examples(root, page):
    """The blocks of a page that the tests use, each as its language and its text."""
    if not (root / page).exists():
        return []
    return [block for block in blocks(root / page) if block[0] == "python" or page == TUTORIAL]


def specs_read_by(root, page):
    """The text of each example spec that a page's code names, by its path."""
    code = "".join(text for _, text in examples(root, page))
    paths = re.findall(r"examples/specs/\w+\.yaml", code)
    return {path: (root / path).read_text() for path in paths}


def programs(root, page):
    """A page's examples, with the Python ones in a form that no formatter or comment changes."""
    return [
        ast.dump(ast.parse(text)) if language == "python" else text
        for language, text in examples(root, page)
    ]


def has_changed(page):
    """Whether a released page would run anything else than today's does."""
    if programs(RELEASED, page) != programs(ROOT, page):
        return True
    return specs_read_by(RELEASED, page) != specs_read_by(ROOT, page)


def cases():
    """Each page to run, with the folder that it is in."""
    for page in pages(ROOT):
        if examples(ROOT, page):
            yield pytest.param(ROOT, page, id=page.as_posix())
    for page in filter(has_changed, pages(RELEASED)):
        marks = [pytest.mark.slow] if page == TUTORIAL else []  # it trains, in new processes
        yield pytest.param(RELEASED, page, id=f"released-{page.as_posix()}", marks=marks)


@pytest.mark.parametrize(("root", "page"), list(cases()))
def test_the_examples_run(root, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if page == TUTORIAL:
        follow_tutorial(examples(root, page))
        return
    code = "\n".join(text for _, text in examples(root, page))
    if page.name != "README.md":  # which is also followed outside a clone
        (tmp_path / "examples").symlink_to(root / "examples")
    (tmp_path / "page.py").write_text(code)
    monkeypatch.setitem(sys.modules, "page", module := types.ModuleType("page"))
    exec(compile(code, tmp_path / "page.py", "exec"), vars(module))
    assert "netspec" in code


def follow_tutorial(tutorial):
    """It ends in a C program that balances the pole."""
    runners = {"sh": ["sh", "-ec"], "python": [sys.executable, "-c"]}
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    *steps, (_, shown) = tutorial
    for language, text in steps:
        done = subprocess.run([*runners[language], text], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout == shown == "balanced for 500 steps\n"


def copy_examples(root, target):
    """Replaces `target` with the examples of the docs under `root`, and the specs that they read."""
    files = {}
    for page in pages(root):
        fenced = [f"```{language}\n{text}```\n" for language, text in examples(root, page)]
        if fenced:
            files[page] = "\n".join(fenced)
            files |= specs_read_by(root, page)
    shutil.rmtree(target, ignore_errors=True)
    for path, text in files.items():
        (target / path).parent.mkdir(parents=True, exist_ok=True)
        (target / path).write_text(text)


def test_a_release_keeps_every_example(tmp_path):
    copy_examples(ROOT, tmp_path)
    for page in pages(ROOT):
        assert examples(tmp_path, page) == examples(ROOT, page)
        assert specs_read_by(tmp_path, page) == specs_read_by(ROOT, page)
    assert {Path("README.md"), TUTORIAL} < set(pages(RELEASED))


@pytest.mark.parametrize("page", pages(ROOT), ids=Path.as_posix)
def test_every_link_leads_somewhere(page):
    page = ROOT / page
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
        assert anchor in [re.sub(r"[^\w-]", "", x.lower().replace(" ", "-")) for x in headings], (
            file,
            anchor,
        )


@pytest.mark.parametrize("page", ["docs/architecture.md", "CONTRIBUTING.md"])
def test_every_source_file_that_is_named_exists(page):
    named = set(re.findall(r"`((?:\w+/)+(?:\w+\.py)?)`", (ROOT / page).read_text()))
    named.discard("netspec/layers/shift.py")  # which the reader is to write
    found = {path for path in named if (ROOT / path).exists() or (ROOT / "netspec" / path).exists()}
    assert named == found != set()


if __name__ == "__main__":
    copy_examples(ROOT, RELEASED)
