"""Runs the Python blocks of the README and the manual, each page as one program."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
# These have a test file of their own.
RUN_ELSEWHERE = "toolkit.md", "tutorial.md", "tutorial-plant.md"
PAGES = [
    page.relative_to(ROOT).as_posix()
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
    if page.name not in RUN_ELSEWHERE and BLOCK.search(page.read_text(encoding="utf-8"))
]


def test_the_pages_are_found():
    assert {"README.md", "docs/agent.md"} < set(PAGES)


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = (ROOT / page).read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        # Blank lines in front make a traceback point at the page's own line.
        source = "\n" * text.count("\n", 0, block.start(1)) + block[1]
        exec(compile(source, ROOT / page, "exec"), names)  # noqa: S102
