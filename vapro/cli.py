"""The `vapro` command. Each subcommand imports only what it needs."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .errors import InputError, printable

if TYPE_CHECKING:
    from .trace import Trace

PATH = click.Path(path_type=Path, readable=False)
WRAPS_A_COMMAND = {"allow_interspersed_args": False}


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="vapro", message="vapro %(version)s")
def cli() -> None:
    """Find which rank of a parallel job was slow, when, why and at what cost."""


@cli.command(context_settings=WRAPS_A_COMMAND)
@click.option("-o", "folder", type=PATH, metavar="DIR", help="Default: a new dated folder.")
@click.option("--no-report", is_flag=True, help="Only record.")
@click.argument("command", nargs=-1)
def run(folder: Path | None, no_report: bool, command: tuple[str, ...]) -> None:
    """Run and record a job, then report on it.

    For example: vapro run -- mpirun -n 4 ./app
    """
    from .launch.run import conclude, record
    from .launch.supervisor import exit_as

    folder, status = record(list(command), folder)
    conclude(folder, report=not no_report)
    exit_as(status)


@cli.command("exec", context_settings=WRAPS_A_COMMAND)
@click.option("-o", "folder", type=PATH, metavar="DIR", required=True, help="Where to record.")
@click.argument("program", nargs=-1)
def exec_(folder: Path, program: tuple[str, ...]) -> None:
    """Record one rank, from inside any launcher.

    For example: srun vapro exec -o DIR -- ./app
    """
    from .launch.run import execute

    execute(list(program), folder)


def _reads(command: Callable[..., None]) -> Callable[..., None]:
    """The arguments that say what to read."""
    options = (
        click.argument("paths", nargs=-1, type=PATH, required=True),
        click.option(
            "--launch", type=int, metavar="N", help="Which launch, if the job made several."
        ),
        click.option("--pattern", metavar="REGEX", help="Read a text log by these named groups."),
        click.option(
            "--column",
            "columns",
            multiple=True,
            metavar="NAME=HEADER",
            help="A table's own header.",
        ),
    )
    for option in reversed(options):
        command = option(command)
    return command


def _load(paths: tuple[Path, ...], columns: tuple[str, ...], **options: Any) -> Trace:
    from .trace import load

    if bad := [each for each in columns if "=" not in each]:
        raise InputError(f"--column {bad[0]}: no `=` in it; write it like duration_ms=Latency")
    return load(paths, columns=dict(each.split("=", 1) for each in columns), **options)


@cli.command()
@_reads
@click.option("--to", "target", type=click.Choice(["perfetto", "parquet", "csv"]), required=True)
@click.option("-o", "file", type=PATH, metavar="OUT", required=True, help="The file to write.")
def export(target: str, file: Path, **source: Any) -> None:
    """Write a job's timeline for other tools."""
    from .exports.perfetto import write_perfetto
    from .exports.table import write_csv, write_parquet
    from .reports.files import write_whole

    if any(file.exists() and each.exists() and file.samefile(each) for each in source["paths"]):
        raise InputError(f"{file}: it is also the input; choose another file with -o")
    job = _load(**source)._job
    write = {"perfetto": write_perfetto, "parquet": write_parquet, "csv": write_csv}[target]
    write_whole(file, lambda path: write(job, path))
    for warning in job.warnings:
        click.echo(printable(warning), err=True)


@cli.command()
@_reads
@click.option("--json", "json_file", type=PATH, metavar="FILE", help="Write JSON; - for stdout.")
@click.option("--check", is_flag=True, help="Exit with 1 unless the verdict is normal.")
def analyze(json_file: Path | None, check: bool, **source: Any) -> None:
    """Analyse a recording, or other tools' traces, logs or tables."""
    from .report import analyze
    from .reports.files import write_json
    from .reports.text import print_summary

    report = analyze(_load(**source))
    if json_file:
        write_json(report.to_dict(), json_file)
    if str(json_file) != "-":
        print_summary(report._job, report._result, sys.stdout)
    if check and report.verdict != "normal":
        sys.exit(1)


@cli.command()
@click.option("-o", "folder", type=PATH, metavar="DIR", help="Default: a new dated folder.")
def demo(folder: Path | None) -> None:
    """Run a real MPI job, disturb it, and show the diagnosis."""
    from .demo import run_demo

    run_demo(folder)


@cli.command()
@click.option("--include-dir", is_flag=True, help="Print only the folder of vapro.h and vapro.f90.")
def doctor(include_dir: bool) -> None:
    """Say what can be measured here, and how to enable the rest."""
    from .doctor import include_folder, print_checks

    if include_dir:
        click.echo(include_folder())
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
