"""The stacks of a hang, merged over its ranks."""

from vapro_analysis.hangs.stacks import add_stacks
from vapro_analysis.model.finding import Finding
from vapro_analysis.model.job import Issued, Job, RankState
from vapro_analysis.model.sightings import Owner


def place(rank, state, *frames):
    stack = [
        (name, "a.c", line, Owner.RUNTIME if name in ("sin", "cos") else Owner.PROGRAM)
        for name, line in frames
    ]
    return Issued(rank, "", None, "MPI_Recv", "", 0, False, None, "", state, stack=stack)


def test_a_thousand_ranks_read_as_three_groups_with_the_culprits_first():
    places = [place(n, RankState.WAITING, ("sum", 5), ("main", 20)) for n in range(990)]
    places += [place(n, RankState.WAITING, ("fetch", 9), ("main", 18)) for n in range(990, 998)]
    places.append(place(998, RankState.COMPUTING, ("sin", 1), ("newton", 12), ("main", 19)))
    places.append(place(999, RankState.COMPUTING, ("newton", 13), ("main", 19)))
    words = dict.fromkeys(("kind", "category", "cause", "confidence", "site", "advice"), "")
    hang = Finding(**words, ranks=[998, 999], start_s=0, end_s=9, evidence=[])
    add_stacks(hang, Job(issued=places))
    groups = [(len(each.ranks), each.frames[0].function) for each in hang.stacks]
    assert groups == [(2, "newton"), (8, "fetch"), (990, "sum")]
    assert hang.evidence[0] == "the call stack of ranks 998-999 is main > newton (a.c:12)"


def test_a_name_that_repeats_in_a_stack_is_said_once():
    frames = [("walk", 7), *[("walk", 9)] * 20, ("main", 20)]
    words = dict.fromkeys(("kind", "category", "cause", "confidence", "site", "advice"), "")
    hang = Finding(**words, ranks=[0], start_s=0, end_s=9, evidence=[])
    add_stacks(hang, Job(issued=[place(0, RankState.COMPUTING, *frames)]))
    assert hang.evidence == ["the call stack of rank 0 is main > walk (a.c:7)"]
    assert len(hang.stacks[0].frames) == len(frames)
