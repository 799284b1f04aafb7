"""A job's containers may be older than the machine that vapro was built on."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
from harm import PATIENCE, build

from harness import need, run, tallies
from vapro.launch.environment import library_path

SYSROOTS = Path(__file__).parents[2] / "build" / "glibc"  # `make test` installs them


@pytest.mark.parametrize("name", ["libvapro.so", "vapro-scribe"])
def test_nothing_newer_than_glibc_2_17_is_needed(name):
    binary = Path(library_path()).with_name(name)
    listing = run([need("readelf", "binutils"), "--version-info", binary]).stdout
    needed = re.findall(r"Name: (\S+)", listing)
    assert needed and all(re.fullmatch(r"GLIBC_[\d.]+", each) for each in needed)
    assert max(tuple(map(int, each[6:].split("."))) for each in needed) <= (2, 17)


@pytest.fixture(params=["2.17", "2.28"])
def old_system(request, recorder):
    """The flags that build for an old glibc, and the command that starts a program under it."""
    if recorder.sanitized:
        pytest.skip("the sanitizer needs this machine's own glibc")
    root = next((SYSROOTS / request.param).glob("*/sysroot"), None)
    if not root:
        has_conda = shutil.which("micromamba")
        pytest.skip("install an old glibc (make test)" if has_conda else "needs micromamba")
    folders = [root / "lib64", root / "usr/lib64"]
    loader = [next(folders[0].glob("ld-linux*")), "--library-path", ":".join(map(str, folders))]
    # The helper has to start under the old library too, as it would in a container.
    scribe = [*loader, Path(recorder.library).with_name("vapro-scribe")]
    Path("vapro-scribe").write_text(
        f'#!/bin/sh\n{shlex.join(map(str, scribe))} "$@"\necho $? > {Path.cwd()}/scribe-status\n'
    )
    os.chmod("vapro-scribe", 0o755)
    recorder.library = os.path.abspath(shutil.copy(recorder.library, "."))
    flags = [f"--sysroot={root}", f"-B{folders[1]}", *(f"-L{folder}" for folder in folders)]
    return flags, loader


def test_a_program_under_an_old_glibc_is_recorded(recorder, old_system):
    flags, loader = old_system
    job = [*loader, build("mixed.c", common=flags), "1"]
    plain = run([*PATIENCE, *job], status=None)
    recorded = run([*PATIENCE, *recorder.prefix(), *job], status=plain.returncode)
    assert (recorded.stdout, recorded.stderr) == (plain.stdout, "")
    trace, counted = recorder.load(), tallies(plain.stdout)
    assert counted and {name: trace.calls[name] for name in counted} == counted
    assert {"move_data", "plugin_write"} <= set(trace.events.function)
    run([*PATIENCE, "sh", "-c", "until [ -s scribe-status ]; do sleep 0.01; done"])
    assert Path("scribe-status").read_text() == "0\n"
