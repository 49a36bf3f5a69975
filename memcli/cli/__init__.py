"""The `memcli` command and its REPL: the only part of memcli that prints."""

from __future__ import annotations

import sys


def main() -> None:
    from memcli.cli import commands as commands  # Importing a command registers it.
    from memcli.cli.app import run
    from memcli.cli.output import prepare_streams

    prepare_streams()
    sys.exit(run(sys.argv[1:]))
