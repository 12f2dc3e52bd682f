"""The ```python blocks of each page run in order, in one namespace, from a temporary folder."""

import dataclasses
import re
import runpy
from pathlib import Path

import pytest

import lanewise as ti
from lanewise._compat.options import IGNORED_OPTIONS
from lanewise._runtime.config import Config

PROJECT = Path(__file__).parent.parent
PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/**/*.md"))]


def program_of(page):
    """The page with all else blanked, so that a traceback gives the page's own line numbers."""
    lines, inside = [], False
    for line in page.read_text(encoding="utf-8").splitlines():
        is_fence = line.startswith("```")
        lines.append(line if inside and not is_fence else "")
        inside = line == "```python" if is_fence else inside
    return "\n".join(lines)


@pytest.mark.parametrize("page", [page for page in PAGES if program_of(page).strip()], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / f"{page.name}.py"
    script.write_text(program_of(page), encoding="utf-8")
    assert "ti" in runpy.run_path(str(script), run_name="__main__")


@pytest.mark.parametrize("page", [*PAGES, PROJECT / "CONTRIBUTING.md"], ids=lambda page: str(page.relative_to(PROJECT)))
def test_links_lead_to_files(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_page_of_options_has_each_option_of_init():
    page = (PROJECT / "docs" / "options.md").read_text(encoding="utf-8")
    working, idle = page.split("## Options that do nothing")
    rows = set(re.findall(r"(?m)^\| `([a-z]\w+)`", working))
    assert rows == {option.name for option in dataclasses.fields(Config)} | {"log_level"}
    assert set(re.findall(r"`(\w+)`", idle)) == IGNORED_OPTIONS


def test_the_reference_has_each_name_of_the_top_level():
    """It has an entry or is named in the text. A module's entry takes in all of that module's names."""
    text = "".join(page.read_text(encoding="utf-8") for page in PROJECT.glob("docs/reference/*.md"))
    names = {name for name in [*dir(ti), "mpi"] if not name.startswith("_")}
    assert set(re.findall(r"(?:::: lanewise|`ti)\.([a-zA-Z]\w*)", text)) == names
