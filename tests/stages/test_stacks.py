"""The stacks of a hang, merged over its ranks."""

from vapro_analysis.hangs.stacks import add_stacks
from vapro_analysis.model.finding import Finding
from vapro_analysis.model.job import Doing, Issued, Job
from vapro_analysis.model.sightings import Owner


def place(rank, doing, *frames):
    stack = [
        (name, "a.c", line, Owner.RUNTIME if name in ("sin", "cos") else Owner.PROGRAM)
        for name, line in frames
    ]
    return Issued(rank, "", None, "MPI_Recv", "", 0, False, None, "", doing, stack=stack)


def test_a_thousand_ranks_read_as_three_groups_with_the_culprits_first():
    places = [place(n, Doing.WAITING, ("sum", 5), ("main", 20)) for n in range(990)]
    places += [place(n, Doing.WAITING, ("fetch", 9), ("main", 18)) for n in range(990, 998)]
    places.append(place(998, Doing.COMPUTING, ("sin", 1), ("newton", 12), ("main", 19)))
    places.append(place(999, Doing.COMPUTING, ("newton", 13), ("main", 19)))
    words = dict.fromkeys(("kind", "category", "cause", "confidence", "site", "advice"), "")
    hang = Finding(**words, ranks=[998, 999], start_s=0, end_s=9, evidence=[])
    add_stacks(hang, Job(issued=places))
    groups = [(len(each.ranks), each.frames[0].function) for each in hang.stacks]
    assert groups == [(2, "newton"), (8, "fetch"), (990, "sum")]
    assert hang.evidence[0] == "the call stack of ranks 998-999 is main > newton (a.c:12)"
