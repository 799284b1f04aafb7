"""Runs a reader in a process of its own, since other tools' C libraries crash on damaged files."""

from __future__ import annotations

import importlib
import importlib.util
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

from vapro_analysis.model.job import Job

from ..errors import InputError


def read_isolated(package: str, module: str, path: Path, warnings: list[str]) -> Job:
    """`package` is the extra that the format needs, and `module` has the function `read`."""
    if not importlib.util.find_spec(package):
        raise InputError(
            f"{path}: reading it needs the {package} package; run `pip install {package}`"
        )
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "answer")
        start = (
            f"import sys; sys.path[:] = {sys.path!r}; import {__name__} as m; m.main(*sys.argv[1:])"
        )
        command = [sys.executable, "-I", "-c", start, module, str(path), str(answer)]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
        # The child wrote this, from values that it made itself.
        found = pickle.loads(answer.read_bytes()) if answer.exists() else None
    if found is None:
        last = (done.stderr.decode(errors="replace").strip().splitlines() or ["it crashed"])[-1]
        raise InputError(f"{path}: {package} cannot read it ({last[:200]}); copy it again, whole")
    job: Job = found
    warnings += job.warnings
    job.warnings = []
    return job


def main(module: str, path: str, answer: str) -> None:
    job = importlib.import_module(module).read(Path(path))
    Path(answer).write_bytes(pickle.dumps(job))
