"""Light in a waveguide, under Meep, for nine seconds. With an argument, it saves the field."""

import sys
import time
from pathlib import Path

import meep

guide = meep.Block(meep.Vector3(meep.inf, 1, 1), material=meep.Medium(epsilon=12))
source = meep.Source(meep.ContinuousSource(frequency=0.15), meep.Ez, center=meep.Vector3())
simulation = meep.Simulation(
    cell_size=meep.Vector3(6, 4, 4),
    resolution=10,
    boundary_layers=[meep.PML(0.5)],
    geometry=[guide],
    sources=[source],
    eps_averaging=False,
)
simulation.init_sim()
Path("running").touch()
end = time.monotonic() + 9
with open(f"output.{meep.my_rank()}.bin", "wb", buffering=0) as output:
    while not meep.or_to_all(time.monotonic() > end):
        for _ in range(10):
            simulation.fields.step()
        if sys.argv[1:]:
            plane = simulation.get_array(meep.Ez, center=meep.Vector3(), size=meep.Vector3(6, 4))
            output.write(plane.tobytes())
