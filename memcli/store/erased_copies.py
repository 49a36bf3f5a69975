"""Recognising erased steps in another copy of their trace, from hashes alone.

A run is a copy of a session if the two agree, step for step, until one of them ends. Runs that
only open alike come to differ, and then share nothing, unless their times show a common past.
"""

from __future__ import annotations

import heapq
import json
import sqlite3
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from memcli.errors import StoreError
from memcli.log.events import steps_in
from memcli.log.runs import NeedsWholeFile, Run
from memcli.steps import Outgoing, Step
from memcli.store import sessions
from memcli.store.codec import NUMBERS, bindable, decode_step, to_micros
from memcli.store.database import Database
from memcli.store.sessions import SessionInfo
from memcli.values import FINAL_STATES, fingerprint, to_json

_AMONG = "IN (SELECT value FROM json_each(?))"
_LEAST_OVERLAP = 3
"""How many steps must agree where one of the two has lost its start."""


class Hashes(NamedTuple):
    """The hashes that are all that is kept of an erased step."""

    request: str
    result: str | None
    """None while the file has not given it."""
    opening: str | None
    """A call's first words. Until the call is written, its file ends with them as a message."""

    def agrees_with(self, forms: Iterable[Hashes]) -> bool:
        """Return whether this is the step that has these hashes, in any of its forms."""
        return any(
            self.request == other.request and len({self.result, other.result} - {None}) < 2
            for other in forms
        )


class _HashedStep(NamedTuple):
    """A step of a stored session, erased or not, as its position and its hashes."""

    position: int
    hashes: Hashes
    is_erased: bool


@dataclass
class Erasures:
    """The steps of a run that were erased from the sessions of other files."""

    origins: dict[int, list[tuple[int, int]]] = field(default_factory=dict)
    """By position in the run: each session that lost that step, and its position there.

    Under 0 are all the steps of an erased session that the run is an edited copy of.
    """
    whole: bool = False
    """Whether it is a copy of a session that was erased altogether."""


def any_erased(db: Database) -> bool:
    with db.reading as sql:
        return bool(sql.execute("SELECT 1 FROM erased_steps").fetchone())


def remember(sql: sqlite3.Connection, session: int, numbers: Collection[int]) -> None:
    """Store the hashes of steps that are about to be deleted, if they came from a file."""
    keys = json.dumps([session * NUMBERS + number for number in numbers])
    save_hashes(sql, session, _stored(sql, f"key {_AMONG}", keys))


def remember_trace(sql: sqlite3.Connection, session: SessionInfo) -> None:
    """Store a hash of the session's own id. A run with another id is no copy of it."""
    if trace := _trace_hash(session.trace_id):
        sql.execute("INSERT OR REPLACE INTO erased_traces VALUES (?, ?)", (session.id, trace))


def erased_hashes(sql: sqlite3.Connection, session: int) -> dict[int, Hashes]:
    """Return the hashes of a session's erased steps, by their positions."""
    rows = "SELECT position, request, result, opening FROM erased_steps WHERE session = ?"
    return {position: Hashes(*row) for position, *row in sql.execute(rows, (session,))}


def move_erased(sql: sqlite3.Connection, session: int, positions: dict[int, int]) -> None:
    """Give a session's erased steps these new positions."""
    rows = [(session, positions.get(at, at), *h) for at, h in erased_hashes(sql, session).items()]
    sql.execute("DELETE FROM erased_steps WHERE session = ?", (session,))
    sql.executemany("INSERT OR REPLACE INTO erased_steps VALUES (?, ?, ?, ?, ?)", rows)


def is_among(step: Step, erased: Iterable[Hashes]) -> bool:
    """Return whether a step is one of these erased ones, or opens with the words of one."""
    request, opening = _hashes(step).request, _opening(step, as_the_other=True)
    return any(each.request == request or (opening and each.opening == opening) for each in erased)


def text_hash(step: Step) -> str:
    """Return a hash that any edit of the step's text changes."""
    return fingerprint(to_json([_hashes(step).request, step.parts]))


def allow_again(sql: sqlite3.Connection, erasures: Erasures) -> None:
    """Let these steps be imported again."""
    places = (place for each in erasures.origins.values() for place in each)
    sql.executemany("DELETE FROM erased_steps WHERE session = ? AND position = ?", places)


def erasures_of(
    sql: sqlite3.Connection, run: Run, own: int | None = None, other_form: Run | None = None
) -> Erasures:
    """Find the steps of a run that were erased from other sessions.

    `own` is the id of the run's own session, which keeps its gaps without help. `other_form` is the
    same run with its secrets masked, or unmasked: either may have been stored.
    """
    found = Erasures()
    if not sql.execute("SELECT 1 FROM erased_steps WHERE session IS NOT ?", (own,)).fetchone():
        return found
    steps = steps_in(run.entries)
    forms = zip(steps, *([steps_in(other_form.entries)] if other_form else []), strict=True)
    hashes = [set(map(_hashes, each)) for each in forms]
    for id, hits in _hits(sql, steps, hashes).items():
        if id == own:
            continue
        if run.start.steps:
            raise NeedsWholeFile
        session = next(iter(sessions.select(sql, "id = ?", id)), None)
        other = "SELECT 1 FROM erased_traces WHERE session = ? AND hash != ?"
        may_be_copy = not sql.execute(other, (id, _trace_hash(run.trace_id))).fetchone()
        shared = {at: place for at, place in hits if is_unique(steps[at - 1])}
        if session is None and _is_same_session(sql, id, run, [steps[at - 1] for at, _ in hits]):
            found.whole = True
            found.origins.setdefault(0, []).extend((id, at) for at in erased_hashes(sql, id))
        for shift in {0, *(place.position - at for at, place in hits[:1])}:
            with closing(_hashed_steps(sql, id, session)) as outline:
                pairs, to_the_end = _side_by_side(outline, steps, hashes, shift)
            if to_the_end and may_be_copy:
                found.whole |= session is None
            else:  # A fork shares all up to the last step that cannot be a coincidence.
                last = max((at for at in pairs if is_unique(steps[at - 1])), default=0)
                pairs = {at: place for at, place in pairs.items() if at <= last}
            shared |= pairs
        for at, place in shared.items():
            if place.is_erased:
                found.origins.setdefault(at, []).append((id, place.position))
    return found


def _is_same_session(sql: sqlite3.Connection, id: int, run: Run, equal: list[Step]) -> bool:
    """Return whether a run is an edited copy of an erased session, by id and equal steps."""
    same = "SELECT 1 FROM erased_traces WHERE session = ? AND hash = ?"
    if not sql.execute(same, (id, _trace_hash(run.trace_id))).fetchone():
        return False
    timed = [step for step in equal if step.timestamp and step.kind != "system"]
    possible = min(len(erased_hashes(sql, id)), len(steps_in(run.entries)))
    return any(map(is_unique, timed)) or 2 * len(timed) >= possible


def _hashes(step: Step) -> Hashes:
    time = to_micros(step.timestamp)
    if step.kind == "compaction":  # Its summary may be written a line after the boundary.
        return Hashes(fingerprint(f"compaction {time}"), _hash(step.text), None)
    said = f"{step.kind} {time} {step.text}"
    if isinstance(step, Outgoing):
        result = fingerprint(step.result) if step.state in FINAL_STATES else None
        request = fingerprint(f"{step.peer} {step.call_id} {said}")
        return Hashes(request, result, _opening(step))
    return Hashes(fingerprint(said), None, _opening(step))


def _hash(text: str | None) -> str | None:
    return fingerprint(text) if text else None


def _trace_hash(trace_id: str | None) -> str | None:
    return _hash(bindable(trace_id))


def _opening(step: Step, *, as_the_other: bool = False) -> str | None:
    """Hash the first line of a message, or of a call's thought.

    With `as_the_other`, a message is hashed as if it were a thought, and the reverse.
    """
    is_message, extra = step.kind == "message", step.extras
    words = extra.get("thought") or step.text if is_message else getattr(step, "thought", None)
    if (reasoning := extra.get("reasoning")) and isinstance(reasoning, list):
        words = to_json(reasoning[0])  # It is written before any words.
    line = str(words or "").strip().partition("\n")[0].strip()
    return _hash(line and f"{is_message != as_the_other} {line}")


def is_unique(step: Step) -> bool:
    """Return whether an equal step can only be this one. Runs of a batch may start alike."""
    if step.timestamp is None or step.kind == "system":
        return False
    return bool(step.timestamp.microsecond or getattr(step, "call_id", None))


def save_hashes(sql: sqlite3.Connection, session: int, steps: Iterable[tuple[int, Step]]) -> None:
    rows = [(session, position, *_hashes(step)) for position, step in steps]
    sql.executemany("INSERT OR REPLACE INTO erased_steps VALUES (?, ?, ?, ?, ?)", rows)


def _stored(sql: sqlite3.Connection, where: str, *values: object) -> Iterator[tuple[int, Step]]:
    """Yield the steps that came from a file, with their positions there."""
    query = f"""SELECT position, key, kind, ref, time, json FROM steps JOIN bodies USING (key)
        WHERE {where} AND position NOT NULL ORDER BY key"""
    with closing(sql.execute(query, values)) as rows:
        for position, *row in rows:
            with suppress(StoreError):  # Erasing is how a corrupt step is got rid of.
                yield position, decode_step(*row)


def _hits(
    sql: sqlite3.Connection, steps: Sequence[Step], hashes: Sequence[set[Hashes]]
) -> dict[int, list[tuple[int, _HashedStep]]]:
    """Return each session that may have lost one of these steps, with the equal ones."""
    positions: dict[str, int] = {}
    for at, forms in enumerate(hashes, 1):
        for each in forms:
            positions.setdefault(each.request, at)
    openings = list({_opening(step, as_the_other=True) for step in steps} - {None})
    query = f"""SELECT * FROM erased_steps WHERE request {_AMONG} OR opening {_AMONG}
        ORDER BY session, position"""
    found: dict[int, list[tuple[int, _HashedStep]]] = {}
    rows = sql.execute(query, (json.dumps(list(positions)), json.dumps(openings)))
    for id, position, *row in rows:
        place = _HashedStep(position, Hashes(*row), is_erased=True)
        hits = found.setdefault(id, [])
        at = positions.get(place.hashes.request, 0)
        if at and place.hashes.agrees_with(hashes[at - 1]):
            hits.append((at, place))
    return found


def _hashed_steps(
    sql: sqlite3.Connection, id: int, session: SessionInfo | None
) -> Generator[_HashedStep, None, None]:
    """Yield the steps that a session had, in order: the erased ones and any that are left."""
    query = """SELECT position, request, result, opening FROM erased_steps
        WHERE session = ? ORDER BY position"""
    with closing(sql.execute(query, (id,))) as rows:
        erased = (_HashedStep(position, Hashes(*row), True) for position, *row in rows)
        stored = _stored(sql, "key BETWEEN ? AND ?", *session.keys) if session else ()
        kept = (_HashedStep(position, _hashes(step), False) for position, step in stored)
        yield from heapq.merge(erased, kept, key=lambda place: place.position)


def _side_by_side(
    outline: Iterable[_HashedStep], steps: Sequence[Step], hashes: Sequence[set[Hashes]], shift: int
) -> tuple[dict[int, _HashedStep], bool]:
    """Return the steps on which a run and a session agree, and whether they do until one ends.

    `shift` is how many steps the run has lost at its start.
    """
    pairs: dict[int, _HashedStep] = {}
    for place in outline:
        if (at := place.position - shift) > len(steps):
            break
        if at < 1:
            continue
        if not place.hashes.agrees_with(hashes[at - 1]):
            opening = _opening(steps[at - 1], as_the_other=True)
            is_last = at == len(steps) if steps[at - 1].kind == "message" else not any(outline)
            if not (opening and opening == place.hashes.opening and is_last):
                return pairs, False
            pairs[at] = place
            break
        pairs[at] = place
    # Any number of runs go on from the same instructions.
    tells = len(pairs) == len(steps) or any(steps[at - 1].kind != "system" for at in pairs)
    return pairs, tells and len(pairs) >= (_LEAST_OVERLAP if shift else 1)
