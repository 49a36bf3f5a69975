"""`memcli statusline`, against a Python that only imports json and sqlite3."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import Result, compare, launch
from benchmarks.importing import write_session

MB = 1_000_000


def run(folder: Path) -> Iterator[Result]:
    short, huge = folder / "short.jsonl", folder / "huge.jsonl"
    # Compiling these on a busy machine would take longer than the status line waits.
    launch(folder, b"", "-c", "import genai_prices.data, memcli.analysis.prices")
    write_session(short, 0, MB // 20)
    write_session(huge, 0, 200 * MB)
    yield _measure("a transcript of 50 KB", short, b"next message $")
    yield _measure("a transcript of 200 MB", huge, b"next message $")
    with huge.open("a") as file:
        for number in range(3):
            call = {"type": "tool_use", "id": number, "name": "Bash", "input": {"command": "make"}}
            answer = {"type": "tool_result", "tool_use_id": number, "is_error": True}
            file.writelines(
                json.dumps({"message": {"content": [b]}}) + "\n" for b in (call, answer)
            )
    yield _measure("200 MB and a failing call to mask", huge, b"failed 3 times")


def _measure(case: str, transcript: Path, expected: bytes) -> Result:
    folder = transcript.parent
    status = {
        "transcript_path": str(transcript),
        "model": {"id": "claude-sonnet-4-5"},
        "cost": {"total_cost_usd": 1.5},
        "context_window": {"context_window_size": 200_000, "current_usage": {"input_tokens": 9000}},
        "prompt_cache": {"ttl": "1h", "expires_at": time.time() + 3600},
    }
    given, cache = json.dumps(status).encode(), {"XDG_CACHE_HOME": str(folder)}
    command = "-P", "-m", "memcli", "statusline"
    return compare(
        f"`memcli statusline`, {case} / `import json, sqlite3`",
        partial(launch, folder, expected, *command, given=given, variables=cache),
        partial(launch, folder, b"", "-c", "import json, sqlite3"),
        target=4,
        rounds=15,
    )
