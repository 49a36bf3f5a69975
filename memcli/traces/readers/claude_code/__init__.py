"""Claude Code's session files, and those of its sub-agents."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from memcli.log.runs import NeedsWholeFile, Run, Start
from memcli.messages.builder import RunBuilder
from memcli.messages.content import Json, dig, first, flag, ident, word
from memcli.messages.earlier import EarlierIds
from memcli.traces.bookmarks import feed_with_bookmarks
from memcli.traces.format import Format, Reading, Record, heads
from memcli.traces.readers.claude_code.conversation import AgentReader
from memcli.traces.readers.claude_code.lines import Copies
from memcli.values import as_text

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
        self._earlier = EarlierIds(reading.since.state["ids"] if reading.since else "")
        self._main = AgentReader(RunBuilder(reading), self._earlier)
        self._runs = [self._main]
        self._sessions: dict[str, AgentReader] = {}
        self._agents: dict[str, AgentReader] = {}
        self._chains: dict[Any, str] = {}
        """The sub-agent that each of its lines belongs to, where the lines do not say."""
        self._titles: dict[str, dict[str, str | None]] = {}
        """By run and kind. One from before a bookmark is None: the store has its words."""
        self._copies = Copies(self._earlier)
        self._has_usage = False

    @property
    def replies(self) -> int:
        return len(self._lead.replies.all)

    @property
    def _lead(self) -> AgentReader:
        """The run that goes on after a bookmark: in a sub-agent's own file, the sub-agent."""
        return self._runs[0] if not self._runs[0].builder.is_empty else self._runs[-1]

    def reply_in(self, record: Json) -> str | None:
        if record.get("type") != "assistant" or dig(record, "message", "model") == "<synthetic>":
            return None
        return ident(dig(record, "message", "id")) or ""

    def state(self) -> Json | None:
        lead = self._lead.state()
        if not lead or self._chains or len(self._runs) > len(self._agents) + 1:
            return None
        titles = self._titles.get(self._main.run.key, {})
        ids = self._copies.ids().union(*(each.ids() for each in self._runs))
        return {
            "lead": lead,
            "ids": self._earlier.packed_with(ids),
            "sessions": list(self._sessions),
            "agents": list(self._agents),
            "steps": [each.run.start.steps or each.builder.last for each in self._runs],
            "titles": [kind for kind, title in titles.items() if title != ""],
            "has_usage": self._any_usage(),
            "uncounted": [line for each in self._runs for line in each.replies.uncounted],
        }

    def restore(self, state: Json) -> None:
        self._sessions = dict.fromkeys(state["sessions"], self._main)
        for agent_id in state["agents"]:
            self._agent(agent_id, None)
        for each, steps in zip(self._runs, state["steps"], strict=True):
            each.run.start = Start(steps, is_all=True)
        (self._main if state["steps"][0] else self._runs[-1]).restore(state["lead"])
        self._titles[self._main.run.key] = dict.fromkeys(state["titles"])
        self._has_usage, self._main.replies.uncounted = state["has_usage"], state["uncounted"][:]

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
            title = as_text(record[_TITLES[kind]])
            if self._reading.since and not title:
                raise NeedsWholeFile  # The next best may lie before the bookmark.
            self._titles.setdefault(self._main.run.key, {})[kind] = title
        elif kind not in _BOOKKEEPING:
            self._reading.unknown[kind or "untyped"] += 1

    def finish(self) -> list[Run]:
        if self._reading.since:
            replies = (reply for each in self._runs for reply in each.replies.all)
            self._earlier.refuse(*(id for reply in replies for id in reply.ids()))
        self._tell_requests()
        runs = [each.build() for each in self._runs]
        for run in runs:
            titles = self._titles.get(run.key, {})
            run.title = next((titles[kind] for kind in _TITLES if titles.get(kind, "") != ""), None)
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
        if self._any_usage():
            lines = (line for each in self._runs for line in each.replies.uncounted)
            bad = {*self._reading.bad_counts, *((line, "output_tokens") for line in lines)}
            self._reading.bad_counts = sorted(bad)

    def _any_usage(self) -> bool:
        return self._has_usage or any(r.usage for each in self._runs for r in each.replies.all)

    def _run_of(self, record: Json) -> AgentReader:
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
            self._main = AgentReader(RunBuilder(self._reading, session), self._earlier)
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

    def _agent(self, agent_id: str, session: str | None) -> AgentReader:
        if agent_id not in self._agents:
            agent = self._agents[agent_id] = AgentReader(
                RunBuilder(self._reading, f"agent-{agent_id}"), self._earlier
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
    feed_with_bookmarks(records, reading, reader)
    return reader.finish()


def detect(head: Sequence[Record]) -> bool:
    """Its calls and thoughts are blocks of a message. Other agents' are lines of their own."""
    kinds = {word(record.get("type")) for record in heads(head)}
    return kinds.isdisjoint(("tool_call", "thinking")) and any(map(_is_own, heads(head)))


def _is_own(record: Json) -> bool:
    kind = word(record.get("type"))
    if kind in ("user", "assistant"):
        return isinstance(record.get("message"), dict) and "content" in record["message"]
    return "leafUuid" in record or kind in ("file-history-snapshot", "queue-operation")


FORMAT = Format("claude_code", detect, read)
