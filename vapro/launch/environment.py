"""The variables that load the collector."""

from __future__ import annotations

import os
import re
from pathlib import Path

import vapro_collectors
from vapro_collectors import installed_file

from ..errors import InputError
from ..folders import make_folder

VARIABLES = ("LD_PRELOAD", "VAPRO_DIR", "_VAPRO_PACKAGE")
SETTINGS = (
    "VAPRO_BUDGET_MB",
    "VAPRO_CLOCK",
    "VAPRO_COUNTERS",
    "VAPRO_DEEP_COUNTERS",
    "VAPRO_EVIDENCE",
    "VAPRO_GOVERNOR",
    "VAPRO_SENSORS",
    "VAPRO_SERIAL",
)


def original_environment() -> dict[str, str]:
    """This process's environment, without the locale that Python may have added to it."""
    environment = dict(os.environ)
    try:
        if b"\0LC_CTYPE=" not in b"\0" + Path("/proc/self/environ").read_bytes():
            environment.pop("LC_CTYPE", None)
    except OSError:
        pass
    return environment


def library_path() -> str:
    path = installed_file("libvapro.so")
    if path is None:
        raise InputError(
            "this installation has no collector library; install vapro on Linux (x86-64 or "
            "AArch64) with a C compiler"
        )
    return path


def loadable(library: str, folder: Path) -> str:
    """A path to the library that LD_PRELOAD, which splits at spaces and colons, can hold."""
    if not re.search(r"[\s:;,$]", library):
        return library
    import hashlib

    name = f"libvapro-{hashlib.sha256(os.fsencode(library)).hexdigest()[:12]}.so"
    for place in (folder, Path(os.path.expanduser("~/.cache/vapro"))):
        link = place / name
        if re.search(r"[\s:;,$]", str(link)):
            continue
        try:
            make_folder(place, exist_ok=True)
            link.symlink_to(library)
        except OSError:
            if os.path.realpath(link) != os.path.realpath(library):
                continue
        return str(link)
    raise InputError(
        f"{library}: a library cannot be preloaded from this path; install vapro under a path "
        "without spaces, colons, semicolons, commas or dollar signs"
    )


def with_library(preload: str, library: str) -> str:
    """The user's preloads stay first, since some insist on it."""
    return preload if library in re.split(r"[\s:]", preload) else f"{preload}:{library}".lstrip(":")


def job_environment(folder: Path, library: str) -> dict[str, str]:
    environment = original_environment()
    environment["LD_PRELOAD"] = with_library(environment.get("LD_PRELOAD", ""), library)
    environment["VAPRO_DIR"] = str(folder)
    package = os.path.dirname(os.path.realpath(vapro_collectors.__file__))
    if package != os.path.dirname(os.path.realpath(library)):  # an editable install
        environment["_VAPRO_PACKAGE"] = package
    return environment
