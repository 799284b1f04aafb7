"""The collectors' modules depend on each other in one direction only.

In C, X.c and X.h are one module.
"""

import ast
import re
from collections import defaultdict
from graphlib import TopologicalSorter

import pytest
from harm import NATIVE

C_FILES = sorted((NATIVE / "src").glob("*.[ch]"))
TORCH_FILES = sorted((NATIVE.parent / "vapro_collectors" / "pytorch").glob("*.py"))
ARCHITECTURE = NATIVE.parents[1] / "docs" / "architecture.md"
# These headers declare what no C file of the same name defines.
DEFINED_ELSEWHERE = {
    "trampolines": "the assembly entry points of hooks.c and openmp.c",
    "tsan": "the thread sanitizer's functions",
    "tasks": "a part of the helper process",
}


def c_includes():
    graph = defaultdict(set)
    for path in C_FILES:
        graph[path.stem] |= set(re.findall(r'#include "(\w+)\.h"', path.read_text())) - {path.stem}
    return graph


def sibling_imports(path):
    """The modules beside this one that it imports, also if only for type checking."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level == 1:
            yield from [node.module] if node.module else [alias.name for alias in node.names]


def torch_imports():
    return {path.stem: set(sibling_imports(path)) for path in TORCH_FILES}


@pytest.mark.parametrize("read_graph", [c_includes, torch_imports])
def test_modules_form_no_cycle(read_graph):
    graph = read_graph()
    assert any(graph.values())
    TopologicalSorter(graph).prepare()  # raises CycleError, which names the modules


def test_c_modules_keep_to_the_documented_layers():
    table = ARCHITECTURE.read_text().partition("| Layer | Modules |")[2].partition("\n\n")[0]
    layer_of = {
        module: layer
        for layer, row in enumerate(table.splitlines())
        for module in re.findall(r"`(\w+)`", row)
    }
    graph = c_includes()
    assert layer_of.keys() == graph.keys(), "docs/architecture.md must list every module"
    for module, included in graph.items():
        assert not {each for each in included if layer_of[each] > layer_of[module]}, module


def top_level_code(path):
    """The unindented lines of a C file, without comments and preprocessor directives."""
    code = re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.S)
    return re.findall(r"^[a-zA-Z_}].*", code.replace("\\\n", ""), re.M)


def declared_names(line):
    """The function or the variables that a line declares without defining them."""
    if line.startswith("extern"):
        return re.findall(r"(\w+)(?:\[.*?\])*[,;]", line)
    if line.startswith(("INLINE", "static", "typedef", "}")):
        return []
    return re.findall(r"(\w+)\(", line)[:1]


def test_a_header_declares_only_what_its_own_module_defines():
    """Otherwise a call could go to a higher layer without an #include that shows it."""
    checked = set()
    for header in C_FILES:
        if header.suffix != ".h" or header.stem in DEFINED_ELSEWHERE:
            continue
        names = {name for line in top_level_code(header) for name in declared_names(line)}
        if names:
            source = "\n".join(top_level_code(header.with_suffix(".c")))
            if header.stem == "mpi_calls":
                source += (NATIVE / "generate.py").read_text()
            assert not names - set(re.findall(r"\w+", source)), header.name
        checked |= names
    assert {"fold_close", "recording", "io_hooks"} <= checked


@pytest.mark.parametrize("path", TORCH_FILES, ids=lambda path: path.stem)
def test_a_torch_module_assigns_no_global_of_another(path):
    imported = set(sibling_imports(path))
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
            owner = ast.unparse(node).partition(".")[0]
            assert owner not in imported, f"{path.name}:{node.lineno}"
