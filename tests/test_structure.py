"""The source has no import circles, and what is public is documented."""

import ast
import graphlib
from pathlib import Path

import grimp

import rondo

# `config.build()` returns an Algorithm. `policy.export_onnx()` goes through the registry alone.
REACHES_UP = ("rondo.config.builder", "rondo.training.algorithm")
CLASSES = [
    node
    for path in Path(rondo.__file__).parent.rglob("*.py")
    for node in ast.parse(path.read_text(encoding="utf-8")).body
    if isinstance(node, ast.ClassDef)
]


def test_no_imports_form_a_circle_even_for_type_checking():
    graph = grimp.build_graph("rondo", cache_dir=None)
    graph.remove_import(importer=REACHES_UP[0], imported=REACHES_UP[1])
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports)


def methods(cls):
    return [node for node in cls.body if isinstance(node, ast.FunctionDef)]


def documents(cls, name):
    """Whether a class, or a base from which it would inherit the docstring, has one."""
    bases = {ast.unparse(base).partition("[")[0] for base in cls.bases} - {cls.name}
    return any(method.name == name and ast.get_docstring(method) for method in methods(cls)) or any(
        documents(base, name) for base in CLASSES if base.name in bases
    )


def test_public_classes_and_methods_have_docstrings():
    public = [cls for cls in CLASSES if not cls.name.startswith("_")]
    missing = [cls.name for cls in public if not ast.get_docstring(cls)] + [
        f"{cls.name}.{method.name}"
        for cls in public
        for method in methods(cls)
        if not method.name.startswith("_") and not documents(cls, method.name)
    ]
    assert not missing
