"""Makes a launcher pass the collector's variables on to ranks on other hosts."""

from __future__ import annotations

import os
import re
import shutil
import subprocess

from .environment import SETTINGS, VARIABLES, with_library

ENV_LIST = "mca_base_env_list"
# Commands that run the rest of their line here, unchanged. After any other, such as a container's,
# `mpirun` may be another MPI's, which would reject our options.
PREFIXES = re.compile(r"time|timeout|env|nice|nohup|stdbuf|taskset|numactl|salloc|perf|strace")
LAUNCHER = re.compile(r"(mpirun|mpiexec|orterun|srun)(\.[\w.-]+)?")


def _output(command: list[str]) -> str:
    try:
        done = subprocess.run(command, capture_output=True, timeout=20, stdin=subprocess.DEVNULL)
    except (OSError, subprocess.SubprocessError):
        return ""
    return (done.stdout + done.stderr).decode(errors="replace")


def launcher_kind(program: str) -> str | None:
    """`openmpi`, `hydra` or `slurm`."""
    name, path = os.path.basename(program), shutil.which(program)
    if not path or not LAUNCHER.fullmatch(name):
        return None
    if name == "srun":
        return "slurm"
    version = _output([path, "--version"])
    if re.search(r"Open MPI|OpenRTE|Spectrum MPI", version):
        return "openmpi"
    return "hydra" if re.search(r"HYDRA|Intel\(R\) MPI", version) else None


def _configured_list(program: str, environment: dict[str, str]) -> tuple[str, str]:
    """The list of forwarded variables that Open MPI has from its settings, and its delimiter."""
    info = os.path.join(os.path.dirname(shutil.which(program) or ""), "ompi_info")
    settings = _output([info, "--param", "mca", "base", "--level", "9", "--parsable"])

    def value(name: str) -> str:
        found = re.search(rf':{name}:value:"?(.*?)"?$', settings, re.MULTILINE)
        return environment.get(f"OMPI_MCA_{name}", found[1] if found else "")

    return value(ENV_LIST), value(f"{ENV_LIST}_delimiter") or ";"


def _extended(listed: str, delimiter: str, names: list[str], library: str) -> str:
    entries = [entry for entry in listed.split(delimiter) if entry]
    entries = [_keep_library(entry, library) for entry in entries]
    present = {entry.partition("=")[0] for entry in entries}
    return delimiter.join(entries + [name for name in names if name not in present])


def _keep_library(assignment: str, library: str) -> str:
    name, equals, value = assignment.partition("=")
    return (
        f"{name}={with_library(value, library)}" if name == "LD_PRELOAD" and equals else assignment
    )


def _open_mpi(args: list[str], environment: dict[str, str], names: list[str], library: str) -> None:
    """Open MPI refuses -x together with its list of variables, so use whichever the user does."""
    listed, delimiter = _configured_list(args[0], environment)
    if ENV_LIST in args[:-1]:
        if f"{ENV_LIST}_delimiter" in args[:-1]:
            delimiter = args[args.index(f"{ENV_LIST}_delimiter") + 1]
        at = args.index(ENV_LIST) + 1
        args[at] = _extended(args[at], delimiter, names, library)
    elif listed:
        environment[f"OMPI_MCA_{ENV_LIST}"] = _extended(listed, delimiter, names, library)
    else:
        starts = [0, *(at for at, arg in enumerate(args) if arg == ":")]
        for start, stop in reversed(list(zip(starts, [*starts[1:], len(args)], strict=True))):
            given = {
                args[at + 1].partition("=")[0] for at in range(start, stop - 1) if args[at] == "-x"
            }
            args[start + 1 : start + 1] = [
                word for name in names if name not in given for word in ("-x", name)
            ]


def _hydra(args: list[str], environment: dict[str, str], names: list[str], library: str) -> None:
    """Hydra forwards everything unless it is told not to."""
    given = set()
    for at, arg in enumerate(args[:-1]):
        if arg in ("-genv", "-env"):
            given.add((arg, args[at + 1].partition("=")[0]))
            if args[at + 1] == "LD_PRELOAD" and args[at + 2 :]:
                args[at + 2] = with_library(args[at + 2], library)
    if {"-genvnone", "-genvlist", "-envnone", "-envlist"} & set(args):
        missing = [name for name in names if ("-genv", name) not in given]
        args[1:1] = [word for name in missing for word in ("-genv", name, environment[name])]


def _slurm(args: list[str], environment: dict[str, str], names: list[str], library: str) -> None:
    def exported(listed: str) -> str:
        everything = "ALL" in listed.upper().split(",")
        listed = "" if listed.upper() in ("NONE", "NIL") else listed
        return _extended(listed, ",", [] if everything else names, library)

    for at, arg in enumerate(args):
        if arg.startswith("--export="):
            args[at] = "--export=" + exported(arg.removeprefix("--export="))
        elif arg == "--export" and args[at + 1 :]:
            args[at + 1] = exported(args[at + 1])
    for name in ("SLURM_EXPORT_ENV", "SRUN_EXPORT_ENV"):
        if name in environment:
            environment[name] = exported(environment[name])


def forwarding(command: list[str], environment: dict[str, str], library: str) -> list[str]:
    """The command to run instead. May also add to `environment`."""
    command = list(command)
    for at in range(1, len(command)):
        before = command[at - 1]
        after_env = "env" in map(os.path.basename, command[:at]) and (
            "=" in before or before.endswith("env")
        )
        if before in ("-x", "-genv", "-env") or after_env:
            command[at] = _keep_library(command[at], library)
    names = [name for name in (*VARIABLES, *SETTINGS) if name in environment]
    prefixed = PREFIXES.fullmatch(os.path.basename(command[0]))
    for at, program in enumerate(command if prefixed else command[:1]):
        if program.startswith("PATH="):
            break
        if kind := launcher_kind(program):
            args = command[at:]
            forward = {"openmpi": _open_mpi, "hydra": _hydra, "slurm": _slurm}[kind]
            forward(args, environment, names, library)
            return command[:at] + args
    return command
