"""From a ledger to findings: detects, diagnoses and prices the faults, and shares the loss out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from .causes import diagnose
from .causes.evidence import Diagnosis, Evidence
from .cost.shares import rough_costs, scaled_up, windows_to_replay
from .detect.search import find_faults, narrowed
from .detect.side_effects import with_side_effects
from .ledger.summing import Account, Place
from .model.channels import Channel
from .model.columns import Array
from .model.fault import Cells, Fault
from .model.finding import Finding
from .model.job import CATEGORIES, Job
from .model.result import Repeats
from .settings import Settings
from .views.details import WindowDetails
from .views.findings import Priced, describe
from .views.spike_runs import SpikeRuns

# Each takes a replay, and a reader acts on the first few.
MAX_FINDINGS = 20
# Any system takes this much of a core from a process now and then. In a short run it is a large share.
MIN_LOST_CORE_S = 0.1
# Noise that costs more of the run than this is a finding.
MAX_NOISE = 0.05

# For each chosen window: its number, the faults to look at, and the rest.
Task = tuple[int, list[Fault], list[Fault]]
Examine = Callable[[list[Task]], Iterable[WindowDetails]]


@dataclass
class Losses:
    findings: list[Finding] = field(default_factory=list)
    noise: dict[str, float] = field(default_factory=dict)
    repeats: list[tuple[Finding, Repeats]] = field(default_factory=list)
    heaviest: Repeats | None = None


def _in_window(fault: Fault, place: Place, windows_a_bin: int) -> Fault:
    cells = fault.cells.take((fault.cells.bin >= place.first) & (fault.cells.bin < place.stop))
    cells = Cells(cells.rank, cells.bin - place.first, cells.seconds / windows_a_bin)
    effects = [_in_window(each, place, windows_a_bin) for each in fault.side_effects]
    return replace(fault, cells=cells, side_effects=effects)


def _by_channel(noise: list[Fault]) -> list[Fault]:
    """One fault for each channel's spikes, and one for the rest of its noise."""
    parts: dict[tuple[str, Channel], list[Cells]] = defaultdict(list)
    for fault in noise:
        parts["jitter" if fault.is_intermittent else "degradation", fault.channel].append(
            fault.cells
        )
    return [Fault(*key, Cells.join(cells), is_noise=True) for key, cells in parts.items()]


class Assessment:
    def __init__(
        self, job: Job, account: Account, settings: Settings, other_probe_s: float
    ) -> None:
        self.job, self.account, self.settings, self.ledger = job, account, settings, account.ledger
        self.other_probe_s = other_probe_s
        self.run_s = settings.selection.seconds(account.wall_s)
        self.diagnoses: dict[Fault, Diagnosis] = {}

    def _diagnosis(self, fault: Fault) -> Diagnosis:
        if fault not in self.diagnoses:
            self.diagnoses[fault] = diagnose(
                Evidence(fault, self.ledger, self.job, self.other_probe_s)
            )
        return self.diagnoses[fault]

    def _least_cost(self, fault: Fault) -> float:
        if fault.is_pattern:  # one series cannot show that its spikes are the program's
            return 0.0
        least = (MAX_NOISE / 2 if fault.is_noise else self.settings.min_cost) * self.run_s
        return (
            max(least, MIN_LOST_CORE_S)
            if fault.channel in (Channel.QUEUED, Channel.STOLEN)
            else least
        )

    def _may_matter(self, fault: Fault) -> bool:
        """No fault costs the job more than all its ranks lost."""
        unrecorded = self.account.wall_s * self.ledger.ranks / max(self.account.recorded_s, 1e-9)
        seconds = sum(part.cells.total for part in fault.with_side_effects())
        return seconds * max(unrecorded, 1) * 2 >= self._least_cost(fault)

    def _is_the_programs(self, fault: Fault) -> bool:
        if fault.is_scatter:
            return self._diagnosis(fault).kind != "imbalance"
        is_asked = fault.is_shared or fault.is_background or self._may_matter(fault)
        return is_asked and self._diagnosis(fault).is_program

    def sort(self, is_slower: Array) -> tuple[list[Fault], list[Fault]]:
        """The faults that are worth a close look, the largest first, and the rest of the loss."""
        faults, noise = [], []
        for fault in find_faults(self.ledger, is_slower, self.settings):
            if not self._is_the_programs(fault):
                (noise if fault.is_noise else faults).append(fault)
        faults = self._with_paging_calls(with_side_effects(faults, self.ledger))
        faults = narrowed(faults, self.ledger, self.job, self.settings.selection)
        noise = narrowed(noise, self.ledger, self.job, self.settings.selection)
        close = [fault for fault in faults if self._may_matter(fault)][:MAX_FINDINGS]
        noise += [
            part for fault in faults if fault not in close for part in fault.with_side_effects()
        ]
        rest = _by_channel(noise)
        return close + [each for each in rest if self._may_matter(each)], [
            each for each in rest if not self._may_matter(each)
        ]

    def _with_paging_calls(self, faults: list[Fault]) -> list[Fault]:
        """Samples span a call and the computation beside it, so one fault's paging shows in both."""
        paging = [
            each for each in faults if each.channel is Channel.PAGING and each.kind != "waste"
        ]
        for calls in [each for each in faults if each.channel is Channel.TRANSFER and paging]:
            culprits = self._diagnosis(calls).ranks
            for own in [each for each in paging if each in faults and calls in faults]:
                meets = own.window[0] < calls.window[1] and calls.window[0] < own.window[1]
                if culprits is not None and meets and np.isin(own.ranks, culprits).any():
                    cause, effect = (own, calls) if own.per_rank > calls.per_rank else (calls, own)
                    cause.side_effects += effect.with_side_effects()
                    faults.remove(effect)
        return faults

    def _all_spikes(
        self, fault: Fault, seen: dict[int, SpikeRuns | None], best: int
    ) -> SpikeRuns | None:
        """Those of the windows that were looked at, and for a fault of spikes, the ledger's of the rest."""
        if seen[best] is None:
            return None
        parts = [each for each in seen.values() if each]
        if fault.is_intermittent:
            is_seen = np.zeros(self.ledger.bins, bool)
            for number in seen:
                is_seen[self.account.places[number].first : self.account.places[number].stop] = True
            cells = fault.cells.take(~is_seen[fault.cells.bin])
            where = cells.rank, cells.bin
            step = self.ledger.first_step[cells.bin]
            parts.append(
                SpikeRuns.of(cells, self.ledger.start[where], self.ledger.end[where], step)
            )
        # Each part counts its own bins.
        return SpikeRuns.join(
            [replace(each, bin=each.bin + (n << 32)) for n, each in enumerate(parts)]
        )

    def _priced(
        self, index: int, fault: Fault, rough: Array, windows: dict[int, WindowDetails]
    ) -> Priced | None:
        seen = {
            number: each for number, window in windows.items() if (each := window.faults[index])
        }
        if not seen:
            return None
        best = max(seen, key=lambda number: rough[number])
        lost = scaled_up({number: each.gain for number, each in seen.items()}, rough)
        alone = scaled_up({number: each.gain_alone for number, each in seen.items()}, rough)
        is_hidden = not fault.is_noise and lost < self._least_cost(fault) <= alone
        spikes = self._all_spikes(
            fault, {number: each.spikes for number, each in seen.items()}, best
        )
        cost = min(alone if is_hidden else lost, self.account.wall_s)
        return Priced(fault, self._diagnosis(fault), seen[best], spikes, cost, is_hidden)

    def price(self, faults: list[Fault], rest: list[Fault], examine: Examine) -> Losses:
        account = self.account
        of_each, of_all = (
            [rough_costs([each], account) for each in faults],
            rough_costs(faults + rest, account),
        )
        is_kept = np.array([place.is_kept for place in account.places])
        chosen = windows_to_replay([each * is_kept for each in of_each], of_all * is_kept)

        def task(number: int) -> Task:
            place = account.places[number]
            own, others = (
                [_in_window(f, place, account.windows_a_bin) for f in each]
                for each in (faults, rest)
            )
            return number, own, others

        windows = dict(zip(chosen, examine(list(map(task, chosen))), strict=True))
        total = min(
            scaled_up({number: each.gain for number, each in windows.items()}, of_all),
            account.wall_s,
        )
        priced = [
            p
            for n, fault in enumerate(faults)
            if (p := self._priced(n, fault, of_each[n], windows))
        ]
        losses = self._share_out(total, priced, rest)
        losses.heaviest = next((each.heaviest for each in windows.values() if each.heaviest), None)
        return losses

    def _share_out(self, total: float, priced: list[Priced], rest: list[Fault]) -> Losses:
        """Faults can hide each other, so each gets a part of the total in proportion to its cost."""
        found = [
            p for p in priced if not p.fault.is_noise and p.lost_s >= self._least_cost(p.fault)
        ]
        unowned = [each for each in priced if not any(each is own for own in found)]
        weights = dict.fromkeys(CATEGORIES, 0.0)
        for each in unowned:
            weights[CATEGORIES[each.fault.channel.category]] += each.lost_s
        for fault in rest:
            weights[CATEGORIES[fault.channel.category]] += (
                fault.cells.worst_of_bins(self.ledger.bins).sum() / 2
            )
        owned = sum(each.lost_s for each in found)
        # A finding that is shown at its cost alone must not be larger than the whole.
        total = max(total, max((each.lost_s for each in found), default=0.0))
        scale = total / max(owned + sum(weights.values()), 1e-300)
        shares = [scale * each.lost_s for each in found]
        noise = {name: float(scale * weight) for name, weight in weights.items()}

        noise_s = sum(noise.values())
        if unowned and noise_s > max(MAX_NOISE, self.settings.min_cost) * self.run_s:
            largest = max(unowned, key=lambda each: each.lost_s)
            line = "this is the largest of scattered delays that are no fault one by one, and the cost is theirs together"
            diagnosis = replace(largest.diagnosis, evidence=[*largest.diagnosis.evidence, line])
            found.append(
                replace(
                    largest,
                    fault=replace(largest.fault, is_noise=True),
                    diagnosis=diagnosis,
                    lost_s=noise_s,
                )
            )
            shares, noise = [*shares, noise_s], {}

        losses = Losses(noise=noise)
        for each, share in sorted(
            zip(found, shares, strict=True), key=lambda pair: -pair[0].lost_s
        ):
            losses.findings.append(
                finding := replace(describe(each, self.ledger, self.job), share_s=float(share))
            )
            if each.details.repeats:
                losses.repeats.append((finding, each.details.repeats))
        return losses
