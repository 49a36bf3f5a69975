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
from memcli.traces.format import Format, Reading, Record, feed, objects_in
from memcli.traces.providers import add_request
from memcli.values import as_text

_OWN_TYPES = frozenset({"session.start", "assistant.turn_start", "tool.execution_complete"})
_BOOKKEEPING = re.compile(
    r"abort|(?:session|subagent|permission|hook|skill|external_tool|tool_search|model)\..*"
    r"|assistant\.(?:turn_\w+|intent|reasoning|usage|fusion_\w+)"
)
_REPEATS = frozenset({"assistant.usage", "session.compaction_complete", "session.shutdown"})
"""The types whose token counts are also in the usage records, or in the totals."""
_SIDES = ("compaction", "sampling", "background")
"""What a request that is no turn of the conversation can be for."""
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
    """The token counts of older versions: a total for each model, saved at each exit."""

    def __init__(self) -> None:
        self.replies = 0
        """How many replies there were since the last exit."""
        self._previous: dict[str, Counter[str]] = {}

    def add_requests(self, builder: RunBuilder, metrics: Json) -> None:
        totals = {model.lower(): _counts(metrics[model]) for model in metrics}
        if not totals:
            return
        earlier = self._previous if self._continue_previous(totals) else {}
        for model, counts in totals.items():
            counts = counts.copy()
            counts.subtract(earlier.get(model, {}))
            builder.request(dict(counts), model, after=builder.last)
        self._previous, self.replies = totals, 0

    def _continue_previous(self, totals: dict[str, Counter[str]]) -> bool:
        """Whether the totals include the last exit's. Some versions restart on resuming."""
        before, now = (sum(c["calls"] for c in each.values()) for each in (self._previous, totals))
        has_grown = all(
            totals.get(model, Counter()) >= old for model, old in self._previous.items()
        )
        return has_grown and now >= self.replies + before / 2


def _counts(metrics: Json) -> Counter[str]:
    given = {name: dig(metrics, "usage", key) for name, key in _COUNTS.items()}
    given["calls"] = dig(metrics, "requests", "count")
    return Counter({name: n for name, each in given.items() if (n := as_count(each)) is not None})


class _Session:
    def __init__(self, reading: Reading, key: str) -> None:
        self._main = RunBuilder(reading, key)
        self._agents: dict[str | None, RunBuilder] = {}
        """The sub-agents, by the id of the call that started each."""
        self._started_by: dict[str | None, str | None] = {}
        self._endings: dict[str | None, tuple[str, str]] = {}
        self._calls: dict[str | None, tuple[RunBuilder, OpenCall]] = {}
        self._in_background: set[str | None] = set()
        self._typed: dict[str | None, str] = {}
        """The commands that the user ran, by call id."""
        self._totals = _Totals()
        self._has_usage_records = False

    def read_event(self, event: Json) -> None:
        kind, data = word(event["type"]), event.get("data") or {}
        call_id, agent_id = ident(data.get("toolCallId")), ident(event.get("agentId"))
        if kind == "subagent.started":
            self._started_by[agent_id or call_id] = call_id
        started_by = data.get("parentToolCallId") or dig(data, "usage", "parentToolCallId")
        builder = self._run_of(agent_id or ident(started_by))
        builder.at(event.get("timestamp"))
        if kind == "user.message":
            builder.user(data["content"], injected=_is_injected(data))
        elif kind == "assistant.message":
            self._read_reply(builder, data)
        elif kind == "system.message":
            builder.system(as_text(data["content"]))
        elif kind == "system.notification":
            builder.notice(as_text(data["content"]))
        elif kind == "tool.user_requested":
            self._typed[call_id] = as_text(dig(data, "arguments", "command") or data["toolName"])
        elif kind == "tool.execution_start":
            if call_id not in self._calls and call_id not in self._typed:
                self._read_call(builder, data)
        elif kind == "tool.execution_complete":
            self._read_result(builder, call_id, _result(data))
            builder.reading.pass_over(data.get("toolUsage"))
        elif kind in ("subagent.completed", "subagent.failed"):
            status = "canceled" if flag(data.get("cancelled")) else kind.removeprefix("subagent.")
            self._endings[call_id] = status, as_text(data.get("error"))
        elif kind == "session.usage_record":
            self._read_usage(builder, data["usage"])
        elif _BOOKKEEPING.fullmatch(kind):
            self._read_state(builder, kind, data)
            if kind not in _REPEATS:
                builder.reading.pass_over(event)
        elif not flag(event.get("ephemeral")):
            builder.reading.pass_over(event, unknown=kind)

    def build(self) -> list[Run]:
        for call_id, (status, error) in self._endings.items():
            if call_id in self._calls:
                agent = self._run_of(call_id)
                agent.respond()
                said = (s.text for s in reversed(agent.drafts) if _is_own_message(s))
                self._calls[call_id][0].pairing.settle(call_id, status, error or next(said, None))
        return [builder.build() for builder in (self._main, *self._agents.values())]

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

    def _read_state(self, builder: RunBuilder, kind: str, data: Json) -> None:
        about = builder.run
        if kind in ("session.start", "session.resume", "session.context_changed"):
            place = data.get("context") or data
            about.trace_id = about.trace_id or ident(data.get("sessionId"))
            about.project = about.project or ident(place.get("cwd"))
            about.branch = ident(place.get("branch")) or about.branch
            about.model = about.model or ident(data.get("selectedModel"))
        elif kind == "session.compaction_complete" and flag(data.get("success")):
            summary = as_text(data.get("summaryContent"))
            builder.compaction(summary, tokens_before=data.get("preCompactionTokens"))
        elif kind == "session.context_cleared":
            builder.compaction("")
        elif kind == "session.shutdown" and not self._has_usage_records:
            self._totals.add_requests(builder, data.get("modelMetrics") or {})

    def _read_usage(self, builder: RunBuilder, usage: Json) -> None:
        """Read a request's counts, which come before its reply. Their `cost` is not in dollars."""
        purpose = word(usage.get("interactionType")).removeprefix("conversation-")
        side = purpose if purpose in _SIDES else None
        add_request(
            builder,
            usage,
            usage.get("model"),
            counts_of=lambda _: {n: usage.get(key) for n, key in _COUNTS.items()} | {"side": side},
            ids=(usage.get("apiCallId"),),
            after=builder.last,
        )
        self._has_usage_records = True

    def _read_reply(self, builder: RunBuilder, data: Json) -> None:
        if not data.get("chunkIndex"):  # One response may come as several messages.
            builder.respond()
            self._totals.replies += 1
        builder.run.model = ident(data.get("model")) or builder.run.model
        builder.say(as_text(data.get("reasoningText")), reasoning=True)
        builder.say(as_text(data.get("content")))
        for request in listed(data.get("toolRequests")):
            self._read_call(builder, request)

    def _read_call(self, builder: RunBuilder, request: Json) -> None:
        name, arguments = request.get("name") or request["toolName"], request.get("arguments")
        if name == "task" and (fields := embedded(arguments)).get("prompt"):
            call = builder.delegate(
                fields["prompt"], fields.get("agent_type"), request.get("toolCallId")
            )
            if word(fields.get("mode")) == "background":
                self._in_background.add(call.call_id)
        else:
            call = builder.call(name, arguments, request.get("toolCallId"))
        self._calls[call.call_id] = builder, call

    def _read_result(self, builder: RunBuilder, call_id: str | None, result: Result) -> None:
        if call_id in self._typed:
            builder.notice(f"$ {self._typed[call_id]}\n{result.output or result.error or ''}")
            return
        builder, call = self._calls.get(call_id, (builder, None))
        if call and call.request is not None:
            result.task_id = call_id
            if call_id in self._in_background and result.state is None:
                result.state = "working"
        builder.result(call_id, result)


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
    events = (event for event in objects_in(head) if isinstance(event.get("data"), dict))
    return any(word(event.get("type")) in _OWN_TYPES for event in events)


FORMAT = Format("copilot_cli", detect, read)
