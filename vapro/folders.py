"""The files that lie beside the ranks' own in a recording's folder."""

# Says why a job left no rank files.
UNRECORDED = "unrecorded.txt"
REPORT_JSON, REPORT_HTML = "report.json", "report.html"
