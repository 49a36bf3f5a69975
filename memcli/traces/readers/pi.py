"""pi's sessions: a header, then entries that form a tree by `parentId`."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from memcli.log.runs import Run
from memcli.messages.content import text_of
from memcli.messages.fields import Json, dig, first, flag, ident, listed, word
from memcli.messages.tool_calls import OpenCall, Result, chat_call, result_of
from memcli.messages.usage import hosted_by, input_counts
from memcli.traces.builder import RunBuilder
from memcli.traces.format import Format, Reading, Record, feed, objects_in
from memcli.traces.providers import add_request, read_blocks
from memcli.values import as_text

_BOOKKEEPING = frozenset({"custom", "label", "model_change", "thinking_level_change"})
_PROGRESS = re.compile(r"(?:agent|turn|message|tool_execution|(?:auto_)?(?:compaction|retry))_\w+")
"""What `pi --mode json` prints around each `message_end`."""
_EXITED = re.compile(r"^Command exited with code (-?\d{1,10})\s*\Z", re.M)
_SKILL = re.compile(r'(<skill name="[^"]*" location=.*?\n</skill>)\s*(.*)', re.S)

_Position = tuple[int, datetime | None]
"""The number of the latest step, and the time."""


@dataclass(slots=True, eq=False)
class _Node:
    parent: _Node | None
    depth: int
    steps: range = range(0)
    is_message: bool = False
    answers: range = range(0)
    """For a tool's result: the step of its call, which holds it."""


class _Tree:
    """Which entries lead to the latest, and where the session left each of the others."""

    def __init__(self) -> None:
        self.path = [_Node(None, 0)]
        self.by_id: dict[str | None, _Node] = {}
        self.left: dict[_Node, _Position] = {}
        self.edits: list[tuple[_Node, _Node, _Position]] = []
        """Each `context_edit`, with the entry that it removes or replaces, and where it came."""

    def grow(self, entry: Json, builder: RunBuilder) -> _Node:
        if "parentId" in entry:  # The first version has no tree.
            parent_id = ident(entry["parentId"])
            self._go_to(
                self.by_id.get(parent_id, self.path[-1]) if parent_id else self.path[0], builder
            )
        node = _Node(self.path[-1], len(self.path))
        self.path.append(node)
        self.by_id[ident(entry.get("id"))] = node
        return node

    def _go_to(self, node: _Node, builder: RunBuilder) -> None:
        returned = []
        while node.parent and self.left.pop(node, None):
            returned.append(node)
            node = node.parent
        self.left.update(dict.fromkeys(self.path[node.depth + 1 :], (builder.last, builder.time)))
        self.path[node.depth + 1 :] = reversed(returned)

    def kept_by(self, compaction: Json) -> list[int]:
        earlier = [node for node in self.path if node.is_message]
        if "retainedTail" in compaction:
            kept = earlier[max(len(earlier) - len(compaction["retainedTail"]), 0) :]
        else:
            named = ident(compaction.get("firstKeptEntryId"))
            # The first version counts entries instead, from the header.
            by_index = compaction.get("firstKeptEntryIndex", len(self.path))
            start = self.by_id[named].depth if named and named in self.by_id else by_index
            kept = [node for node in earlier if node.depth >= start]
        return [number for node in kept for number in node.steps]

    def mark_undone(self, builder: RunBuilder) -> None:
        """Mark what was left or edited out. Call it last: a session can come back to a branch."""
        undone: defaultdict[_Position, list[int]] = defaultdict(list)
        for node, where in self.left.items():
            undone[where] += node.steps
        replaced: dict[_Node, range] = {}
        for edit, target, where in self.edits:
            if edit not in self.left:
                undone[where] += replaced.get(target, target.answers or target.steps)
                replaced[target] = edit.steps
        for (after, builder.time), steps in undone.items():
            builder.mark("undo", steps, after=after)


class _Session:
    def __init__(self, reading: Reading, key: str) -> None:
        self._builder, self._tree = RunBuilder(reading, key), _Tree()
        self._forked_at: datetime | None = None
        self._inherited = 0
        self._cut_off: list[OpenCall] = []
        self._call_steps: dict[str | None, range] = {}

    def read_header(self, header: Json) -> None:
        builder = self._builder
        builder.run.trace_id, builder.run.project = (
            ident(header.get("id")),
            ident(header.get("cwd")),
        )
        if first(header, "parentSession", "branchedFrom"):
            builder.at(header.get("timestamp"))
            self._forked_at = builder.time

    def read_entry(self, entry: Json) -> None:
        builder, kind, before = self._builder, word(entry["type"]), self._builder.last
        builder.at(entry.get("timestamp") or dig(entry, "message", "timestamp"))
        node = self._tree.grow(entry, builder)
        if kind in ("message", "message_end"):
            self._read_message(entry["message"])
            if call_id := ident(entry["message"].get("toolCallId")):
                node.answers = self._call_steps.get(call_id, range(0))
        elif kind == "usage":
            self._add_request(entry, before, side=word(entry.get("kind")) or "other")
        elif kind == "context_edit":
            if target := self._tree.by_id.get(ident(entry["targetId"])):
                self._tree.edits.append((node, target, (before, builder.time)))
            builder.notice(text_of(dig(entry, "replacement", "content")))
        elif kind == "compaction":
            kept = self._tree.kept_by(entry)
            self._add_request(entry, before, side="compaction")
            builder.compaction(as_text(entry["summary"]), tokens_before=entry.get("tokensBefore"))
            builder.mark("keep", kept)
        elif kind in ("branch_summary", "custom_message"):
            self._add_request(entry, before, side=kind)
            builder.user(first(entry, "summary", "content"), injected=True)
        elif kind == "session_info":
            builder.run.title = ident(entry.get("name"))
        elif not _PROGRESS.fullmatch(kind):
            builder.reading.pass_over(entry, unknown=None if kind in _BOOKKEEPING else kind)
        node.steps = range(before + 1, builder.last + 1)
        node.is_message = kind in ("message", "branch_summary", "custom_message", "context_edit")
        if self._is_copied():
            self._inherited = builder.last

    def build(self) -> Run:
        builder = self._builder
        self._tree.mark_undone(builder)
        builder.time = self._forked_at
        builder.mark("inherit", range(1, self._inherited + 1), after=self._inherited)
        for call in self._cut_off:
            call.result = call.result or Result(state="canceled")
        return builder.build()

    def _read_message(self, message: Json) -> None:
        builder, role, content = self._builder, word(message["role"]), message.get("content")
        if role == "assistant":
            self._read_reply(message)
        elif role == "toolresult":
            builder.result(message.get("toolCallId"), _result(message))
            self._add_request(message, builder.last, side="tool")
        elif role == "user" and (skill := _SKILL.fullmatch(text_of(content))):
            builder.notice(skill[1])
            builder.user(skill[2])
        elif role in ("user", "custom", "hookmessage"):
            builder.user(content, injected=role != "user")
        elif role == "system":
            sections = map(as_text, (message.get("sections") or {}).values())
            builder.system("\n\n".join(filter(None, (text_of(content), *sections))))
        elif role != "bashexecution":
            builder.reading.pass_over(message, unknown=f"role {role}")
        elif not flag(message.get("excludeFromContext")):
            builder.notice(f"$ {message['command']}\n{as_text(message.get('output'))}")

    def _read_reply(self, message: Json) -> None:
        builder, calls = self._builder, []
        builder.respond()
        self._add_request(message, builder.last)
        for block in listed(message.get("content")):
            if word(dig(block, "type")) == "toolcall":
                calls.append(builder.add_call(chat_call(block)))
                self._call_steps[calls[-1].call_id] = range(builder.last, builder.last + 1)
            else:
                read_blocks(builder, block)
        if word(message.get("stopReason")) in ("aborted", "error"):
            self._cut_off += calls

    def _add_request(self, counted: Json, after: int, side: str | None = None) -> None:
        builder, usage = self._builder, counted.get("usage")
        if not self._is_copied():
            model, cost = counted.get("model"), dig(usage, "cost", "total")
            add_request(
                builder,
                usage,
                model,
                counts_of=_counts,
                ids=(builder.time,),
                cost=cost,
                billing=hosted_by(counted.get("provider")) | {"side": side},
                after=after,
            )

    def _is_copied(self) -> bool:
        """Whether the entry is from a fork's parent. Such entries keep their earlier times."""
        return bool(self._forked_at and self._builder.time and self._builder.time < self._forked_at)


def _result(message: Json) -> Result:
    content, failed = message.get("content"), flag(message.get("isError"))
    exited = _EXITED.search(text_of(content)) if failed else None
    return result_of(content, failed=failed, exit_code=exited and exited[1])


def _counts(usage: Json) -> Json:
    read, written = usage.get("cacheRead"), usage.get("cacheWrite")
    return {
        **input_counts(usage.get("input"), read, written),
        "output_tokens": usage.get("output"),
        "reasoning_tokens": usage.get("reasoning"),
    }


def read(records: Iterable[Record], reading: Reading) -> list[Run]:
    sessions: list[_Session] = []

    def read_line(line: Json) -> None:
        is_header = word(line["type"]) == "session"
        if is_header or not sessions:
            sessions.append(_Session(reading, str(len(sessions) + 1)))
        (sessions[-1].read_header if is_header else sessions[-1].read_entry)(line)

    feed(records, reading, read_line)
    return [session.build() for session in sessions]


def _is_own(line: Json) -> bool:
    kind = word(line.get("type"))
    if kind == "session":
        return "cwd" in line and "id" in line
    return kind == "message" and word(dig(line, "message", "role")) == "toolresult"


def detect(head: Sequence[Record]) -> bool:
    return any(map(_is_own, objects_in(head)))


FORMAT = Format("pi", detect, read)
