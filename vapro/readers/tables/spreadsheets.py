"""Reads an Excel workbook's table, and names the spreadsheets that vapro cannot read."""

from __future__ import annotations

import csv
import io
import warnings as python_warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path

from ...errors import InputError
from ..text import MAX_EXPANSION, ZIP_MAGIC
from .delimited import find_header, no_header

# The format of Excel 97 to 2003, which also holds encrypted workbooks.
OLD_EXCEL = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
WORKBOOK = "xl/workbook.xml"
# A file in the archive of each other kind.
OTHER_KINDS = {
    "xl/workbook.bin": "a binary Excel spreadsheet",
    "content.xml": "an OpenDocument file, such as a spreadsheet",
    "Index/Document.iwa": "a Numbers spreadsheet",
}


def _members(path: Path) -> dict[str, int]:
    """The size of each file in the archive."""
    try:
        with zipfile.ZipFile(path) as archive:
            return {each.filename: each.file_size for each in archive.infolist()}
    except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError):
        return {}


def is_spreadsheet(path: Path, head: bytes) -> bool:
    if head.startswith(ZIP_MAGIC):
        return bool({WORKBOOK, *OTHER_KINDS} & set(_members(path)))
    return head.startswith(OLD_EXCEL)


def _sheets(path: Path) -> dict[str, str]:
    """Each sheet's values as tab-separated text."""
    import openpyxl

    sheets = {}
    try:
        # Given a name, the library would go by its ending.
        with path.open("rb") as file, python_warnings.catch_warnings():
            python_warnings.simplefilter("ignore")  # about styles that it does not keep
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # type: ignore[attr-defined,unused-ignore]
                rows = list(sheet.iter_rows(values_only=True))
                width = max(map(len, rows), default=0)
                text = io.StringIO()
                writer = csv.writer(text, delimiter="\t", lineterminator="\n")
                writer.writerows([*row, *[None] * (width - len(row))] for row in rows)
                sheets[sheet.title] = text.getvalue()
    except Exception as error:  # the library passes on whatever its zip and XML parsers raise
        raise InputError(
            f"{path}: a damaged spreadsheet ({str(error)[:100]}); save it again, or as CSV"
        ) from None
    return sheets


def sheet_text(path: Path, columns: Mapping[str, str], warnings: list[str]) -> str:
    """The first sheet that holds an event table, as text."""
    members = _members(path)
    if WORKBOOK not in members:
        kinds = (title for name, title in OTHER_KINDS.items() if name in members)
        kind = next(kinds, "an old or encrypted Office file, such as an Excel spreadsheet")
        raise InputError(f"{path}: {kind}; save it as CSV or .xlsx")
    limit = max(path.stat().st_size * MAX_EXPANSION, 64 << 20)
    if sum(members.values()) > limit:
        raise InputError(f"{path}: it unpacks to more than {limit >> 20:,} MB; save it as CSV")
    sheets = _sheets(path)
    tables = [name for name, text in sheets.items() if find_header(text, columns)]
    if not tables:
        raise no_header(path, next(iter(sheets.values()), ""), "a spreadsheet with ")
    if tables[1:]:
        warnings.append(
            f"Only the sheet {tables[0]!r} of {path.name} was read. Its other tables "
            f"({', '.join(map(repr, tables[1:6]))}) need files of their own."
        )
    return sheets[tables[0]]
