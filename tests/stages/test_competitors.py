"""The sightings of competitors, joined by program."""

from dataclasses import replace

from vapro_analysis.causes.competitors import Taker, by_program
from vapro_analysis.model.sightings import Task

SHELL = Task("sh", 70, "backup", parents=(1,))
CHILDREN = replace(SHELL, is_children=True)


def joined(*seen):
    return by_program([Taker(task, cpu_s, is_own=False) for task, cpu_s in seen])


def children(name):
    return replace(CHILDREN, child_name=name)


def test_children_that_one_search_named_are_one_competitor():
    alive = Task("gzip", 71, "backup", parents=(70, 1))
    (taker,) = joined((CHILDREN, 4), (children("gzip"), 2), (alive, 1))
    assert (taker.as_field().name, taker.as_field().pid, taker.cpu_s) == ("gzip", 70, 7)
    assert (
        str(taker) == "short-lived gzip processes, started by the process sh (pid 70, user backup),"
    )


def test_unnamed_children_go_to_the_busiest_of_their_siblings():
    seen = (children("ls"), 3), (children("gzip"), 2), (CHILDREN, 5), (children("gzip"), 2)
    assert [(each.task.program, each.cpu_s) for each in joined(*seen)] == [("gzip", 9), ("ls", 3)]


def test_neither_a_stranger_nor_a_long_lived_sibling_lends_its_name():
    stranger = replace(children("gzip"), pid=90)
    daemon = Task("agent", 71, "backup", parents=(70, 1))
    takers = joined((CHILDREN, 5), (stranger, 2), (daemon, 1))
    assert [each.cpu_s for each in takers] == [5, 2, 1]
    assert str(takers[0]) == "short-lived children of the process sh (pid 70, user backup)"


def test_processes_of_one_program_are_counted():
    seen = [(Task("cc1", pid, "backup"), 1) for pid in (5, 6, 7, 6)]
    assert [str(each) for each in joined(*seen)] == [
        "the process cc1 (pid 6 and 2 more, user backup)"
    ]
