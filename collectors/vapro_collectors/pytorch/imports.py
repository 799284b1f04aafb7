"""Patches modules as they finish loading, before anybody can import a name from them."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from .safety import give_up


class _Finder:
    def __init__(self, patches: dict[str, tuple[str, Callable[[Any], None]]]) -> None:
        self.patches = patches
        # Another tool's finder may ask all the others in turn, as this one does.
        self._asking: set[str] = set()

    def _ask_others(self, name: str, path: Any, target: Any) -> ModuleSpec | None:
        self._asking.add(name)
        try:
            finders = (each for each in sys.meta_path if hasattr(each, "find_spec"))
            return next(
                filter(None, (each.find_spec(name, path, target) for each in finders)), None
            )
        finally:
            self._asking.discard(name)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self.patches or name in self._asking:
            return None
        spec = self._ask_others(name, path, target)
        # A namespace package has no loader, and an old loader cannot be stood in for.
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec, *self.patches[name])  # type: ignore[assignment]
        return spec


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, spec: ModuleSpec, part: str, patch: Callable[[Any], None]) -> None:
        self._spec, self._part, self._patch = spec, part, patch
        self._real: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._real
        self._real.exec_module(module)
        try:
            self._patch(module)
        except Exception as error:
            give_up(self._part, error)


def after_import(patches: dict[str, tuple[str, Callable[[Any], None]]]) -> None:
    """For each module's name: what the patch records, and the patch."""
    sys.meta_path.insert(0, _Finder(patches))
