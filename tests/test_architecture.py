"""The rules of the source's layout that `lint-imports` cannot state."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

ROOT = Path(__file__).parents[1]
SOURCES = sorted((ROOT / "eas_neuro").rglob("*.py"))


def test_no_module_imports_itself_through_others():
    """Imports inside functions and for type checking count too."""
    graph = grimp.build_graph("eas_neuro", cache_dir=None)
    # `from eas_neuro import defaults` needs nothing that the package's own __init__ imports.
    modules = graph.modules - {"eas_neuro"}
    imports = {name: graph.find_modules_directly_imported_by(name) & modules for name in modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(modules) > 100


def test_no_two_classes_share_a_name():
    names = Counter(
        node.name
        for path in SOURCES
        for node in ast.parse(path.read_text(encoding="utf-8")).body
        if isinstance(node, ast.ClassDef)
    )
    assert names and [name for name, count in names.items() if count > 1] == []


def test_only_models_and_migrations_name_an_architecture():
    """`optimization` designs a chain, and the importers say which kind of network they made."""
    naming = {
        path.relative_to(ROOT / "eas_neuro").parts[0]
        for path in SOURCES
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Constant) and node.value in ("eas-snn", "chain", "imported")
        if path.name != "version2.py"
    }
    assert "models" in naming and naming <= {"models", "optimization", "frontends"}


def test_each_folder_of_tests_mirrors_one_of_the_source():
    folders = {path.parent for path in (ROOT / "tests").rglob("test_*.py")}
    folders -= {ROOT / "tests" / "docs"}  # It tests the manual.
    assert all((ROOT / "eas_neuro" / x.relative_to(ROOT / "tests")).is_dir() for x in folders)
