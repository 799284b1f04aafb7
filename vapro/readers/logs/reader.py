"""Opens the logs of known programs."""

from __future__ import annotations

import re
from pathlib import Path

from ..catalog import Catalog, Entry
from ..progress import each_file
from ..reader import Head, Reader, Request
from .choice import ONLY_A_HANG, application_of
from .job import entries_of
from .launches import assemble
from .lines import Block, blocks, rows_with
from .scan import scan


def _owns(head: Head) -> bool:
    """A signature alone, or a bare thermo table, can also be found in a table of events."""
    if head.columns or not _is_text(head):
        return False
    block = Block(1, head.text.replace("\r", "\n"))
    found = application_of([block], by_signature=False)
    if found and found.has_tables:
        return bool(len(rows_with(block.lines, found.signature)))
    return found is not None


def _is_text(head: Head) -> bool:
    return len(re.findall("\0+|\ufffd", head.text[:1000])) < 10


def _may_own(head: Head) -> bool:
    return _is_text(head) and application_of(blocks(head.path, [])) is not None


def catalog_of(entries: list[Entry], files: int) -> Catalog:
    return Catalog(entries, holder="The logs are" if files > 1 else "The log holds")


def _open(paths: list[Path], request: Request) -> Catalog:
    """Each file holds one launch or more."""
    entries, without_steps = [], []
    for path in each_file(paths):
        notes: list[str] = []
        application = application_of(blocks(path, [])) or ONLY_A_HANG
        log = assemble(scan(path, application, notes), application)
        if len(log.intervals) or len(log.endings):
            entries += entries_of(path, log, notes)
        else:
            without_steps += entries_of(path, log, notes)
    if entries and without_steps:
        request.warnings.append(f"{len(without_steps):,} logs have no steps, and were left out.")
    return catalog_of(entries or without_steps, len(paths))


LOGS = Reader("a text log", _owns, _open, _may_own, has_launches=True, gives_way=True)
