"""The calls so far, indexed so that judging one more takes the same time however many there are."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from memcli.analysis.jobs import Jobs
from memcli.calls.effects import Declarations, Meaning, failed, meaning_of
from memcli.calls.results import cut_short, says_unchanged, shown_lines, whole_lines
from memcli.calls.shell import View
from memcli.log.events import Entry
from memcli.log.fold import LogState
from memcli.steps import Outgoing, TaskStep
from memcli.values import FINAL_STATES

_VIEWS_A_FILE = 32
_COPIES = 8
_FILE_NAME = re.compile(r"\w\.[A-Za-z]\w*$")


@dataclass(frozen=True)
class Earlier:
    """A call that asked the same before. `step.result` is its whole result."""

    step: Outgoing
    fresh: bool
    """Whether it is a successful read that nothing recorded since could have changed."""
    reason: str


@dataclass
class Record:
    step: Outgoing
    meaning: Meaning
    tick: int
    """Its place among the entries."""


def file_name(meaning: Meaning) -> str | None:
    """The name of the one file that a read depends on. None if it may depend on any."""
    path = meaning.view.path if meaning.view else ""
    return posixpath.basename(path) if _FILE_NAME.search(path) else None


def names_written(meaning: Meaning) -> set[str]:
    """Files go by name alone, since one has many paths; and a write changes its folders too."""
    return {name for path in meaning.written for name in path.split("/")}


def _copies() -> deque[Record]:
    """The latest few calls that asked one thing, since an undo may leave only an earlier one."""
    return deque(maxlen=_COPIES)


class Ledger:
    def __init__(self, declared: Declarations) -> None:
        self.state = LogState()
        self._declared = declared
        self._tick = self._last_turn = self._last_move = self._last_open = 0
        self._folder: str | None = None
        self._by_number: dict[int, Record] = {}
        self._by_key: defaultdict[tuple[str, ...], deque[Record]] = defaultdict(_copies)
        self._views: dict[str, dict[View, deque[Record]]] = {}
        self._last_write: Record | None = None
        self._last_blind_write: Record | None = None
        self._writes: dict[str, Record] = {}
        self._unfinished: dict[int, Record] = {}
        self._jobs = Jobs()

    def feed(self, entry: Entry) -> None:
        self._tick += 1
        change = self.state.feed(entry)
        step, is_new = change.step, change.is_new
        if isinstance(step, Outgoing) and is_new:
            self._add(Record(step, meaning_of(step, self._declared), self._tick))
        elif isinstance(step, Outgoing):
            record = self._by_number[step.step_number]
            record.step = step
            if record.meaning.access == "write":
                self._note_write(Record(step, record.meaning, self._tick))
        elif (is_new and isinstance(step, TaskStep)) or change.mark == "reset":
            self._last_turn = self._tick

    def check(self, call: Outgoing, now: datetime | None) -> Earlier | None:
        asked = meaning_of(call, self._declared)
        stale = None
        for record in self.matches(asked):
            if not (doubt := self._doubt(record, asked, now)):
                reason = f"Nothing since {record.step.handle} could have changed what it read."
                return Earlier(record.step, True, reason)
            stale = stale or Earlier(record.step, False, f"{doubt}.")
            # A later failure is news, whatever an earlier copy showed.
            if failed(record.step) and record.meaning.key == asked.key:
                break
        return stale

    def matches(self, asked: Meaning) -> list[Record]:
        """The last calls that asked the same, and those that showed its lines; newest first."""
        showing = self._showing(asked.view) if asked.view else ()
        found = {record.tick: record for record in (*showing, *self._by_key.get(asked.key, ()))}
        records = [found[tick] for tick in sorted(found, reverse=True)]
        return [each for each in records if not says_unchanged(each.step.result)] or records[:1]

    def write_since(self, read: Record) -> Outgoing | None:
        """A write that could have changed this call's result."""
        name = file_name(read.meaning)
        writes = [self._writes.get(name), self._last_blind_write] if name else [self._last_write]
        for write in writes:
            if write and write.step.step_number != read.step.step_number:
                parallel = read.step.batch is not None and read.step.batch == write.step.batch
                if write.tick > read.tick or parallel:
                    return write.step
        return None

    def _add(self, record: Record) -> None:
        meaning = record.meaning
        self._by_number[record.step.step_number] = record
        self._by_key[meaning.key].append(record)
        if meaning.opens:
            self._last_open = record.tick
        if meaning.folder and (meaning.folder != self._folder or meaning.folder[0] != "/"):
            self._folder, self._last_move = meaning.folder, record.tick
        if meaning.access == "write":
            self._note_write(record)
        elif meaning.view:
            views = self._views.setdefault(posixpath.basename(meaning.view.path), {})
            views[meaning.view] = copies = views.pop(meaning.view, None) or _copies()
            copies.append(record)
            if len(views) > _VIEWS_A_FILE:
                del views[next(iter(views))]

    def _note_write(self, write: Record) -> None:
        step = write.step
        self._last_write = write
        self._writes.update(dict.fromkeys(names_written(write.meaning), write))
        if not write.meaning.written:
            self._last_blind_write = write
        self._unfinished.pop(step.step_number, None)
        if step.state not in FINAL_STATES:
            self._unfinished[step.step_number] = write
        self._jobs.note(step, write.meaning)

    def _showing(self, wanted: View) -> Iterator[Record]:
        for view, copies in self._views.get(posixpath.basename(wanted.path), {}).items():
            short, long = sorted((view.path, wanted.path), key=len)
            alike = short == long or (long.startswith("/") and long.endswith(f"/{short}"))
            if alike and view.covers(wanted):
                yield from (record for record in copies if record.step.state == "completed")

    def _doubt(self, record: Record, asked: Meaning, now: datetime | None) -> str | None:
        """Why the result may not be what the call would return now."""
        step, was = record.step, record.meaning
        if failed(step):
            return f"{step.handle} failed"
        if step.state != "completed":
            return f"{step.handle} has no result yet"
        if says_unchanged(step.result):
            return f"{step.handle} only points to an earlier read"
        if "write" in (was.access, asked.access):
            return f"{step.handle} is not known to only read"
        if was.access != "read" or asked.access != "read":
            return f"{step.handle} read something that can change by itself"
        if (ttl := was.ttl if asked.ttl is None else asked.ttl) is not None:
            if not (now and (made := self._source(step).timestamp)):
                return f"{step.handle} has a time to live, and its age is unknown"
            if now - made >= ttl:
                return f"{step.handle} has outlived its time to live"
        return self._disturbance(record) or (
            _mismatch(record, asked) if was.key != asked.key else None
        )

    def _source(self, step: Outgoing) -> Outgoing:
        """The call that really ran, for one that was answered from memory."""
        id = (step.extra or {}).get("answered_from")
        earlier = (record.step for record in reversed(self._by_number.values()))
        return next((each for each in earlier if each.id == id), step) if id else step

    def _may_be_running(self, unfinished: Record) -> bool:
        """A fork never hears how its parent's calls ended, and a new task cuts a tool call off."""
        cut_off = unfinished.step.kind == "call" and unfinished.tick < self._last_turn
        return not cut_off and unfinished.step.step_number not in self.state.inherited

    def _disturbance(self, record: Record) -> str | None:
        id, was = record.step.handle, record.meaning
        if write := self.write_since(record):
            return f"{write.handle} may have changed what {id} read"
        if busy := next(filter(self._may_be_running, reversed(self._unfinished.values())), None):
            return f"{busy.step.handle} has not finished"
        if job := self._jobs.touching(file_name(was)):
            return f"{job.handle} may still be running"
        if self._last_turn > record.tick:
            return f"A new task has begun since {id}, and its sender may have changed things"
        if was.in_open_file and self._last_open > record.tick:
            return f"A file has been opened since {id}"
        anchored = (was.folder or (was.view.path if was.view else "")).startswith("/")
        if self._last_move >= record.tick and not anchored:
            return f"The working folder has changed since {id}"
        return None


def _mismatch(record: Record, asked: Meaning) -> str | None:
    """Why one view of a file may not stand in for another."""
    id, result = record.step.handle, record.step.result
    shown, wanted = record.meaning.view, asked.view
    if not shown or not wanted or shown.path != wanted.path:
        return f"{id} read a file of that name, perhaps in another folder"
    if wanted.last is not None and wanted.first <= wanted.last:
        whole = whole_lines(result)
        if all(number in whole for number in range(wanted.first, wanted.last + 1)):
            return None
    lines = len(shown_lines(result))
    # A read tool may stop at a round number of lines without saying so.
    capped = not record.meaning.in_shell and result.rstrip("\n").count("\n") % 50 == 49
    reached = wanted.last is not None and wanted.last < shown.first + lines
    if cut_short(result) or (capped and not reached):
        return f"{id} may not have shown all of those lines"
    # A shell shows what there is, but a read tool may refuse a range that ends past the file's end.
    if wanted.last is not None and not reached and not asked.in_shell:
        return f"{id} ended before line {wanted.last}"
    return None
