"""The list of readers, and the choice among them for the paths that the user gave."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from ..errors import InputError
from ..folders import UNRECORDED
from .catalog import Catalog
from .darshan.reader import DARSHAN_LOGS
from .logs import READERS as LOG_READERS
from .logs import open_matches, pattern_advice
from .nvidia.inspector import INSPECTOR_FILES
from .nvidia.nsight import NSIGHT_EXPORTS, OTHER_DATABASES
from .otf2.reader import OTF2_TRACES
from .progress import each_file
from .reader import Head, Reader, Request
from .recording.chunks import MAGIC
from .recording.reader import open_recording
from .tables.reader import METRICS, SPREADSHEETS, TABLES
from .torch.flight import DUMPS
from .torch.profiler import PROFILES

RECORDINGS = Reader(
    "a recording",
    lambda head: head.data.startswith(MAGIC),
    lambda paths, request: open_recording(paths, whole=request.whole),
    has_launches=True,
)

# The first that owns a file reads it, so the surest signs come first.
READERS = (
    RECORDINGS,
    DARSHAN_LOGS,
    OTF2_TRACES,
    PROFILES,
    DUMPS,
    NSIGHT_EXPORTS,
    INSPECTOR_FILES,
    *LOG_READERS,
    TABLES,
    METRICS,
    SPREADSHEETS,
    OTHER_DATABASES,
)


def _reader_of(head: Head) -> Reader | None:
    owner = next((reader for reader in READERS if reader.owns(head)), None)
    return owner or next((reader for reader in READERS if reader.may_own(head)), None)


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder; check the path")
    if not path.is_dir():
        if not path.is_file():
            raise InputError(f"{path}: not a regular file; save its content to a file first")
        return [path]
    files = sorted(each for each in path.rglob("*") if each.is_file())
    return [
        each for each in files if not any(p.startswith(".") for p in each.relative_to(path).parts)
    ]


def _unknown(path: Path) -> InputError:
    if path.is_dir():
        return InputError(
            f"{path}: the folder holds no recording, trace, log or table; check the path"
        )
    if not path.stat().st_size:
        return InputError(f"{path}: the file is empty; check the job that should have written it")
    return InputError(
        f"{path}: not a vapro recording, nor a trace, log or table that vapro knows; if it is a "
        "log, give --pattern. If it is a table, name a column `duration` or give --column"
        + pattern_advice(Head(path, {}).text)
    )


def _files_by_reader(
    paths: list[Path], columns: Mapping[str, str]
) -> dict[Reader | None, list[Path]]:
    found: dict[Reader | None, list[Path]] = defaultdict(list)
    for path in paths:
        files = _files(path)
        # An OTF2 trace has thousands of further files, which its anchor file leads to.
        files = [file for file in files if file.suffix == ".otf2"] or files
        readers = [_reader_of(Head(file, columns)) for file in each_file(files)]
        if not any(readers):
            raise _unknown(path)
        for reader, file in zip(readers, files, strict=True):
            found[reader].append(file)
    return found


def _choose_reader(paths: list[Path], request: Request) -> tuple[Reader, list[Path]]:
    """The one reader for these paths, and its files. A warning names the other files."""
    found = _files_by_reader(paths, request.columns)
    readers = [reader for reader in READERS if reader in found]
    chosen, *rivals = [reader for reader in readers if not reader.gives_way] or readers[:1]
    if rivals:
        raise InputError(
            f"{found[chosen][0]} is {chosen.title} and {found[rivals[0]][0]} is "
            f"{rivals[0].title}; give files of one kind"
        )
    files = found.pop(chosen)
    if skipped := [file for others in found.values() for file in others]:
        names = ", ".join(file.name for file in skipped[:3]) + ", ..." * bool(skipped[3:])
        request.warnings.append(f"{len(skipped):,} other files were left out ({names}).")
    return chosen, list({file.resolve(): file for file in files}.values())


def _open(paths: list[Path], launch: int | None, request: Request) -> Catalog:
    reader, files = _choose_reader(paths, request)
    if request.columns and not reader.has_columns:
        raise InputError(f"{files[0]}: {reader.title} has no columns to name; leave out --column")
    if launch not in (None, 1) and not reader.has_launches:
        raise InputError(f"{files[0]}: {reader.title} has only one launch; leave out --launch")
    try:
        return reader.open(files, request)
    except InputError as error:
        head = Head(files[0], request.columns)
        if reader not in (TABLES, METRICS) or reader.owns(head):
            raise
        # A line of a program's log can look like a table's header.
        raise InputError(f"{error}{pattern_advice(head.text)}") from None


def open_paths(
    paths: list[Path],
    launch: int | None,
    pattern: str | None,
    columns: Mapping[str, str],
    *,
    whole: bool = False,
) -> Catalog:
    """A long recording or table is cut into windows, unless it is wanted `whole`."""
    warnings: list[str] = []
    if paths and pattern is not None:
        if columns:
            raise InputError(
                "--pattern and --column cannot be used together; name the pattern's groups instead"
            )
        files = [file for path in paths for file in _files(path) or [path]]
        catalog = open_matches(files, pattern, warnings)
    elif not paths or any(
        (path / UNRECORDED).exists() or any(path.rglob("*.vapro"))
        for path in paths
        if path.is_dir()
    ):
        if paths and columns:
            raise InputError(f"{paths[0]}: a recording has no columns to name; leave out --column")
        catalog = open_recording(paths, whole=whole)
    else:
        catalog = _open(paths, launch, Request(columns, whole, warnings))
    catalog.warnings[:0] = warnings
    return catalog
