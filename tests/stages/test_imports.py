"""The engine's stages import in one direction."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

import vapro_analysis

ROOT = Path(vapro_analysis.__file__).parent
# Each may import only those before it.
STAGES = [
    "severity",
    "settings",
    "model",
    "waiting",
    "workloads",
    "ledger",
    "detect",
    "causes",
    "cost",
    "hangs",
    "views",
    "triage",
    "verdict",
    "passes",
    "summaries",
    "totals",
    "coarse",
    "pipeline",
    "running",
    "running_summaries",
    "fleet",
]


def imported_by(path):
    package = ".".join(path.relative_to(ROOT.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_every_stage_has_its_place():
    found = {path.relative_to(ROOT).parts[0].removesuffix(".py") for path in ROOT.rglob("*.py")}
    assert found - {"__init__"} == set(STAGES)


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_imports_only_earlier_ones(stage):
    allowed = STAGES[: STAGES.index(stage) + 1]
    for path in [*ROOT.glob(f"{stage}.py"), *ROOT.glob(f"{stage}/*.py")]:
        for name in imported_by(path):
            package, _, rest = name.partition(".")
            assert package not in ("vapro", "vapro_collectors"), (path, name)
            if package == "vapro_analysis":
                assert rest.partition(".")[0] in allowed, (path, name)
