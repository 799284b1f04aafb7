"""The `vapro` command. Each subcommand imports only what it needs."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vapro_analysis.severity import SEVERITIES, is_at_least

from .errors import InputError, printable

if TYPE_CHECKING:
    from .report import Report

PATH = click.Path(path_type=Path, readable=False)
# As a context's object, this asks for the report itself instead of its summary.
NOTEBOOK = object()
WRAPS_A_COMMAND = {"allow_interspersed_args": False}


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="vapro", message="vapro %(version)s")
def cli() -> None:
    """Find which rank of a parallel job was slow, when, why and at what cost."""


def _with(options: Sequence[Callable[..., Any]], command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(options):
        command = option(command)
    return command


def alert_options(alerts: dict[str, Any]) -> list[str]:
    return [f"--{name.replace('_', '-')}={value}" for name, value in alerts.items() if value]


def _alerts(command: Callable[..., Any]) -> Callable[..., Any]:
    """The options that say where live findings go."""
    hook = click.option(
        "--on-finding",
        metavar="COMMAND",
        help="Run this shell command for each finding, with the finding's JSON on stdin.",
    )
    gauges = click.option(
        "--prometheus",
        type=PATH,
        metavar="FILE",
        help="Keep Prometheus metrics up to date in this file.",
    )
    return _with((hook, gauges), command)


def _ask_for_serial(_context: click.Context, _option: click.Parameter, is_wanted: bool) -> None:
    if is_wanted:  # the job inherits it
        os.environ["VAPRO_SERIAL"] = "1"


FOLDER = click.option(
    "-o",
    "folder",
    type=PATH,
    metavar="DIR",
    help="The folder to record into. The default is a new one, named by date and time.",
)
SERIAL = click.option(
    "--serial",
    is_flag=True,
    expose_value=False,
    callback=_ask_for_serial,
    help="Also record programs that use neither MPI nor torch.",
)


@cli.command(context_settings=WRAPS_A_COMMAND)
@FOLDER
@click.option("--no-report", is_flag=True, help="Record the job, but make no report.")
@click.option("--live", is_flag=True, help="Print findings to stderr while the job runs.")
@SERIAL
@_alerts
@click.argument("command", nargs=-1)
def run(
    folder: Path | None, no_report: bool, live: bool, command: tuple[str, ...], **alerts: Any
) -> None:
    """Run and record a job, then report on it.

    For example: vapro run -- mpirun -n 4 ./app
    """
    from .conclusion import run_job

    options = alert_options(alerts)
    run_job(list(command), folder, options if live or options else None, report=not no_report)


@cli.command("exec", context_settings=WRAPS_A_COMMAND)
@click.option(
    "-o", "folder", type=PATH, metavar="DIR", required=True, help="The folder to record into."
)
@SERIAL
@click.argument("program", nargs=-1)
def exec_(folder: Path, program: tuple[str, ...]) -> None:
    """Record one rank, from inside any launcher.

    For example: srun vapro exec -o DIR -- ./app
    """
    from .launch.run import execute

    execute(list(program), folder)


@cli.command()
@click.argument("folder", type=PATH, metavar="DIR")
@click.option(
    "--json",
    type=PATH,
    metavar="FILE",
    help="Append a line of JSON for each finding. Use - for stdout.",
)
@_alerts
@click.option("--plain", is_flag=True, help="Print plain lines, even in a terminal.")
@click.option(
    "--stay", is_flag=True, help="Keep watching after a launch ends, in case another starts."
)
def watch(**options: Any) -> None:
    """Follow a running job, and report each finding when it is detected."""
    from .live.watch import watch

    watch(**options)


def _reads(command: Callable[..., Any]) -> Callable[..., Any]:
    """The arguments that say what to read."""
    options = (
        click.argument("paths", nargs=-1, type=PATH, required=True),
        click.option(
            "--launch",
            type=int,
            metavar="N",
            help="Read launch N, if the job started its ranks more than once.",
        ),
        click.option(
            "--pattern",
            metavar="REGEX",
            help="Read a text log with this regular expression. Its named groups give the columns.",
        ),
        click.option(
            "--column",
            "columns",
            multiple=True,
            metavar="NAME=HEADER",
            help="Read a table's column HEADER as vapro's column NAME, as in duration_ms=Latency.",
        ),
    )
    return _with(options, command)


def _pairs(option: str, given: tuple[str, ...], example: str) -> dict[str, str]:
    if bad := [each for each in given if "=" not in each]:
        raise InputError(f"{option} {bad[0]}: the `=` is missing; write it like {example}")
    return dict(each.split("=", 1) for each in given)


def _refuse_input(file: Path, paths: tuple[Path, ...]) -> None:
    if any(file.exists() and each.exists() and file.samefile(each) for each in paths):
        raise InputError(f"{file}: this file is also the input; choose another file to write")


@cli.command()
@_reads
@click.option("--to", "target", type=click.Choice(["perfetto", "parquet", "csv"]), required=True)
@click.option("-o", "file", type=PATH, metavar="OUT", required=True, help="The file to write.")
def export(
    target: str, file: Path, paths: tuple[Path, ...], columns: tuple[str, ...], **source: Any
) -> None:
    """Write a job's timeline for other tools."""
    from .exports.perfetto import write_perfetto
    from .exports.table import left_out, write_csv, write_parquet
    from .files import write_whole
    from .preparing.jobs import open_jobs

    _refuse_input(file, paths)
    pairs = _pairs("--column", columns, "duration_ms=Latency")
    job = open_jobs(list(paths), columns=pairs, whole=True, **source).read_one(source["launch"])
    write = {"perfetto": write_perfetto, "parquet": write_parquet, "csv": write_csv}[target]
    write_whole(file, lambda path: write(job, path))
    for warning in job.warnings + left_out(job):
        click.echo(printable(warning), err=True)


def _reports(command: Callable[..., Any]) -> Callable[..., Any]:
    """The options that say how to judge, and where the report goes."""
    options = (
        click.option(
            "--json", type=PATH, metavar="FILE", help="Write the JSON report. Use - for stdout."
        ),
        click.option("--html", type=PATH, metavar="FILE", help="Write the HTML report."),
        click.option(
            "--check", is_flag=True, help="Exit with status 1 unless the verdict is normal."
        ),
        click.option(
            "--fail-on",
            type=click.Choice(SEVERITIES),
            help="Exit with status 1 if a finding has this severity or a higher one.",
        ),
        click.option(
            "--threshold",
            "thresholds",
            multiple=True,
            metavar="NAME=VALUE",
            help="Change a threshold: min_cost, min_slowdown, min_spike or false_alarm.",
        ),
    )
    return _with(options, command)


def _reaches(report: Report, limit: str, launch: int | None) -> bool:
    """The costliest launch need not be the most severe, so all count unless one was picked."""
    counted = [each for each in report._launches if launch in (None, each.launch)]
    return any(is_at_least(each.severity, limit) for each in counted)


def _deliver(
    make: Callable[..., Report],
    json: Path | None,
    html: Path | None,
    check: bool,
    fail_on: str | None,
    **source: Any,
) -> Report:
    from .files import write_json

    if json and json == html:
        raise InputError(
            f"{json}: --json and --html name the same file; choose another file for one of them"
        )
    for file in filter(None, (json, html)):
        _refuse_input(file, source["paths"])
    source["columns"] = _pairs("--column", source["columns"], "duration_ms=Latency")
    source["thresholds"] = _pairs("--threshold", source["thresholds"], "min_cost=0.05")
    report = make(*source.pop("paths"), **source)
    if json:
        write_json(report.to_dict(), json)
    if html:
        report.to_html(html)
    if click.get_current_context().obj is NOTEBOOK:
        return report
    if str(json) != "-":
        report._print(sys.stdout)
    if report._is_faster:  # a regression gate does not fail it, whatever else it shows
        return report
    if check and report.verdict != "normal":
        sys.exit(1)
    if fail_on and _reaches(report, fail_on, source["launch"]):
        sys.exit(1)
    return report


@cli.command()
@_reads
@_reports
@click.option("--ranks", metavar="LIST", help="Report only on these ranks, such as 0-7,12.")
@click.option(
    "--start",
    "start_s",
    type=float,
    metavar="SECONDS",
    help="Report only on the time after this second of the run.",
)
@click.option(
    "--end",
    "end_s",
    type=float,
    metavar="SECONDS",
    help="Report only on the time before this second of the run.",
)
@click.option(
    "--mpi",
    is_flag=True,
    help="Share the analysis among MPI processes. Start vapro with mpirun or srun.",
)
def analyze(ranks: str | None, mpi: bool, **options: Any) -> Report | None:
    """Analyse a recording, or other tools' traces, logs or tables."""
    from .options import parse_ranks
    from .report import analyze
    from .workers import mpi_workers

    chosen = None if ranks is None else parse_ranks(ranks)
    if mpi:
        # mpirun gives each process a terminal, even when its own output goes to a file.
        os.environ["TERM"] = "dumb"
    with mpi_workers() if mpi else contextlib.nullcontext(True) as leads:
        return _deliver(analyze, ranks=chosen, **options) if leads else None


@cli.command()
@_reads
@_reports
def compare(**options: Any) -> Report:
    """Say why runs of one job differ.

    The first path is the baseline, and the last run is compared with it.
    """
    from .comparing import compare

    return _deliver(compare, **options)


@cli.command()
@click.argument("paths", nargs=-1, type=PATH)
@click.option("--db", type=PATH, metavar="FILE", help="Keep the jobs in this SQLite file.")
@click.option(
    "--since",
    metavar="DATE",
    help="Leave out jobs that ended before this date, such as 2026-03-31.",
)
@click.option("--json", type=PATH, metavar="FILE", help="Write the JSON report. Use - for stdout.")
@click.option("--html", type=PATH, metavar="FILE", help="Write the HTML report.")
@click.option(
    "--prometheus", type=PATH, metavar="FILE", help="Write Prometheus metrics for each host."
)
@click.option("--no-report", is_flag=True, help="Only add the jobs to the database.")
def fleet(paths: tuple[Path, ...], db: Path | None, no_report: bool, **options: Any) -> None:
    """Find the bad hosts among those of many jobs.

    Each file or folder inside a path is one job: a recording, a report.json, or anything else
    that `vapro analyze` reads.
    """
    from .fleets.command import add_only, rank

    if not no_report:
        rank(list(paths), db, **options)
    elif given := [name for name, value in options.items() if value]:
        raise InputError(f"--{given[0]} cannot be used with --no-report; leave one of them out")
    else:
        add_only(list(paths), db)


@cli.command()
@FOLDER
def demo(folder: Path | None) -> None:
    """Run a real MPI job, disturb it, and show the diagnosis."""
    from .demo import run_demo

    run_demo(folder)


@cli.command()
@click.option("--include-dir", is_flag=True, help="Print only the folder of vapro.h and vapro.f90.")
@click.option("--library", is_flag=True, help="Print only the path of the library to preload.")
@click.option("--slurm-dir", is_flag=True, help="Print only the folder of the scripts for Slurm.")
def doctor(include_dir: bool, library: bool, slurm_dir: bool) -> None:
    """Say what can be measured here, and how to enable the rest."""
    from .doctor import include_folder, print_checks
    from .launch.environment import library_path

    if slurm_dir:
        click.echo(Path(__file__).with_name("slurm"))
    elif include_dir or library:
        click.echo(include_folder() if include_dir else library_path())
    else:
        print_checks()


def main() -> None:
    try:
        cli.main(sys.argv[1:] or ["--help"], prog_name="vapro", standalone_mode=False)
    except click.Abort:
        sys.exit(130)
    except (click.ClickException, InputError) as error:
        message = str(error)
        if isinstance(error, click.ClickException):
            context = getattr(error, "ctx", None)
            helper = f"{context.command_path if context else 'vapro'} --help"
            message = f"{error.format_message()} See `{helper}`."
        click.echo(f"vapro: {printable(message)}", err=True)
        sys.exit(2)
