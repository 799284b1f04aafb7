"""Imports MPI late, with local scope, as Python programs do."""

import array
import importlib


def first_sum(mpi, data):
    mpi.COMM_WORLD.Allreduce(mpi.IN_PLACE, data)


def second_sum(mpi, data):
    mpi.COMM_WORLD.Allreduce(mpi.IN_PLACE, data, mpi.MAX)


def main():
    mpi = importlib.import_module("mpi4py.MPI")
    world = mpi.COMM_WORLD
    for _ in range(10):
        data = array.array("d", [world.rank + 1] * 4)
        first_sum(mpi, data)
        second_sum(mpi, data)
        request = world.Irecv(got := array.array("d", [0] * 4), 1 - world.rank)
        world.Send(data, 1 - world.rank)
        request.Wait()
        assert got[0] == 3


main()
