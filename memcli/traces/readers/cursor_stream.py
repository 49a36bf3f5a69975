"""What Cursor's command line prints with `--output-format stream-json`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from memcli.log.runs import Run
from memcli.messages.content import text_of
from memcli.messages.fields import Json, dig, first, flag, ident, objects, word
from memcli.messages.tool_calls import Result, result_of
from memcli.messages.usage import input_counts
from memcli.traces.builder import RunBuilder
from memcli.traces.format import Format, Reading, Record, feed, objects_in
from memcli.traces.providers import add_request
from memcli.values import as_text

_SUFFIX = "ToolCall"
_SHELL_ARGUMENTS = ("command", "workingDirectory", "description", "isBackground")
"""What the model gave. The rest is the client's own parse of the command, and its settings."""
_FAILURES = ("error", "failure", "timeout", "spawnError", "fileNotFound", "permissionDenied")
_BOOKKEEPING = ("connection", "retry", "interaction_query")


def detect(head: Sequence[Record]) -> bool:
    return any(map(_is_own, objects_in(head)))


def _is_own(line: Json) -> bool:
    kind = word(line.get("type")), word(line.get("subtype"))
    if kind == ("system", "init"):  # Claude Code's also lists its tools.
        return "apiKeySource" in line and "tools" not in line and "uuid" not in line
    return kind in (("tool_call", "started"), ("tool_call", "completed")) and "tool_call" in line


def read(records: Iterable[Record], reading: Reading) -> list[Run]:
    streams: dict[str | None, _Stream] = {}
    session = None

    def read_line(line: Json) -> None:
        nonlocal session
        session = ident(line.get("session_id")) or session
        if session not in streams:
            streams[session] = _Stream(RunBuilder(reading, str(len(streams) + 1)))
            streams[session].builder.run.trace_id = session
        streams[session].read(line)

    feed(records, reading, read_line)
    return [stream.build() for stream in streams.values()]


class _Stream:
    def __init__(self, builder: RunBuilder) -> None:
        self.builder = builder
        self._pieces: list[tuple[bool, str]] = []
        """What the model has written since its last call, each with whether it is thinking."""
        self._streamed: list[str] = []
        """This turn's pieces from `--stream-partial-output`, which come again as a whole."""
        self._started: set[str | None] = set()
        self._responses: set[object] = set()

    def read(self, line: Json) -> None:
        builder, kind = self.builder, word(line["type"])
        if "timestamp_ms" in line:
            builder.at(line["timestamp_ms"])
        if kind == "system":
            builder.run.project = builder.run.project or ident(line.get("cwd"))
            builder.run.model = ident(line.get("model")) or builder.run.model
        elif kind == "user":
            self._end_turn()
            builder.time = None
            builder.user(line["message"]["content"])
        elif kind == "thinking":
            self._pieces.append((True, as_text(line.get("text"))))
        elif kind == "assistant":
            self._read_text(line)
        elif kind == "tool_call":
            self._read_call(line)
        elif kind == "result":
            self._read_end(line)
        elif kind not in _BOOKKEEPING:
            builder.reading.pass_over(line, unknown=kind)

    def build(self) -> Run:
        self._end_turn()
        return self.builder.build()

    def _read_text(self, line: Json) -> None:
        text = text_of(line["message"]["content"])
        if "timestamp_ms" in line and "model_call_id" not in line:
            self._streamed.append(text)
        elif self._streamed and "".join(self._streamed).rstrip().endswith(text.strip()):
            return
        self._pieces.append((False, text))

    def _read_call(self, line: Json) -> None:
        call_id, (name, call) = ident(line.get("call_id")), _named(line["tool_call"])
        is_over = word(line.get("subtype")) == "completed"
        if call_id not in self._started or not (is_over or self.builder.pairing.awaits(call_id)):
            self._started.add(call_id)
            response = ident(line.get("model_call_id"))
            if response or not self.builder.pairing.awaits():
                self._respond(response)
            _start(self.builder, name, first(call, "args", "arguments"), call_id)
        if is_over:
            self.builder.result(call_id, _result(call.get("result")))

    def _read_end(self, line: Json) -> None:
        builder, calls = self.builder, self._end_turn()
        ids = (line.get("request_id"),)
        usage, model = line.get("usage"), builder.run.model
        add_request(builder, usage, model, counts_of=_counts, ids=ids, calls=calls)
        if flag(line.get("is_error")):
            builder.notice(as_text(first(line, "result", "error")))

    def _respond(self, key: str | None) -> None:
        self.builder.respond(key)
        self._responses.add(key or object())
        for is_thinking, pieces in groupby(self._pieces, itemgetter(0)):
            self.builder.say("".join(text for _, text in pieces).strip(), reasoning=is_thinking)
        self._pieces = []

    def _end_turn(self) -> int:
        """End the turn, and return how many times the model responded in it."""
        if self._pieces:
            self._respond(None)
        count, self._responses, self._streamed = len(self._responses), set(), []
        return count


def _named(calls: Json) -> tuple[str, Json]:
    """A call's tool name and fields. It stands under a key such as `shellToolCall`."""
    for key in calls:
        if key.lower().endswith(_SUFFIX.lower()):
            name = key[: -len(_SUFFIX)]
            return name.lower() if name.isupper() else name, calls[key]
    return calls["function"]["name"], calls["function"]


def _start(builder: RunBuilder, name: str, args: Any, call_id: str | None) -> None:
    if name == "task" and (request := dig(args, "prompt") or dig(args, "description")):
        builder.delegate(request, _agent(args.get("subagentType")), call_id)
    elif name == "mcp" and args:
        builder.call(first(args, "name", "toolName"), args.get("args"), call_id)
    elif name == "shell" and args:
        builder.call(name, {key: args[key] for key in _SHELL_ARGUMENTS if args.get(key)}, call_id)
    elif isinstance(args, dict):
        builder.call(
            name, {key: each for key, each in args.items() if key != "toolCallId"}, call_id
        )
    else:
        builder.call(name, args, call_id)


def _agent(kind: Any) -> str:
    if isinstance(kind, dict):
        kind = dig(kind, "custom", "name") or next(iter(kind), None)
    return as_text(kind) if kind and kind != "unspecified" else "general-purpose"


def _result(result: Any) -> Result:
    """Parse a result, which stands under a key that says how the call ended."""
    if not isinstance(result, dict):
        return result_of(result)
    if "rejected" in result:
        return Result(error=ident(dig(result, "rejected", "reason")), state="rejected")
    failure = first(result, *_FAILURES)
    body = result.get("success", result) if failure is None else failure
    if not isinstance(body, dict):
        return result_of(body, failed=failure is not None)
    failed = failure is not None or flag(body.get("isError"))
    made = result_of(_output(body), failed=failed, exit_code=body.get("exitCode"))
    made.task_id = ident(body.get("agentId"))
    return made


def _output(body: Json) -> Any:
    if "stdout" in body or "stderr" in body:
        apart = filter(None, (body.get("stdout"), body.get("stderr")))
        return body.get("interleavedOutput") or "\n".join(apart)
    steps = reversed(objects(body.get("conversationSteps")))
    if report := next(filter(None, (dig(step, "assistantMessage", "text") for step in steps)), ""):
        return report
    if blocks := objects(body.get("content")):  # An MCP server's
        return "\n".join(as_text(dig(b, "text", "text") or b.get("text") or b) for b in blocks)
    text = first(body, "content", "diffString", "errorMessage", "error", "message", "markdown")
    return body if text is None else text


def _counts(usage: Json) -> Json:
    read, written = usage.get("cacheReadTokens"), usage.get("cacheWriteTokens")
    return {
        **input_counts(usage.get("inputTokens"), read, written),
        "output_tokens": usage.get("outputTokens"),
    }


FORMAT = Format("cursor_stream", detect, read)
