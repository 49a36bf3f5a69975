"""Answering a client's event from the transcript of the agent that is calling."""

from __future__ import annotations

import io
import json
import os
import re
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from memcli.integrations.hooks import HookError
from memcli.integrations.hooks.clients import CLAUDE_CODE, CODEX, Client, client_of
from memcli.integrations.hooks.install import lookup_tool
from memcli.session.catalog import Catalog, SessionInfo
from memcli.session.imports import Options, import_file
from memcli.system.garbage import collector_paused
from memcli.system.locations import expanded

_ID = re.compile(r"[\w.:@-]{1,200}")
_WAIT_SECONDS = 5.0
_TAIL_BYTES = 4_000_000


class Answer(NamedTuple):
    """The hook's answer to an event. `output` is what it prints for the client."""

    client: Client | None
    brief: str = ""

    @property
    def output(self) -> str:
        said = {"hookEventName": "SessionStart", "additionalContext": self.brief}
        return json.dumps({"hookSpecificOutput": said}) + "\n" if self.brief else ""


def answer(given: bytes, database: str, *, redact: bool = False) -> Answer:
    """Bring the session's import up to date and, after a compaction, write its brief."""
    event = _parse_event(given)
    transcript = _transcript_of_event(event)
    with closing(Catalog(database)) as catalog:
        session = transcript.catch_up(catalog, redact=redact)
        client = client_of(session.format)
        if not _follows_compaction(event):
            return Answer(client)
        brief = catalog.open(session.name).brief(
            compacting=client is CLAUDE_CODE,  # It writes the compaction down after its hooks.
            lookup_tool=lookup_tool(session.format, catalog.file, Path(str(event.get("cwd", "")))),
        )
    return Answer(client, brief.text)


def answer_from_end(given: bytes, database: str) -> Answer | None:
    """Write a brief from the end of a long transcript alone, in a time that its size cannot change.

    It stores nothing. There is none if steps were erased, since the file may still have them.
    """
    from memcli.analysis.brief import write_brief

    event = _parse_event(given)
    transcript = _transcript_of_event(event)
    if not _follows_compaction(event) or transcript.path.stat().st_size <= _TAIL_BYTES:
        return None
    with closing(Catalog(database)) as catalog:
        if catalog.has_erased_steps:
            return None
    with transcript.path.open("rb") as file:
        first = file.readline(_TAIL_BYTES)  # Codex names the session only there.
        file.seek(max(transcript.path.stat().st_size - _TAIL_BYTES, len(first)) - 1)
        file.readline()
        lines = io.BytesIO(first + file.read())
    with closing(Catalog(":memory:")) as scratch:
        found = import_file(scratch, lines, Options(growing=True), reread=False).sessions
        session = transcript.own_among(found)
        with scratch.open(session.name).log.read() as log:
            entries = log.entries()
    client = client_of(session.format)
    return Answer(client, write_brief(entries, compacting=client is CLAUDE_CODE, is_end=True).text)


def _follows_compaction(event: Mapping[str, Any]) -> bool:
    return (event.get("hook_event_name"), event.get("source")) == ("SessionStart", "compact")


def _parse_event(given: bytes) -> dict[str, Any]:
    try:
        event = json.loads(given)
    except (ValueError, RecursionError):
        event = None
    if not isinstance(event, dict):
        raise HookError("The input is not a JSON object." if given else "There was no input.")
    return event


class TranscriptFile(NamedTuple):
    """An agent's transcript, and the ids by which to find its own session there."""

    path: Path
    session_id: str | None
    agent_id: str | None = None
    """Set for a sub-agent."""

    def catch_up(self, catalog: Catalog, *, redact: bool = False) -> SessionInfo:
        """Import what is new, and return the agent's own session."""
        if not self.path.is_file():
            raise HookError(f"There is no transcript at {self.path}.")
        options = Options(growing=True, redact=redact)
        with collector_paused():
            return self.own_among(import_file(catalog, self.path, options, reread=False).sessions)

    def own_among(self, found: list[SessionInfo]) -> SessionInfo:
        """Return the agent's own session, of those that its file holds."""
        own = [each for each in found if each.trace_id == (self.agent_id or self.session_id)]
        if not own and not self.agent_id:  # A resumed session may have a new id, not yet written.
            own = [each for each in found if not (each.run or "").startswith("agent-")]
        if len(own) != 1:
            raise HookError(f"{self.path} does not hold this agent's session, or it was erased.")
        return own[0]


def _transcript_of_event(event: Mapping[str, Any]) -> TranscriptFile:
    """Find the transcript of a hook's event. For a sub-agent, Claude Code names its parent's."""
    given, agent = event.get("transcript_path"), event.get("agent_id")
    if not given or not isinstance(given, str):
        raise HookError("The input has no transcript_path.")
    path = expanded(given)
    if not agent:
        return TranscriptFile(path, _safe_id(event.get("session_id")))
    if not _safe_id(agent):
        raise HookError("The input's agent_id is not an id.")
    own = path.with_suffix("").glob(f"subagents/**/agent-{agent}.jsonl")
    return TranscriptFile(next(own, path), None, agent)


def transcript_of_call(client: Client, meta: Mapping[str, Any], since: float) -> TranscriptFile:
    """Find the transcript of an MCP call by its `_meta`, among those changed `since` a time."""
    key = "threadId" if client is CODEX else "claudecode/toolUseId"
    if not (id := _safe_id(meta.get(key))):
        raise HookError(
            f"memcli cannot tell which session is yours: the call has no {key}."
            " Start the server as `memcli mcp -s NAME` to name one."
        )
    # Claude Code writes a call to its transcript a moment after it makes it.
    deadline = time.monotonic() + _WAIT_SECONDS
    while not (found := _rollouts(id) if client is CODEX else _waiting_for(id, since)):
        if time.monotonic() > deadline:
            break
        time.sleep(0.1)
    if len(found) != 1:
        raise HookError(
            f"memcli cannot tell which session is yours: {len(found)} transcripts in"
            f" {client.home} match this call."
        )
    return found[0]


def _rollouts(thread: str) -> list[TranscriptFile]:
    paths = CODEX.home.glob(f"sessions/*/*/*/rollout-*-{thread}.jsonl")
    return [TranscriptFile(path, thread) for path in paths]


def _waiting_for(call: str, since: float) -> list[TranscriptFile]:
    """Return Claude Code's transcripts that have this call, and no answer to it yet.

    CLAUDE_CODE_SESSION_ID would not do: it is wrong after `claude -c`, and for a sub-agent.
    """
    found = []
    for pattern in CLAUDE_CODE.agent.patterns:
        for path in CLAUDE_CODE.home.glob(pattern):
            with suppress(OSError):
                if path.stat().st_mtime >= since and (line := _open_call(path, call)):
                    agent = _safe_id(line.get("agentId")) if line.get("isSidechain") else None
                    found.append(TranscriptFile(path, _safe_id(line.get("sessionId")), agent))
    return found


def _open_call(path: Path, call: str) -> dict[str, Any] | None:
    """Return the line that makes this call, unless a later line answers it."""
    with path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
        lines = [line for line in file if call.encode() in line]
    for line in reversed(lines):
        with suppress(ValueError, TypeError, KeyError, AttributeError):
            record: dict[str, Any] = json.loads(line)
            for block in record["message"]["content"]:
                if block.get("tool_use_id") == call:
                    return None
                if block.get("id") == call and block["name"].startswith("mcp__"):
                    return record
    return None


def _safe_id(value: object) -> str | None:
    """Return the value if it is an id that is safe in a file pattern."""
    return value if isinstance(value, str) and _ID.fullmatch(value) else None
