"""A MkDocs hook that lists, at the end of the API's front page, every name that a spec can use."""

from collections import defaultdict

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import Files
from mkdocs.structure.pages import Page

from netspec.core import registry


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    if page.file.src_uri != "api/index.md":
        return markdown
    names: dict[str, list[str]] = defaultdict(list)
    for name, cls in registry.classes().items():
        package = cls.__module__.split(".")[1]
        names[package].append(name)
    rows = {**dict(sorted(names.items())), "functions": list(registry.functions())}
    lines = ["| Kind | Names |", "|---|---|"]
    for kind, members in rows.items():
        lines.append(f"| {kind} | {', '.join(f'`{name}`' for name in sorted(members))} |")
    return "\n".join([markdown, *lines])
