"""The code in the README, the manual and the notebooks runs.

The `python` blocks of a page run in order, share a namespace, and start in an empty folder. Keep
them cheap, and fence as `text` what is not meant to run.
"""

import json
import re
import runpy
import sys
import textwrap
from pathlib import Path
from types import ModuleType

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("examples/**/*.ipynb"))
BLOCK = re.compile(r"^ *```python\b.*\n((?:.*\n)*?) *```", re.MULTILINE)


def blocks_of(text):
    """Each block, after as many blank lines as make a traceback point into the page."""
    return [
        "\n" * text.count("\n", 0, found.start(1)) + textwrap.dedent(found[1])
        for found in BLOCK.finditer(text)
    ]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs source in one `__main__` module, as a script's would be."""
    script = ModuleType("__main__")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "__main__", script)
    return lambda source, origin: exec(compile(source, str(origin), "exec"), vars(script))


def test_blocks_are_found_with_their_line_numbers():
    page = "```python\na\n```\n```text\nb\n```\n  ```python\n  c\n  ```"
    assert blocks_of(page) == ["\na\n", "\n" * 7 + "c\n"]


def needs_ray(page):
    return "from ray import" in page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page",
    [pytest.param(p, id=p.name, marks=[pytest.mark.ray] * needs_ray(p)) for p in PAGES],
)
def test_a_pages_code_runs(page, run, request):
    if needs_ray(page):
        request.getfixturevalue("cluster")
    for block in blocks_of(page.read_text(encoding="utf-8")):
        run(block, page)


@pytest.mark.parametrize("name", ["generate_settings.py", "generate_migration.py"])
def test_a_generated_page_is_current(name):
    script = runpy.run_path(str(ROOT / "docs" / name))
    page = script["PAGE"].read_text(encoding="utf-8")
    assert page == script["render"](), f"Run `python docs/{name}`."


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.name)
def test_a_notebook_runs_and_is_stored_without_outputs(notebook, run):
    for number, cell in enumerate(json.loads(notebook.read_text(encoding="utf-8"))["cells"]):
        if cell["cell_type"] == "code":
            assert not cell["outputs"]
            run("".join(cell["source"]), f"{notebook.name}, cell {number}")
