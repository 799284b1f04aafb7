"""The files that lie beside the ranks' own in a recording's folder."""

from pathlib import Path

# Says why a job left no rank files.
UNRECORDED = "unrecorded.txt"
REPORT_JSON, REPORT_HTML = "report.json", "report.html"

# A recording names the user's hosts, files and functions, so other users get no access to it.
# The umask can take away more.
FOLDER_MODE, FILE_MODE = 0o770, 0o660


def make_folder(folder: Path, *, exist_ok: bool = False) -> None:
    """`Path.mkdir` would leave the parents that it makes open to every user."""
    for parent in reversed(folder.parents):
        if not parent.exists():
            parent.mkdir(FOLDER_MODE, exist_ok=True)
    folder.mkdir(FOLDER_MODE, exist_ok=exist_ok)
