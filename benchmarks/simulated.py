"""Accuracy on simulated jobs, beside three simple rules.

Each seed draws a job, its noise and habits, and its faults. Seeds below 500,000 are for
development, and the published figures come from the default ones, which are above.
"""

import argparse
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

import rules
import vapro

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from simulator import PATTERNS, RANKS_A_HOST, STAGES, Fault, Simulation

LEAST_COST = 0.02
# Mild slowdowns cost less than the default `min_cost`, so they are also tried with this one.
LOW_MIN_COST = 0.001
# Slowdowns, and the shares of the run that they last.
CURVE = (0.03, 0.5), (0.04, 0.5), (0.05, 0.25), (0.07, 0.25), (0.1, 0.25), (0.25, 0.25)
KINDS = (
    "step",
    "host",
    "job-wide",
    "always",
    "drift",
    "periodic",
    "random",
    "rotating",
    "storage",
    "storage spikes",
    "network",
    "link",
    "more work",
)


def draw_job(rng, ranks):
    steps = int(rng.integers(100, 300 if ranks <= 128 else 120))
    warm_up = rng.choice([0, rng.uniform(0.5, 4)])
    period, height = rng.integers(4, 25), rng.choice([0, rng.uniform(0.3, 4)])
    pattern = str(rng.choice(PATTERNS))
    return Simulation(
        pattern,
        ranks,
        steps,
        int(rng.integers(1 << 31)),
        compute_s=10 ** rng.uniform(-2, 0),
        noise=rng.uniform(0.01, 0.05),
        heavy_tails=rng.random() < 0.5,
        # Workers are not in step, so their tasks vary instead.
        shape=None
        if pattern == "workers"
        else lambda step: 1 + warm_up * np.exp(-step / 2) + height * (step % period == period - 1),
        work_spread=0.3 if pattern == "workers" else rng.choice([0, 0, 0.1]),
        roles=pattern == "pipeline",
        skew_s=rng.choice([0, 5]),
        drift=1e-5,
    )


def draw_fault(rng, job, kind, taken=()):
    """A fault, and the kind and category that a report should give it."""
    first = int(job.pattern == "workers")
    free = [rank for rank in range(first, job.ranks) if rank not in taken]
    if kind == "link" and job.pattern == "pipeline":  # one link alone cannot show which end is bad
        free = [rank for rank in free if 0 < rank % STAGES < STAGES - 1]
    rank, length = int(rng.choice(free)), rng.uniform(0.2, 0.6)
    start = rng.uniform(0.15, 1 - length)
    host = [each for each in free if each // RANKS_A_HOST == rank // RANKS_A_HOST]
    everyone = tuple(range(first, job.ranks))

    def between(low, high):
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    lasting = Fault("compute", (rank,), (start, start + length), 1 + between(0.1, 2))
    spikes = Fault("compute", (rank,), (0, 1), 1 + between(1, 6), seed=int(rng.integers(1 << 31)))
    fault = {
        "step": lasting,
        "host": replace(lasting, ranks=tuple(host)),
        "job-wide": replace(lasting, ranks=everyone, factor=1 + between(0.05, 1)),
        "always": replace(lasting, window=(0, 1), factor=1 + between(0.15, 1)),
        "drift": replace(
            lasting,
            ranks=everyone if rng.random() < 0.5 else (rank,),
            window=(rng.uniform(0, 0.4), 1),
            factor=1 + between(0.2, 1),
            ramp=True,
        ),
        "periodic": replace(spikes, every=int(rng.integers(5, 15))),
        "random": replace(spikes, every=0),
        "rotating": replace(spikes, ranks=everyone, every=int(rng.integers(2, 6)), rotate=True),
        "storage": replace(lasting, category="io", factor=between(3, 20)),
        "storage spikes": replace(spikes, category="io", every=0, factor=between(10, 50)),
        "network": replace(lasting, category="communication", ranks=None, factor=between(2, 10)),
        "link": replace(lasting, category="communication", factor=between(3, 15)),
        "more work": replace(lasting, category="work", factor=1 + between(0.3, 2)),
    }[kind]
    verdict = (
        "imbalance" if kind == "more work" else "degradation" if fault.every == 1 else "jitter"
    )
    return fault, verdict, "compute" if kind == "more work" else fault.category


def culprits(job, fault):
    hit = np.flatnonzero((fault.factors(job.steps, job.ranks) > 1).any(axis=0))
    # A collective cannot show whose link was slow.
    everyone = fault.category == "communication" and job.pattern == "bsp"
    return set(range(job.ranks) if everyone else hit.tolist())


def same_ranks(found, true, fault):
    # A rank that a rotating fault met once may go unnamed, or a rank with a stall of its own named.
    return len(set(found) & true) >= (0.8 if fault.rotate else 1) * len(set(found) | true)


def scenario(seed, ranks, faults):
    rng = np.random.default_rng([seed, ranks, faults])
    job, drawn = draw_job(rng, ranks), []
    # Workers who share a queue cannot be out of balance.
    for kind in rng.choice(
        KINDS[: -1 if job.pattern == "workers" else None], faults, replace=False
    ):
        taken = [
            r for _, fault, *_ in drawn if len(fault.ranks or ()) < 5 for r in fault.ranks or ()
        ]
        drawn.append((str(kind), *draw_fault(rng, job, kind, taken)))
    if not faults and seed % 3 == 0:
        job = replace(job, correlation=rng.uniform(0.3, 0.9))
    return replace(job, faults=tuple(fault for _, fault, *_ in drawn)), drawn


def judge(case):
    job, drawn = scenario(*case)
    table = job.table()
    findings, blamed = (
        vapro.analyze(table).to_dict()["findings"],
        rules.apply(*rules.of_table(table)),
    )
    result = {"case": case, "findings": findings, "faults": [], "pattern": job.pattern}
    result["tails"] = "heavy" if job.heavy_tails else "normal"
    result["alarms"] = {"vapro": bool(findings)} | {
        r: each is not None for r, each in blamed.items()
    }
    wall = result["wall_s"] = job.wall_s()
    for name, fault, kind, category in drawn:
        cost, true = job.true_loss(fault), culprits(job, fault)
        if cost >= LEAST_COST * wall:
            matches = [
                each
                for each in findings[: len(drawn)]
                if (each["kind"], each["category"]) == (kind, category)
                and same_ranks(each["ranks"], true, fault)
            ]
            right = {
                r: each is not None and same_ranks(each, true, fault) for r, each in blamed.items()
            }
            error = matches[0]["lost_s"] / cost - 1 if matches else None
            result["faults"].append((name, {"vapro": bool(matches)} | right, error, cost / wall))
    return result


def detects(case):
    """One rank is slower for a share of the run. Gives who finds it, and what it cost."""
    seed, slowdown, share = case
    rng = np.random.default_rng(seed)
    start, rank = rng.uniform(0.2, 0.95 - share), int(rng.integers(8))
    fault = Fault("compute", (rank,), (start, start + share), 1 + slowdown)
    job = Simulation(str(rng.choice(PATTERNS[:2])), seed=seed, faults=(fault,))
    table, found = job.table(), {}
    for title, thresholds in (("vapro", None), ("low bar", {"min_cost": LOW_MIN_COST})):
        findings = vapro.analyze(table, thresholds=thresholds).to_dict()["findings"]
        found[title] = bool(findings) and findings[0]["ranks"] == [rank]
    found |= {rule: each == [rank] for rule, each in rules.apply(*rules.of_table(table)).items()}
    return found, job.true_loss() / job.wall_s()


def row(title, outcomes, extra=""):
    rates = (f"{np.mean([each[tool] for each in outcomes]):.1%}" for tool in outcomes[0])
    print(f"| {title} | {len(outcomes)} | {' | '.join(rates)} |{extra}", flush=True)


def fault_row(title, faults):
    errors = [abs(error) for _, _, error, _ in faults if error is not None]
    row(title, [right for _, right, _, _ in faults], f" {np.median(errors or [np.nan]):.1%} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=500_000)
    parser.add_argument("--runs", type=int, default=400, help="of each sort, at 8 ranks")
    parser.add_argument("--ranks", type=int, nargs="+", default=[8, 1024])
    parser.add_argument("--misses", action="store_true", help="list the wrong answers")
    parser.add_argument("only", nargs="*", default=["clean", "faults", "curve"])
    options = parser.parse_args()

    def seeds(ranks):
        share = 1 if ranks <= 8 else 2 if ranks <= 128 else 4
        return range(options.first_seed, options.first_seed + options.runs // share)

    def show(result, wrong):
        if options.misses and wrong:
            found = [
                (
                    f["kind"],
                    f["category"],
                    len(f["ranks"]),
                    f["ranks"][:4],
                    f["start_step"],
                    f["end_step"],
                    f["confidence"],
                    round(f["lost_s"] / result["wall_s"], 3),
                )
                for f in result["findings"][:3]
            ]
            print("  wrong:", result["case"], result["pattern"], wrong, found)

    header = f"| Runs | vapro | {' | '.join(rules.RULES)} |"
    with ProcessPoolExecutor() as pool:
        if "clean" in options.only:
            print(f"\n| False alarms {header}")
            for ranks in options.ranks:
                results = list(pool.map(judge, [(seed, ranks, 0) for seed in seeds(ranks)]))
                for result in results:
                    show(result, result["alarms"]["vapro"])
                for tails in sorted({result["tails"] for result in results}):
                    alarms = [each["alarms"] for each in results if each["tails"] == tails]
                    row(f"{ranks:,} ranks, {tails} tails", alarms)
        if "faults" in options.only:
            print(f"\n| Faults named rightly {header} Median error of lost_s |")
            groups = defaultdict(list)
            for ranks in options.ranks:
                cases = [(seed, ranks, 1 + (seed % 4 == 0)) for seed in seeds(ranks)]
                cases = cases[: options.runs // 10] if ranks > 128 else cases
                for result in pool.map(judge, cases):
                    show(
                        result,
                        [(f[0], round(f[3], 3)) for f in result["faults"] if not f[1]["vapro"]],
                    )
                    for fault in result["faults"]:
                        count = "Two at once" if result["case"][2] == 2 else "One fault"
                        titles = "All", f"{ranks:,} ranks", result["pattern"], count, fault[0]
                        for key in enumerate(titles):
                            groups[key].append(fault)
            for (_, title), faults in sorted(groups.items(), key=lambda item: item[0][0]):
                fault_row(title, faults)
        if "curve" in options.only:
            tools = f"vapro | With min_cost={LOW_MIN_COST} | {' | '.join(rules.RULES)}"
            print(f"\n| Slowdown of one rank | Runs | {tools} | Median cost |")
            for slowdown, share in CURVE:
                cases = [(seed, slowdown, share) for seed in seeds(1024)]
                found, costs = zip(*pool.map(detects, cases), strict=True)
                title = f"{slowdown:.0%} for {share:.0%} of the run"
                row(title, found, f" {np.median(costs):.1%} |")


if __name__ == "__main__":
    main()
