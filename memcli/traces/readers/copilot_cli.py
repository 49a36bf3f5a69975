"""Copilot CLI's `events.jsonl`, which holds the events of its sub-agents too."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeGuard

from memcli.log.runs import Run
from memcli.messages.fields import Json, dig, embedded, flag, ident, listed, objects, word
from memcli.messages.tool_calls import OpenCall, Result, result_of
from memcli.messages.usage import as_count
from memcli.steps import MessageStep
from memcli.traces.builder import RunBuilder
from memcli.traces.format import Format, Reading, Record, feed, heads
from memcli.values import as_text

_TELLING = frozenset({"session.start", "assistant.turn_start", "tool.execution_complete"})
_BOOKKEEPING = re.compile(
    r"abort|(?:session|subagent|permission|hook|skill|external_tool|tool_search|model)\..*"
    r"|assistant\.(?:turn_\w+|intent|reasoning|usage|fusion_\w+)"
)
_ASKING_SOURCES = ("user", "agent-", "command-", "schedule-")
_EXITED = re.compile(r"<(?:exited|shellId: \S+ completed) with exit code (-?\d{1,10})>\s*\Z")
_COUNTS = {
    "input_tokens": "inputTokens",
    "cached_tokens": "cacheReadTokens",
    "cache_write_tokens": "cacheWriteTokens",
    "output_tokens": "outputTokens",
    "reasoning_tokens": "reasoningTokens",
}


class _Totals:
    """Token counts, which are saved only at each exit: a total for each model."""

    def __init__(self) -> None:
        self.replies = 0
        """How many there were since the last exit."""
        self._told: dict[str, Counter[str]] = {}

    def tell(self, run: RunBuilder, metrics: Json) -> None:
        totals = {model.lower(): _counts(metrics[model]) for model in metrics}
        if not totals:
            return
        earlier = self._told if self._go_on(totals) else {}
        for model, counts in totals.items():
            counts = counts.copy()
            counts.subtract(earlier.get(model, {}))
            run.request(dict(counts), model, after=run.last)
        self._told, self.replies = totals, 0

    def _go_on(self, totals: dict[str, Counter[str]]) -> bool:
        """Whether they include the last exit's. Some versions start again when they resume."""
        before, now = (sum(c["calls"] for c in each.values()) for each in (self._told, totals))
        has_grown = all(totals.get(model, Counter()) >= told for model, told in self._told.items())
        return has_grown and now >= self.replies + before / 2


def _counts(metrics: Json) -> Counter[str]:
    given = {ours: dig(metrics, "usage", theirs) for ours, theirs in _COUNTS.items()}
    given["calls"] = dig(metrics, "requests", "count")
    return Counter({name: n for name, each in given.items() if (n := as_count(each)) is not None})


class _Session:
    def __init__(self, reading: Reading, key: str) -> None:
        self._main = RunBuilder(reading, key)
        self._agents: dict[str | None, RunBuilder] = {}
        """By the id of the call that started each."""
        self._started_by: dict[str | None, str | None] = {}
        self._endings: dict[str | None, tuple[str, str]] = {}
        self._calls: dict[str | None, tuple[RunBuilder, OpenCall]] = {}
        self._in_background: set[str | None] = set()
        self._typed: dict[str | None, str] = {}
        """The commands that the user ran, by call id."""
        self._totals = _Totals()

    def read_event(self, event: Json) -> None:
        kind, data = word(event["type"]), event.get("data") or {}
        call_id, agent_id = ident(data.get("toolCallId")), ident(event.get("agentId"))
        if kind == "subagent.started":
            self._started_by[agent_id or call_id] = call_id
        run = self._run_of(agent_id or ident(data.get("parentToolCallId")))
        run.at(event.get("timestamp"))
        if kind == "user.message":
            run.user(data["content"], injected=_is_injected(data))
        elif kind == "assistant.message":
            self._read_reply(run, data)
        elif kind == "system.message":
            run.system(as_text(data["content"]))
        elif kind == "system.notification":
            run.notice(as_text(data["content"]))
        elif kind == "tool.user_requested":
            self._typed[call_id] = as_text(dig(data, "arguments", "command") or data["toolName"])
        elif kind == "tool.execution_start":
            if call_id not in self._calls and call_id not in self._typed:
                self._read_call(run, data)
        elif kind == "tool.execution_complete":
            self._read_result(run, call_id, _result(data))
        elif kind in ("subagent.completed", "subagent.failed"):
            status = "canceled" if flag(data.get("cancelled")) else kind.removeprefix("subagent.")
            self._endings[call_id] = status, as_text(data.get("error"))
        elif _BOOKKEEPING.fullmatch(kind):
            self._read_state(run, kind, data)
        elif not flag(event.get("ephemeral")):
            run.reading.unknown[kind] += 1

    def build(self) -> list[Run]:
        for call_id, (status, error) in self._endings.items():
            if call_id in self._calls:
                agent = self._run_of(call_id)
                agent.respond()
                said = (s.text for s in reversed(agent.drafts) if _is_own_message(s))
                self._calls[call_id][0].pairing.settle(call_id, status, error or next(said, None))
        return [run.build() for run in (self._main, *self._agents.values())]

    def _run_of(self, agent_id: str | None) -> RunBuilder:
        call_id, main = self._started_by.get(agent_id, agent_id), self._main
        if call_id is None:
            return main
        if call_id not in self._agents:
            parent, _ = self._calls.get(call_id, (main, None))
            agent = self._agents[call_id] = RunBuilder(main.reading, f"{main.run.key}/{call_id}")
            about = agent.run
            about.parent_key, about.task_id = parent.run.key, call_id
            about.project, about.branch = main.run.project, main.run.branch
        return self._agents[call_id]

    def _read_state(self, run: RunBuilder, kind: str, data: Json) -> None:
        about = run.run
        if kind in ("session.start", "session.resume", "session.context_changed"):
            place = data.get("context") or data
            about.trace_id = about.trace_id or ident(data.get("sessionId"))
            about.project = about.project or ident(place.get("cwd"))
            about.branch = ident(place.get("branch")) or about.branch
            about.model = about.model or ident(data.get("selectedModel"))
        elif kind == "session.compaction_complete" and flag(data.get("success")):
            summary = as_text(data.get("summaryContent"))
            run.compaction(summary, tokens_before=data.get("preCompactionTokens"))
        elif kind == "session.context_cleared":
            run.compaction("")
        elif kind == "session.shutdown":
            self._totals.tell(run, data.get("modelMetrics") or {})

    def _read_reply(self, run: RunBuilder, data: Json) -> None:
        if not data.get("chunkIndex"):  # One response may come as several messages.
            run.respond()
            self._totals.replies += 1
        run.run.model = ident(data.get("model")) or run.run.model
        run.say(as_text(data.get("reasoningText")), reasoning=True)
        run.say(as_text(data.get("content")))
        for request in listed(data.get("toolRequests")):
            self._read_call(run, request)

    def _read_call(self, run: RunBuilder, made: Json) -> None:
        name, arguments = made.get("name") or made["toolName"], made.get("arguments")
        if name == "task" and (order := embedded(arguments)).get("prompt"):
            call = run.delegate(order["prompt"], order.get("agent_type"), made.get("toolCallId"))
            if word(order.get("mode")) == "background":
                self._in_background.add(call.call_id)
        else:
            call = run.call(name, arguments, made.get("toolCallId"))
        self._calls[call.call_id] = run, call

    def _read_result(self, run: RunBuilder, call_id: str | None, result: Result) -> None:
        if call_id in self._typed:
            run.notice(f"$ {self._typed[call_id]}\n{result.output or result.error or ''}")
            return
        run, call = self._calls.get(call_id, (run, None))
        if call and call.request is not None:
            result.task_id = call_id
            if call_id in self._in_background and result.state is None:
                result.state = "working"
        run.result(call_id, result)


def _is_own_message(step: object) -> TypeGuard[MessageStep]:
    return isinstance(step, MessageStep) and step.speaker is None


def _is_injected(message: Json) -> bool:
    source = word(message.get("source")) or "user"
    return flag(message.get("isAutopilotContinuation")) or not source.startswith(_ASKING_SOURCES)


def _result(data: Json) -> Result:
    text = as_text(dig(data, "result", "content"))
    if not flag(data.get("success", True)):
        error = data.get("error")
        was_refused = word(dig(error, "code")) in ("rejected", "denied")
        reason = as_text(dig(error, "message") or error or text) or None
        return Result(None, reason, "rejected" if was_refused else "failed")
    exited = _EXITED.search(text[-200:])
    code = exited[1] if exited else dig(data, "shellExecution", "exitCode")
    media = objects(dig(data, "result", "binaryResultsForLlm"))
    images = [each for each in media if word(each.get("type")) == "image" and "data" in each]
    return result_of([{"type": "text", "text": text}, *images], exit_code=code)


def read(records: Iterable[Record], reading: Reading) -> list[Run]:
    sessions: list[_Session] = []

    def read_event(event: Json) -> None:
        if word(event["type"]) == "session.start" or not sessions:
            sessions.append(_Session(reading, str(len(sessions) + 1)))
        sessions[-1].read_event(event)

    feed(records, reading, read_event)
    return [run for session in sessions for run in session.build()]


def detect(head: Sequence[Record]) -> bool:
    events = (event for event in heads(head) if isinstance(event.get("data"), dict))
    return any(word(event.get("type")) in _TELLING for event in events)


FORMAT = Format("copilot_cli", detect, read)
