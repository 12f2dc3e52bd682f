"""Imports point one way: down this list of packages, and never in a circle between modules."""

import ast
import graphlib
from pathlib import Path

import pytest

import lanewise

ROOT = Path(lanewise.__file__).parent
#: Each may import those in later rows, and none in its own.
LAYERS = [
    "__main__",
    "_cli",
    "_examples _lib lang",
    "__init__",
    "linalg spatial",
    "ad algorithms aot experimental graph math mpi profiler sparse tools ui",
    "_gui simt types",
    "_data",
    "_kernel",
    "_runtime",
    "_devices",
    "_compiler",
    "_codegen",
    "_passes",
    "_device_library",
    "_frontend _analysis _hardware",
    "_layout",
    "_ir",
    "_compat _logging _system",
    "_errors _extras",
]
DEPTHS = {name: depth for depth, row in enumerate(LAYERS) for name in row.split()}


def module_at(parts):
    path = ROOT.joinpath(*parts)
    found = [one for one in (path / "__init__.py", path.with_name(f"{path.name}.py")) if one.is_file()]
    return found[0].relative_to(ROOT) if found else None


def imports_in(node):
    """Within functions too. What only a type checker imports does not count."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield node
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) in ("TYPE_CHECKING", "_typing.TYPE_CHECKING")):
        for child in ast.iter_child_nodes(node):
            yield from imports_in(child)


def imported_by(path):
    for node in imports_in(ast.parse((ROOT / path).read_text(encoding="utf-8"))):
        for alias in node.names:
            is_from = isinstance(node, ast.ImportFrom)
            parts = [*(node.module.split(".") if is_from and node.module else []), *alias.name.split(".")]
            if is_from and node.level:
                parts = ["lanewise", *path.parts[: -node.level], *parts]
            if parts[0] == "lanewise":
                yield module_at(parts[1:]) or module_at(parts[1:-1])


@pytest.fixture(scope="module")
def imports():
    paths = [path.relative_to(ROOT) for path in ROOT.rglob("*.py")]
    return {path: set(imported_by(path)) - {path} for path in paths}


def package_of(path):
    return path.parts[0].removesuffix(".py")


def test_every_package_has_a_layer(imports):
    assert set(map(package_of, imports)) == DEPTHS.keys()


def test_a_package_imports_only_those_beneath_it(imports):
    upward = [
        f"{path} imports {other}"
        for path, others in imports.items()
        for other in others
        if package_of(path) != package_of(other) and DEPTHS[package_of(other)] <= DEPTHS[package_of(path)]
    ]
    assert not upward


def test_no_modules_import_each_other_in_a_circle(imports):
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports)
