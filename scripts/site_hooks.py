"""Hooks for MkDocs, which add the pages that lie outside docs/ to the site."""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parent.parent
#: From a page's path in the checkout to its path in the site.
OUTSIDE_PAGES = {
    "README.md": "project/readme.md",
    "CHANGELOG.md": "project/changelog.md",
    "CONTRIBUTING.md": "project/contributing.md",
    "benchmarks/README.md": "project/benchmarks.md",
}
#: Code, which is left as it is, or the path in a relative link.
_CODE_OR_LINK = re.compile(r"(?s)```.*?```|`[^`\n]*`|\]\((?!\w+:)([^)#]+)")


def on_files(files: Files, config: MkDocsConfig) -> None:
    for source, place in OUTSIDE_PAGES.items():
        files.append(File.generated(config, place, abs_src_path=str(ROOT / source)))


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """Links are written to work in a checkout, so those to and from the outside pages have to move with them."""
    place = page.file.src_uri
    source = next((source for source, moved in OUTSIDE_PAGES.items() if moved == place), f"docs/{place}")

    def relinked(found: re.Match[str]) -> str:
        if found[1] is None:
            return found[0]
        target = posixpath.normpath(posixpath.join(posixpath.dirname(source), found[1]))
        target = OUTSIDE_PAGES.get(target, posixpath.relpath(target, "docs"))
        return f"]({posixpath.relpath(target, posixpath.dirname(place) or '.')}"

    return _CODE_OR_LINK.sub(relinked, markdown)
