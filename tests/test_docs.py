"""The code in the README, the manual and the notebooks runs.

The `python` blocks of a page run in order, share a namespace, and start in an empty folder. Keep
them cheap. A block that starts with a comment such as `# shop.py` is saved as that module instead.
The `rondo` commands of any block are parsed, and not run.
"""

import importlib
import json
import re
import runpy
import shlex
import shutil
import sys
import textwrap
from pathlib import Path
from types import ModuleType

import pytest
import typer

from rondo import AlgorithmConfig
from rondo.cli import app
from rondo.config.files import parse_assignments

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("examples/**/*.ipynb"))
BLOCK = re.compile(r"^ *```python\b.*\n((?:.*\n)*?) *```", re.MULTILINE)
ANY_BLOCK = re.compile(r"^ *```.*\n((?:.*\n)*?) *```", re.MULTILINE)
MODULE_NAME = re.compile(r"\s*# (\w+)\.py\n")
# What a page's reader is taken to have, by the fixture that stands in for it.
GIVEN = {"importing.md": {"checkpoint_000010": "ppo-cartpole", "teams_checkpoint": "toy-teams"}}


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
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "__main__", script)
    yield lambda source, origin: exec(compile(source, str(origin), "exec"), vars(script))
    for module in tmp_path.glob("*.py"):
        sys.modules.pop(module.stem, None)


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
    for name, fixture in GIVEN.get(page.name, {}).items():
        shutil.copytree(ROOT / "tests/fixtures/rllib" / fixture, name)
    for block in blocks_of(page.read_text(encoding="utf-8")):
        if module := MODULE_NAME.match(block):
            Path(f"{module[1]}.py").write_text(block, encoding="utf-8")
            importlib.invalidate_caches()
        else:
            run(block, page)


def test_every_command_parses_and_sets_real_settings():
    group, count = typer.main.get_command(app), 0
    for page in PAGES:
        code = "".join(ANY_BLOCK.findall(page.read_text(encoding="utf-8"))).replace("\\\n", "")
        for line in re.findall(r"(?<!from )(?<!\S)rondo ([a-z]+ .*)", code):
            name, *arguments = shlex.split(line.replace("$seed", "0"), comments=True)
            given = group.commands[name].make_context(name, arguments).params
            settings = parse_assignments(given.get("assignments") or [])
            algorithm = given.get("algorithm") or ("IQL" if given.get("columns") else "PPO")
            AlgorithmConfig.from_dict({"algorithm": algorithm, **settings})
            count += 1
    assert count > 20


def test_every_link_leads_somewhere():
    def prose(page):
        return ANY_BLOCK.sub("", page.read_text(encoding="utf-8"))

    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", prose(target).lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
                assert anchor in anchors, f"{page.name} links to {path}#{anchor}"


@pytest.mark.parametrize("package", ["", ".connectors", ".networks", ".learning", ".algorithms"])
def test_the_api_page_has_every_public_name(package):
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    listed = set(re.findall(r"`(?:rondo\.[\w.]*?)?(\w+)`", page))
    assert not set(importlib.import_module(f"rondo{package}").__all__) - listed


def test_the_index_leads_to_every_page():
    index = (ROOT / "docs/index.md").read_text(encoding="utf-8")
    pages = {page.name for page in ROOT.glob("docs/*.md")} - {"index.md"}
    assert not pages - set(re.findall(r"\]\(([\w-]+\.md)", index))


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
