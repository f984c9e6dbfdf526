"""The docs' examples run: today's, and those of the last release.

A page's blocks are followed in order, in an empty folder:

- One whose first line is a comment with a file's name is written to that file.
- A `python` block runs, as part of one program for the page. An `sh` block runs in a shell.
- A `text` block right after either must be part of what that printed. So must a comment on a `print`.
- Any other, such as `shell`, is only for show.

At a release, `tests.project.release` copies the examples to `tests/data/released`.
"""

import ast
import os
import re
import shutil
import subprocess
import sys
import types
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.helpers import ROOT

RELEASED = ROOT / "tests/data/released"
TUTORIAL = Path("docs/tutorial.md")
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)
COMMENTED_OUTPUT = re.compile(r"^print\(.*\)  # (.*)", re.MULTILINE)


class Example(NamedTuple):
    language: str
    code: str
    output: str

    @property
    def file_name(self):
        found = re.match(r"(?:#|/\*) (\w+\.\w+)(?: \*/)?\n", self.code)
        return found and found[1]

    def markdown(self):
        shown = f"\n```text\n{self.output}```\n" if self.output else ""
        return f"```{self.language}\n{self.code}```\n{shown}"


def pages(root):
    found = [*root.glob("*.md"), *root.glob("docs/**/*.md")]
    return sorted(page.relative_to(root) for page in found)


def user_pages(root):
    """Those whose examples a release promises to keep working."""
    return [page for page in pages(root) if page.name != "architecture.md"]


def examples(root, page):
    """The blocks of a page that are followed."""
    if not (root / page).exists():
        return []
    blocks = [Example(*parts) for parts in BLOCK.findall((root / page).read_text())]
    return [block for block in blocks if block.language in ("python", "sh") or block.file_name]


def programs(root, page):
    """A page's examples, with the Python ones in a form that no formatter or comment changes."""
    return [
        ast.dump(ast.parse(code)) if language == "python" else code
        for language, code, _ in examples(root, page)
    ]


def has_changed(page):
    """Whether a released page would run anything else than today's does."""
    return programs(RELEASED, page) != programs(ROOT, page)


def cases():
    """Each page to run, with the folder that it is in."""
    for page in pages(ROOT):
        if examples(ROOT, page):
            yield pytest.param(ROOT, page, id=page.as_posix())
    for page in filter(has_changed, pages(RELEASED)):
        marks = [pytest.mark.slow] if page == TUTORIAL else []  # it trains, in new processes
        yield pytest.param(RELEASED, page, id=f"released-{page.as_posix()}", marks=marks)


@pytest.mark.parametrize(("root", "page"), list(cases()))
def test_the_examples_run(root, page, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setitem(sys.modules, "page", module := types.ModuleType("page"))
    for number, example in enumerate(examples(root, page)):
        capfd.readouterr()
        if example.file_name:
            Path(example.file_name).write_text(example.code)
        elif example.language == "sh":
            subprocess.run(["sh", "-ec", example.code], check=True)
        else:
            source = tmp_path / f"block_{number}.py"  # for whatever reads a function's source
            source.write_text(example.code)
            exec(compile(example.code, source, "exec"), vars(module))
        printed = capfd.readouterr().out
        assert example.output in printed
        assert set(COMMENTED_OUTPUT.findall(example.code)) <= set(printed.splitlines())


def copy_examples(root, target):
    """Replaces `target` with the examples of the user docs under `root`."""
    files = {}
    for page in user_pages(root):
        fenced = [example.markdown() for example in examples(root, page)]
        if fenced:
            files[page] = "\n".join(fenced)
    shutil.rmtree(target, ignore_errors=True)
    for path, text in files.items():
        (target / path).parent.mkdir(parents=True, exist_ok=True)
        (target / path).write_text(text)


def test_a_release_keeps_every_example(tmp_path):
    copy_examples(ROOT, tmp_path)
    for page in user_pages(ROOT):
        assert examples(tmp_path, page) == examples(ROOT, page)
    assert {Path("README.md"), TUTORIAL} < set(pages(RELEASED))


@pytest.mark.parametrize("page", pages(ROOT), ids=Path.as_posix)
def test_every_link_leads_somewhere(page):
    page = ROOT / page
    prose = BLOCK.sub("", page.read_text())
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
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
