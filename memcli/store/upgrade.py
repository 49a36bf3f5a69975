"""Bringing a session that older readers imported up to what today's make of the same file.

Today's may find steps that those missed, and drop some that they doubled. So the session is
written again, with the user's notes and marks carried over, and with nothing that was erased.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from difflib import SequenceMatcher
from itertools import pairwise

from memcli.log.events import Entry, is_fact, renumbered, steps_in
from memcli.log.runs import Run
from memcli.steps import Outgoing, Step
from memcli.store import erase
from memcli.store.sessions import SessionInfo
from memcli.store.writer import Writer

Positions = dict[int, int]
"""From the place of a step among those of the old reading, to its place in the new. From 1."""


def read_again(writer: Writer, run: Run) -> bool:
    """Returns False, having changed nothing, if the file is now another run altogether."""
    entries, numbers, new = writer.entries()[0], writer.numbers(), steps_in(run.entries)
    by_number = {step.step_number: step for step in steps_in(entries)}
    old = {position: by_number[number] for position, number in numbers.items()}
    moved = _matched(old, new, writer.session.consumed)
    if not _is_same_run(old, new, moved):
        return False
    erased = _erased(writer.session, old, new, moved)
    heirs = _heirs({at: step for at, step in old.items() if at not in moved}, new)
    places = {numbers[at]: place for at, place in (heirs | moved).items()}
    write_again(writer, new, places, erased)
    return True


def write_again(
    writer: Writer, steps: Sequence[Step], places: dict[int, int], erased: set[int]
) -> None:
    """Write a session again from these steps, as far as it had come, with its notes and marks.

    `places` has the new place of each old step of the file, by its number.
    """
    own: defaultdict[int, list[Entry]] = defaultdict(list)
    after, imported = 0, set(writer.numbers().values())
    for entry in writer.entries()[0]:
        if isinstance(entry, Step) and entry.step_number in imported:
            after = max(after, places.get(entry.step_number, after))
        elif not is_fact(entry):
            own[after].append(entry)
    cleared = [number for number, why in writer.pruned().items() if why == "cleared"]
    now = _rewrite(writer, steps[: max([*places.values(), *erased, 0])], erased, own, places)
    writer.set_pruned(writer.pruned() | {now[n]: "cleared" for n in cleared if n in now})


def _identity(step: Step) -> object:
    said = getattr(step, "call_id", None) or ("" if step.kind == "compaction" else step.text)
    return isinstance(step, Outgoing) or step.kind, said


def _matched(old: dict[int, Step], new: Sequence[Step], end_of_file: int) -> Positions:
    """Steps that are the same in all, and then, between those, any that keep their place."""
    positions = sorted(old)
    ours = [(_identity(old[at]), old[at].timestamp) for at in positions]
    theirs = [(_identity(step), step.timestamp) for step in new]
    moved: Positions = {}
    for tag, start, end, first, last in SequenceMatcher(None, ours, theirs, False).get_opcodes():
        for at, place in zip(positions[start:end], range(first, last), strict=False):
            one, other = old[at], new[place]
            reworded = one.timestamp and (one.kind, one.timestamp) == (other.kind, other.timestamp)
            relabelled = one.text == other.text and not isinstance(other, Outgoing)
            if tag == "equal" or reworded or relabelled:
                moved[at] = place + 1
        # A remark that ended the file may have turned out to be the opening words of a call.
        if tag == "replace" and positions[end - 1] == end_of_file and end_of_file not in moved:
            remark = old[end_of_file].text.strip()
            for place in range(max([first, *moved.values()]), last):
                if isinstance(new[place], Outgoing) and new[place].parts[0].strip() == remark:
                    moved[end_of_file] = place + 1
    return moved


def _heirs(old: dict[int, Step], new: Sequence[Step]) -> Positions:
    """The nearest step with the same words takes the marks of one that was doubled or misread."""
    holders: defaultdict[str, list[int]] = defaultdict(list)
    for place, step in enumerate(new, 1):
        for part in filter(None, map(str.strip, step.parts)):
            holders[part].append(place)
    return {
        at: min((abs(place - at), place) for place in places)[1]
        for at, step in old.items()
        if (places := holders.get(step.text.strip()))
    }


def _is_same_run(old: dict[int, Step], new: Sequence[Step], moved: Positions) -> bool:
    """Readers may differ on who said what. But if a call is gone, or most words, the file does."""
    unmatched = [step for at, step in old.items() if at not in moved]
    calls = {_identity(step) for step in new if isinstance(step, Outgoing)}
    if any(isinstance(step, Outgoing) and _identity(step) not in calls for step in unmatched):
        return False
    words = "\n".join(part for step in new for part in step.parts) if unmatched else ""
    return 3 * sum(step.text not in words for step in unmatched) <= len(old)


def _erased(
    session: SessionInfo, old: dict[int, Step], new: Sequence[Step], moved: Positions
) -> set[int]:
    """Erasing left only gaps, so whatever now falls in a gap counts as erased."""
    erased: set[int] = set()
    ends = [(0, 0), *sorted(moved.items())]
    for (start, first), (end, last) in pairwise(ends):
        if any(at not in old for at in range(start + 1, end)):
            erased.update(range(first + 1, last))
    # The last gap has no far side, and the file may have grown beyond it.
    start, first = ends[-1]
    if any(at not in old for at in range(start + 1, session.consumed + 1)):
        calls = [at for at, step in enumerate(new, 1) if isinstance(step, Outgoing)]
        newest = session.newest_time
        known = [
            at for at, s in enumerate(new, 1) if newest and s.timestamp and s.timestamp <= newest
        ]
        last = max([first + session.consumed - start, *calls[: session.calls], *known])
        # A task that came later shows where the file had ended by then, at the latest.
        later = (at for at, s in enumerate(new) if s.kind == "task" and _is_after(s, newest))
        erased.update(range(first + 1, min(last, next(later, len(new))) + 1))
    # What a user typed when rejecting a call used to be part of that call.
    return erased | {
        at + 1
        for at, (step, following) in enumerate(pairwise(new), 1)
        if at in erased and at + 1 not in moved.values()
        if isinstance(step, Outgoing) and step.state == "rejected" and following.kind == "task"
    }


def _is_after(step: Step, time: datetime | None) -> bool:
    return bool(time and step.timestamp and step.timestamp > time)


def _rewrite(
    writer: Writer,
    steps: Sequence[Step],
    erased: set[int],
    own: dict[int, list[Entry]],
    places: dict[int, int],
) -> dict[int, int]:
    """Write the file's steps, and the user's `own` entries after the places that they follow.

    Returns each old step's new number.
    """
    erase.empty(writer)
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
