"""The MkDocs hook that makes a site of pages that were written to be read in the repository.

A link that leaves docs/, such as `../examples/offers`, leads to a page under `source/` that
shows the file or lists the folder. In api.md, each table is followed by the docstrings of the names
in its first column.
"""

import json
import re
from pathlib import Path

from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parent.parent
OUTSIDE_LINK = re.compile(r"\]\(\.\./([^)#\s]+?)/?(?:#[^)\s]*)?\)")
TABLE = re.compile(r"(?:^\|.*\n)+", re.MULTILINE)
API_NAME = re.compile(r"`(rondo\.[\w.]+)`")
LANGUAGES = {".js": "javascript", ".py": "python", ".yaml": "yaml"}


def on_files(files, config):
    """Add a page for each file or folder outside docs/ that the manual links to."""
    paths = set()
    for page in files.documentation_pages():
        for link in OUTSIDE_LINK.findall(page.content_string):
            if not (ROOT / link).exists():
                raise PluginError(f"{page.src_uri} links to ../{link}, which does not exist.")
            paths |= {ROOT / link, *files_under(ROOT / link)}
    for path in sorted(paths):
        name = path.relative_to(ROOT).as_posix()
        content = f"# `{name}`\n\n{source_page(path)}\n"
        files.append(File.generated(config, f"source/{name}.md", content=content))
    return files


def on_page_markdown(markdown, page, **_):
    """Point outside links at their pages, and add the docstrings to the API reference."""
    if page.file.src_uri.startswith("source/"):
        return markdown
    if page.file.src_uri == "api.md":
        markdown = TABLE.sub(with_docstrings, markdown)
    return OUTSIDE_LINK.sub(r"](source/\1.md)", markdown)


def files_under(folder):
    found = folder.rglob("*") if folder.is_dir() else []
    return sorted(path for path in found if path.is_file() and "__pycache__" not in path.parts)


def source_page(path):
    """The Markdown that shows a folder, a notebook or a text file."""
    if path.is_dir():
        names = [file.relative_to(path).as_posix() for file in files_under(path)]
        return "\n".join(f"- [`{name}`]({path.name}/{name}.md)" for name in names)
    text = path.read_text(encoding="utf-8", errors="replace")
    if path.suffix != ".ipynb":
        return fenced(text, LANGUAGES.get(path.suffix, "text"))
    cells = [(cell["cell_type"], "".join(cell["source"])) for cell in json.loads(text)["cells"]]
    return "\n\n".join(fenced(cell, "python") if kind == "code" else cell for kind, cell in cells)


def fenced(text, language):
    return f"````{language}\n{text.rstrip()}\n````"


def with_docstrings(table):
    """A table whose names link to their docstrings, followed by mkdocstrings' directives."""
    rows, names = [], []
    for row in table[0].splitlines():
        _, first_cell, rest = row.split("|", 2)
        names += API_NAME.findall(first_cell)
        first_cell = API_NAME.sub(r"[`\1`](#\1)", first_cell)
        rows.append(f"|{first_cell}|{rest}")
    return "\n".join(rows) + "\n" + "".join(f"\n::: {name}\n" for name in names)
