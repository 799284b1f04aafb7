"""The files that lie beside the ranks' own in a recording's folder."""

# Says why a job left no rank files.
UNRECORDED = "unrecorded.txt"
REPORT_JSON, REPORT_HTML = "report.json", "report.html"

# A recording names the user's hosts, files and functions, so other users get no access to it.
# The umask can take away more.
FOLDER_MODE, FILE_MODE = 0o770, 0o660
