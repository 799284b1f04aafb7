"""`%load_ext vapro` gives `%vapro run`, `%vapro analyze` and `%vapro compare`."""

from __future__ import annotations

import shlex
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

import click

from .cli import NOTEBOOK, alert_options, cli
from .errors import InputError
from .launch.run import prepare_folder
from .launch.sidecar import VAPRO
from .report import Report, analyze


def _run(
    folder: Path | None, no_report: bool, live: bool, command: tuple[str, ...], **alerts: Any
) -> Report | None:
    """In a process of its own, which leaves the kernel's signals alone."""
    folder = prepare_folder(folder)
    line = [*VAPRO, "run", "--no-report", "-o", str(folder)]
    line += ["--live"] * live + [*alert_options(alerts), "--", *command]
    with subprocess.Popen(
        line,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        start_new_session=True,
    ) as job:
        while True:
            try:
                for text in job.stdout or ():
                    print(text, end="", flush=True)
                break
            except KeyboardInterrupt:
                job.send_signal(signal.SIGINT)
    if job.returncode:
        print(f"The command ended with status {job.returncode}.", file=sys.stderr)
    if no_report or not any(folder.iterdir()):
        return None
    report = analyze(folder)
    report._save(folder)
    return report


def vapro(line: str) -> Report | None:
    """%vapro run|analyze|compare ...: as on the command line, but returns the report."""
    from IPython.core.error import UsageError

    try:
        name, *arguments = shlex.split(line) or [""]
        if name not in ("run", "analyze", "compare"):
            raise InputError("write %vapro run, %vapro analyze or %vapro compare")
        with cli.commands[name].make_context(f"%vapro {name}", arguments, obj=NOTEBOOK) as context:
            return _run(**context.params) if name == "run" else context.command.invoke(context)
    except click.exceptions.Exit:
        return None
    except click.ClickException as error:
        raise UsageError(error.format_message()) from None
    except ValueError as error:
        raise UsageError(str(error)) from None


def load_ipython_extension(shell: Any) -> None:
    shell.register_magic_function(vapro, "line")
