"""Where a watcher's findings go: a terminal, JSON lines, a Prometheus file, a command."""

from __future__ import annotations

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TextIO

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from vapro_analysis.model.finding import Finding
from vapro_analysis.model.job import CATEGORIES, Job
from vapro_analysis.model.result import Result

from ..errors import InputError, printable
from ..gauges import Gauges
from ..reports.text import summary
from ..words import duration, headline, rank_spans, title

HOOK_PATIENCE_S = 30.0


@dataclass
class Update:
    job: Job
    result: Result
    open: list[Finding]
    opened: list[Finding]
    closed: list[Finding]


def warn(text: str) -> None:
    with contextlib.suppress(OSError):
        print(printable(f"vapro: {text}"), file=sys.stderr, flush=True)


def _line(finding: Finding) -> str:
    return json.dumps(asdict(finding), allow_nan=False) + "\n"


class Output:
    def publish(self, update: Update) -> None:
        raise NotImplementedError

    def close(self) -> None:
        pass


class Lines(Output):
    """For a log, or a terminal that the job writes to as well."""

    def __init__(self, file: TextIO) -> None:
        self.file = file

    def publish(self, update: Update) -> None:
        lines = [f"{headline(update.job, each)} {each.advice}" for each in update.opened]
        lines += [f"Ended at {duration(e.end_s)}: {title(update.job, e)}." for e in update.closed]
        for line in lines:
            text = printable(f"vapro: {line}").encode(self.file.encoding, "backslashreplace")
            print(text.decode(self.file.encoding), file=self.file, flush=True)


class Screen(Output):
    def __init__(self) -> None:
        self.live = Live(
            Text("vapro: waiting for the job.", "dim"), console=Console(), auto_refresh=False
        )
        self.live.start(refresh=True)

    def publish(self, update: Update) -> None:
        console = self.live.console
        for each in update.closed:
            console.print(Text(printable(f"Ended: {headline(update.job, each)}"), "dim"))
        width, unicode = min(max(console.width, 64), 110), console.encoding.startswith("utf")
        shown = replace(update.result, findings=update.open)
        lines = summary(update.job, shown, width, unicode=unicode)
        count, wall = len(update.open), duration(shown.wall_s or 0)
        head = f"vapro: {wall} into the job. {count or 'No'} open finding{'s' * (count != 1)}."
        if shown.verdict != "insufficient_data" and not count:
            lines = lines[1:]
        texts = (Text(text, style) for text, style in [(head, "bold"), *lines])
        self.live.update(Group(*texts), refresh=True)

    def close(self) -> None:
        self.live.stop()


class JsonLines(Output):
    def __init__(self, path: Path) -> None:
        if path.suffix == ".vapro":
            raise InputError(
                f"{path}: names that end in .vapro are for recordings; choose another name"
            )
        try:
            self.file = sys.stdout if str(path) == "-" else path.open("a")
        except OSError as error:
            raise InputError(
                f"{path}: cannot write ({error.strerror}); choose another file"
            ) from None

    def publish(self, update: Update) -> None:
        self.file.writelines(map(_line, update.opened))
        self.file.flush()


class Prometheus(Output):
    """A file for the node exporter's textfile collector."""

    def __init__(self, path: Path, folder: Path) -> None:
        self.path, self.labels = path, {"recording": str(folder.absolute())}
        self.update = Update(Job(), Result(), [], [], [])
        self._write(is_watching=True)

    def _add_findings(self, gauges: Gauges) -> None:
        labelled = [
            (
                self.labels
                | {name: getattr(each, name) for name in ("kind", "category", "cause")}
                | {"ranks": ",".join(rank_spans(each.ranks)[:64])}
                | {"hosts": ",".join(each.hosts[:8])},
                each,
            )
            for each in self.update.open
        ]
        costs = [(labels, each.lost_s) for labels, each in labelled]
        gauges.add("finding_lost_seconds", "The run time that an open finding has cost.", costs)
        slowdowns = [(labels, each.slowdown) for labels, each in labelled]
        gauges.add(
            "finding_slowdown",
            "How many times longer than normal the affected code takes.",
            slowdowns,
        )

    def _add_ranks(self, gauges: Gauges) -> None:
        views = self.update.result.views
        scores = views.tables["scores"].fillna({"host": ""}).to_dict("records") if views else []
        labelled = [(self.labels | {"rank": r["rank"], "host": r["host"]}, r) for r in scores]
        speeds = [
            (labels | {"category": category}, row[category])
            for labels, row in labelled
            for category in CATEGORIES
        ]
        gauges.add("rank_speed", "A rank's speed so far. 1 is normal speed.", speeds)
        waits = [(labels, row["waiting_s"]) for labels, row in labelled]
        gauges.add("rank_waiting_seconds", "How long a rank has waited for other ranks.", waits)

    def _write(self, *, is_watching: bool) -> None:
        result, gauges = self.update.result, Gauges()
        of_job = {
            "watching": ("Whether the job is being watched.", is_watching),
            "updated_timestamp_seconds": ("The Unix time of the last analysis.", time.time()),
            "wall_seconds": ("The job's run time so far.", result.wall_s),
            "lost_seconds": ("The run time that the job has lost so far.", result.lost_s),
            "open_findings": ("How many findings are open.", len(self.update.open)),
        }
        for name, (meaning, value) in of_job.items():
            gauges.add(name, meaning, [(self.labels, value)])
        self._add_findings(gauges)
        self._add_ranks(gauges)
        gauges.write(self.path)

    def publish(self, update: Update) -> None:
        self.update = update
        try:
            self._write(is_watching=True)
        except InputError as error:
            warn(str(error))

    def close(self) -> None:
        with contextlib.suppress(InputError):
            self._write(is_watching=False)


class Hook(Output):
    """Runs beside the watcher, so that a slow command delays no finding."""

    def __init__(self, command: str) -> None:
        self.command, self.running = command, list[subprocess.Popen[bytes]]()

    def _reap(self) -> None:
        for process in [each for each in self.running if each.poll() is not None]:
            self.running.remove(process)
            if process.returncode:
                warn(f"the --on-finding command ended with status {process.returncode}")

    def publish(self, update: Update) -> None:
        self._reap()
        for finding in update.opened:
            try:
                with tempfile.TemporaryFile("w+") as text:
                    text.write(_line(finding))
                    text.seek(0)
                    process = subprocess.Popen(self.command, shell=True, stdin=text, stdout=2)
                self.running.append(process)
            except OSError as error:
                warn(f"the --on-finding command could not start ({error.strerror})")

    def close(self) -> None:
        deadline = time.monotonic() + HOOK_PATIENCE_S
        for process in self.running:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(deadline - time.monotonic(), 0))
        self._reap()
