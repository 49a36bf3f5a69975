"""Importing a large folder: its time, memory and size, and what a live writer notices."""

from __future__ import annotations

import json
import random
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import Result, beside_a_writer, compare, cpu_seconds
from memcli.session import imports
from memcli.session.catalog import Catalog
from memcli.session.imports import Options
from tests.invented import TIME, ClaudeLines, result, use

FOLDER_BYTES, USUAL_FILE = 200_000_000, 1_400_000
PEAK = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))"


def codex_usage(requests: int) -> dict:
    each = {"input_tokens": 50_000, "cached_input_tokens": 49_000, "output_tokens": 90}
    each |= {"reasoning_output_tokens": 40, "total_tokens": 50_090}
    return {name: requests * count for name, count in each.items()}


def claude_session(run: str) -> ClaudeLines:
    common = {"cwd": "/srv/shop", "version": "2.1.0", "gitBranch": "main"}
    return ClaudeLines(run, isSidechain=False, userType="external", **common)


def claude_code(lines: ClaudeLines, run: str, at: int, command: str, output: str) -> list[dict]:
    """Return a call as Claude Code writes it: with bookkeeping, and its output twice."""
    usage = {
        "input_tokens": 3,
        "cache_creation_input_tokens": 900,
        "cache_read_input_tokens": 20_000 + 900 * at,
        "cache_creation": {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 900},
        "output_tokens": 90,
        "service_tier": "standard",
    }
    said = {"id": f"msg_01{run}{at:06}", "usage": usage}
    said |= {"model": "claude-opus-4-5", "type": "message", "stop_reason": None}
    request = f"req_01{run}{at:06}"
    return [
        lines.assistant([{"type": "text", "text": f"Next, {command}."}], said, requestId=request),
        lines.assistant(use(f"t{at}", command=command), said, requestId=request),
        lines.user(result(f"t{at}", output), toolUseResult={"stdout": output}),
    ]


def codex(run: str, at: int, command: str, output: str) -> list[dict]:
    header = f"Chunk ID: {at:06x}\nWall time: 0.1 seconds\nProcess exited with code 0\nOutput:\n"
    call = {"name": "exec_command", "arguments": json.dumps({"cmd": command}), "call_id": f"c{at}"}
    info = {"total_token_usage": codex_usage(at + 1), "last_token_usage": codex_usage(1)}
    info["model_context_window"] = 258_400
    items = [
        ("response_item", {"type": "reasoning", "summary": [], "encrypted_content": run * 60}),
        ("response_item", {"type": "function_call"} | call),
        (
            "response_item",
            {"type": "function_call_output", "call_id": f"c{at}", "output": header + output},
        ),
        ("event_msg", {"type": "token_count", "info": info}),
    ]
    opening = (
        [("session_meta", {"id": run}), ("turn_context", {"model": "gpt-5"})] if at == 0 else []
    )
    return [{"timestamp": TIME, "type": kind, "payload": body} for kind, body in opening + items]


def write_session(path: Path, seed: int, size: int) -> int:
    """An invented session. Outputs are heavy-tailed, with a median under 1 KB, and all differ."""
    draw, written, at = random.Random(seed), 0, 0
    name = f"session-{seed:08}"
    make = codex if seed % 2 else partial(claude_code, claude_session(name))
    with path.open("w") as file:
        while written < size:
            rows = min(int(draw.lognormvariate(2.8, 1.4)) + 1, 4000)
            output = "\n".join(
                f'\tif err := load("{draw.getrandbits(64):x}"); err != nil {{' for _ in range(rows)
            )
            for line in make(name, at, f"cat pkg/file_{seed}_{at}.go", output):
                written += file.write(json.dumps(line) + "\n")
            at += 1
    return written


def import_folder(folder: Path, database: Path | str) -> float:
    start, db = cpu_seconds(), Catalog(database)
    for file in imports.files_under(folder, db, []):
        assert imports.import_or_skip(db, file, Options()).sessions
    db.close()
    return cpu_seconds() - start


def parse(folder: Path) -> float:
    start = cpu_seconds()
    for path in folder.iterdir():
        with path.open("rb") as file:
            for line in file:
                json.loads(line)
    return cpu_seconds() - start


def live_import(traces: Path, database: Path, name: str = "Import") -> Iterator[Result]:
    program = f"{PEAK}; from memcli.cli import main; main()"
    command = [sys.executable, "-c", program, "import", str(traces), "--db", str(database)]
    longest, shown = beside_a_writer(command, database)
    peak = int(shown.partition("VmHWM:")[2].split()[0]) / 1000
    yield Result(f"{name}: peak memory / 150 MB", peak / 150, 1, f"{peak:.0f} MB")
    yield Result(
        f"{name}: a writer's longest wait / 250 ms", longest / 0.25, 1, f"{longest * 1000:.0f} ms"
    )


def run(folder: Path) -> Iterator[Result]:
    for name in ("traces", "usual", "large"):
        (folder / name).mkdir()
    traces, database = folder / "traces", folder / "all.db"
    files = range(FOLDER_BYTES // USUAL_FILE + 1)
    size = sum(write_session(traces / f"{n}.jsonl", n, USUAL_FILE) for n in files)
    before, first, after = parse(traces), import_folder(traces, database), parse(traces)
    bare, second, stored = (
        (before + after) / 2,
        import_folder(traces, database),
        database.stat().st_size,
    )
    yield Result(
        "Import 200 MB / `json.loads`", first / bare, 5, f"{first:.2f} s against {bare:.2f} s"
    ).held_to(6)
    yield Result("Import again / the first time", second / first, 0.05, f"{second * 1000:.0f} ms")
    yield Result("Import: database / input", stored / size, 1, f"{stored / 1e6:.0f} MB")
    for seed in range(20):
        write_session(folder / "usual" / f"{seed}.jsonl", seed, USUAL_FILE)
    for seed in range(2):
        write_session(folder / "large" / f"{seed}.jsonl", seed, 10 * USUAL_FILE)
    yield compare(
        "Import files of 14 MB / the same bytes in files of 1.4 MB",
        lambda: import_folder(folder / "large", ":memory:"),
        lambda: import_folder(folder / "usual", ":memory:"),
        target=1.5,
        rounds=3,
    )
    yield from live_import(traces, folder / "busy.db")
