"""A call belongs to the binary that made it, wherever the loader has put that binary."""

import re

from harm import SOURCES, build

from harness import need, run


def functions_by_call(recorder):
    events = recorder.load().events
    return dict(zip(events.name, events.function, strict=True))


def build_with_a_library_in_a_gap():
    """Old loaders have such gaps too, and the kernel fills them with small libraries by chance."""
    at_address = ["-shared", "-fPIC", "-Wl,-Ttext-segment=0x20000000"]
    run(["cc", *at_address, SOURCES / "plugin.c", "-o", "low.so"])
    return build("gap.c", "-no-pie", "-Wl,-Tdata=0x30000000")


def test_a_library_between_the_segments_of_another_binary_keeps_its_calls(recorder):
    run([*recorder.prefix(), build_with_a_library_in_a_gap()])
    functions = functions_by_call(recorder)
    assert (functions["MPI_Init"], functions["pwrite"]) == ("main", "plugin_write")


def test_a_program_that_is_started_through_the_loader_keeps_its_names(recorder):
    program = build_with_a_library_in_a_gap()
    headers = run([need("readelf", "binutils"), "--program-headers", program]).stdout
    loader = re.search(r"interpreter: (.+)]", headers)[1]
    run([*recorder.prefix(), loader, f"./{program.name}"])
    assert functions_by_call(recorder)["MPI_Init"] == "main"
