"""Sorts a ledger's faults into those that are worth a close look, and noise."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

import numpy as np

from .causes import diagnose
from .causes.evidence import Diagnosis, Evidence
from .detect.grouping import main_culprits
from .detect.search import find_faults, narrowed
from .detect.side_effects import (
    is_within,
    transfers_during,
    with_side_effects,
    without_side_effects,
)
from .ledger.summing import Account
from .model.channels import LOST_CORE, Channel
from .model.columns import Array
from .model.fault import Cells, Fault, shared_bins
from .model.job import Job
from .settings import Settings

# Each takes a replay, and a reader acts on the first few.
MAX_FINDINGS = 20
# Any system takes this much of a core from a process now and then. In a short run that is much.
MIN_LOST_CORE_S = 0.1
# Noise that costs more of the run than this is a finding.
MAX_NOISE = 0.05


def _by_channel(noise: list[Fault]) -> list[Fault]:
    """One fault for each channel's spikes, and one for the rest of its noise."""
    parts: dict[tuple[str, Channel], list[Cells]] = defaultdict(list)
    for fault in noise:
        parts["jitter" if fault.is_intermittent else "degradation", fault.channel].append(
            fault.cells
        )
    return [Fault(*key, Cells.join(cells), is_noise=True) for key, cells in parts.items()]


class Triage:
    """`other_probe_s` is the test loop's time in a compared run, or NaN."""

    def __init__(
        self, job: Job, account: Account, settings: Settings, other_probe_s: float
    ) -> None:
        self.job, self.account, self.settings, self.ledger = job, account, settings, account.ledger
        self.other_probe_s = other_probe_s
        self.run_s = settings.selection.seconds(account.wall_s)
        self.diagnoses: dict[Fault, Diagnosis] = {}

    def evidence(self, fault: Fault) -> Evidence:
        return Evidence(fault, self.ledger, self.job, self.other_probe_s, self.account.zeros)

    def diagnosis(self, fault: Fault) -> Diagnosis:
        if fault not in self.diagnoses:
            self.diagnoses[fault] = diagnose(self.evidence(fault))
        return self.diagnoses[fault]

    def least_cost(self, fault: Fault) -> float:
        if fault.is_pattern:  # one series cannot show that its spikes are the program's
            return 0.0
        least = (MAX_NOISE / 2 if fault.is_noise else self.settings.min_cost) * self.run_s
        # One series has no peers to show that a small share of a long run is not the program's.
        if not (fault.is_noise or fault.is_background or self.ledger.ranks == 1):
            least = min(least, self.settings.enough_cost_s)
        return max(least, MIN_LOST_CORE_S) if fault.channel in LOST_CORE else least

    def _may_matter(self, fault: Fault) -> bool:
        """No fault costs the job more than all its ranks lost."""
        unrecorded = self.account.wall_s * self.ledger.ranks / max(self.account.recorded_s, 1e-9)
        seconds = sum(part.cells.total for part in fault.with_side_effects())
        return seconds * max(unrecorded, 1) * 2 >= self.least_cost(fault)

    def _is_the_programs(self, fault: Fault) -> bool:
        if fault.is_scatter:
            return self.diagnosis(fault).kind != "imbalance"
        is_asked = fault.is_shared or fault.is_background or self._may_matter(fault)
        return is_asked and self.diagnosis(fault).is_program

    def _stalls_apart(self, noise: list[Fault]) -> tuple[list[Fault], list[Fault]]:
        """Returns the spikes that are too costly to be noise, and the rest of the noise.

        One spike above MAX_NOISE of the run is a fault, however heavy the noise's tail is.
        """
        stalls, rest = [], []
        for each in noise:
            # The layers of the search may each have claimed only a part of a stall.
            cells, excess = each.cells, self.ledger.excess[each.channel]
            is_large = excess[cells.rank, cells.bin] > MAX_NOISE * self.run_s
            is_stall = is_large & each.is_intermittent
            if is_stall.any():
                chosen = np.zeros(excess.shape, bool)
                chosen[cells.rank[is_stall], cells.bin[is_stall]] = True
                stalls.append(Fault(each.kind, each.channel, Cells.where(chosen, excess)))
            if not is_stall.all():
                rest.append(replace(each, cells=cells.take(~is_stall)))
        return [each for each in stalls if not self._is_the_programs(each)], rest

    def sort(self, is_slower: Array) -> tuple[list[Fault], list[Fault]]:
        """The faults that are worth a close look, the largest first, and the rest of the loss."""
        faults, noise = list[Fault](), list[Fault]()
        for fault in find_faults(self.ledger, is_slower, self.settings):
            if not self._is_the_programs(fault):
                (noise if fault.is_noise else faults).append(fault)
        stalls, noise = self._stalls_apart(_by_channel(noise))
        faults = with_side_effects(faults + stalls, self.ledger)
        faults = self._with_paging_calls(self._with_paging_compute(faults))
        noise = without_side_effects(noise, faults[:MAX_FINDINGS], self.ledger)
        faults = narrowed(faults, self.ledger, self.job, self.settings.selection)
        noise = narrowed(noise, self.ledger, self.job, self.settings.selection)
        close = [fault for fault in faults if self._may_matter(fault)][:MAX_FINDINGS]
        noise += [
            part for fault in faults if fault not in close for part in fault.with_side_effects()
        ]
        rest = [part for each in _by_channel(noise) for part in main_culprits(each)]
        close += [each for each in rest if self._may_matter(each)]
        return close, [each for each in rest if each not in close]

    def _is_rest_of(self, rest: Fault, paging: Fault) -> bool:
        """Whether they come together, and the kernel took most of the time of both."""
        if rest.kind != paging.kind or not is_within(rest, paging):
            return False
        return 2 * self.evidence(paging).extra("system_s") >= rest.cells.total + paging.cells.total

    def _with_paging_compute(self, faults: list[Fault]) -> list[Fault]:
        """Page faults can cost more than their price. The rest is not a second fault."""
        paging = [
            each for each in faults if each.channel is Channel.PAGING and not each.is_background
        ]
        for rest in [each for each in faults if each.channel is Channel.RUNNING]:
            if own := next((each for each in paging if self._is_rest_of(rest, each)), None):
                own.side_effects += rest.with_side_effects()
                faults.remove(rest)
        return faults

    def _unnoticed_paging_calls(self, paging: Fault, faults: list[Fault]) -> list[Fault]:
        """Slow transfers that noise hides from the search, but that the kernel's time confirms."""
        found = [each.window for each in faults if each.channel is Channel.TRANSFER]
        if any(shared_bins(window, paging.window) for window in found):
            return []
        calls = transfers_during(paging, self.ledger)
        if calls is None or not self._may_matter(calls):
            return []
        culprits = self.diagnosis(calls).ranks
        return [calls] if culprits is not None and np.isin(paging.ranks, culprits).any() else []

    def _longer_compute_s(self, paging: Fault) -> float:
        """How much longer a typical culprit computed. The rest of its paging was inside calls."""
        running, cells = self.ledger.excess.get(Channel.RUNNING), paging.cells
        beside = 0.0 if running is None else float(running[cells.rank, cells.bin].sum())
        return paging.per_rank + min(beside, 0) / len(paging.ranks)

    def _with_paging_calls(self, faults: list[Fault]) -> list[Fault]:
        """A sample spans a call and the computation beside it, so paging shows in both."""
        paging = [
            each for each in faults if each.channel is Channel.PAGING and each.kind != "waste"
        ]
        for own in paging:
            faults += self._unnoticed_paging_calls(own, faults)
        for calls in [each for each in faults if each.channel is Channel.TRANSFER and paging]:
            culprits = self.diagnosis(calls).ranks
            for own in [each for each in paging if each in faults and calls in faults]:
                meets = shared_bins(own.window, calls.window) > 0
                if culprits is not None and meets and np.isin(own.ranks, culprits).any():
                    in_compute = self._longer_compute_s(own) > calls.per_rank
                    cause, effect = (own, calls) if in_compute else (calls, own)
                    cause.side_effects += effect.with_side_effects()
                    faults.remove(effect)
        return faults
