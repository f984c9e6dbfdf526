"""A MkDocs hook that makes links to files outside `docs/` work in the site.

The pages link as they would on a git host, for example to `../examples/ppo.py`. Each file or folder
that is reached in this way becomes a page, and the link is pointed at that page. A link to a file
that does not exist is left alone, so that MkDocs reports it.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"

# Code is matched too, so that `table[key](x)` in it is not taken for a link.
CODE_OR_LINK = re.compile(r"(`+).+?\1|\]\((?P<target>[^)#:\s]+)(?=[)#])", re.DOTALL)

_sources: dict[str, Path] = {}  # for each page of the site, the file or folder that it shows


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Adds a page for everything outside `docs/` that the navigation or a page links to."""
    _sources.clear()
    pending = [DOCS / file.src_uri for file in files.documentation_pages()]
    pending += [ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"]
    while pending:
        source = pending.pop(0)
        uri = uri_of(source)
        if uri in _sources:
            continue
        _sources[uri] = source
        text = markdown_of(source)
        if not source.is_relative_to(DOCS):
            inclusion = InclusionLevel.NOT_IN_NAV
            files.append(File.generated(config, uri, content=text, inclusion=inclusion))
        for match in CODE_OR_LINK.finditer(text):
            target = target_of(match, source)
            if target and not target.is_relative_to(DOCS):
                pending.append(target)
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """Points each link at the page that shows its target."""
    uri = page.file.src_uri

    def relink(match: re.Match[str]) -> str:
        target = target_of(match, _sources[uri])
        if not target:
            return match[0]
        return "](" + Path(os.path.relpath(uri_of(target), Path(uri).parent)).as_posix()

    return CODE_OR_LINK.sub(relink, markdown)


def target_of(match: re.Match[str], source: Path) -> Path | None:
    """The file or folder of the repository that a link in `source` leads to, if there is one."""
    if not match["target"]:
        return None
    folder = source if source.is_dir() else source.parent
    target = (folder / match["target"]).resolve()
    return target if target.exists() and target.is_relative_to(ROOT) else None


def uri_of(source: Path) -> str:
    """Where a file or folder of the repository is in the site."""
    if source == ROOT / "README.md":
        return "index.md"
    if source.is_dir():
        source = source / "index.md"
    if source.is_relative_to(DOCS):
        return source.relative_to(DOCS).as_posix()
    return source.relative_to(ROOT).as_posix().removesuffix(".md") + ".md"


def markdown_of(source: Path) -> str:
    """Markdown as it is, a folder as a list of its files, and any other file as a code block."""
    if source.suffix == ".md":
        return source.read_text(encoding="utf-8")
    # The low boost ranks source code below the manual in a search.
    head = f"---\nsearch: {{boost: 0.2}}\n---\n# `{source.relative_to(ROOT).as_posix()}`\n\n"
    if source.is_dir():
        names = sorted(file.name for file in source.glob("[!._]*.*"))
        return head + "".join(f"- [`{name}`]({name})\n" for name in names)
    return f"{head}````{source.suffix[1:]}\n{source.read_text(encoding='utf-8')}````\n"
