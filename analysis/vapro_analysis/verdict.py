"""From a ledger to findings: prices the faults, and shares the loss out among them and noise."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from .causes.code import known_caller
from .cost.shares import rough_costs, scaled_up, windows_to_replay
from .ledger.summing import Place
from .model.channels import Channel
from .model.columns import Array
from .model.fault import Cells, Fault
from .model.finding import Finding
from .model.job import CATEGORIES
from .model.result import Repeats
from .triage import MAX_NOISE, Triage
from .views.details import WindowDetails
from .views.findings import Priced, confidence_of, describe
from .views.spike_runs import SpikeRuns

ONLY_TOGETHER = (
    "this finding adds up many small, scattered delays: the cost is their total, and the other "
    "details describe the largest"
)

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


def _weight(priced: Priced, triage: Triage) -> float:
    """Findings are sorted by cost, but each of two reasons halves what a cost counts for."""
    fault, weight = priced.fault, priced.lost_s
    # Scattered delays and steady waste are in every run, so they do not say why this one differs.
    if fault.is_noise or fault.is_scatter or fault.kind == "waste":
        weight /= 2
    # Extra CPU time that the samples hardly explain may be the program's own varying work.
    is_on_cpu = fault.channel is Channel.RUNNING and "cpu_s" in triage.ledger.evidence
    if is_on_cpu and confidence_of(priced, triage.job) == "low":
        weight /= 2
    return weight


class _Pricing:
    def __init__(self, triage: Triage) -> None:
        self.triage, self.account, self.ledger = triage, triage.account, triage.ledger

    def _all_spikes(
        self, fault: Fault, seen: dict[int, SpikeRuns | None], best: int, bin_s: float
    ) -> SpikeRuns | None:
        """Those of the windows that were replayed, and the ledger's for the other windows."""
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
        spikes = SpikeRuns.join(parts)
        if len(self.account.places) > 1:  # each window numbers its own bins
            spikes.bin = np.round(spikes.start / bin_s).astype(np.int64)
        return spikes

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
        is_hidden = not fault.is_noise and lost < self.triage.least_cost(fault) <= alone
        spikes = self._all_spikes(
            fault, {number: each.spikes for number, each in seen.items()}, best, seen[best].bin_s
        )
        cost = min(alone if is_hidden else lost, self.account.wall_s)
        return Priced(
            fault, self.triage.diagnosis(fault), seen[best], spikes, float(cost), is_hidden
        )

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
        """Faults can hide each other, so the total is divided in proportion to their costs."""
        found = [
            p
            for p in priced
            if not p.fault.is_noise and p.lost_s >= self.triage.least_cost(p.fault)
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
        largest = max(unowned, key=lambda each: each.lost_s, default=None)
        most = max(MAX_NOISE, self.triage.settings.min_cost) * self.triage.run_s
        if largest and noise_s > max(most, self.triage.least_cost(largest.fault)):
            diagnosis = replace(
                largest.diagnosis, evidence=[*largest.diagnosis.evidence, ONLY_TOGETHER]
            )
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
        pairs = zip(found, shares, strict=True)
        for each, share in sorted(pairs, key=lambda pair: -_weight(pair[0], self.triage)):
            each.caller = known_caller(self.triage.evidence(each.fault), each.details.site)
            finding = replace(describe(each, self.ledger, self.triage.job), share_s=float(share))
            losses.findings.append(finding)
            if each.details.repeats:
                losses.repeats.append((finding, each.details.repeats))
        return losses


def find_losses(triage: Triage, is_slower: Array, examine: Examine) -> Losses:
    """`is_slower` marks, by category and rank, those whose baselines are not their own."""
    return _Pricing(triage).price(*triage.sort(is_slower), examine)
