"""Codex CLI's rollouts: Responses items in an envelope or, in the 2025 layout, under a header."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import datetime

from memcli.errors import TraceError
from memcli.log.runs import Run
from memcli.messages.builder import RunBuilder
from memcli.messages.content import Json, dig, first, ident, listed, text_of, word
from memcli.messages.responses import read_item
from memcli.messages.times import parse_time
from memcli.messages.usage import as_count
from memcli.steps import TaskStep
from memcli.traces.bookmarks import feed_with_bookmarks
from memcli.traces.format import Format, Reading, Record, heads
from memcli.traces.readers.codex.history import Copy, RolloutHistory, TokenCounts
from memcli.values import as_text

_ENVELOPES = frozenset({"session_meta", "response_item", "event_msg", "turn_context", "compacted"})
_PASSED_OVER = frozenset({"inter_agent_communication_metadata", "world_state"})


class _Rollout:
    """One session's records."""

    def __init__(self, run: RunBuilder) -> None:
        self.run = run
        self.lineage: set[str | None] = set()
        """The ids whose headers belong to this run: a fork repeats its ancestors'."""
        self._requests = TokenCounts(run)
        self._history = RolloutHistory(run)
        self._copy: Copy | None = None

    @property
    def replies(self) -> int:
        return self._requests.replies

    def state(self) -> Json | None:
        run, requests = self.run.state(), self._requests.state()
        if self._copy or not (run and requests):
            return None
        about = {"lineage": list(self.lineage), "model": self.run.run.model}
        return about | {"run": run, "requests": requests, "history": self._history.state()}

    def restore(self, state: Json) -> None:
        self.lineage, self.run.run.model = set(state["lineage"]), state["model"]
        self.run.restore(state["run"])
        self._requests.restore(state["requests"])
        self._history.restore(state["history"])

    def open(self, header: Json) -> None:
        run, about = self.run, self.run.run
        spawn = dig(header, "source", "subagent", "thread_spawn")
        about.trace_id = ident(header.get("id"))
        about.parent_trace_id = ident(
            dig(spawn, "parent_thread_id") or header.get("parent_thread_id")
        )
        about.task_id = ident(dig(spawn, "agent_path") or header.get("agent_path"))
        about.project, about.branch = ident(header.get("cwd")), ident(dig(header, "git", "branch"))
        self.lineage = {about.trace_id}
        instructions = first(header, "base_instructions", "instructions")
        if isinstance(instructions, dict):
            instructions = instructions.get("text")
        run.system(as_text(instructions))
        self._copy = Copy.after(run, header)
        self._requests.awaits_own_reply = bool(header.get("forked_from_id"))

    def read(self, kind: str, record: Json) -> None:
        run = self.run
        if self._copy and not self._copy.has(record, _time(record)):
            self._end_copy()
        if kind == "response_item":
            self._read_item(record, record["payload"])
        elif kind == "event_msg":
            self._read_event(record, record["payload"])
        elif kind == "turn_context":
            run.run.model = ident(dig(record, "payload", "model")) or run.run.model
            run.run.project = run.run.project or ident(dig(record, "payload", "cwd"))
        elif kind == "compacted":
            run.at(record.get("timestamp"))
            self._history.compact(record["payload"])
            self._requests.start_turn()
        elif kind == "token_usage_record":
            if not self._copy:
                self._requests.read_record(record["payload"], _time(record))
        elif kind not in _PASSED_OVER and kind != "session_meta":
            self._read_item(record, record)

    def build(self) -> Run:
        self._end_copy()
        self._requests.finish()
        return self.run.build()

    def _end_copy(self) -> None:
        if self._copy:
            self._copy.end()
            self._requests.awaits_own_reply = True
        self._copy = None

    def _read_event(self, record: Json, event: Json) -> None:
        """Events repeat what the items say, except for these."""
        kind = word(event.get("type"))
        if kind == "token_count":
            if isinstance(info := event.get("info"), dict):
                self._requests.read_event(info, _time(record), copied=self._copy is not None)
        elif kind == "thread_rolled_back":
            self.run.time = _time(record)
            self._history.roll_back(as_count(event["num_turns"]) or 0)
        elif title := event.get("thread_name"):
            self.run.run.title = as_text(title)

    def _read_item(self, record: Json, item: Json) -> None:
        run, requests, kind = self.run, self._requests, word(item.get("type")) or "message"
        run.at(record.get("timestamp"))
        if kind.endswith("_output"):
            requests.is_replying = False
            read_item(run, item)
            return
        is_reply = _is_reply(kind, item)
        if is_reply and not requests.is_replying:
            requests.start_reply()
        if "metadata" in record and dig(record, "metadata", "compaction_output"):
            return  # The `compacted` record that follows has the summary.
        if is_reply:
            read_item(run, item)
            if kind != "reasoning":
                self._history.note(kind, item, run.last - 1)
        else:
            self._read_input(kind, item)

    def _read_input(self, kind: str, item: Json) -> None:
        run, before = self.run, self.run.last
        if _is_from_hook(item):
            run.notice(text_of(item["content"]))
        else:
            read_item(run, item)
        self._history.note(kind, item, before)
        if run.last > before and isinstance(run.drafts[-1], TaskStep):
            self._requests.start_turn()


class _Reader:
    def __init__(self, reading: Reading) -> None:
        self.rollouts = [_Rollout(RunBuilder(reading))]

    @property
    def replies(self) -> int:
        return self.rollouts[0].replies

    def reply_in(self, record: Json) -> str | None:
        item = record.get("payload", record)
        if not isinstance(item, dict) or record.get("type") in ("event_msg", "token_usage_record"):
            return None
        is_summary = dig(record, "metadata", "compaction_output")
        return "reply" if _is_reply(word(item.get("type")), item) and not is_summary else ""

    def state(self) -> Json | None:
        return self.rollouts[0].state() if len(self.rollouts) == 1 else None

    def restore(self, state: Json) -> None:
        self.rollouts[0].restore(state)

    def read(self, record: Json) -> None:
        kind = word(record.get("type"))
        if kind == "session_meta":
            self._read_header(record, record["payload"])
        elif not kind and _is_old_header(record):
            self._read_header(record, record)
        elif kind or "record_type" not in record:
            self.rollouts[-1].read(kind, record)

    def _read_header(self, record: Json, header: Json) -> None:
        rollout, time = self.rollouts[-1], parse_time(record.get("timestamp"))
        if ident(header.get("id")) in rollout.lineage:
            rollout.read("session_meta", record)
        else:
            if rollout.lineage:
                rollout = _Rollout(RunBuilder(rollout.run.reading, str(len(self.rollouts) + 1)))
                self.rollouts.append(rollout)
            rollout.run.time = time
            rollout.open(header)
        ancestors = ident(header.get("forked_from_id")), rollout.run.run.parent_trace_id
        rollout.lineage.update(filter(None, ancestors))


def _time(record: Json) -> datetime | None:
    """For a record that counts even if its time cannot be read."""
    try:
        return parse_time(record.get("timestamp"))
    except TraceError:
        return None


def _is_reply(kind: str, item: Json) -> bool:
    return kind.endswith(("reasoning", "_call")) or word(item.get("role")) == "assistant"


def _is_from_hook(item: Json) -> bool:
    kinds = dig(item, "internal_chat_message_metadata_passthrough", "content_item_kinds")
    return "hooks.additional_context" in listed(kinds)


def _is_old_header(record: Json) -> bool:
    return "type" not in record and all(
        key in record for key in ("id", "timestamp", "instructions")
    )


def read(records: Iterable[Record], reading: Reading) -> list[Run]:
    reader = _Reader(reading)
    feed_with_bookmarks(records, reading, reader)
    return [rollout.build() for rollout in reader.rollouts]


def detect(head: Sequence[Record]) -> bool:
    return any(
        ("payload" in record and word(record.get("type")) in _ENVELOPES)
        or word(record.get("record_type")) == "state"
        or _is_old_header(record)
        for record in heads(head)
    )


FORMAT = Format("codex", detect, read)
