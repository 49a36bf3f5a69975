"""The `memcli` command and its REPL: the only part of memcli that prints."""

from __future__ import annotations

import gc
import sys


def main() -> None:
    # Commands hold whole logs. At the usual rate, looking for cycles takes a fifth of their time.
    gc.set_threshold(100_000, 20, 100)
    from memcli.cli import hook

    if hook.is_asked_for(sys.argv[1:]):
        hook.main(sys.argv[1:])

    from memcli.cli import commands as commands  # Importing a command registers it.
    from memcli.cli.app import run
    from memcli.cli.output import prepare_streams

    prepare_streams()
    sys.exit(run(sys.argv[1:]))
