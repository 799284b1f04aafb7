"""Makes DeepSpeed's launcher pass the collector's variables on to other hosts.

It forwards only the variables on its lists. It also imports torch, so the collector is inside it
wherever it was started from.
"""

from __future__ import annotations

import functools
import os
from typing import Any

from .safety import guarded

OUR_PREFIXES = ("VAPRO_", "_VAPRO_")


def _libraries(preload: str) -> list[str]:
    return preload.strip().strip("\"'").replace(":", " ").split()


def patch_runners(module: Any) -> None:
    runner = module.MultiNodeRunner
    create, add_export = runner.__init__, runner.add_export
    preload, folder = os.environ["LD_PRELOAD"], os.environ["VAPRO_DIR"]
    ours = [each for each in _libraries(preload) if os.path.basename(each).startswith("libvapro")]

    @guarded("ranks on other hosts")
    def export_ours(self: Any) -> None:
        add_export(self, "LD_PRELOAD", preload)
        for name, value in os.environ.items():
            if name.startswith(OUR_PREFIXES):
                add_export(self, name, value)

    @guarded("ranks on other hosts")
    def keep_ours(self: Any) -> None:
        """A .deepspeed_env file may set a preload, or hold the folder of an earlier run."""
        listed = _libraries(self.exports["LD_PRELOAD"])
        if missing := [each for each in ours if each not in listed]:
            add_export(self, "LD_PRELOAD", ":".join(listed + missing))
        add_export(self, "VAPRO_DIR", folder)

    @functools.wraps(create)
    def create_runner(self: Any, *args: Any, **kwargs: Any) -> None:
        create(self, *args, **kwargs)
        export_ours(self)

    @functools.wraps(add_export)
    def add_theirs(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = add_export(self, *args, **kwargs)
        keep_ours(self)
        return result

    runner.__init__, runner.add_export = create_runner, add_theirs
