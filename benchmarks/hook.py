"""The hook on a long session and on a short one that have grown a little, and on a huge new one."""

from __future__ import annotations

import json
import random
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

from benchmarks.harness import Result, compare, launch
from benchmarks.importing import claude_code, claude_session, codex, live_import, write_session
from memcli.cli.hook import DEADLINE_SECONDS
from tests.invented import TIME, ClaudeLines

HUGE_BYTES = 182_000_000
GROWTH = 50
ROUNDS = 7
CALLS_IN_A_TURN = 25
CALLS_IN_A_CONTEXT = 250
SUMMARY = "Files under pkg/ were read, one after another."


class Agent:
    """An invented session, in which the user keeps stating rules."""

    client: str
    writes_before_hook: bool
    """Whether a compaction is in the transcript when its hook runs."""

    def __init__(self, folder: Path, calls: int, seed: int) -> None:
        """Imported at its last compaction, and now at the next."""
        self.name = f"{self.client}-{calls}-{seed}"
        self._path, self._database = folder / f"{self.name}.jsonl", folder / f"{self.name}.db"
        self._calls, self._draw = 0, random.Random(seed)
        for _ in range(calls // CALLS_IN_A_CONTEXT - 1):
            self.work(CALLS_IN_A_CONTEXT)
            self.write(self.compaction())
        self.work(CALLS_IN_A_CONTEXT)
        self.write(self.compaction() if self.writes_before_hook else [])
        self.run_hook()
        self.write([] if self.writes_before_hook else self.compaction())
        self.work(GROWTH)
        self.write(self.compaction() if self.writes_before_hook else [])

    def work(self, calls: int) -> None:
        for at in range(self._calls, self._calls + calls):
            rows = int(self._draw.lognormvariate(2.8, 1.0)) + 1
            output = "\n".join(f"load({self._draw.getrandbits(64):x})" for _ in range(rows))
            self.write(self.call(at, f"cat pkg/file_{at}.go", output))
            if at % CALLS_IN_A_TURN == 0:
                self.write([self.said(f"Never rename the package pkg{at}.")])
        self._calls += calls

    def write(self, lines: list[dict]) -> None:
        with self._path.open("a") as file:
            file.writelines(json.dumps(line) + "\n" for line in lines)

    def run_hook(self) -> None:
        if not self.writes_before_hook:
            said = f"<summary>{SUMMARY}</summary>"
            self._send(b"", hook_event_name="SubagentStop", last_assistant_message=said)
        self._send(b"Never rename the package", hook_event_name="SessionStart", source="compact")

    def _send(self, expected: bytes, **event: str) -> None:
        event |= {"session_id": self.name, "transcript_path": str(self._path)}
        command = "-m", "memcli", "hook", "run", self.client, "--db", self._database
        launch(self._path.parent, expected, *command, given=json.dumps(event).encode())


class ClaudeCode(Agent):
    client, title, writes_before_hook = "claude-code", "Claude Code", False

    @cached_property
    def _lines(self) -> ClaudeLines:
        return claude_session(self.name)

    def call(self, at: int, command: str, output: str) -> list[dict]:
        return claude_code(self._lines, self.name, at, command, output)

    def said(self, text: str) -> dict:
        return self._lines.user(text)

    def compaction(self) -> list[dict]:
        metadata = {"trigger": "auto", "preTokens": 160_000}
        boundary = self._lines.boundary(metadata, logicalParentUuid=self._lines.parent)
        return [boundary, self._lines.user(SUMMARY, isCompactSummary=True)]


class Codex(Agent):
    client, title, writes_before_hook = "codex", "Codex", True

    def call(self, at: int, command: str, output: str) -> list[dict]:
        return codex(self.name, at, command, output)

    def said(self, text: str) -> dict:
        content = [{"type": "input_text", "text": text}]
        item = {"type": "message", "role": "user", "content": content}
        return {"timestamp": TIME, "type": "response_item", "payload": item}

    def compaction(self) -> list[dict]:
        left = {"message": SUMMARY, "replacement_history": [self.said(SUMMARY)["payload"]]}
        return [{"timestamp": TIME, "type": "compacted", "payload": left}]


def hooks(agent: type[Agent], folder: Path, calls: int) -> Callable[[], None]:
    """Each round has a session of its own, so that the short one does not grow long."""
    waiting = [agent(folder, calls, seed) for seed in range(ROUNDS + 1)]
    return lambda: waiting.pop().run_hook()


def run(folder: Path) -> Iterator[Result]:
    for agent in (ClaudeCode, Codex):
        long, short = hooks(agent, folder, 5000), hooks(agent, folder, 500)
        name = f"{agent.title}'s hook at 5,000 calls / at 500"
        yield compare(name, long, short, target=1.5, rounds=ROUNDS)
    yield from first_meeting(folder)


def first_meeting(folder: Path) -> Iterator[Result]:
    """The hook, and then an import, each on a huge transcript that its database has never seen."""
    path, name = folder / "huge.jsonl", "session-00000000"
    write_session(path, 0, HUGE_BYTES)
    with path.open("a") as file:  # Reads alone leave nothing for a brief to give back.
        said = claude_session(name).user("Never rename the package.") | {"uuid": "last"}
        file.write(json.dumps(said) + "\n")
    event = {"hook_event_name": "SessionStart", "source": "compact", "session_id": name}
    given = json.dumps(event | {"transcript_path": str(path)}).encode()
    command = "-m", "memcli", "hook", "run", "--db", folder / "huge-hook.db"
    start = time.monotonic()
    launch(folder, b"additionalContext", *command, given=given)
    taken = time.monotonic() - start
    title = f"The hook's first brief on {HUGE_BYTES // 10**6} MB / the client's timeout"
    yield Result(title, taken / (2 * DEADLINE_SECONDS), 0.6, f"{taken:.1f} s")
    yield from live_import(path, folder / "huge.db", "Import one huge file")
