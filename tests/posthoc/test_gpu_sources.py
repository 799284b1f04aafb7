"""One simulated GPU job, as the flight recorder, NCCL Inspector and Nsight Systems write it."""

import gzip
import json
import pickle
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import vapro
from harness import assert_survives_damage

RANKS, STEPS, LAYERS = 4, 60, 4
LAYER_S, TRANSFER_S, EPOCH = 0.02, 0.003, 1.8e9
SLOW_STEPS = range(20, 40)
LOST_S = len(SLOW_STEPS) * LAYERS * LAYER_S / 2


@dataclass
class Layer:
    """A rank computes from `begin`, and is in an allreduce from `arrival` to `end`."""

    number: int
    step_begin: float
    begin: float
    arrival: float
    end: float

    @property
    def queued(self):
        """The host queues the whole step at once."""
        return self.step_begin + 0.001 * (1 + self.number % LAYERS)


def simulate(fault):
    """Each rank's layers. The fault is rank 2's `gpu`, or the `network`."""
    random, now, ranks = np.random.default_rng(0), 0.0, [[] for _ in range(RANKS)]
    for step in range(STEPS):
        step_begin, now = now, now + 0.002
        for layer in range(LAYERS):
            own = random.normal(LAYER_S, LAYER_S / 200, RANKS)
            delay = LAYER_S / 2 * (step in SLOW_STEPS)
            own[2] += delay * (fault == "gpu")
            end = now + own.max() + TRANSFER_S + delay * (fault == "network")
            for rank, layers in enumerate(ranks):
                layers.append(Layer(step * LAYERS + layer, step_begin, now, now + own[rank], end))
            now = end
    return ranks


def entry(number, state="completed", name="all_reduce", group="0", **more):
    return {
        "pg_id": int(group),
        "process_group": (group, ""),
        "collective_seq_id": number,
        "profiling_name": f"nccl:{name}",
        "time_created_ns": int((EPOCH + number) * 1e9),
        "state": state,
    } | more


def save_dumps(entries, completed=()):
    for rank, own in enumerate(entries):
        config = {"0": {"ranks": str(list(range(len(entries))))}}
        status = {"0": {"last_completed_collective": completed[rank]}} if completed else {}
        dump = {"pg_config": config, "pg_status": status, "entries": own}
        Path(f"trace_{rank}").write_bytes(pickle.dumps(dump))
    return [f"trace_{rank}" for rank in range(len(entries))]


def dumps(ranks, when=lambda layer: layer.queued):
    def timed(layer):
        created = int((EPOCH + when(layer)) * 1e9)
        length = float(layer.end - layer.arrival) * 1e3
        frames = [{"filename": "train.py", "line": layer.number % LAYERS}]
        return entry(layer.number + 1, time_created_ns=created, duration_ms=length, frames=frames)

    return save_dumps([list(map(timed, layers)) for layers in ranks])


def inspector(ranks, interval_s=5e-4, verbose=False, indent=None, later_s=0, keep=1):
    """Each host's clock is off, and each process writes its records every `interval_s`."""
    for rank, layers in enumerate(ranks):
        lines, clock = [], EPOCH + later_s + 0.3 * (rank // 2)
        for layer in layers[::keep]:
            written = np.ceil(layer.end / interval_s + rank / 7) - rank / 7
            call = {"coll": "AllReduce", "coll_sn": layer.number, "coll_msg_size_bytes": 1 << 20}
            call["coll_exec_time_us"] = round((layer.end - layer.arrival) * 1e6)
            if verbose:
                channel = {"kernel_stop_ts": round((clock + layer.end) * 1e6)}
                call["event_trace_ts"] = {"kernel_events": [channel]}
            header = {"id": f"0x{later_s:x}", "rank": rank, "n_ranks": RANKS, "nnodes": 2}
            metadata = {
                "inspector_output_format_version": "v4.0",
                "dump_timestamp_us": round((clock + written * interval_s) * 1e6),
                "hostname": f"node{rank // 2}",
                "pid": 900 - rank + later_s,
            }
            record = {"header": header, "metadata": metadata, "coll_perf": call}
            lines.append(json.dumps(record, indent=indent))
        lines.insert(0, json.dumps({"header": header, "metadata": metadata, "dump_stats": {}}))
        Path(f"pid{metadata['pid']}.log").write_text("\n".join(lines) + "\n")
    return sorted(Path().glob("pid*.log"))


SCHEMA = """
CREATE TABLE StringIds (id, value);
CREATE TABLE TARGET_INFO_SESSION_START_TIME (utcEpochNs);
CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL
    (start, end, deviceId, streamId, correlationId, globalPid, shortName);
CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, correlationId);
CREATE TABLE NVTX_EVENTS (start, end, text, textId, globalTid);
INSERT INTO StringIds VALUES (1, 'gemm'), (2, 'ncclDevKernel_AllReduce_Sum_f32_RING_LL');
"""


def save_export(name, devices, mark, session_s=0):
    with closing(sqlite3.connect(name)) as database, database:
        database.executescript(SCHEMA)

        def add(table, times, *rest):
            row = *(round((time + session_s) * 1e9) for time in times), *rest
            database.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(row))})", row)

        add("TARGET_INFO_SESSION_START_TIME", [EPOCH - 2 * session_s])
        for device, layers in enumerate(devices):
            process = (256 + 50 - device) << 24
            for layer in layers:
                spans = (layer.begin, layer.arrival), (layer.arrival, layer.end)
                for kernel, span in enumerate(spans, 1):
                    call, sent = 2 * layer.number + kernel, layer.queued + kernel * 1e-5
                    add("CUPTI_ACTIVITY_KIND_KERNEL", span, device, 7, call, process, kernel)
                    add("CUPTI_ACTIVITY_KIND_RUNTIME", (sent, sent), process + 1, call)
                if mark and layer.number % LAYERS == LAYERS - 1:
                    text = mark.format(layer.number // LAYERS)
                    add("NVTX_EVENTS", (layer.step_begin, layer.end), text, None, process + 1)
    return name


def nsight(ranks, mark="iteration {}"):
    return [save_export("report.sqlite", ranks, mark)]


def nsight_for_each_rank(ranks):
    return [save_export(f"r_{n}.sqlite", [each], "step", n * 20) for n, each in enumerate(ranks)]


WRITERS = {
    "dumps of a host that is ahead": dumps,
    "dumps of a host that is not": lambda ranks: dumps(ranks, lambda layer: layer.arrival),
    "inspector": inspector,
    "inspector, verbose": lambda ranks: inspector(ranks, interval_s=60, verbose=True),
    "inspector, in batches": lambda ranks: inspector(ranks, interval_s=0.3),
    "inspector, in small batches": lambda ranks: inspector(ranks, interval_s=0.05),
    "inspector, indented": lambda ranks: inspector(ranks, indent=2),
    "nsight": nsight,
    "nsight, with a loop of another name": lambda ranks: nsight(ranks, "solve"),
    "nsight, without ranges": lambda ranks: nsight(ranks, None),
    "nsight, a file for each rank": nsight_for_each_rank,
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_slow_gpu(writer):
    report = vapro.analyze(WRITERS[writer](simulate("gpu"))).to_dict()
    (finding,) = report["findings"]
    assert (finding["category"], finding["ranks"]) == ("compute", [2])
    assert finding["slowdown"] == pytest.approx(1.5, abs=0.1)
    assert finding["lost_s"] == pytest.approx(LOST_S, rel=0.1)
    assert report["calls"] == {"all_reduce": RANKS * STEPS * LAYERS}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_slow_network(writer):
    (finding,) = vapro.analyze(WRITERS[writer](simulate("network"))).to_dict()["findings"]
    assert finding["category"] == "communication"
    assert finding["lost_s"] == pytest.approx(LOST_S, rel=0.1)


@pytest.mark.parametrize("writer", WRITERS)
def test_a_healthy_job(writer):
    assert vapro.analyze(WRITERS[writer](simulate(None))).to_dict()["verdict"] == "normal"


def hangs(entries, completed=()):
    findings = vapro.analyze(save_dumps(entries, completed)).to_dict()["findings"]
    return [(each["kind"], each["ranks"]) for each in findings]


def test_a_collective_that_is_open_on_one_rank_and_complete_on_its_peers():
    ahead = [entry(7), entry(8, "scheduled"), entry(9, "scheduled")]
    behind = [entry(7, "scheduled"), *ahead[1:]]
    assert hangs([ahead, ahead, behind, ahead]) == [("hang", [2])]
    # Dumps may list only the open collectives.
    assert hangs([ahead[1:], behind, ahead[1:], behind]) == [("hang", [1, 3])]
    assert hangs([behind[:1], [], [], []], completed=[6, 7, 7, 7]) == [("hang", [0])]


def test_a_broadcast_may_complete_on_its_root_alone():
    root, waiting = [entry(7, name="broadcast")], [entry(7, "scheduled", "broadcast")]
    assert hangs([root, waiting, [entry(6)], root]) == [("hang", [2])]


def test_healthy_dumps_that_were_taken_one_after_another():
    def taken_at(done):
        return [entry(n, "completed" if n <= done else "scheduled") for n in range(1, 9)]

    assert hangs([taken_at(done) for done in (4, 5, 6, 7)]) == []


def test_inspector_says_when_collectives_are_missing():
    report = vapro.analyze(inspector(simulate(None), keep=3)).to_dict()
    assert report["findings"] == [] and "were not written" in report["warnings"][0]


def test_inspector_says_when_all_records_were_written_at_the_end():
    report = vapro.analyze(inspector(simulate("gpu"), interval_s=6000)).to_dict()
    assert report["verdict"] == "insufficient_data" and "VERBOSE=1" in report["warnings"][0]


def test_inspector_files_of_two_runs_are_two_launches():
    inspector(simulate(None))
    report = vapro.analyze(inspector(simulate("gpu"), later_s=600)).to_dict()
    assert [each["verdict"] for each in report["launches"]] == ["normal", "variance"]
    assert report["findings"][0]["hosts"] == ["node1"]


def test_a_trace_that_begins_a_collective_later_on_one_gpu():
    ranks = simulate("gpu")
    ranks[0] = ranks[0][2:]
    (finding,) = vapro.analyze(nsight(ranks, None)).to_dict()["findings"]
    assert finding["ranks"] == [2]


def test_a_compressed_export_and_its_steps():
    (name,) = nsight(simulate("gpu"))
    Path("packed").write_bytes(gzip.compress(Path(name).read_bytes()))
    report = vapro.analyze("packed").to_dict()
    assert (report["steps"]["count"], report["findings"][0]["start_step"]) == (STEPS, 20)


def test_other_files_of_nsight_are_named():
    Path("report.nsys-rep").write_bytes(bytes(range(256)))
    with pytest.raises(vapro.InputError, match="nsys export --type sqlite"):
        vapro.load("report.nsys-rep")
    with pytest.raises(vapro.InputError, match="no CUDA kernels"):
        vapro.load(save_export("empty.sqlite", [], None))
    with closing(sqlite3.connect("other.db")) as database:
        database.execute("CREATE TABLE people (name)")
    with pytest.raises(vapro.InputError, match="not an export of Nsight Systems"):
        vapro.load("other.db")


@pytest.mark.parametrize("write", [dumps, inspector, nsight])
def test_damage_gives_a_result_or_a_message(write):
    files = write([layers[:24] for layers in simulate(None)])
    assert_survives_damage(Path(files[0]).read_bytes(), "damaged_0", 30)
