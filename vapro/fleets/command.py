"""What `vapro fleet` does with its options."""

from __future__ import annotations

import sys
from pathlib import Path

from ..errors import InputError, printable
from .children import find_children
from .collecting import collect
from .store import open_store


def add_only(paths: list[Path], db: Path | None) -> None:
    if db is None or not paths:
        raise InputError("--no-report only adds jobs to a database; give their paths and --db")
    found = find_children(paths, [db])
    with open_store(db) as database:
        for each in collect(database, found):
            print(printable(f"vapro: skipped {each.path}: {each.reason}"), file=sys.stderr)


def _check_outputs(outputs: list[Path], inputs: list[Path]) -> None:
    taken = {path.resolve() for path in inputs}
    for file in outputs:
        if file.resolve() in taken:
            raise InputError(f"{file}: it is also an input or another output; choose another file")
        taken.add(file.resolve())


def rank(
    paths: list[Path],
    db: Path | None,
    since: str | None,
    json: Path | None,
    html: Path | None,
    prometheus: Path | None,
) -> None:
    from ..files import write_json
    from .metrics import write_metrics
    from .report import make_fleet
    from .text import print_summary

    outputs = [file for file in (json, html, prometheus) if file]
    _check_outputs(outputs, [*paths, *filter(None, [db])])
    fleet = make_fleet(paths, db, since, outputs)
    if json:
        write_json(fleet.to_dict(), json)
    if html:
        fleet.to_html(html)
    if prometheus:
        write_metrics(fleet._overview, prometheus)
    if str(json) != "-":
        print_summary(fleet._overview, sys.stdout)
