"""One self-contained HTML page for a session."""

from memcli.cli.report.page import render

__all__ = ["render"]
