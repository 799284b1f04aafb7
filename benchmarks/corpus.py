"""Scores vapro on a folder of recordings with known faults, such as injected.py makes.

Each recording holds a truth.json. Scoring needs no root and no quiet machine.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import rules
import vapro

COST_TOLERANCE = 0.2


def judge(truth, findings):
    """How the findings compare with the truth. None stands for a question that does not apply."""
    top = findings[0] if findings else {}
    placed = top.get("ranks") == truth["ranks"] and top.get("category") == truth["category"]
    right = placed and top["cause"] in truth["causes"]
    outcome = {
        "Right": right,
        "With the kind": right and top["kind"] in truth["kinds"],
        "Ranks and category": placed,
        "Among the findings": any(
            each["ranks"] == truth["ranks"] and each["cause"] in truth["causes"]
            for each in findings
        ),
        "Wrong cause": top.get("cause", "unknown") not in [*truth["causes"], "unknown"],
        "Cost within 20%": None,
    }
    if truth["lost_s"]:
        error = abs((top.get("lost_s") or 0) / truth["lost_s"] - 1)
        outcome["Cost within 20%"] = error <= COST_TOLERANCE
    return outcome


def judge_rules(truth, recording):
    """The rival rules compare ranks over steps, so they apply only where there are both."""
    steps, busy = rules.of_recording(vapro.load(recording).events)
    if "hang" in truth["kinds"] or min(busy.shape) < 2:
        return dict.fromkeys(rules.RULES)
    return {name: blamed == truth["ranks"] for name, blamed in rules.apply(steps, busy).items()}


def seconds(value):
    return "?" if value is None else f"{value:.2f} s"


def describe_top_finding(report):
    if not report["findings"]:
        return f"no finding ({report['verdict']})"
    top = report["findings"][0]
    what = f"{top['kind']} {top['category']} {top['cause']}"
    return f"{what} on {top['ranks']}, {seconds(top['lost_s'])}"


def describe_truth(truth):
    what = f"{'|'.join(truth['kinds'])} {truth['category']} {'|'.join(truth['causes'])}"
    return f"{what} on {truth['ranks']}, {seconds(truth['lost_s'])}"


def worst_miss(outcome):
    if outcome["Wrong cause"]:
        return "wrong cause"
    if not outcome["Right"]:
        return "missed"
    if not outcome["With the kind"]:
        return "wrong kind"
    return "wrong cost" if outcome["Cost within 20%"] is False else None


def count(answers):
    given = [answer for answer in answers if answer is not None]
    return str(sum(given)) if len(given) == len(answers) else f"{sum(given)} of {len(given)}"


def print_table(header, rows):
    print()
    for cells in [header, ["---"] * len(header), *rows]:
        print(f"| {' | '.join(map(str, cells))} |")


def print_scores(title, outcomes_by_group):
    questions = list(next(iter(outcomes_by_group.values()))[0])
    rows = [
        [group, len(outcomes), *(count([each[key] for each in outcomes]) for key in questions)]
        for group, outcomes in outcomes_by_group.items()
    ]
    print_table([title, "Runs", *questions], rows)


def print_undisturbed(reports):
    rows = [
        [name, report["verdict"], report.get("severity") or "-", describe_top_finding(report)]
        for name, report in reports.items()
    ]
    print_table(["Undisturbed", "Verdict", "Severity", "Top finding"], rows)


def analyze(recording, by_summaries):
    trace = vapro.load(recording)
    trace._job.needs_summaries |= by_summaries
    return vapro.analyze(trace).to_dict()


def score(recordings, with_rules=False, reports_folder=None, by_summaries=False):
    """Print a line for each miss, and then the tables."""
    everything, undisturbed = [], {}
    by_program, by_fault = defaultdict(list), defaultdict(list)
    for recording in recordings:
        truth = json.loads((recording / "truth.json").read_text())
        report = analyze(recording, by_summaries)
        if reports_folder:
            reports_folder.mkdir(parents=True, exist_ok=True)
            (reports_folder / f"{recording.name}.json").write_text(json.dumps(report, indent=2))
        if truth["fault"] is None:
            undisturbed[recording.name] = report
            continue
        outcome = judge(truth, report["findings"])
        if miss := worst_miss(outcome):
            said, true = describe_top_finding(report), describe_truth(truth)
            print(f"{recording.name}: {miss}: {said}; true: {true}", flush=True)
        if with_rules:
            outcome |= judge_rules(truth, recording)
        everything.append(outcome)
        by_program[truth["program"]].append(outcome)
        by_fault[truth["fault"]].append(outcome)
    if everything:
        print_scores("Fault", by_fault)
        print_scores("Program", by_program | {"All": everything})
    if undisturbed:
        print_undisturbed(undisturbed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("only", nargs="*", help="score the names that contain any of these")
    parser.add_argument("--rules", action="store_true", help="score the rival rules too")
    parser.add_argument("--reports", type=Path, help="save each JSON report in this folder")
    parser.add_argument("--summaries", action="store_true", help="judge as if the jobs were long")
    options = parser.parse_intermixed_args()
    recordings = sorted(truth.parent for truth in options.folder.glob("*/truth.json"))
    if options.only:
        recordings = [each for each in recordings if any(w in each.name for w in options.only)]
    if not recordings:
        parser.error(f"no matching recording in {options.folder} holds a truth.json")
    score(recordings, options.rules, options.reports, options.summaries)


if __name__ == "__main__":
    main()
