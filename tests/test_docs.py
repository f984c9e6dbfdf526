"""A page's Python blocks run in order, as one program. The tutorial's shell blocks run too."""

import os
import re
import subprocess
import sys
import types
from pathlib import Path

import pytest

from tests.helpers import ROOT

TUTORIAL = ROOT / "docs/tutorial.md"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [x for x in PAGES if "```python" in x.read_text() and x != TUTORIAL], ids=lambda page: page.name
)
def test_every_python_block_runs(page, tmp_path, monkeypatch):
    code = "\n".join(text for language, text in blocks(page) if language == "python")
    if page.name != "README.md":  # which is also followed outside a clone
        (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "page.py").write_text(code)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "page", module := types.ModuleType("page"))
    exec(compile(code, tmp_path / "page.py", "exec"), vars(module))
    assert "netspec" in code


def test_the_tutorial_ends_in_a_c_program_that_balances(tmp_path):
    runners = {"sh": ["sh", "-ec"], "python": [sys.executable, "-c"]}
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    *steps, (_, shown) = blocks(TUTORIAL)
    for language, text in steps:
        done = subprocess.run([*runners[language], text], cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout == shown == "balanced for 500 steps\n"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
        assert anchor in [re.sub(r"[^\w-]", "", x.lower().replace(" ", "-")) for x in headings], (file, anchor)
