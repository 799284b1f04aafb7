"""Runs a reader in a process of its own, since other tools' C libraries crash on damaged files."""

from __future__ import annotations

import importlib
import importlib.util
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from ..errors import InputError


def read_isolated(package: str, module: str, paths: list[Path]) -> list[Any]:
    """What the function `read` of `module` gives for each path.

    `package` is the extra that the format needs.
    """
    if not importlib.util.find_spec(package):
        raise InputError(
            f"{paths[0]}: reading it needs the {package} package; run `pip install {package}`"
        )
    with tempfile.TemporaryDirectory() as folder:
        start = (
            f"import sys; sys.path[:] = {sys.path!r}; import {__name__} as m; m.main(*sys.argv[1:])"
        )
        command = [sys.executable, "-I", "-c", start, module, folder]
        done = subprocess.run(command, input=pickle.dumps(paths), capture_output=True)
        last = (done.stderr.decode(errors="replace").strip().splitlines() or ["it crashed"])[-1]
        results = []
        for number, path in enumerate(paths):
            if not (answer := Path(folder, str(number))).exists():
                raise InputError(
                    f"{path}: {package} cannot read it ({last[:200]}); check that the file was "
                    "copied completely"
                )
            # The child wrote this, from values that it made itself.
            results.append(pickle.loads(answer.read_bytes()))
            if isinstance(results[-1], InputError):
                raise results[-1]
    return results


def main(module: str, folder: str) -> None:
    read = importlib.import_module(module).read
    for number, path in enumerate(pickle.load(sys.stdin.buffer)):
        try:
            result = read(path)
        except InputError as error:
            result = error
        Path(folder, str(number)).write_bytes(pickle.dumps(result))
