"""The part of vapro that runs inside a job. Programs should import `vapro` instead."""

from __future__ import annotations

import os


def installed_file(name: str) -> str | None:
    """Where the build put the native library or its headers."""
    # An editable install spreads the package over the source tree and site-packages.
    paths = (os.path.join(folder, name) for folder in __path__)
    return next((path for path in paths if os.path.exists(path)), None)
