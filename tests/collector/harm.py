"""Builds the programs in programs/harm, which bring an MPI of their own."""

import shutil
from pathlib import Path

from harness import PROGRAMS, need, run

NATIVE = Path(__file__).parents[2] / "collectors" / "native"
SOURCES = PROGRAMS / "harm"
# A program that hangs ends here, with its children.
PATIENCE = ["timeout", "-s", "KILL", "150"]


def build(source, *flags, common=()):
    """The program, beside its MPI and plug-ins in the current folder. `common` flags go to all."""
    shared = ["cc", "-O1", "-shared", "-fPIC", *common]
    if not Path("libtiny.so").exists():
        run([*shared, SOURCES / "tiny_mpi.c", "-o", "libtiny.so"])
        run([*shared, "-Wl,-z,relro,-z,now", SOURCES / "plugin.c", "-o", "first.so"])
        run([*shared, "-Wl,-z,relro,-z,lazy", SOURCES / "plugin.c", "-o", "second.so"])
        run([*shared, "-nostartfiles", SOURCES / "plugin.c", "-o", "bare.so"])
        shutil.copy("first.so", "third.so")
    compiler = need("g++", "g++") if source.endswith(".cpp") else "cc"
    program = Path(Path(source).stem).absolute()
    options = ["-g", "-O1", "-pthread", "-rdynamic", f"-I{NATIVE / 'include'}", *common, *flags]
    libraries = ["-L.", "-ltiny", "-ldl", "-Wl,-rpath,$ORIGIN"]
    run([compiler, *options, SOURCES / source, *libraries, "-o", program])
    return program
