"""Every kind of torch call is counted once, and has its group, bytes and completion."""

import numpy as np

import vapro_collectors
from harness import need_module, run, tallies, torch_ranks
from vapro_analysis.model.timeline import Timeline
from vapro_analysis.waiting.matching import match_collectives, match_messages


def test_every_call_completes_its_record(recorder):
    need_module("torch")
    # The sanitizer must find C++'s exceptions when it starts.
    runtime = [run(["c++", "-print-file-name=libstdc++.so"]).stdout.strip()] * recorder.sanitized
    package = vapro_collectors.__file__.rpartition("/")[0]
    prefix = recorder.prefix(runtime, _VAPRO_PACKAGE=package)
    expected = tallies(run(torch_ranks("calls.py", prefix=prefix)).stdout)
    trace = recorder.load()
    assert len(expected) == 11 and trace.warnings == []
    assert {name: trace.calls[name] for name in expected} == expected

    timeline = Timeline.of(trace._job)
    assert len(timeline.links) == sum(expected.values()) and np.all(timeline.links.done >= 0)
    assert len(set(timeline.links.group)) == 2
    collectives, messages = match_collectives(timeline), match_messages(timeline)
    assert len(collectives.link) + 2 * len(messages.send) == len(timeline.links)
    events = trace.events
    first = events[events.name == "all_reduce"].iloc[0]
    assert (first.work, first.location.split(":")[0]) == (4096, "calls.py")
    assert set(events.work[events.name == "reduce_scatter"]) == {2048}
