"""The `memcli` command and its REPL: the only part of memcli that prints."""

import gc
import os
import signal
import sys


def main() -> None:
    # While modules load there is nothing to undo, and Python would print a traceback, or even
    # swallow the interrupt. A command that was started with Ctrl-C ignored goes on ignoring it.
    usual = signal.getsignal(signal.SIGINT)
    at_once = _leave if usual is signal.default_int_handler else usual
    signal.signal(signal.SIGINT, at_once)
    # Commands hold whole logs. At the usual rate, looking for cycles takes a fifth of their time.
    gc.set_threshold(100_000, 20, 100)
    from memcli.cli import hook

    if hook.is_asked_for(sys.argv[1:], "hook", "run"):
        signal.signal(signal.SIGINT, usual)
        hook.main(sys.argv[1:])

    gc.disable()  # What is loaded now stays until the end.
    if hook.is_asked_for(sys.argv[1:], "statusline"):
        from memcli.cli import statusline

        statusline.main()

    from memcli.cli.app import load, run
    from memcli.cli.output import prepare_streams

    prepare_streams()
    load(sys.argv[1:])
    gc.freeze()
    gc.enable()
    try:
        signal.signal(signal.SIGINT, usual)
        status = run(sys.argv[1:])
        signal.signal(signal.SIGINT, at_once)
    except KeyboardInterrupt:
        _leave()
    gc.freeze()  # Or Python would look through every object once more, only to exit.
    sys.exit(status)


def _leave(*_: object) -> None:
    os._exit(128 + signal.SIGINT)
