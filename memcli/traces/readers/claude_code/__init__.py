"""Claude Code's session files, and those of its sub-agents."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from memcli.log.runs import Run
from memcli.traces.feeding import feed, heads
from memcli.traces.format import Format, Reading, Record
from memcli.traces.readers.claude_code.conversation import Conversation
from memcli.traces.readers.claude_code.copies import Copies
from memcli.values import as_text
from memcli.wire.builder import RunBuilder
from memcli.wire.fields import Json, first, flag, ident, word

_TITLES = {"custom-title": "customTitle", "ai-title": "aiTitle", "summary": "summary"}
"""Record types that name the session, the best first, and the field that holds the name."""
_BOOKKEEPING = frozenset(
    {
        "agent-color",
        "agent-name",
        "agent-setting",
        "api-request",
        "api-request-blob",
        "api-request-route",
        "api-request-shape",
        "atis-latch",
        "attribution-snapshot",
        "content-replacement",
        "cost-state",
        "file-history-delta",
        "file-history-snapshot",
        "last-prompt",
        "mode",
        "permission-mode",
        "pr-link",
        "queue-operation",
        "rate_limit_event",
        "result",
        "stream_event",
        "tag",
        "tools-used",
        "worktree-state",
    }
)


class _Reader:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._main = Conversation(RunBuilder(reading))
        self._runs = [self._main]
        self._sessions: dict[str, Conversation] = {}
        self._agents: dict[str, Conversation] = {}
        self._chains: dict[Any, str] = {}
        """The sub-agent that each of its lines belongs to, where the lines do not say."""
        self._titles: dict[str, dict[str, str]] = {}
        self._copies = Copies()

    def read(self, record: Json) -> None:
        kind = word(record["type"])
        if kind in ("user", "assistant", "system", "attachment"):
            if self._copies.is_new(record):
                conversation = self._run_of(record)
                conversation.locate(record)
                conversation.read(kind, record)
        elif kind == "progress":
            self._main.link(record)
            self._read_progress(record)
        elif kind in _TITLES:
            self._titles.setdefault(self._main.run.key, {})[kind] = as_text(record[_TITLES[kind]])
        elif kind not in _BOOKKEEPING:
            self._reading.unknown[kind or "untyped"] += 1

    def finish(self) -> list[Run]:
        self._tell_requests()
        runs = [each.build() for each in self._runs]
        for run in runs:
            titles = self._titles.get(run.key, {})
            run.title = next((titles[kind] for kind in _TITLES if titles.get(kind)), None)
        return runs

    def _tell_requests(self) -> None:
        """Only now is it known which line of a response is its fullest, and where a copy ends."""
        # A side chain, such as that of `/btw`, repeats responses of its parent.
        own = (
            reply for each in self._runs if not each.run.parent_key for reply in each.replies.all
        )
        parents = {(reply.id, reply.prompt_size) for reply in own if reply.id}
        for each in self._runs:
            each.replies.tell(each.inherited, parents if each.run.parent_key else ())
        if any(reply.usage for each in self._runs for reply in each.replies.all):
            lines = (line for each in self._runs for line in each.replies.uncounted)
            bad = {*self._reading.bad_counts, *((line, "output_tokens") for line in lines)}
            self._reading.bad_counts = sorted(bad)

    def _run_of(self, record: Json) -> Conversation:
        session = ident(record.get("sessionId") or record.get("session_id"))
        if flag(record.get("isSidechain")) or record.get("parent_tool_use_id"):
            return self._agent(self._agent_id(record), session)
        if session and session != self._main.run.trace_id:
            self._enter(session, record)
        return self._main

    def _enter(self, session: str, record: Json) -> None:
        # A resumed session goes on under a new id. Only a fresh chain of lines is another run.
        fresh = not (record.get("parentUuid") or record.get("logicalParentUuid"))
        if session not in self._sessions and fresh and self._main.builder.has_responded:
            self._main = Conversation(RunBuilder(self._reading, session))
            self._runs.append(self._main)
        self._main = self._sessions.setdefault(session, self._main)
        self._main.run.trace_id = session

    def _agent_id(self, record: Json) -> str:
        if stated := ident(first(record, "agentId", "parent_tool_use_id")):
            return stated
        own, parent = record.get("uuid"), record.get("parentUuid")
        latest = next(reversed(self._agents), None) if parent else None
        self._chains[own] = self._chains.get(parent) or latest or str(own)
        return self._chains[own]

    def _agent(self, agent_id: str, session: str | None) -> Conversation:
        if agent_id not in self._agents:
            agent = self._agents[agent_id] = Conversation(
                RunBuilder(self._reading, f"agent-{agent_id}")
            )
            agent.run.trace_id, agent.run.parent_trace_id = agent_id, session
            agent.run.parent_key = self._sessions.get(session or "", self._main).run.key
            self._runs.append(agent)
        return self._agents[agent_id]

    def _read_progress(self, record: Json) -> None:
        data = record.get("data")
        if (
            data
            and word(data.get("type")) == "agent_progress"
            and self._copies.is_new(data["message"])
        ):
            agent_id = ident(data.get("agentId") or record.get("parentToolUseID")) or "agent"
            agent = self._agent(agent_id, ident(record.get("sessionId")))
            agent.locate(record)
            agent.read(word(data["message"]["type"]), data["message"])


def read(records: Iterable[Record], reading: Reading) -> list[Run]:
    reader = _Reader(reading)
    feed(records, reading, reader.read, exact_if="type")
    return reader.finish()


def detect(head: Sequence[Record]) -> bool:
    return any(map(_is_own, heads(head)))


def _is_own(record: Json) -> bool:
    kind = word(record.get("type"))
    if kind in ("user", "assistant"):
        return isinstance(record.get("message"), dict) and "content" in record["message"]
    return "leafUuid" in record or kind in ("file-history-snapshot", "queue-operation")


FORMAT = Format("claude_code", detect, read)
