"""Reading recordings: whole, cut short, damaged, and from other versions."""

import json
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest

import vapro
from harness import KEPT, VAPRO, run
from vapro.readers.recording import chunks
from vapro.readers.recording.binaries import readable

# Every family of MPI calls, and a torch job with a loader's worker, pauses and checkpoints.
WHOLE = {
    "format-1-mpi": {
        "samples": 9,
        "gauges": 3,
        "events": 413,
        "links": 272,
        "seconds": 1.20059,
        "work": 49040,
    },
    "format-1-torch": {
        "samples": 355,
        "gauges": 6,
        "pauses": 42,
        "workers": 48,
        "events": 8102,
        "links": 488,
        "seconds": 1.28837,
        "work": 58310616,
    },
}
# Its events, and rank 1's intervals and sums by state.
FORMAT_2_ROWS = 87121, 34, 139


@pytest.fixture
def rank_1():
    shutil.copytree(KEPT, "run")
    return next(Path("run").glob("rank-00001*"))


def test_a_recording_in_format_1_opens_whole():
    report = vapro.analyze(KEPT).to_dict()
    assert (report["ranks"], report["warnings"]) == (2, [])
    assert report["calls"] == {
        "MPI_Init": 2,
        "MPI_Sendrecv_replace": 300,
        "MPI_Allreduce": 300,
        "MPI_Finalize": 2,
    }
    top = report["findings"][0]
    assert (top["kind"], top["cause"], top["ranks"]) == ("degradation", "blocked", [1])
    assert top["site"].startswith("main (paced.c:")


@pytest.mark.parametrize("name", WHOLE)
def test_kept_recordings_lose_nothing(name):
    trace = vapro.load(KEPT.with_name(name))
    events, ranks = trace.events, trace._job.ranks
    tables = {"samples": ranks[1].samples, "gauges": ranks[1].gauges, **ranks[1].logs}
    found = {name: len(table["time"]) for name, table in tables.items()}
    found |= {"events": len(events), "links": sum(len(rank.links) for rank in ranks)}
    found |= {"seconds": round(events.duration.sum(), 5), "work": events.work.sum()}
    assert found == WHOLE[name]
    then = json.loads((KEPT.with_name(name) / "report.json").read_text())
    now = vapro.analyze(trace).to_dict()
    assert set(then) <= set(now)
    for field in ("ranks", "calls", "verdict", "start_unix", "wall_s"):
        assert now[field] == pytest.approx(then[field], abs=1e-6)
    for old, new in zip(then["findings"][:1], now["findings"][:1], strict=True):
        assert set(old) <= set(new) and (old["cause"], old["ranks"]) == (new["cause"], new["ranks"])


def test_a_recording_in_format_2_opens_whole():
    """Of dense calls, so it is judged from its summaries. Rank 1 sleeps in the middle third."""
    folder = KEPT.with_name("format-2")
    then = json.loads((folder / "report.json").read_text())
    trace = vapro.load(folder)
    now = vapro.analyze(trace).to_dict()
    assert set(then) <= set(now) and now["calls"] == then["calls"]
    assert now["calls"]["MPI_Sendrecv_replace"] == 2 * 300 * 2000
    top = now["findings"][0]
    assert (top["cause"], top["ranks"]) == ("blocked", [1])
    assert top["lost_s"] == pytest.approx(then["findings"][0]["lost_s"], rel=0.2)
    summary = trace._job.summaries[1].read()
    assert (len(trace.events), len(summary.intervals), len(summary.pieces)) == FORMAT_2_ROWS


def test_a_kept_export_gives_its_recordings_findings():
    exported, recorded = map(vapro.analyze, (KEPT.with_name("export-1.parquet"), KEPT))
    assert exported.findings.lost_s.tolist() == pytest.approx(recorded.findings.lost_s.tolist())
    assert exported.to_dict()["calls"] == recorded.to_dict()["calls"]


def test_the_json_report_has_its_fields_and_matches_the_api():
    report = json.loads(run([*VAPRO, "analyze", KEPT, "--json", "-", "--check"], status=1).stdout)
    analysis = vapro.analyze(str(KEPT))
    assert report == analysis.to_dict()
    fields = (
        "schema verdict severity job ranks missing_ranks start_unix wall_s undisturbed_s lost_s"
    )
    fields += " noise_s"
    fields += (
        " lost_by_category coverage overhead_s phases_s steps calls findings launches warnings"
    )
    assert set(report) == {*fields.split(), "paces"}
    fields = "kind category cause confidence ranks hosts devices start_s end_s start_step end_step"
    fields += " slowdown lost_s period_s period_steps site evidence advice severity"
    fields += " share_s breakdown spikes competitors code stacks"
    fields += " spike_count spike_s core own_contention"
    assert list(report["findings"][0]) == list(analysis.findings)
    assert set(analysis.findings) == set(fields.split())
    assert analysis.fragments.iloc[0][["rank", "category"]].tolist() == [1, "compute"]


def test_the_summary_works_in_an_ascii_terminal():
    assert "full speed" in run([*VAPRO, "analyze", KEPT], {"PYTHONIOENCODING": "ascii"}).stdout


def test_a_file_cut_anywhere_is_read_as_far_as_it_goes(rank_1):
    data, counts = rank_1.read_bytes(), []
    for length in [*range(0, 40, 7), *range(16000, len(data), 331), len(data) - 1]:
        rank_1.write_bytes(data[:length])
        trace = vapro.load("run")
        assert "rank 1" in " ".join(vapro.analyze(trace).to_dict()["warnings"])
        counts.append(int((trace.events["rank"] == 1).sum()))
    assert counts == sorted(counts) and counts[0] == 0 and counts[-1] > 250


def test_damage_is_noticed(rank_1):
    data, rng = rank_1.read_bytes(), np.random.default_rng(0)
    for at in rng.integers(16400, len(data), 30):
        rank_1.write_bytes(data[:at] + bytes([data[at] ^ 16]) + data[at + 1 :])
        assert "rank 1" in " ".join(vapro.analyze("run").to_dict()["warnings"])


def resealed(data, at, payload):
    kind, length, _ = chunks.CHUNK.unpack_from(data, at)
    total = int(np.frombuffer(payload, "<u8").sum()) + kind + (length << 32)
    header = chunks.CHUNK.pack(kind, length, ~total % 2**64)
    return data[:at] + header + payload + data[at + len(header) + len(payload) :]


def test_nonsense_with_a_valid_checksum_gives_a_report_or_one_line(rank_1):
    data, rng = rank_1.read_bytes(), np.random.default_rng(1)
    ends = [16400, *(end for _, _, end in chunks._chunks(memoryview(data), 16400))]
    refused = 0
    for chunk in rng.integers(len(ends) - 1, size=150):
        payload = bytearray(data[ends[chunk] + 16 : ends[chunk + 1]])
        for place in rng.integers(min(len(payload), rng.choice([40, 9999])), size=2):
            payload[place] = rng.choice([0, 1, 57, 255, rng.integers(256)])
        rank_1.write_bytes(resealed(data, ends[chunk], bytes(payload)))
        try:
            json.dumps(vapro.analyze("run").to_dict(), allow_nan=False)
        except vapro.InputError as error:
            refused += 1
            assert rank_1.name in str(error)
    assert 0 < refused < 150


def test_a_newer_format_asks_for_an_upgrade(rank_1):
    data = rank_1.read_bytes()
    rank_1.write_bytes(data[:8] + struct.pack("<I", 99) + data[12:])
    message = run([*VAPRO, "analyze", "run"], status=2).stderr
    assert message.count("\n") == 1 and "version 99" in message and "upgrade" in message


def test_chunks_of_unknown_kinds_are_skipped(rank_1):
    expected = vapro.analyze("run").to_dict()
    data = rank_1.read_bytes()
    extra = resealed(chunks.CHUNK.pack(77, 8, 0) + bytes(8), 0, b"whatever")
    rank_1.write_bytes(data[:16400] + extra + data[16400:])
    assert vapro.analyze("run").to_dict() == expected


def test_a_report_never_replaces_a_recording(rank_1):
    data = rank_1.read_bytes()
    done = run([*VAPRO, "analyze", "run", "--json", rank_1], status=2)
    assert "for recordings" in done.stderr
    assert rank_1.read_bytes() == data


def test_a_rebuilt_program_is_not_named_wrongly(mpi):
    shutil.copy(mpi.build("paced.c"), "app")
    run([*VAPRO, "run", "--no-report", "-o", "run", *mpi.launcher(1), "./app", "1", "none"])
    shutil.copy(mpi.build("calls.c"), "app")
    assert set(vapro.load("run").events.function) == {"main"}
    Path("run/names.json").unlink()
    events = vapro.load("run").events
    assert set(events.function) == {""} and events.location.str.startswith("app+0x").all()


@pytest.mark.parametrize(
    "symbol, name",
    [
        ("_ZN9LAMMPS_NS6Verlet3runEi", "Verlet::run"),
        ("_ZN4grid4HaloIdE4swapISt6vectorIiSaIiEEEEvRT_.constprop.0", "Halo::swap"),
        ("__solver_MOD_sweep", "solver::sweep"),
        ("reduce_base_real_", "reduce_base_real"),
    ],
)
def test_symbols_read_as_their_authors_wrote_them(symbol, name):
    assert readable(symbol) == name


def test_requests_that_share_a_handle_are_completed_in_turn():
    from vapro.readers.recording.links import _requests

    posts = np.array([1, 1, 0, 0, 1, 0, 1, 1, 0], bool)
    rows = dict.fromkeys(("request", "thread", "holes"), np.ones(len(posts), int))
    assert _requests(rows, posts, posts, ~posts)[1][posts].tolist() == [2, 3, 5, -1, 8]
