"""Claude Code's session files, and those of its sub-agents."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from memcli.log.runs import Run
from memcli.traces.feeding import feed, heads
from memcli.traces.format import Format, Reading, Record
from memcli.values import as_text
from memcli.wire.builder import RunBuilder
from memcli.wire.chat import block_result, read_blocks, split_results
from memcli.wire.content import tagged, text_of
from memcli.wire.fields import Json, dig, first, flag, ident, word
from memcli.wire.results import Result

_TITLES = {"custom-title": "customTitle", "ai-title": "aiTitle", "summary": "summary"}
"""Record types that name the session, the best first, and the field that holds the name."""
_BOOKKEEPING = frozenset(
    {
        "agent-color",
        "agent-name",
        "agent-setting",
        "attribution-snapshot",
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
        "worktree-state",
    }
)


class _Reader:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._main = RunBuilder(reading)
        self._runs = [self._main]
        self._sessions: dict[str, RunBuilder] = {}
        self._agents: dict[str, RunBuilder] = {}
        self._chains: dict[Any, str] = {}
        """The sub-agent that each of its lines belongs to, where the lines do not say."""
        self._titles: dict[str, dict[str, str]] = {}
        self._seen: set[tuple[Any, Any]] = set()

    def read(self, record: Json) -> None:
        kind = word(record["type"])
        if kind in ("user", "assistant", "system", "attachment"):
            if self._is_new(record):
                _read_line(self._run_of(record), kind, record)
        elif kind == "progress":
            self._read_progress(record)
        elif kind in _TITLES:
            self._titles.setdefault(self._main.run.key, {})[kind] = as_text(record[_TITLES[kind]])
        elif kind not in _BOOKKEEPING:
            self._reading.unknown[kind or "untyped"] += 1

    def finish(self) -> list[Run]:
        runs = [run.build() for run in self._runs]
        for run in runs:
            titles = self._titles.get(run.key, {})
            run.title = next((titles[kind] for kind in _TITLES if titles.get(kind)), None)
        return runs

    def _is_new(self, record: Json) -> bool:
        identity = record.get("uuid"), record.get("timestamp")
        if identity[0] and identity in self._seen:
            return False
        self._seen.add(identity)
        return True

    def _run_of(self, record: Json) -> RunBuilder:
        session = ident(record.get("sessionId") or record.get("session_id"))
        if flag(record.get("isSidechain")) or record.get("parent_tool_use_id"):
            return self._agent(self._agent_id(record), session)
        if session and session != self._main.run.trace_id:
            self._enter(session, record)
        return self._main

    def _enter(self, session: str, record: Json) -> None:
        # A resumed session goes on under a new id. Only a fresh chain of lines is another run.
        fresh = not (record.get("parentUuid") or record.get("logicalParentUuid"))
        if session not in self._sessions and fresh and self._main.has_responded:
            self._main = RunBuilder(self._reading, session)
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

    def _agent(self, agent_id: str, session: str | None) -> RunBuilder:
        if agent_id not in self._agents:
            agent = self._agents[agent_id] = RunBuilder(self._reading, f"agent-{agent_id}")
            agent.run.trace_id, agent.run.parent_trace_id = agent_id, session
            agent.run.parent_key = self._sessions.get(session or "", self._main).run.key
            self._runs.append(agent)
        return self._agents[agent_id]

    def _read_progress(self, record: Json) -> None:
        data = record.get("data")
        if data and word(data.get("type")) == "agent_progress" and self._is_new(data["message"]):
            agent_id = ident(data.get("agentId") or record.get("parentToolUseID")) or "agent"
            agent = self._agent(agent_id, ident(record.get("sessionId")))
            _read_line(agent, word(data["message"]["type"]), data["message"])


def _read_line(run: RunBuilder, kind: str, record: Json) -> None:
    run.at(record.get("timestamp"))
    if kind == "assistant":
        _read_assistant(run, record)
    elif kind == "user":
        _read_user(run, record)
    elif kind == "system":
        if word(record.get("subtype")) == "compact_boundary":
            run.compaction("")
    elif word(dig(record, "attachment", "type")) == "queued_command":
        _read_prompt(run, record["attachment"].get("prompt"), record["attachment"])


def _read_assistant(run: RunBuilder, record: Json) -> None:
    message = record["message"]
    if message.get("model") == "<synthetic>":
        if flag(record.get("isApiErrorMessage")):
            run.notice(text_of(message["content"]))
        return
    # Scrubbers give many responses the same id. The size of the prompt still tells them apart.
    prompt_size = dig(message, "usage", "cache_read_input_tokens")
    if (message_id := message.get("id")) is not None:
        run.respond((message_id, prompt_size))
    read_blocks(run, message["content"])


def _read_user(run: RunBuilder, record: Json) -> None:
    results, rest = split_results(record["message"]["content"])
    details = record.get("toolUseResult") if len(results) == 1 else None
    for block in results:
        result = block_result(block)
        if isinstance(details, dict):
            _read_details(run, details, result)
        run.result(block.get("tool_use_id"), result)
    if flag(record.get("isCompactSummary")):
        run.summarize(text_of(rest))
    elif rest:
        _read_prompt(run, rest, record)


def _read_details(run: RunBuilder, details: Json, result: Result) -> None:
    """What the harness noted beside a result about a sub-agent."""
    result.task_id = ident(details.get("agentId"))
    if word(details.get("status")) == "async_launched":
        result.state = "working"
    if isinstance(task := details.get("task"), dict):
        run.pairing.settle(task.get("task_id"), task.get("status"), first(task, "result", "output"))


def _read_prompt(run: RunBuilder, content: Any, record: Json) -> None:
    text = text_of(content)
    if text.startswith("<task-notification>"):
        head = text.partition("<result>")[0]
        if run.pairing.settle(
            tagged(head, "task-id"), tagged(head, "status"), tagged(text, "result")
        ):
            return
    origin = word(dig(record, "origin", "kind"))
    injected = flag(record.get("isMeta")) or origin == "task-notification"
    run.user(content, peer="parent" if run.run.parent_key else "user", injected=injected)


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
