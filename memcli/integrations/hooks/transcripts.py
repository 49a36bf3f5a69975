"""Finding the transcript of the agent that runs the hook, or that calls the MCP server."""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from memcli.integrations.hooks import HookError
from memcli.integrations.hooks.clients import CLAUDE_CODE, CODEX, Client
from memcli.integrations.hooks.events import Event, safe_id
from memcli.messages.fields import Json, dig, listed
from memcli.session.catalog import Catalog, SessionInfo
from memcli.session.imports import Options, import_file
from memcli.system.garbage import collector_paused

TAIL_BYTES = 4_000_000
_WAIT_SECONDS = 5.0
_ACTIVE_SECONDS = 600
"""A sub-agent whose transcript has not changed for this long is not compacting."""
_TESTED_VERSION = (2, 1, 358)
"""The first Claude Code known to send a sub-agent's id, and to keep the last reply verbatim."""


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


def transcript_of_event(event: Event) -> TranscriptFile | None:
    """Find the transcript of the agent that an event is about, or None if that is not certain.

    Claude Code 2.1.280 does not name a sub-agent. But an agent that awaits one cannot compact.
    """
    path, agent = event.transcript, event.agent_id
    if not agent and event.follows_compaction:
        if _awaits_sub_agent(path):
            return _only_working_sub_agent(path)
        if _has_background_agent(path):
            return None
    if not agent:
        return TranscriptFile(path, event.session_id)
    return TranscriptFile(next(_sub_agent_files(path, agent), path), None, agent)


def keeps_last_reply(path: Path) -> bool:
    """Whether this transcript's Claude Code keeps its last reply, and what follows, verbatim."""
    return _is_recent(path)


def _only_working_sub_agent(path: Path) -> TranscriptFile | None:
    working = [file for file in _sub_agent_files(path, "*") if _awaits_model(file)]
    if len(working) != 1:
        return None
    return TranscriptFile(working[0], None, working[0].stem.removeprefix("agent-"))


def _has_background_agent(path: Path) -> bool:
    """Whether a sub-agent is at work in the background, under a client that would not name it."""
    if _is_recent(path):
        return False
    results = (line.get("toolUseResult") for line in _messages(path, b"async_launched"))
    return any(
        time.time() - file.stat().st_mtime < _ACTIVE_SECONDS and _awaits_model(file)
        for id in filter(None, (safe_id(dig(result, "agentId")) for result in results))
        for file in _sub_agent_files(path, id)
    )


def _awaits_sub_agent(path: Path) -> bool:
    """Whether the last reply started a sub-agent that has not answered yet."""
    answered, reply = list[object](), None
    for line in _messages(path):
        if line.get("isSidechain"):
            continue
        if line["type"] == "user":
            if not (results := _blocks(line, "tool_result")):
                break
            answered += (block.get("tool_use_id") for block in results)
            continue
        id = line["message"].get("id") or object()
        if (reply := reply or id) != id:
            break
        for call in _blocks(line, "tool_use"):
            if call.get("name") in ("Agent", "Task") and call.get("id") not in answered:
                return True
    return False


def _awaits_model(path: Path) -> bool:
    return bool(_blocks(next(_messages(path), {}), "tool_result"))


def _is_recent(path: Path) -> bool:
    numbers = re.findall(r"\d{1,9}", str(next(_messages(path), {}).get("version")))
    return tuple(map(int, numbers)) >= _TESTED_VERSION


def _sub_agent_files(path: Path, pattern: str) -> Iterator[Path]:
    return path.with_suffix("").glob(f"subagents/**/agent-{pattern}.jsonl")


def transcript_of_call(client: Client, meta: Mapping[str, Any], since: float) -> TranscriptFile:
    """Find the transcript of an MCP call by its `_meta`, among those changed `since` a time."""
    key = "threadId" if client is CODEX else "claudecode/toolUseId"
    if not (id := safe_id(meta.get(key))):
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
                    agent = safe_id(line.get("agentId")) if line.get("isSidechain") else None
                    found.append(TranscriptFile(path, safe_id(line.get("sessionId")), agent))
    return found


def _open_call(path: Path, call: str) -> Json | None:
    """Return the line that makes this call, unless a later line answers it."""
    for line in _messages(path, call.encode()):
        if any(block.get("tool_use_id") == call for block in _blocks(line, "tool_result")):
            return None
        for block in _blocks(line, "tool_use"):
            if block.get("id") == call and str(block.get("name")).startswith("mcp__"):
                return line
    return None


def _messages(path: Path, holding: bytes = b'"message"') -> Iterator[Json]:
    """Yield the messages near the end of a Claude Code transcript, the latest first."""
    lines = []
    if path.is_file():
        with path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - TAIL_BYTES, 0))
            lines = [line for line in file if holding in line]
    for line in reversed(lines):
        with suppress(ValueError, TypeError, KeyError, RecursionError):
            record = json.loads(line)
            if record["type"] in ("user", "assistant") and isinstance(record["message"], dict):
                yield record


def _blocks(line: Json, kind: str) -> list[Json]:
    return [each for each in listed(dig(line, "message", "content")) if dig(each, "type") == kind]
