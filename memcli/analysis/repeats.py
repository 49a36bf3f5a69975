"""Calls that were made again and why, and whether an earlier result still holds.

`find_repeats` serves `memcli repeats`, and `CallIndex.check` serves `Memory.check`. Both match
calls through the one `CallIndex`.
"""

from __future__ import annotations

import posixpath
import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from itertools import chain, groupby
from typing import Literal, cast

from memcli.calls.describe import purpose_of
from memcli.calls.effects import CallInfo, Declarations, ParsedCall, unusable_result
from memcli.calls.results import (
    body,
    cut_short,
    says_unchanged,
    shown_lines,
    still_running,
    unwrap,
    whole_lines,
)
from memcli.calls.shell import FileView, is_absolute
from memcli.context.builder import CountsTokens, Replay
from memcli.context.turns import same_batch
from memcli.log.events import Entry
from memcli.log.fold import LogState
from memcli.steps import Outgoing, Step, TaskStep
from memcli.values import FINAL_STATES

_VIEWS_PER_FILE = 32
_COPIES = 8
_FILE_NAME = re.compile(r"\w\.[A-Za-z]\w*$")
_ENDED = re.compile(r'<status>(?:completed|failed|killed)</status>|\{\s*"completed":')

Cause = Literal["retry", "polling", "changed", "recheck", "forgotten", "redundant"]
WASTEFUL: tuple[Cause, ...] = ("forgotten", "redundant")
_SHORTEST_LOOP = 3


@dataclass(frozen=True)
class Repeat:
    """A call that was made again, with the earlier call that it is a repeat `of`."""

    step: Outgoing
    of: Outgoing
    cause: Cause
    tokens: int
    """The tokens of its tool name, arguments and result."""
    loop: str | None = None
    """The id of the first repeat in its loop: three or more calls in a row that are all repeats."""


def find_repeats(
    entries: Sequence[Entry],
    counter: CountsTokens,
    declared: Declarations | None = None,
    simulated: Replay | None = None,
) -> list[Repeat]:
    """A session's repeats, in order, from entries with step numbers.

    A result is forgotten once it has left the agent's own context, or if the `simulated` context
    would not have had it whole. A call that a fork inherited can be repeated, but is no repeat.
    """
    index, final, found = CallIndex(declared or {}), LogState(entries), []

    def had(call: Outgoing, position: int, earlier: Outgoing) -> bool:
        if earlier.step_number not in index.state.in_context:
            return False
        if simulated is None or same_batch(call, earlier):
            return True
        return simulated.context(position).why(earlier.step_number)[0] == "whole"

    for position, entry in enumerate(entries):
        if isinstance(entry, Outgoing) and entry.step_number not in final.inherited:
            call = cast(Outgoing, final.steps[entry.step_number])
            asked = ParsedCall(call, declared).certain
            if verdict := _judge(index, call, asked, partial(had, call, position)):
                tokens = sum(map(counter, (call.peer or "", call.request, call.result)))
                found.append(Repeat(call, *verdict, tokens))
        index.feed(entry)
    return _with_loops(found, final.steps.values())


def _judge(
    index: CallIndex, call: Outgoing, asked: CallInfo, had: Callable[[Outgoing], bool]
) -> tuple[Outgoing, Cause] | None:
    """The call that this one repeats, and why. None if it is no repeat."""
    earlier = _repeated(index, call, asked)
    if not (latest := next(earlier, None)):
        return None
    if reason := _unavoidable_cause(call, asked, latest):
        return latest.step, reason
    copies = chain(
        [latest], (record for record in earlier if not _unavoidable_cause(call, asked, record))
    )
    if held := next((record for record in copies if had(record.step)), None):
        return held.step, "recheck" if index.write_since(held) else "redundant"
    # Without a result, nothing shows that a write in between left it the same.
    unsure = not _has_result(call) and index.write_since(latest)
    return latest.step, "recheck" if unsure else "forgotten"


def _repeated(index: CallIndex, call: Outgoing, asked: CallInfo) -> Iterator[IndexedCall]:
    """The earlier calls that it repeats, newest first."""
    matches = index.matches(asked)
    again = next((record for record in matches if record.info.key == asked.key), None)

    def counts(record: IndexedCall) -> bool:
        if record.info.key == asked.key or same_result(call, asked, record):
            return True
        # Another path or range may be another file, or lines that were cut off. And another tool
        # may lay the same lines out in its own way, so the very same call is better evidence.
        return record.info.view == asked.view and not (again and same_result(call, asked, again))

    return filter(counts, matches)


def _unavoidable_cause(call: Outgoing, asked: CallInfo, earlier: IndexedCall) -> Cause | None:
    """Why the earlier call's result would not have served, even if it was in the context."""
    before = earlier.step
    if unusable_result(before):
        return "retry"
    if asked.polls and not _is_finished_report(before):
        return "polling"
    if before.state != "completed":
        if same_batch(call, before):
            return None
        return "polling" if before.task_id else "retry"
    if _has_result(call) and not same_result(call, asked, earlier):
        return "changed"
    age = call.timestamp - before.timestamp if call.timestamp and before.timestamp else None
    return "polling" if asked.ttl is not None and (age is None or age >= asked.ttl) else None


def _is_finished_report(call: Outgoing) -> bool:
    """Whether it fetched what a task left when it ended, which waiting cannot change."""
    return purpose_of(call) == "report" and bool(_ENDED.search(call.result, 0, 500))


def same_result(call: Outgoing, asked: CallInfo, earlier: IndexedCall) -> bool:
    """Whether the earlier result held all that the call returned."""
    if call.state != earlier.step.state:
        return False
    if says_unchanged(call.result):
        return True
    if asked.key == earlier.info.key:
        return body(call.result) == body(earlier.step.result)
    new, old = ("\n".join(map(str.strip, shown_lines(s.result))) for s in (call, earlier.step))
    return new == old if asked.view == earlier.info.view else f"\n{new}\n" in f"\n{old}\n"


def _has_result(call: Outgoing) -> bool:
    return call.state in ("completed", "failed")


def _with_loops(repeats: list[Repeat], steps: Iterable[Step]) -> list[Repeat]:
    """The repeats with their `loop` set. A new call or a new task ends a loop."""
    by_number = {repeat.step.step_number: repeat for repeat in repeats}
    numbers = (step.step_number for step in steps if isinstance(step, Outgoing | TaskStep))
    found = []
    for repeated, group in groupby(numbers, by_number.__contains__):
        run = [by_number[number] for number in group] if repeated else []
        loop = run[0].step.handle if len(run) >= _SHORTEST_LOOP else None
        found += [replace(repeat, loop=loop) for repeat in run]
    return found


@dataclass(frozen=True)
class Loop:
    """Three or more repeats in a row, with no other call or new task between them."""

    repeats: list[Repeat]

    @property
    def span(self) -> str:
        return f"{self.repeats[0].step.handle} to {self.repeats[-1].step.handle}"

    @property
    def tokens(self) -> int:
        return sum(repeat.tokens for repeat in self.repeats)

    @property
    def waste(self) -> int:
        return waste(self.repeats)

    @property
    def causes(self) -> str:
        return tally(self.repeats)

    def calls(self) -> list[list[Repeat]]:
        """Its repeats, by the call from before the loop that they go back to, and by cause."""
        origins: dict[str, str] = {}
        groups: dict[tuple[str, str], list[Repeat]] = {}
        for repeat in self.repeats:
            origin = origins[repeat.step.handle] = origins.get(repeat.of.handle, repeat.of.handle)
            groups.setdefault((origin, repeat.cause), []).append(repeat)
        return list(groups.values())


def group_loops(repeats: Iterable[Repeat]) -> Iterator[Repeat | Loop]:
    """One session's repeats in order, with those of each loop as one item."""
    for loop, group in groupby(repeats, lambda repeat: repeat.loop):
        run = list(group)
        yield from [Loop(run)] if loop else run


def waste(repeats: Iterable[Repeat]) -> int:
    """The tokens of the repeats that could have been avoided."""
    return sum(repeat.tokens for repeat in repeats if repeat.cause in WASTEFUL)


def tally(repeats: Iterable[Repeat]) -> str:
    """The number of repeats by cause, such as `4 redundant, 1 retry`."""
    causes = Counter(repeat.cause for repeat in repeats).most_common()
    return ", ".join(f"{count:,} {cause}" for cause, count in causes)


@dataclass(frozen=True)
class EarlierCall:
    """A call that asked the same before. `step.result` is its whole result."""

    step: Outgoing
    fresh: bool
    """Whether it is a successful read that nothing recorded since could have changed."""
    reason: str


@dataclass
class IndexedCall:
    """A call in the index, with what it reads or writes."""

    step: Outgoing
    info: CallInfo
    position: int
    """How many entries of the log had been read when it was made, or last updated as a write."""


class CallIndex:
    """A log's calls so far, indexed by what they asked and by the files that they wrote."""

    def __init__(self, declared: Declarations) -> None:
        self.state = LogState()
        self._declared = declared
        self._position = self._last_task = self._last_cd = self._last_open = 0
        self._folder: str | None = None
        self._by_number: dict[int, IndexedCall] = {}
        self._by_key: defaultdict[tuple[str, ...], deque[IndexedCall]] = defaultdict(_copies)
        self._views: dict[str, dict[FileView, deque[IndexedCall]]] = {}
        self._last_write: IndexedCall | None = None
        self._last_unnamed_write: IndexedCall | None = None
        self._writes: dict[str, IndexedCall] = {}
        self._unfinished: dict[int, IndexedCall] = {}
        self._jobs = BackgroundJobs()

    def feed(self, entry: Entry) -> None:
        """Take in the next entry of the log."""
        self._position += 1
        change = self.state.feed(entry)
        step, is_new = change.step, change.is_new
        if isinstance(step, Outgoing) and is_new:
            self._add(IndexedCall(step, ParsedCall(step, self._declared).certain, self._position))
        elif isinstance(step, Outgoing):
            record = self._by_number[step.step_number]
            record.step = step
            if record.info.access == "write":
                self._note_write(IndexedCall(step, record.info, self._position))
        elif (is_new and isinstance(step, TaskStep)) or change.mark == "reset":
            self._last_task = self._position

    def check(self, call: Outgoing, now: datetime | None) -> EarlierCall | None:
        """An earlier call that answers this one: a fresh one if there is any, else the latest."""
        asked = ParsedCall(call, self._declared).certain
        stale = None
        for record in self.matches(asked):
            if not (why := self._why_stale(record, asked, now)):
                reason = f"Nothing since {record.step.handle} could have changed what it read."
                return EarlierCall(record.step, True, reason)
            stale = stale or EarlierCall(record.step, False, f"{why}.")
            # A later failure is news, whatever an earlier copy showed.
            if unusable_result(record.step) and record.info.key == asked.key:
                break
        return stale

    def matches(self, asked: CallInfo) -> list[IndexedCall]:
        """The last calls that asked the same, and those that showed its lines; newest first."""
        showing = self._showing(asked.view) if asked.view else ()
        found = {record.position: record for record in (*showing, *self._by_key.get(asked.key, ()))}
        records = [found[position] for position in sorted(found, reverse=True)]
        return [each for each in records if not says_unchanged(each.step.result)] or records[:1]

    def write_since(self, read: IndexedCall) -> Outgoing | None:
        """A write that could have changed this call's result."""
        name = file_name(read.info)
        writes = [self._writes.get(name), self._last_unnamed_write] if name else [self._last_write]
        for write in writes:
            if write and write.step.step_number != read.step.step_number:
                parallel = read.step.batch is not None and read.step.batch == write.step.batch
                if write.position > read.position or parallel:
                    return write.step
        return None

    def _add(self, record: IndexedCall) -> None:
        info = record.info
        self._by_number[record.step.step_number] = record
        self._by_key[info.key].append(record)
        if info.opens:
            self._last_open = record.position
        if info.folder and (info.folder != self._folder or info.folder[0] != "/"):
            self._folder, self._last_cd = info.folder, record.position
        if info.access == "write":
            self._note_write(record)
        elif info.view:
            views = self._views.setdefault(posixpath.basename(info.view.path), {})
            views[info.view] = copies = views.pop(info.view, None) or _copies()
            copies.append(record)
            if len(views) > _VIEWS_PER_FILE:
                del views[next(iter(views))]

    def _note_write(self, write: IndexedCall) -> None:
        step = write.step
        self._last_write = write
        self._writes.update(dict.fromkeys(names_written(write.info), write))
        if not write.info.writes_only:
            self._last_unnamed_write = write
        self._unfinished.pop(step.step_number, None)
        if step.state not in FINAL_STATES:
            self._unfinished[step.step_number] = write
        self._jobs.note(step, write.info)

    def _showing(self, wanted: FileView) -> Iterator[IndexedCall]:
        for view, copies in self._views.get(posixpath.basename(wanted.path), {}).items():
            short, long = sorted((view.path, wanted.path), key=len)
            alike = short == long or (is_absolute(long) and long.endswith(f"/{short}"))
            if alike and view.covers(wanted):
                yield from (record for record in copies if record.step.state == "completed")

    def _why_stale(self, record: IndexedCall, asked: CallInfo, now: datetime | None) -> str | None:
        """Why the result may not be what the call would return now."""
        step, was = record.step, record.info
        if unusable_result(step):
            return f"{step.handle} {'failed' if step.failed else 'gave no usable result'}"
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
        return self._what_changed(record) or (
            _mismatch(record, asked) if was.key != asked.key else None
        )

    def _source(self, step: Outgoing) -> Outgoing:
        """The call that really ran, for one that was answered from memory."""
        id = step.extras.get("answered_from")
        earlier = (record.step for record in reversed(self._by_number.values()))
        return next((each for each in earlier if each.id == id), step) if id else step

    def _may_be_running(self, unfinished: IndexedCall) -> bool:
        """Whether a call may still end. An inherited one, or one from an earlier task, cannot."""
        cut_off = unfinished.step.kind == "call" and unfinished.position < self._last_task
        return not cut_off and unfinished.step.step_number not in self.state.inherited

    def _what_changed(self, record: IndexedCall) -> str | None:
        """What has happened since a read that could have changed its result."""
        id, was = record.step.handle, record.info
        if write := self.write_since(record):
            return f"{write.handle} may have changed what {id} read"
        if busy := next(filter(self._may_be_running, reversed(self._unfinished.values())), None):
            return f"{busy.step.handle} has not finished"
        if job := self._jobs.touching(file_name(was)):
            return f"{job.handle} may still be running"
        if self._last_task > record.position:
            return f"A new task has begun since {id}, and its sender may have changed things"
        if was.in_open_file and self._last_open > record.position:
            return f"A file has been opened since {id}"
        anchored = is_absolute(was.folder or (was.view.path if was.view else ""))
        if self._last_cd >= record.position and not anchored:
            return f"The working folder has changed since {id}"
        return None


def _mismatch(record: IndexedCall, asked: CallInfo) -> str | None:
    """Why one view of a file may not stand in for another."""
    id, result = record.step.handle, record.step.result
    shown, wanted = record.info.view, asked.view
    if not shown or not wanted or shown.path != wanted.path:
        return f"{id} read a file of that name, perhaps in another folder"
    if wanted.last is not None and wanted.first <= wanted.last:
        whole = whole_lines(result)
        if all(number in whole for number in range(wanted.first, wanted.last + 1)):
            return None
    lines = len(shown_lines(result))
    # A read tool may stop at a round number of lines without saying so.
    capped = not record.info.in_shell and result.rstrip("\n").count("\n") % 50 == 49
    reached = wanted.last is not None and wanted.last < shown.first + lines
    if cut_short(result) or (capped and not reached):
        return f"{id} may not have shown all of those lines"
    # A shell shows what there is, but a read tool may refuse a range that ends past the file's end.
    if wanted.last is not None and not reached and not asked.in_shell:
        return f"{id} ended before line {wanted.last}"
    return None


def _copies() -> deque[IndexedCall]:
    """A place for the last few calls that asked one thing. An undo may leave only an old one."""
    return deque(maxlen=_COPIES)


def file_name(info: CallInfo) -> str | None:
    """The name of the one file that a read depends on. None if it may depend on any."""
    path = info.view.path if info.view else ""
    return posixpath.basename(path) if _FILE_NAME.search(path) else None


def names_written(info: CallInfo) -> set[str]:
    """The names of the files and folders that a call wrote. One file can have many paths."""
    return {name for path in info.writes_only for name in path.split("/")}


class BackgroundJobs:
    """The processes that the agent started and that may still be running."""

    def __init__(self) -> None:
        # By what the harness calls them. One that it gives no name is never seen to end.
        self._running: dict[str | None, tuple[Outgoing, set[str]]] = {}
        self._named: Counter[str] = Counter()

    def note(self, write: Outgoing, info: CallInfo) -> None:
        """Take in a call that may have started a job, or seen one end."""
        if info.background or still_running(write.result):
            job = None if info.background else unwrap(write.result).running
            _, names = self._running.pop(job, (write, set()))
            new = set(re.findall(r"[\w.-]+", write.request + write.result[:500])) - names
            names |= new
            self._named.update(new)
            self._running[job] = write, names
        elif info.awaits and unwrap(write.result).exit_code is not None:
            self._named.subtract(self._running.pop(info.awaits, (write, set()))[1])

    def touching(self, name: str | None) -> Outgoing | None:
        """The latest job, if any names this file. With no name, a read may depend on any file."""
        if self._running and (name is None or self._named[name]):
            return next(reversed(self._running.values()))[0]
        return None
