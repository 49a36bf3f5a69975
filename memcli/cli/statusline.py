"""`memcli statusline`. Whatever happens, it soon prints one line, perhaps empty, and exits 0.

It goes round Typer and Rich, which take longer to load than it may take in all.
"""

from __future__ import annotations

import json
import os
import sys
import threading
from contextlib import suppress
from typing import NoReturn

from memcli.analysis.status import SEPARATOR
from memcli.integrations.hooks.status import status_of
from memcli.values import wall_clock

_DEADLINE_SECONDS = 3
_MAX_INPUT_BYTES = 1_000_000
_YELLOW = "\x1b[33m{}\x1b[0m"


def main() -> NoReturn:
    lines = [""]

    def work() -> None:
        with suppress(Exception):
            lines.append(_line(sys.stdin.buffer.read(_MAX_INPUT_BYTES)))

    try:
        worker = threading.Thread(target=work, daemon=True)
        worker.start()
        worker.join(_DEADLINE_SECONDS)
        os.write(sys.stdout.fileno(), f"{lines[-1]}\n".encode())
    finally:
        os._exit(0)  # Without waiting for an input that never ends.


def _line(given: bytes) -> str:
    now = wall_clock()
    status = status_of(json.loads(given), now)
    style = "{}" if os.environ.get("NO_COLOR") else _YELLOW
    # Warnings come first, as the client cuts a long line at its end.
    return SEPARATOR.join([*map(style.format, status.warnings()), *status.figures(now)])
