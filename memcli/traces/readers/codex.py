"""Codex CLI's rollouts: Responses items in an envelope or, in the 2025 layout, under a header."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from memcli.log.runs import Run
from memcli.traces.feeding import feed, heads
from memcli.traces.format import Format, Reading, Record
from memcli.values import as_text
from memcli.wire.builder import RunBuilder
from memcli.wire.fields import Json, dig, first, ident, word
from memcli.wire.responses import read_item

_ENVELOPES = frozenset({"session_meta", "response_item", "event_msg", "turn_context", "compacted"})


class _Reader:
    def __init__(self, reading: Reading) -> None:
        self.runs = [RunBuilder(reading)]
        self._lineage: set[str | None] = set()
        """The ids whose headers belong to the current run: a fork repeats its ancestors'."""

    def read(self, record: Json) -> None:
        kind, run = word(record.get("type")), self.runs[-1]
        if kind == "event_msg":
            # Events repeat what the items say, except for this one.
            if title := record["payload"].get("thread_name"):
                run.run.title = as_text(title)
            return
        if kind == "turn_context" or (not kind and "record_type" in record):
            return
        run.at(record.get("timestamp"))
        if kind == "response_item":
            read_item(run, record["payload"])
        elif kind == "compacted":
            run.compaction(as_text(record["payload"].get("message")))
        elif kind == "session_meta":
            self._read_header(record["payload"])
        elif _is_old_header(record):
            self._read_header(record)
        else:
            read_item(run, record)

    def _read_header(self, header: Json) -> None:
        run, session = self.runs[-1], ident(header.get("id"))
        if session not in self._lineage:
            if self._lineage:
                time, run = run.time, RunBuilder(run.reading, str(len(self.runs) + 1))
                run.time = time
                self.runs.append(run)
            self._lineage = {session}
            parent = dig(header, "source", "subagent", "thread_spawn", "parent_thread_id")
            run.run.trace_id, run.run.parent_trace_id = session, ident(parent)
            instructions = first(header, "base_instructions", "instructions")
            if isinstance(instructions, dict):
                instructions = instructions.get("text")
            run.system(as_text(instructions))
        ancestors = ident(header.get("forked_from_id")), run.run.parent_trace_id
        self._lineage.update(filter(None, ancestors))


def _is_old_header(record: Json) -> bool:
    return "type" not in record and all(
        key in record for key in ("id", "timestamp", "instructions")
    )


def read(records: Iterable[Record], reading: Reading) -> list[Run]:
    reader = _Reader(reading)
    feed(records, reading, reader.read, exact_if="type")
    return [run.build() for run in reader.runs]


def detect(head: Sequence[Record]) -> bool:
    return any(
        ("payload" in record and word(record.get("type")) in _ENVELOPES)
        or word(record.get("record_type")) == "state"
        or _is_old_header(record)
        for record in heads(head)
    )


FORMAT = Format("codex", detect, read)
