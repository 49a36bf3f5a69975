"""Bringing a stored session up to date with a file that grew, was edited or was cut short.

An edited step replaces the stored one, a step that the file has lost stays, and one that was erased
stays out. The result is a run that goes on from what is stored, as a file that only grew would.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import chain, islice, pairwise
from typing import NamedTuple

from memcli.log.events import COUNTS, Entry, Event, Mark, Request, is_fact, renumbered, steps_in
from memcli.log.runs import Run
from memcli.steps import (
    STEP_TYPES,
    ActionStep,
    CompactionStep,
    DelegationStep,
    Exchange,
    MessageStep,
    Outgoing,
    Step,
)
from memcli.store import erase, erased_copies, search, settings
from memcli.store.codec import NUMBERS, encode, to_micros
from memcli.store.log import Log
from memcli.store.reader import Reader
from memcli.store.writer import Writer
from memcli.values import FINAL_STATES

_WORD = re.compile(r"\w+")
_GAP = MessageStep("")
"""Holds the place of an erased step in a merged run. It is never stored."""


@dataclass
class Amendments:
    """The stored steps that a growing file has since completed, or taken back."""

    amended: list[Step]
    retracted: list[int]

    def apply(self, writer: Writer) -> None:
        for step in self.amended:
            writer.amend(step)
        for number in reversed(self.retracted):
            writer.retract(number)


def amendments_for(log: Log, run: Run) -> Amendments | None:
    """Return how the stored steps must change to begin this run. None if it is another run."""
    start = run.start.steps
    with log.read() as reader:
        numbers = {
            at - start: number for at, number in reader.numbers_by_position().items() if at > start
        }
        entries, _ = reader.entries_after(min(numbers.values(), default=NUMBERS) - 1, 0, STEP_TYPES)
        stored = {step.step_number: step for step in steps_in(entries)}
        consumed = reader.session.consumed
    read = steps_in(run.entries)
    amendments = Amendments([], [])
    for position, number in numbers.items():
        old, new = stored[number], read[position - 1] if position <= len(read) else None
        following = position - 1 - len(amendments.retracted)
        if new is not None and not amendments.retracted and _continues(old, new):
            if encode(old) != encode(new):
                amendments.amended.append(new.unchecked_copy(step_number=number))
        elif isinstance(old, MessageStep) and _is_absorbed(
            old.text, read[following : following + 3]
        ):
            amendments.retracted.append(number)
        else:
            return None
    return None if entries_taken(run, consumed - len(amendments.retracted)) is None else amendments


def entries_taken(run: Run, consumed: int) -> int | None:
    """Return how many of a run's entries a session has, with the facts among and after them.

    It is None if the session has more than the run, because another process read a longer file.
    """
    consumed -= run.start.steps
    counted = (at for at, entry in enumerate(run.entries) if not is_fact(entry))
    return next(islice(chain(counted, [len(run.entries)]), consumed, None), None)


def _continues(old: Step, new: Step) -> bool:
    """Return whether `new` is the step that was stored as `old`, perhaps more complete."""
    if (old.kind, old.timestamp) != (new.kind, new.timestamp):
        return False
    if old.kind == "compaction":  # Its summary may be written a line after the boundary.
        return new.text.startswith(old.text)
    if old.text != new.text:
        return False
    if isinstance(old, ActionStep) and isinstance(new, ActionStep):
        return old.peer == new.peer and (old.state not in FINAL_STATES or old.result == new.result)
    if isinstance(old, DelegationStep) and isinstance(new, DelegationStep):
        return old.task_id in (None, new.task_id)
    return True


def _is_absorbed(remark: str, following: Sequence[Step]) -> bool:
    """Return whether a remark that ended the file turned out to open the next step."""
    texts = (text for s in following for text in (*s.parts, s.extras.get("thought")))
    return any(isinstance(text, str) and remark.strip() in text for text in texts)


def can_merge(run: Run, format: str | None) -> bool:
    """Return whether an edited run can be merged. Updates and memcli's own ids prevent it."""
    return format != "memcli" and all(isinstance(e, Step) or is_fact(e) for e in run.entries)


class MergedStep(NamedTuple):
    """One step of the merged run, by its positions from 1. Either side may lack it."""

    stored: int | None
    read: int | None


class StepAlignment:
    """A session's steps, side by side with those that were read from a file."""

    def __init__(self, log: Reader, read: Sequence[Step]) -> None:
        self.session, self.entries = log.session, log.entries()
        by_number = {step.step_number: step for step in steps_in(self.entries)}
        self.old = {at: by_number[number] for at, number in log.numbers_by_position().items()}
        self.new = dict(enumerate(read, 1))
        self._hashes = erased_copies.erased_hashes(log.sql, log.session.id)
        self.pairs = _pairs(self.old, self.new)
        """From a stored step's position to that of the same step in the file."""
        self.retracted: list[int] = []
        """Last remarks that have turned out to be the opening words of a call."""
        self.erased: list[int] = []
        """The file's steps that fall where steps were erased."""
        self.rows: list[MergedStep] = []
        end = self.session.consumed + 1, len(read) + 1
        for (start, first), (stop, last) in pairwise([(0, 0), *sorted(self.pairs.items()), end]):
            self.rows += self._between(range(start + 1, stop), range(first + 1, last))
            if stop in self.pairs:
                self.rows.append(MergedStep(stop, last))
        self.kept = [at for at, read in self.rows if at and at in self.old and not read]
        """The stored steps that the file does not have."""
        self.added = [row.read for row in self.rows if row.read and not row.stored]
        self.latest = {at: self._latest(at, place) for at, place in self.pairs.items()}
        """Each paired step as it is to be stored."""
        self.edited = [at for at, step in self.latest.items() if _loses_text(self.old[at], step)]

    def _between(self, stored: range, read: range) -> list[MergedStep]:
        """Return the rows between two pairs, or after the last."""
        is_end = read.stop > len(self.new)
        lost = [self.old[at] for at in stored if at in self.old]
        # Without the line of its call, what the model said before it reads as a remark.
        places = [at for at in read if not _is_opening(self.new[at], lost)]
        positions, following = list(stored), [self.new[at] for at in places[:3]]
        while is_end and positions and _is_opening(self.old.get(positions[-1]), following):
            self.retracted.append(positions.pop())
        gaps = [at for at in positions if at not in self.old]
        count = 0
        if gaps:
            count = self._count_erased(gaps, places) if is_end else len(places)
        self.erased += places[:count]
        filled = dict(zip(gaps, places[:count], strict=False))
        return [MergedStep(at, filled.get(at)) for at in positions] + [
            MergedStep(None, at) for at in places[count:]
        ]

    def _count_erased(self, gaps: list[int], places: list[int]) -> int:
        """Return how many of the file's last steps were erased. It may have grown since."""
        hashes = [self._hashes.get(at) for at in gaps]
        count, newest = 0, self.session.newest or 0
        for index, step in enumerate((self.new[at] for at in places), 1):
            time = to_micros(step.timestamp)
            if (
                (time is not None and time <= newest and (index <= len(gaps) or time < newest))
                or (index <= len(gaps) and (time is None or hashes[index - 1] is None))
                or (index <= len(gaps) and erased_copies.is_among(step, filter(None, hashes)))
                or (time is not None and erased_copies.is_among(step, filter(None, hashes[-1:])))
            ):
                count = index
        return count

    def _latest(self, at: int, place: int) -> Step:
        """Return the file's form of a step, but keep what only a missing line took from it."""
        old, new = self.old[at], self.new[place]
        new = new.unchecked_copy(step_number=old.step_number, timestamp=old.timestamp)
        if isinstance(old, Outgoing) and self.kept and old.batch:
            new = new.unchecked_copy(batch=old.batch)
        if isinstance(old, Exchange) and isinstance(new, Exchange):
            is_open_again = old.state in FINAL_STATES and new.state not in FINAL_STATES
            if (is_open_again and not self.added) or (
                not new.result and new.state not in FINAL_STATES and (old.result or is_open_again)
            ):
                outcome = ("state", "error", "task_id", "extra", old.response_field)
                return new.unchecked_copy(
                    **{name: vars(old)[name] for name in outcome if name in vars(old)}
                )
        elif place == len(self.new) and (not new.text or old.text.startswith(f"{new.text}\n")):
            return old
        return new

    @property
    def is_shorter(self) -> bool:
        return bool(self.kept) and not self.added

    @property
    def is_fork(self) -> bool:
        """Whether each of the two goes on in its own way after what they share."""
        last, place = max(self.pairs.items(), default=(0, 0))
        return max(self.kept, default=0) > last and max(self.added, default=0) > place

    @property
    def shared(self) -> list[tuple[Step, Step]]:
        """The paired steps, without system prompts, which any number of runs have in common."""
        pairs = ((self.old[at], self.new[place]) for at, place in self.pairs.items())
        return [(old, new) for old, new in pairs if old.kind != "system"]

    @property
    def is_alike(self) -> bool:
        """Whether at least half of the steps that could be the same have much the same words."""
        alike = sum(_resembles(old.parts, new.parts) for old, new in self.shared)
        read = [at for at, step in self.new.items() if step.kind != "system"]
        stored = [step for step in self.old.values() if step.kind != "system"]
        possible = min(len(stored), len(set(read).difference(self.erased)))
        if not possible:  # All that they could share was erased.
            return any(
                erased_copies.is_among(self.new[at], self._hashes.values()) for at in self.erased
            )
        return 2 * alike >= possible

    @property
    def is_same_run(self) -> bool:
        """Whether the session's own file still holds it, judged without an id."""
        return self.is_alike and any(
            erased_copies.is_unique(old) and old.timestamp == new.timestamp
            for old, new in self.shared
        )

    @property
    def is_same_session(self) -> bool:
        """Whether the session's own file still holds it, given that both have the same id."""
        timed = (old.timestamp and old.timestamp == new.timestamp for old, new in self.shared)
        return any(timed) or self.is_alike

    def merged(self, run: Run) -> Run:
        """Return a run with the steps of both sides: `run` itself, if that has them all."""
        steps = [self._step(row) for row in self.rows]
        rows = list(enumerate(self.rows, 1))
        old_places = {
            self.old[old].step_number: at for at, (old, _) in rows if old and old in self.old
        }
        new_places = {new: at for at, (_, new) in rows if new}
        old_facts = _facts(
            self.entries, old_places, [s.step_number for s in steps_in(self.entries)]
        )
        new_facts = _facts(run.entries, new_places, list(self.new))
        is_whole = all(row.read == at for at, row in rows) and all(
            encode(self.latest[at]) == encode(self.new[place])
            and self.old[at].timestamp == self.new[place].timestamp
            for at, place in self.pairs.items()
        )
        is_whole &= len(self.rows) == len(self.new)
        kept = {old_places[self.old[at].step_number] for at in self.kept}
        lost = list(_lost_facts(old_facts, new_facts, kept))
        if is_whole and not lost and (self.added or len(new_facts) >= len(old_facts)):
            return run
        if self.added or self.session.behind:  # Either way, the stored facts are not the latest.
            facts = [*lost, *new_facts]
        else:
            facts, session = old_facts, self.session
            title = run.title if self.edited or not self.kept else session.title
            run = replace(run, title=title, branch=session.branch, model=session.model)
        # An event stands before the step whose position it has.
        placed: list[tuple[int, int, Entry]] = [(at, 0, fact) for at, fact in facts]
        placed += [(at, 1, step.unchecked_copy(id=None)) for at, step in enumerate(steps, 1)]
        return replace(run, entries=[entry for *_, entry in sorted(placed, key=lambda p: p[:2])])

    def _step(self, row: MergedStep) -> Step:
        stored, read = row.stored or 0, row.read or 0
        return self.latest.get(stored) or self.old.get(stored) or self.new.get(read, _GAP)

    def apply(self, writer: Writer) -> None:
        """Make the stored steps begin the merged run. Replaced text is left to be scrubbed."""
        read = [self.new[at] for at in self.added[:3]]
        cut = [at for at in self.retracted if not _is_absorbed(self.old[at].text, read)]
        if replaced := [self.old[at] for at in (*self.edited, *cut)]:
            _drop_old_text(writer, replaced)
        for at, step in self.latest.items():
            if encode(step) != encode(self.old[at]):
                writer.amend(step)
        for at in self.retracted:
            writer.retract(self.old[at].step_number)
        positions = {row.stored: at for at, row in enumerate(self.rows, 1) if row.stored}
        if any(before != after for before, after in positions.items()):
            places = {self.old[at].step_number: positions[at] for at in positions if at in self.old}
            gaps = {place for at, place in positions.items() if at not in self.old}
            write_again(writer, [self._step(row) for row in self.rows], places, gaps)
            erased_copies.move_erased(writer.sql, writer.session.id, positions)

    def brings_back(self, log: Reader) -> bool:
        """Return whether the file has a step as it was before an edit."""
        earlier = set((log.setting(settings.REPLACED) or "").split())
        return any(erased_copies.text_hash(self.latest[at]) in earlier for at in self.changed)

    @property
    def changed(self) -> list[int]:
        """The stored steps that have other text in the file, if only a late result."""
        return [at for at, step in self.latest.items() if step.parts != self.old[at].parts]


def _pairs(old: dict[int, Step], new: dict[int, Step]) -> dict[int, int]:
    """Pair the steps with equal text and time, and then, between those, the edited ones."""
    pairs = _matching(
        old, new, sorted(old), list(new), lambda s: (_edit_key(s), s.timestamp, s.text)
    )
    end = max(old, default=0) + 1, len(new) + 1
    for (start, first), (stop, last) in pairwise([(0, 0), *pairs.items(), end]):
        stored = [at for at in range(start + 1, stop) if at in old]
        found = _matching(old, new, stored, list(range(first + 1, last)), _edit_key)
        for at, place in found.items():
            # After the last pair, a step with no time may as well be a later one.
            timed = old[at].timestamp and old[at].timestamp == new[place].timestamp
            if timed or last <= len(new) or _resembles(old[at].parts, new[place].parts):
                pairs[at] = place
    return dict(sorted(pairs.items()))


def _matching(
    old: dict[int, Step],
    new: dict[int, Step],
    stored: list[int],
    read: list[int],
    key: Callable[[Step], Hashable],
) -> dict[int, int]:
    if not (stored and read):
        return {}
    old_keys, new_keys = [key(old[at]) for at in stored], [key(new[at]) for at in read]
    differing = (
        at for at, both in enumerate(zip(old_keys, new_keys, strict=False)) if len({*both}) > 1
    )
    same = next(differing, min(len(old_keys), len(new_keys)))
    blocks = SequenceMatcher(None, old_keys[same:], new_keys[same:], False).get_matching_blocks()
    return dict(zip(stored[:same], read, strict=False)) | {
        stored[same + one + step]: read[same + other + step]
        for one, other, size in blocks
        for step in range(size)
    }


def _edit_key(step: Step) -> Hashable:
    """Return what stays the same of a step when its text is edited."""
    return step.kind, getattr(step, "call_id", None) or step.timestamp


def _resembles(one: Sequence[str], other: Sequence[str]) -> bool:
    """Return whether two steps share half their words. A part that one lacks is ignored."""
    if one == other:
        return True
    both = [pair for pair in zip(one, other, strict=True) if all(pair)]
    words, other_words = (
        {w for pair in both for w in _WORD.findall(pair[side])} for side in (0, 1)
    )
    return 2 * len(words & other_words) >= max(len(words), len(other_words), 1)


def _is_opening(step: Step | None, others: Sequence[Step]) -> bool:
    """Return whether a step is a remark that one of the others has as its opening words."""
    if not isinstance(step, MessageStep):
        return False
    takers = [each for each in others[:3] if isinstance(each, Outgoing | CompactionStep)]
    return _is_absorbed(step.text, takers) or (
        bool(takers) and takers[0] is others[0] and _resembles([step.text], takers[0].parts[:1])
    )


def _loses_text(old: Step, new: Step) -> bool:
    """Return whether any of the old text is gone. A result that is not final may change."""
    if encode(old) == encode(new):
        return False
    parts = list(zip(old.parts, new.parts, strict=True))
    if isinstance(old, Exchange) and isinstance(new, Exchange) and old.state != new.state:
        return any(was not in now for was, now in parts[: 3 if old.state in FINAL_STATES else 2])
    extra = "\n".join(_texts(new.extra))
    return any(was not in now for was, now in [*parts, *((t, extra) for t in _texts(old.extra))])


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)


def _facts(
    entries: Sequence[Entry], positions: dict[int, int], numbers: list[int]
) -> list[tuple[int, Event]]:
    """Return each fact in the merged run's positions, with that of the step after it.

    `numbers` are those of the steps among `entries`, and `positions` says where each one goes.
    """
    placed: list[tuple[int, Event]] = []
    waiting: list[Event] = []
    steps = iter(numbers)
    for entry in entries:
        if not isinstance(entry, Step):
            waiting += filter(None, [renumbered(entry, positions)] if is_fact(entry) else [])
        elif at := positions.get(next(steps)):
            placed += ((at, fact) for fact in waiting)
            waiting = []
    end = max(positions.values(), default=0) + 1
    return placed + [(end, fact) for fact in waiting]


def _lost_facts(
    stored: list[tuple[int, Event]], read: list[tuple[int, Event]], kept: set[int]
) -> Iterator[tuple[int, Event]]:
    """Yield the requests and marks that the file has lost, alone or with the `kept` steps."""
    facts = {fact for _, fact in read}
    # Some keys count the requests before them, and so change when one of those goes.
    known = {each for fact in facts if isinstance(fact, Request) for each in _request_ids(fact)}
    stored_ids = {each for _, fact in stored for each in _request_ids(fact)}
    # Where a file gives a count twice, the second stands in for the first.
    repeats = {_counts(fact) for fact in facts if stored_ids.isdisjoint(_request_ids(fact))}
    found = [at for at, fact in stored if known & _request_ids(fact)] or [0]
    for at, fact in stored:
        if isinstance(fact, Mark):
            is_lost = at in kept or bool(kept.intersection(fact.targets))
        else:  # A file that grows may take back its first or last requests, but none between.
            is_lost = at in kept or (found[0] <= at < found[-1] and _counts(fact) not in repeats)
        if is_lost and fact not in facts and known.isdisjoint(_request_ids(fact)):
            yield at, fact


def _counts(fact: Event) -> tuple[object, ...]:
    return tuple(getattr(fact, name, None) for name in COUNTS)


def _request_ids(fact: Event) -> set[object]:
    """Return the values by which a request can be recognised."""
    if not isinstance(fact, Request):
        return set()
    return set(filter(None, (fact.key, fact.timestamp and (fact.timestamp, fact.input_tokens))))


def _drop_old_text(writer: Writer, steps: list[Step]) -> None:
    """Drop all that was made of these steps' old text, and note that the files need scrubbing."""
    sql, session = writer.sql, writer.session
    hashes = {
        *(writer.setting(settings.REPLACED) or "").split(),
        *map(erased_copies.text_hash, steps),
    }
    writer.set_setting(settings.REPLACED, " ".join(sorted(hashes)))
    numbers = {step.step_number for step in steps}
    summaries = """SELECT DISTINCT events.id, each.value
        FROM events, json_each(events.json, '$.targets') AS each
        WHERE session = ? AND kind = 'summary'"""
    found = sql.execute(summaries, (session.id,)).fetchall()
    writer.drop_events({id for id, number in found if number in numbers})
    # The index has no holes, so it catches up again from the first of them.
    indexed = "SELECT key FROM search_rows WHERE key BETWEEN ? AND ?"
    keys = sql.execute(indexed, (session.keys[0] + min(numbers), session.keys[1])).fetchall()
    search.remove(sql, [key for (key,) in keys])
    session.title = None
    erase.ask_to_scrub(sql, "index", "pages", "log")


def write_again(
    writer: Writer, steps: Sequence[Step], places: dict[int, int], erased: set[int]
) -> None:
    """Write a session again from these steps, as far as it had come, with its notes and marks.

    `places` has the new place of each old step of the file, by its number.
    """
    own: defaultdict[int, list[Entry]] = defaultdict(list)
    after, imported = 0, set(writer.numbers_by_position().values())
    for entry in writer.entries():
        if isinstance(entry, Step) and entry.step_number in imported:
            after = max(after, places.get(entry.step_number, after))
        elif not is_fact(entry):
            own[after].append(entry)
    cleared = [number for number, why in writer.pruned().items() if why == "cleared"]
    now = _rewrite(writer, steps[: max([*places.values(), *erased, 0])], erased, own, places)
    writer.set_pruned(writer.pruned() | {now[n]: "cleared" for n in cleared if n in now})


def _rewrite(
    writer: Writer,
    steps: Sequence[Step],
    erased: set[int],
    own: dict[int, list[Entry]],
    places: dict[int, int],
) -> dict[int, int]:
    """Write the file's steps, each followed by the user's `own` entries for that position.

    Returns each old step's new number.
    """
    erase.delete_contents(writer)
    session, now = writer.session, dict[int, int]()
    held: defaultdict[int, list[int]] = defaultdict(list)
    for number, place in places.items():
        held[place].append(number)
    for place, step in enumerate([None, *steps]):
        if step and place in erased:
            writer.skip_step(step)
        elif step:
            stored = writer.add_step(step, step.timestamp, place)
            now |= dict.fromkeys(held[place], stored.step_number)
        for entry in own.get(place, ()):
            if isinstance(entry, Step):
                now[entry.step_number] = writer.add_step(entry, entry.timestamp).step_number
            elif event := renumbered(entry, now):
                writer.add_event(event)
    session.consumed = len(steps)
    return now
