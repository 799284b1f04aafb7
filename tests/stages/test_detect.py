"""The two tests, and the faults that a ledger's cells are grouped into."""

import numpy as np
import pytest

from small import ledger_of, noise
from vapro_analysis.detect.episodes import lasting_episodes
from vapro_analysis.detect.lasting import fit_noise, scan
from vapro_analysis.detect.search import find_faults
from vapro_analysis.detect.side_effects import transfers_during, with_side_effects
from vapro_analysis.detect.spikes import find_spikes
from vapro_analysis.model.channels import Channel
from vapro_analysis.model.fault import Cells, Fault
from vapro_analysis.model.job import COMMUNICATION
from vapro_analysis.settings import Settings

EVERYONE = list(range(8))


def slow_bins(series, alarm=1e-4, least=0.03):
    return scan(series, fit_noise(series), least, alarm)[0]


def test_the_scan_finds_a_stretch_and_its_edges():
    series = noise(8, 200)
    series[3, 60:140] += 0.1
    row, column = np.nonzero(slow_bins(series))
    assert set(row) == {3} and (column[0], column[-1]) == pytest.approx((60, 139), abs=2)


@pytest.mark.parametrize("correlation", [0, 0.5, 0.9])
def test_the_scan_alarms_no_more_often_than_it_is_allowed_to(correlation):
    runs = (noise(8, 200, seed, correlation=correlation) for seed in range(200))
    assert sum(slow_bins(series, alarm=0.02, least=0).any() for series in runs) <= 0.02 * 200


@pytest.mark.parametrize("degrees", [3, 30])
def test_the_spike_test_alarms_no_more_often_than_it_is_allowed_to(degrees):
    runs = np.random.default_rng(0).standard_t(degrees, (300, 8, 200))
    assert sum(np.any(find_spikes(each, np.zeros(8), 0.02)) for each in runs) <= 0.02 * 300


def test_spikes_that_favour_a_rank_are_its_own():
    height = noise(8, 200, sigma=1)
    height[5, 7::19] += 12
    own, anywhere = find_spikes(height, np.zeros(8), 1e-4)
    assert np.argwhere(own).tolist() == [[5, column] for column in range(7, 200, 19)]
    assert not anywhere.any()


def test_a_dense_stretch_lasts_and_scattered_bins_do_not():
    is_slow = np.zeros(100, bool)
    is_slow[40:60] = is_slow[[5, 80]] = True
    is_slow[47] = False
    assert lasting_episodes(is_slow) == [(40, 60)]


def faults_in(excess, is_slower=()):
    ledger = ledger_of(excess)
    slower = np.tile(np.isin(np.arange(ledger.ranks), is_slower), (3, 1))
    faults = [each for each in find_faults(ledger, slower, Settings()) if not each.is_noise]
    return with_side_effects(faults, ledger)


def named(faults):
    return sorted((each.kind, each.ranks.tolist()) for each in faults)


def test_a_measured_loss_needs_no_contrast():
    (fault,) = faults_in({Channel.QUEUED: np.full((8, 50), 0.5)})
    assert (fault.ranks.tolist(), fault.cells.total) == (EVERYONE, pytest.approx(200, rel=0.03))


def test_steady_waiting_for_input_is_waste():
    assert named(faults_in({Channel.INPUT: np.full((8, 50), 0.5)})) == [("waste", EVERYONE)]


def test_waiting_for_input_that_always_comes_in_lumps_is_waste():
    waits = np.zeros((2, 200))
    waits[:, 3::4] = 2
    assert named(faults_in({Channel.INPUT: waits})) == [("waste", [0, 1])]


def test_a_slow_spell_of_one_loader_is_apart_from_the_waste_of_all():
    waits = np.full((2, 90), 0.5)
    waits[1, 30:60] += 1.5
    assert named(faults_in({Channel.INPUT: waits})) == [("degradation", [1]), ("waste", [0, 1])]


def test_a_slow_loader_with_several_workers_is_a_lasting_fault():
    waits = np.zeros((8, 100))
    waits[1, 30:60:4] = 3
    assert named(faults_in({Channel.INPUT: waits})) == [("degradation", [1])]


def test_a_slow_spell_also_counts_what_it_adds_to_the_programs_long_steps():
    usual = np.where(np.arange(200) % 10 == 9, 5.0, 1.0)
    slowed = usual * np.where((np.arange(200) >= 80) & (np.arange(200) < 160), 1.5, 1)
    (fault,) = faults_in({Channel.RUNNING: slowed - 1 + noise(8, 200)})
    assert fault.cells.total == pytest.approx(8 * (slowed - usual).sum(), rel=0.05)


def test_more_work_in_one_of_the_programs_long_steps_is_no_spike():
    usual, work = np.where(np.arange(200) % 10 == 9, 4.0, 1.0), np.ones((8, 200))
    work[3, 99] = 2
    excess = {Channel.SURPLUS: work - 1, Channel.RUNNING: work * (usual - 1) + noise(8, 200)}
    assert faults_in(excess) == []


def test_one_stall_in_light_noise_is_a_fault():
    excess = noise(8, 120)
    excess[2, 71] += 3
    assert named(faults_in({Channel.RUNNING: excess})) == [("jitter", [2])]


def test_a_baseline_that_was_high_by_chance_is_no_fault():
    excess = noise(8, 150, sigma=0.05, correlation=0.9)
    excess[2] += 0.04 - np.median(excess[2])
    assert faults_in({Channel.RUNNING: excess}, is_slower=[2]) == []
    excess[2] += 0.3
    assert named(faults_in({Channel.RUNNING: excess}, is_slower=[2])) == [("degradation", [2])]


def test_one_rank_that_stands_out_of_a_job_wide_fault_has_its_own():
    excess = noise(8, 200)
    excess[:, 80:160] += 0.6
    excess[4, 80:160] += 0.25
    assert named(faults_in({Channel.RUNNING: excess})) == [
        ("degradation", EVERYONE),
        ("degradation", [4]),
    ]


def test_a_brief_dip_of_all_ranks_makes_no_fault_of_the_rest():
    excess = noise(8, 40, sigma=0.005)
    excess[:, 10:16] -= 0.08
    assert faults_in({Channel.RUNNING: excess}) == []


def test_a_spell_of_less_work_makes_no_surplus_of_the_rest():
    surplus = np.expm1(noise(8, 90, sigma=0.2))
    surplus[0, 30:60] = -0.7
    assert faults_in({Channel.SURPLUS: surplus}) == []


def test_spikes_that_rotate_do_not_swallow_a_job_wide_fault():
    excess = noise(8, 200)
    excess[:, 80:160] += 0.12
    excess[np.random.default_rng(0).integers(8, size=100), np.arange(1, 200, 2)] += 3
    assert named(faults_in({Channel.RUNNING: excess})) == [
        ("degradation", EVERYONE),
        ("jitter", EVERYONE),
    ]


def test_cold_caches_after_a_lost_core_are_its_side_effect():
    queued, running = np.zeros((8, 200)), noise(8, 200)
    queued[1, 50:100], running[1, 50:100] = 1, running[1, 50:100] + 0.2
    (fault,) = faults_in({Channel.QUEUED: queued, Channel.RUNNING: running})
    assert [each.channel for each in fault.with_side_effects()] == [Channel.QUEUED, Channel.RUNNING]


@pytest.mark.parametrize("rise", [0.3, -0.3])
def test_transfers_during_a_fault_are_measured_against_the_rest_of_the_run(rise):
    paging, transfers = np.zeros((2, 90)), np.full((2, 90), -0.2)
    paging[1, 30:60] = 0.1
    transfers[:, 30:60] += rise
    ledger = ledger_of({Channel.PAGING: paging, Channel.TRANSFER: transfers})
    ledger.expected[COMMUNICATION] = np.ones((2, 90))
    cause = Fault("degradation", Channel.PAGING, Cells.where(paging > 0, paging))
    calls = transfers_during(cause, ledger)
    if rise < 0:
        assert calls is None
    else:
        assert (calls.window, calls.per_rank) == ((30, 60), pytest.approx(30 * rise))


@pytest.mark.parametrize("seed", range(5))
def test_a_steep_drift_does_not_pass_for_wandering_noise(seed):
    wandering = noise(1, 300, seed, sigma=0.5, correlation=0.6)
    assert not slow_bins(wandering).any()
    is_slow = slow_bins(wandering + np.log(np.linspace(0.2, 40, 300)))[0]
    assert is_slow[150:].mean() > 0.9 and not is_slow[:10].any()
