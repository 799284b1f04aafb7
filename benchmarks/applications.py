"""Inputs for the real programs that Debian ships. Each function prepares the current folder, and
returns the command for one rank."""

import shutil
import subprocess
from pathlib import Path

HERE = Path(__file__).absolute().parent
FOAM = ["env", "WM_PROJECT_DIR=/usr/share/openfoam"]
FOAM_EXAMPLES = Path("/usr/share/doc/openfoam-examples/examples")

WATER = """\
#include "oplsaa.ff/forcefield.itp"
#include "oplsaa.ff/spce.itp"
[ system ]
water
[ molecules ]
"""

DYNAMICS = """\
nsteps = 2500
dt = 0.001
coulombtype = PME
tcoupl = v-rescale
tc-grps = System
tau-t = 0.05
ref-t = 300
"""

SILICON = """\
&control
  calculation = 'md', nstep = 12, pseudo_dir = '/usr/share/espresso/pseudo'
/
&system
  ibrav = 1, celldm(1) = 10.2, nat = 8, ntyp = 1, ecutwfc = 30, nosym = .true.
/
&electrons
/
&ions
/
ATOMIC_SPECIES
Si 28.086 Si.pz-vbc.UPF
ATOMIC_POSITIONS crystal
Si 0.01 0.00 0.00
Si 0.00 0.50 0.50
Si 0.50 0.00 0.50
Si 0.50 0.50 0.00
Si 0.25 0.25 0.25
Si 0.25 0.75 0.75
Si 0.75 0.25 0.75
Si 0.75 0.75 0.25
K_POINTS automatic
2 2 1 0 0 0
"""


def lammps():
    script = Path(__file__).parents[1] / "tests" / "programs" / "in.lj"
    return ["lmp", "-in", str(script), "-var", "steps", "4000", "-log", "none"]


def gromacs():
    Path("topol.top").write_text(WATER)
    Path("grompp.mdp").write_text(DYNAMICS)
    solvate = "solvate -cs spc216.gro -box 4 4 4 -o conf.gro -p topol.top"
    for step in (solvate, "grompp -maxwarn 2"):
        subprocess.run(["gmx_mpi", *step.split()], check=True, capture_output=True)
    return ["gmx_mpi", "-nobackup", "mdrun", "-ntomp", "1"]


def quantum_espresso():
    Path("silicon.in").write_text(SILICON)
    return ["pw.x", "-nk", "1", "-in", "silicon.in"]


def hpcc():
    lines = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt").read_text().splitlines()
    lines[5], lines[10] = "3000 Ns", "1 Ps"
    Path("hpccinf.txt").write_text("\n".join(lines) + "\n")
    return ["hpcc"]


def nwchem():
    return ["nwchem.openmpi", shutil.copy(HERE / "inputs/water.nw", ".")]


def meep():
    # Debian installs Meep for its own Python.
    return ["/usr/bin/python3", HERE / "meep_job.py"]


def simple_foam():
    """The package's own example of a flow over a step."""
    shutil.copytree(FOAM_EXAMPLES / "incompressible/simpleFoam/pitzDaily", ".", dirs_exist_ok=True)
    shutil.copy(HERE / "inputs/cavity/system/decomposeParDict", "system")
    for step in (["blockMesh"], ["decomposePar"]):
        subprocess.run([*FOAM, *step], check=True, capture_output=True)
    return [*FOAM, "simpleFoam", "-parallel"]


ALL = {"lmp": lammps, "gmx_mpi": gromacs, "pw.x": quantum_espresso, "hpcc": hpcc}
ALL |= {"nwchem.openmpi": nwchem, "simpleFoam": simple_foam}


def installed():
    found = [each for program, each in ALL.items() if shutil.which(program)]
    found += [meep] * Path("/usr/lib/python3/dist-packages/meep").exists()
    return {each.__name__: each for each in found}
