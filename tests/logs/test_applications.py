"""Each application's lines, as they are printed, saved and damaged."""

import bz2
import gzip
import io
import json
import lzma
import zipfile

import numpy as np
import pytest

import vapro
from harness import assert_survives_damage
from log_samples import (
    SAMPLES,
    TIMES,
    assert_slow_middle,
    bar,
    lines_of,
    mllog,
    report_on,
    save,
    step_times,
)
from vapro.readers.logs.applications import APPLICATIONS

# Steps this long suit a clock of whole seconds too.
LONG_TIMES = 100 * TIMES


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_slow_stretch(sample):
    report = report_on(lines_of(sample, LONG_TIMES))
    assert_slow_middle(report, 750)
    assert report["steps"]["median_s"] == pytest.approx(np.median(LONG_TIMES), rel=0.01)
    assert "cannot show which rank" in report["warnings"][0]


def test_every_application_has_a_sample():
    assert {each.title for each in APPLICATIONS} == {name.split(",")[0] for name in SAMPLES}


@pytest.mark.parametrize("sample", SAMPLES)
def test_damage_gives_a_result_or_a_message(sample):
    text = "\n".join(lines_of(sample, LONG_TIMES[20:45]))
    assert_survives_damage(text.encode(), "job.log", 3, seed=list(SAMPLES).index(sample))


def zipped(data):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("job.log", data)
        archive.writestr("__MACOSX/._job.log", "attributes")
    return file.getvalue()


WAYS = {
    "gzip": lambda text: gzip.compress(text.encode()),
    "bz2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
    "zip": lambda text: zipped(text.encode()),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-le"),
    "Windows": lambda text: f"Größe: 3 µm\n{text}".encode("cp1252"),
    "carriage returns": lambda text: text.replace("\n", "\r"),
    "decimal commas": lambda text: text.replace(".", ","),
    "zeros from NFS": lambda text: text[:4000] + "\0" * 5000 + text[4000:],
    "after megabytes of settings": lambda text: "a setting = 1\n" * 250_000 + text,
}


@pytest.mark.parametrize("way", WAYS)
def test_however_it_was_saved(way):
    assert_slow_middle(report_on(WAYS[way]("\n".join(lines_of("Megatron-LM")) + "\n")))


def test_a_last_line_that_was_cut_is_left_out():
    report = report_on("\n".join(lines_of("VASP", LONG_TIMES))[:-6])
    assert report["steps"]["count"] == 89 and "middle of a line" in report["warnings"][-1]


@pytest.mark.parametrize(
    "line, remedy",
    [
        ("LAMMPS (29 Aug 2024)", "`cpu` keyword"),
        ("Info: NAMD 2.14 for Linux-x86_64", "outputTiming"),
        ("***** Running training *****", "disable_tqdm"),
    ],
)
def test_a_log_without_times_says_how_to_get_them(line, remedy):
    report = report_on([line])
    assert report["verdict"] == "insufficient_data" and remedy in report["warnings"][0]


def test_a_table_that_names_an_application_stays_a_table():
    rows = [f"{rank},Loop time of MPI_Abort,0.5" for _ in range(20) for rank in range(2)]
    assert report_on(["rank,name,duration", *rows])["ranks"] == 2


@pytest.mark.parametrize("separators", [(", ", ": "), (",", ":")])
@pytest.mark.parametrize("keys", ["data_time epoch iter lr mode time", "time iter data_time lr"])
def test_a_json_log_is_known_whatever_the_order_of_its_keys(keys, separators):
    def line(step, seconds, _total):
        values = {"mode": "train", "epoch": 1, "iter": step, "lr": 0.1, "data_time": 0.01}
        values["time"] = seconds
        return json.dumps({key: values[key] for key in keys.split()}, separators=separators)

    lines = lines_of(line)
    lines.insert(80, '{"data_time": 0.01, "iter": 9, "lr": 0.1, "mode": "val", "time": 50}')
    report = report_on(lines)
    assert_slow_middle(report)
    assert report["steps"]["count"] == len(TIMES)


def test_json_lines_that_name_their_ranks_stay_a_table():
    rows = [{"lr": 0.1, "data_time": 0.01, "time": 0.5, "rank": rank} for rank in (0, 1)]
    assert report_on([json.dumps(row) for row in rows * 20])["ranks"] == 2


def test_a_programs_own_lines_come_before_a_progress_bar():
    loading = [bar(n, 500, n) for n in range(500)]
    assert_slow_middle(report_on(loading + lines_of("nanoGPT")))


def test_a_bar_that_loads_the_model_is_not_the_job():
    loading = [bar(n, 30, n, "Loading checkpoint shards: ") for n in range(30)]
    with pytest.raises(vapro.InputError, match="--pattern"):
        vapro.load(save(loading))


def test_a_line_of_megatron_stands_for_its_steps():
    assert_slow_middle(
        report_on(lines_of("Megatron-LM", first=200, every=200)), 1500, (6200, 12_000)
    )


@pytest.mark.parametrize("second_mean", [(60 + 99 * 0.5) / 100, 0.5])
def test_megatrons_first_step_counts_once(second_mean):
    first = lines_of("Megatron-LM", [60.0])
    rest = lines_of("Megatron-LM", [second_mean, *TIMES[1:]], first=100, every=100)
    report = report_on(first + rest)
    assert report["wall_s"] == pytest.approx(60 + 100 * TIMES.sum(), abs=2)
    assert_slow_middle(report, 750, (3100, 6000))


def test_mlperf_counts_steps_by_samples():
    lines = [mllog("global_batch_size", 0, 8)]
    lines += [mllog("train_loss", 17.0 * n, 1.4, samples_count=80 * n) for n in range(1, 30)]
    assert report_on(lines)["steps"]["median_s"] == pytest.approx(1.7)


def test_mlperf_blocks_are_not_called_steps():
    report = report_on([mllog("epoch_stop", 12.0 * n) for n in range(30)])
    assert report["steps"] is None and report["verdict"] == "normal"


def test_cp2k_steps_with_more_iterations_are_not_slow():
    counts = [*range(6, 12)] * 4 + [*range(14, 22)] * 3
    lines = []
    for count, pace in zip(counts, step_times(len(counts)), strict=True):
        lines += ["     1 OT DIIS     0.15E+00    0.5     0.01"] * count
        lines += lines_of("CP2K", [count * pace])
    assert report_on(lines)["verdict"] == "normal"


def test_cp2k_may_list_the_iterations_of_only_some_steps():
    lines = lines_of("CP2K", step_times(6, 30.0))
    for row in (5, 2):
        lines[row:row] = ["     1 OT DIIS     0.15E+00    0.5     0.01"] * 12
    assert report_on(lines)["verdict"] == "normal"


def test_the_stages_of_a_lammps_script_are_judged_apart():
    lines = ["LAMMPS (29 Aug 2024)"]
    for times in (step_times(41), step_times(61, 2.0)):
        lines += [*lines_of("LAMMPS or SPARTA", times), "Loop time of 9 on 4 procs", "1 2 3 4"]
    report = report_on(lines)
    assert (report["verdict"], report["steps"]["count"]) == ("normal", 100)


@pytest.mark.parametrize("in_parts", [False, True])
def test_so_are_those_in_the_multi_line_style(monkeypatch, in_parts):
    if in_parts:
        monkeypatch.setattr("vapro.readers.text.HEAD_BYTES", 2000)
        monkeypatch.setattr("vapro.readers.logs.lines.BLOCK_CHARACTERS", 2000)
        monkeypatch.setattr("vapro.readers.logs.launches.BATCH_LINES", 20)
    # A run of no steps comes first, and steps 41 to 500 are in a style without times.
    runs = [(0, []), (0, step_times(40)), (500, step_times(60, 2.0)), (560, TIMES)]
    lines = ["LAMMPS (29 Aug 2024)"]
    for first, times in runs:
        lines += lines_of("LAMMPS or SPARTA, multi", [0, *times], first=first)
    report = report_on(lines)
    assert_slow_middle(report, steps=(591, 620))
    assert report["steps"]["count"] == 190


@pytest.mark.parametrize("usual", [0.13, 0.7, 1.24, 5.9, 13.1])
def test_whole_seconds_make_no_fault(usual):
    totals = np.cumsum(step_times(3000, usual))
    report = report_on([bar(n, 3000, total) for n, total in enumerate(totals, 1)])
    assert report["verdict"] == "normal"
    assert report["steps"]["median_s"] == pytest.approx(usual, rel=0.02)


def test_a_progress_bar_that_is_drawn_by_the_clock():
    totals = np.cumsum(step_times(30_000, 0.02) * np.repeat([1, 1.5, 1], 10_000))
    drawn = np.unique(np.searchsorted(totals, np.arange(0, totals[-1], 0.1)))
    report = report_on("\r".join(bar(n + 1, 30_000, totals[n]) for n in drawn))
    assert_slow_middle(report, 100, (10_000, 20_000), within=1000)


def test_the_trainers_evaluation_has_a_bar_of_its_own():
    lines, now = [bar(n, 4, n, "Loading checkpoint shards: ") for n in range(5)], 0.0
    for step, seconds in enumerate(LONG_TIMES, 1):
        lines.append(bar(step, 90, now := now + seconds))
        if step in (13, 44, 71):
            lines += [bar(n, 200, 2 * n) for n in range(200)]
            lines.append(bar(step, 90, now := now + 400))
    assert_slow_middle(report_on(lines), 730)


def test_a_bar_for_each_epoch_is_one_run():
    epochs = enumerate(np.cumsum(LONG_TIMES.reshape(9, 10), axis=1))
    lines = [
        bar(n, 10, total, f"Epoch {epoch}: ")
        for epoch, totals in epochs
        for n, total in enumerate([0, *totals])
    ]
    assert_slow_middle(report_on(lines), 750)


def test_each_ranks_whole_bar_counts_once():
    assert_slow_middle(report_on(lines_of("tqdm", LONG_TIMES) * 4), 750)


def test_logs_without_steps_give_way_in_a_folder(tmp_path):
    save(lines_of("WRF"), "rsl.error.0000")
    for rank in range(1, 4):
        save(["WRF V4.5 MODEL"], f"rsl.error.000{rank}")
    assert_slow_middle(vapro.analyze(".").to_dict())
