"""Codex CLI's rollouts: Responses items in an envelope or, in the 2025 layout, under a header.

`_Rollout` reads one session. Its helpers follow what spans many lines: compactions and rollbacks,
the records that a fork inherits, and token counts.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any

from memcli.errors import TraceError
from memcli.log.runs import NeedsWholeFile, Run
from memcli.messages.content import text_of
from memcli.messages.fields import Json, dig, first, ident, listed, objects, word
from memcli.messages.tool_calls import CALL_ITEMS, OpenCall
from memcli.messages.usage import as_count, billing_in, hosted_by
from memcli.steps import SystemPromptStep, TaskStep
from memcli.traces.bookmarks import feed_with_bookmarks
from memcli.traces.builder import RunBuilder
from memcli.traces.format import Format, Reading, Record, objects_in
from memcli.traces.prompt_parts import parts_of_request
from memcli.traces.providers import is_call_item, read_item
from memcli.traces.times import parse_time
from memcli.values import as_text, fingerprint

_ENVELOPES = frozenset({"session_meta", "response_item", "event_msg", "turn_context", "compacted"})
_BOOKKEEPING = frozenset({"inter_agent_communication_metadata", "world_state"})

_PAUSE = timedelta(seconds=0.5)
"""The gap that ends inherited records. They are written in one go, and a reply takes longer."""
_SORTS_BY_TIME = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7")
"""The start of a version 7 UUID."""

_COUNT_NAMES = {
    "input_tokens": "input_tokens",
    "cached_tokens": "cached_input_tokens",
    "cache_write_tokens": "cache_write_input_tokens",
    "output_tokens": "output_tokens",
    "reasoning_tokens": "reasoning_output_tokens",
}


def detect(head: Sequence[Record]) -> bool:
    return any(
        ("payload" in record and word(record.get("type")) in _ENVELOPES)
        or word(record.get("record_type")) == "state"
        or _is_old_header(record)
        for record in objects_in(head)
    )


def read(records: Iterable[Record], reading: Reading) -> list[Run]:
    reader = _Reader(reading)
    feed_with_bookmarks(records, reading, reader)
    return [rollout.build() for rollout in reader.rollouts]


class _Reader:
    """Reads a file, and starts a `_Rollout` at the header of each session."""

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
                rollout = _Rollout(RunBuilder(rollout.builder.reading, str(len(self.rollouts) + 1)))
                self.rollouts.append(rollout)
            rollout.builder.time = time
            rollout.open(header)
        ancestors = ident(header.get("forked_from_id")), rollout.builder.run.parent_trace_id
        rollout.lineage.update(filter(None, ancestors))


class _Rollout:
    """Reads the records of one session."""

    def __init__(self, builder: RunBuilder) -> None:
        self.builder = builder
        self.lineage: set[str | None] = set()
        """The ids whose headers belong to this run: a fork repeats its ancestors'."""
        self._requests = _TokenCounts(builder)
        self._history = _RolloutHistory(builder)
        self._inherited: _InheritedRecords | None = None
        self._asker = "user"
        """Who gives the session its own tasks. Those that it inherited stay the user's."""

    @property
    def replies(self) -> int:
        return self._requests.replies

    def state(self) -> Json | None:
        saved, requests = self.builder.state(), self._requests.state()
        if self._inherited or not (saved and requests):
            return None
        about: Json = {"lineage": list(self.lineage), "model": self.builder.run.model}
        about["asker"] = self._asker
        return about | {"run": saved, "requests": requests, "history": self._history.state()}

    def restore(self, state: Json) -> None:
        self.lineage, self.builder.run.model = set(state["lineage"]), state["model"]
        self.builder.asker = self._asker = state["asker"]
        self.builder.restore(state["run"])
        self._requests.restore(state["requests"])
        self._history.restore(state["history"])

    def open(self, header: Json) -> None:
        builder, about = self.builder, self.builder.run
        spawn = dig(header, "source", "subagent", "thread_spawn")
        about.trace_id = ident(header.get("id"))
        about.parent_trace_id = ident(
            dig(spawn, "parent_thread_id") or header.get("parent_thread_id")
        )
        about.task_id = ident(dig(spawn, "agent_path") or header.get("agent_path"))
        about.project, about.branch = ident(header.get("cwd")), ident(dig(header, "git", "branch"))
        about.remote = ident(dig(header, "git", "repository_url"))
        self.lineage = {about.trace_id}
        instructions = first(header, "base_instructions", "instructions")
        if isinstance(instructions, dict):
            instructions = instructions.get("text")
        builder.system(as_text(instructions))
        self._inherited = _InheritedRecords.after(builder, header)
        self._asker = _asker_in(header)
        if self._asker == "harness":
            about.title = _title_of_job(as_text(dig(header, "source", "subagent")), about.branch)
        builder.asker = "user" if self._inherited else self._asker
        self._requests.host = hosted_by(header.get("model_provider")).get("host")
        self._requests.awaits_own_reply = bool(header.get("forked_from_id"))

    def read(self, kind: str, record: Json) -> None:
        builder = self.builder
        if self._inherited and not self._inherited.has(record, _time(record)):
            self._end_inherited()
        if kind == "response_item":
            self._read_item(record, record["payload"])
        elif kind == "event_msg":
            self._read_event(record, record["payload"])
        elif kind == "turn_context":
            builder.run.model = ident(dig(record, "payload", "model")) or builder.run.model
            builder.run.project = builder.run.project or ident(dig(record, "payload", "cwd"))
        elif kind == "compacted":
            builder.at(record.get("timestamp"))
            self._history.compact(record["payload"])
            self._requests.start_turn()
        elif kind == "token_usage_record":
            if not self._inherited:
                self._requests.read_record(record["payload"], _time(record))
        elif kind in _BOOKKEEPING:
            builder.reading.pass_over(record)
        elif kind != "session_meta":
            self._read_item(record, record)

    def build(self) -> Run:
        self._end_inherited()
        self._requests.finish()
        return self.builder.build()

    def _end_inherited(self) -> None:
        if self._inherited:
            self.builder.asker = self._asker
            self._inherited.end()
            self._requests.awaits_own_reply = True
        self._inherited = None

    def _read_event(self, record: Json, event: Json) -> None:
        """Read the few events that do not merely repeat an item."""
        kind = word(event.get("type"))
        if kind == "token_count":
            if isinstance(info := event.get("info"), dict):
                self._requests.read_event(info, _time(record), copied=self._inherited is not None)
        elif kind == "thread_settings_applied":
            self._requests.tier = billing_in(event.get("thread_settings")).get("tier")
        elif kind == "thread_rolled_back":
            self.builder.time = _time(record)
            self._history.roll_back(as_count(event["num_turns"]) or 0)
        elif title := event.get("thread_name"):
            self.builder.run.title = as_text(title)
        else:
            self.builder.reading.pass_over(record)

    def _read_item(self, record: Json, item: Json) -> None:
        builder, requests, kind = self.builder, self._requests, word(item.get("type")) or "message"
        builder.at(record.get("timestamp"))
        if kind.endswith("_output"):
            requests.is_replying = False
            read_item(builder, item)
            return
        is_reply = _is_reply(kind, item)
        if is_reply and not requests.is_replying:
            requests.start_reply()
        if "metadata" in record and dig(record, "metadata", "compaction_output"):
            return  # The `compacted` record that follows has the summary.
        if is_reply:
            read_item(builder, item)
            _note_server(builder, kind, item)
            if kind != "reasoning":
                self._history.note(kind, item, builder.last - 1)
        else:
            self._read_input(kind, item)

    def _read_input(self, kind: str, item: Json) -> None:
        builder, before = self.builder, self.builder.last
        if _is_from_hook(item):
            builder.notice(text_of(item["content"]))
        elif kind == "additional_tools":
            builder.note_parts("prompt", parts_of_request("", item.get("tools")))
        else:
            read_item(builder, item)
        self._history.note(kind, item, before)
        if builder.last > before and isinstance(builder.drafts[-1], TaskStep):
            self._requests.start_turn()


def _time(record: Json) -> datetime | None:
    """A record's time, or None if it cannot be read."""
    try:
        return parse_time(record.get("timestamp"))
    except TraceError:
        return None


def _is_reply(kind: str, item: Json) -> bool:
    return kind.endswith(("reasoning", "_call")) or word(item.get("role")) == "assistant"


def _note_server(builder: RunBuilder, kind: str, item: Json) -> None:
    """Keep the namespace of a call to an MCP server, since the tool's name does not tell it."""
    namespace = as_text(item.get("namespace")) if kind in CALL_ITEMS else ""
    if namespace.startswith("mcp__") and isinstance(call := builder.drafts[-1], OpenCall):
        call.extra = (call.extra or {}) | {"namespace": namespace}


def _asker_in(header: Json) -> str:
    """Who prompts a session: the user, the agent that spawned it, or Codex, as for a review."""
    if not (kind := dig(header, "source", "subagent") or dig(header, "source", "internal")):
        return "user"
    return "parent" if dig(kind, "thread_spawn") else "harness"


def _title_of_job(kind: str, branch: str | None) -> str | None:
    """A title for a session that Codex prompts, since the prompt is the same in all of a kind."""
    if kind == "review":
        return f"Code review of {branch}" if branch else "Code review"
    return "Review of requests for approval" if "guardian" in kind else None


def _is_from_hook(item: Json) -> bool:
    kinds = dig(item, "internal_chat_message_metadata_passthrough", "content_item_kinds")
    return "hooks.additional_context" in listed(kinds)


def _is_old_header(record: Json) -> bool:
    return "type" not in record and all(
        key in record for key in ("id", "timestamp", "instructions")
    )


class _RolloutHistory:
    """Remembers which steps each item made, to apply compactions and rollbacks to them."""

    def __init__(self, builder: RunBuilder) -> None:
        self._builder = builder
        self._steps: defaultdict[str, list[range]] = defaultdict(list)
        """For each item, the steps that it made each time that it came."""
        self._undone: set[int] = set()
        self._earlier: dict[str, list[list[int]]] = {}
        """`_steps` from before a bookmark, by `_hashed` keys, with each range as its two ends."""

    def state(self) -> Json:
        made = dict(self._earlier)
        for name, ranges in self._steps.items():
            key = _hashed(name)
            made[key] = made.get(key, []) + [[each.start, each.stop] for each in ranges]
        return {"made": made, "undone": sorted(self._undone)}

    def restore(self, state: Json) -> None:
        self._earlier, self._undone = state["made"], set(state["undone"])

    def note(self, kind: str, item: Json, before: int) -> None:
        """Remember which steps an item made, `before` being the last one until then."""
        if name := _item_key(kind, item):
            self._steps[name].append(range(before + 1, self._builder.last + 1))

    def roll_back(self, turns: int) -> None:
        self._builder.respond()
        live = [each for each in enumerate(self._builder.drafts, 1) if each[0] not in self._undone]
        tasks = [number for number, step in live if isinstance(step, TaskStep)]
        if turns and tasks:
            start = tasks[-turns:][0]
            # Codex gives its standing instructions again, and a run holds those only once.
            undone = [n for n, s in live if n >= start and not isinstance(s, SystemPromptStep)]
            self._undone.update(undone)
            self._builder.mark("undo", undone)

    def compact(self, payload: Json) -> None:
        builder, summary = self._builder, as_text(payload.get("message"))
        window = objects(payload.get("replacement_history"))
        builder.retract(summary)
        builder.compaction(summary, encrypted=bool(window) and not summary.strip())
        kept, new = self._find(window)
        builder.mark("keep", kept)
        for item in new:
            text, before = text_of(item.get("content")), builder.last
            if word(item.get("role")) in ("system", "developer"):
                builder.system(text)
            elif not (summary.strip() and summary.strip() in text):
                builder.user(text, injected=True)
            if builder.last > before:
                self.note("message", item, before)

    def _find(self, window: list[Json]) -> tuple[list[int], list[Json]]:
        """The steps that a new window holds, and its messages that are no step's."""
        kept: list[int] = []
        new: list[Json] = []
        seen: Counter[str] = Counter()
        drafts = self._builder.drafts
        # Of a message that came several times, the latest are kept.
        for item in reversed(window):
            kind = word(item.get("type")) or "message"
            name = _item_key(kind, item)
            seen[name] += 1
            made = [each for each in self._steps_of(name) if self._undone.isdisjoint(each)]
            if seen[name] <= len(made):
                # Words that became a call's thought do not keep that call and its result.
                steps = (n for n in made[-seen[name]] if n <= len(drafts))
                is_call = is_call_item(kind, item)
                kept += (n for n in steps if isinstance(drafts[n - 1], OpenCall) == is_call)
            elif name and kind == "message":
                new.insert(0, item)
        return kept, new

    def _steps_of(self, name: str) -> list[range]:
        earlier = self._earlier.get(_hashed(name), []) if self._earlier else []
        return [*(range(*ends) for ends in earlier), *self._steps.get(name, ())]


def _hashed(name: str) -> str:
    """An item's key for a bookmark, which must not hold the text that a message's key has."""
    return name if name.startswith("call ") else fingerprint(name)


def _item_key(kind: str, item: Json) -> str:
    """The key that finds an item again in a later window, or "" if it makes no step of its own."""
    if is_call_item(kind, item):
        return f"call {item.get('call_id')}"
    if kind in ("message", "agent_message") and (text := text_of(item.get("content")).strip()):
        return f"from {item.get('role')} {text}"
    return ""


class _InheritedRecords:
    """Finds where the records that a fork copied from its parent end."""

    def __init__(self, builder: RunBuilder, header: Json) -> None:
        self._builder = builder
        self._own_from = as_count(header.get("subagent_history_start_ordinal"))
        self._position = 0
        self._forked = self._latest = builder.time
        self._id = _SORTS_BY_TIME.match(builder.run.trace_id or "")
        self._before = builder.last

    @classmethod
    def after(cls, builder: RunBuilder, header: Json) -> _InheritedRecords | None:
        copy = cls(builder, header)
        # With a `history_base`, a fork points to its parent's file and copies nothing.
        copies = header.get("forked_from_id") and not header.get("history_base")
        return copy if copies or copy._own_from else None

    def has(self, record: Json, time: datetime | None) -> bool:
        """Whether the next record is inherited too."""
        self._position = as_count(record.get("ordinal")) or self._position + 1
        if self._own_from is not None:
            return self._position < self._own_from
        if self._starts_own_turn(record):
            return False
        latest = self._latest
        if time and latest:
            self._latest = max(time, latest)
        if dig(record, "metadata", "inherited_user_message"):
            return True
        return latest is not None and (time or latest) - latest < _PAUSE

    def end(self) -> None:
        builder = self._builder
        builder.respond()
        last = builder.drafts[-1] if builder.drafts else None
        # The fork's own prompt can follow the copy with no pause.
        is_own = (
            not self._own_from and isinstance(last, TaskStep) and last.timestamp != self._forked
        )
        if is_own:
            builder.reassign_task()
        if (copied := builder.last - 1 if is_own else builder.last) > self._before:
            builder.mark("inherit", range(1, copied + 1))

    def _starts_own_turn(self, record: Json) -> bool:
        turn = _SORTS_BY_TIME.match(str(dig(record, "payload", "turn_id")))
        return bool(turn and self._id and turn[0] >= self._id[0])


class _TokenCounts:
    """Makes requests of `token_count` events or, without those, `token_usage_record` lines."""

    def __init__(self, builder: RunBuilder) -> None:
        self._builder = builder
        self.is_replying = False
        self.awaits_own_reply = False
        """Whether this is a fork with no reply yet, whose counts only repeat its parent's."""
        self.host: str | None = None
        self.tier: str | None = None
        self._uncounted: int | None = None
        """The step before the latest reply, until an event counts that reply."""
        self._unrecorded: int | None = None
        """The same, until a record does."""
        self._counts_come_first: bool | None = None
        """Whether this version writes a reply after its count. A turn's first count shows it."""
        self._total: Any = None
        self._last: Any = None
        self._added = 0
        self._records: list[tuple[int, datetime | None, Any, Any, str | None, int]] = []
        self._recorded = 0
        """How many `token_usage_record` lines came before the bookmark."""
        self.replies = 0

    def state(self) -> list[Any] | None:
        records = [] if self._added else self._records
        if records and records[-1][-1] >= self._builder.last:
            return None  # It is added at the end, and so would follow marks that are yet to come.
        if not (_is_counts(self._total) and _is_counts(self._last)):
            return None
        recorded = 0 if self._added else self._recorded + len(records)
        counted = [self._counts_come_first, self._total, self._last, self._added, recorded]
        return [self.host, self.tier, counted]

    def restore(self, state: list[Any]) -> None:
        self.host, self.tier, counted = state
        self._counts_come_first, self._total, self._last, self._added, self._recorded = counted

    def start_turn(self) -> None:
        self.is_replying = False
        self._uncounted = self._unrecorded = self._counts_come_first = None

    def start_reply(self) -> None:
        self._builder.respond()
        self.replies += 1
        self.is_replying, self.awaits_own_reply = True, False
        self._uncounted = self._unrecorded = self._builder.last

    def read_event(self, info: Json, time: datetime | None, *, copied: bool) -> None:
        total, last = info.get("total_token_usage"), info.get("last_token_usage")
        is_repeat = (total and total == self._total) or (
            last and last == self._last and self._uncounted is None
        )
        usage = _growth(self._total, total) if last is None else last
        self._total, self._last = total, last
        if is_repeat or not _is_request(usage):
            return
        after, self._uncounted, self.is_replying = self._uncounted, None, False
        if copied or self.awaits_own_reply:
            return
        if self._recorded:
            raise NeedsWholeFile
        if self._counts_come_first is None:
            self._counts_come_first = after is None
        if after is None or self._counts_come_first:
            after = self._builder.last
        self._add_request(time, usage, self._builder.run.model, self.tier, after)

    def read_record(self, payload: Json, time: datetime | None) -> None:
        builder, usage = self._builder, payload.get("usage")
        after = builder.last if self._unrecorded is None else self._unrecorded
        self._unrecorded, self.is_replying = None, False
        if not self._added and _is_request(usage):
            model = payload.get("model") or builder.run.model
            self._records.append((builder.reading.line, time, usage, model, self.tier, after))

    def finish(self) -> None:
        reading = self._builder.reading
        line = reading.line
        if self._added:
            return
        self._added = self._recorded
        for reading.line, time, usage, model, tier, after in self._records:
            self._add_request(time, usage, model, tier, after)
        reading.line = line

    def _add_request(
        self, time: datetime | None, usage: Any, model: Any, tier: str | None, after: int
    ) -> None:
        builder, session = self._builder, self._builder.run.trace_id
        usage = usage if isinstance(usage, dict) else {"input_tokens": usage}
        counts = {name: usage.get(key) for name, key in _COUNT_NAMES.items()}
        self._added += 1
        builder.time = time
        second, size = int(time.timestamp()) if time else 0, as_count(counts["input_tokens"])
        key = session and f"{session[-12:]}:{self._added}:{second:x}:{size}"
        builder.request(counts | {"host": self.host, "tier": tier}, model, key=key, after=after)


def _is_request(usage: Any) -> bool:
    """Whether counts are a request's. After a compaction, an event with no input is only a size."""
    return usage.get("input_tokens") != 0 if isinstance(usage, dict) else usage is not None


def _is_counts(usage: Any) -> bool:
    values = usage.values() if isinstance(usage, dict) else [usage]
    return all(value is None or isinstance(value, int | float) for value in values)


def _growth(before: Any, now: Any) -> Json | None:
    if not isinstance(now, dict):
        return None
    earlier = before if isinstance(before, dict) else {}
    return {
        name: count - (as_count(earlier.get(name)) or 0)
        for name in _COUNT_NAMES.values()
        if (count := as_count(now.get(name))) is not None
    }


FORMAT = Format("codex", detect, read)
