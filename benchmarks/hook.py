"""The hook on a long session and on a short one, each imported before and grown a little since."""

from __future__ import annotations

import json
import random
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from benchmarks.harness import Result, compare, launch
from benchmarks.importing import TIME, claude_code, codex

GROWTH = 50


def claude_code_turn(run: str, at: int, said: str, call: list[dict]) -> list[dict]:
    line = {"type": "user", "sessionId": run, "timestamp": TIME, "uuid": f"said-{at}"}
    line |= {"parentUuid": call[0]["parentUuid"], "message": {"role": "user", "content": said}}
    return [line, call[0] | {"parentUuid": line["uuid"]}, *call[1:]]


def codex_turn(run: str, at: int, said: str, call: list[dict]) -> list[dict]:
    item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": said}]}
    line = {"timestamp": TIME, "type": "response_item", "payload": item}
    return [*call[:-4], line, *call[-4:]]


class Agent:
    """An invented session, in which the user speaks once in 25 calls."""

    def __init__(self, folder: Path, client: str, calls: int) -> None:
        self._folder, self._client, self._name = folder, client, f"{client}-{calls}"
        self._path, self._database = folder / f"{self._name}.jsonl", folder / f"{self._name}.db"
        self._numbers, self._draw = count(), random.Random(0)
        self._work(calls)
        self._run_hook()

    def work_and_compact(self) -> None:
        self._work(GROWTH)
        self._run_hook()

    def _work(self, calls: int) -> None:
        is_codex = self._client == "codex"
        call, turn = (codex, codex_turn) if is_codex else (claude_code, claude_code_turn)
        with self._path.open("a") as file:
            for _ in range(calls):
                at, rows = next(self._numbers), int(self._draw.lognormvariate(2.8, 1.0)) + 1
                output = "\n".join(f"load({self._draw.getrandbits(64):x})" for _ in range(rows))
                lines = call(self._name, at, f"cat pkg/file_{at}.go", output)
                if at % 25 == 0:
                    lines = turn(self._name, at, f"Never rename the package pkg{at}.", lines)
                file.writelines(json.dumps(line) + "\n" for line in lines)

    def _run_hook(self) -> None:
        event = {"hook_event_name": "SessionStart", "source": "compact", "session_id": self._name}
        given = json.dumps(event | {"transcript_path": str(self._path)}).encode()
        command = "-m", "memcli", "hook", "run", self._client, "--db", self._database
        launch(self._folder, b"Never rename the package", *command, given=given)


def run(folder: Path) -> Iterator[Result]:
    for client, title in (("claude-code", "Claude Code"), ("codex", "Codex")):
        long, short = (Agent(folder, client, calls) for calls in (5000, 500))
        yield compare(
            f"{title}'s hook at 5,000 calls / at 500",
            long.work_and_compact,
            short.work_and_compact,
            target=1.5,
            rounds=5,
        )
