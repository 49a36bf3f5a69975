"""Running memcli as its users do, and making files for it."""

import json
import os
import subprocess
import sys

import pexpect

MEMCLI = [sys.executable, "-m", "memcli"]


def memcli_process(*arguments, env=None, **options):
    return subprocess.run(
        [*MEMCLI, *map(str, arguments)],
        capture_output=True,
        env=os.environ | (env or {}),
        timeout=120,
        **options,
    )


def terminal(*arguments, rows=30):
    """memcli on a pseudo-terminal."""
    env = os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1", "NO_COLOR": "1"}
    return pexpect.spawn(
        MEMCLI[0],
        [*MEMCLI[1:], *map(str, arguments)],
        env=env,
        encoding="utf-8",
        timeout=30,
        dimensions=(rows, 80),
    )


def jsonl(lines):
    return "".join(json.dumps(line) + "\n" for line in lines)


def write_trace(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(jsonl(lines))
    return path


def call_line(number, output="ok"):
    return {"type": "call", "tool": "run", "args": {"n": number}, "output": output}
