"""Everything that is done for data that an older memcli stored, apart from the schema.

There are four cases: sub-agents that are known only by their names, erased steps that left no
hashes, sessions that older readers imported, and one session that was stored twice because its file
had moved or changed. The schema's own upgrades are in `migrations`.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from difflib import SequenceMatcher
from itertools import combinations, pairwise

from memcli.errors import StoreError
from memcli.log.events import Mark, is_fact, renumbered, steps_in
from memcli.log.runs import Run
from memcli.steps import ANSWERS, Outgoing, Step
from memcli.store import erase, erased_copies, files, masking, sessions, settings
from memcli.store.database import Database
from memcli.store.edited_files import (
    StepAlignment,
    amendments_for,
    can_merge,
    entries_taken,
    write_again,
)
from memcli.store.files import ImportedFile
from memcli.store.log import Log
from memcli.store.moved_files import are_one_session, have_same_name
from memcli.store.reader import Reader
from memcli.store.sessions import READERS, SessionInfo
from memcli.store.writer import Writer
from memcli.text.units import plural

Positions = dict[int, int]
"""From the place of a step among those of the old reading, to its place in the new. From 1."""


_IN_A_CALL = re.compile(r"(.+)/calls/TR-\d+\+*")
_MOST_PARTS = 20
"""How many steps today's readers may make of what was one."""
_WORD = re.compile(r"\w+")


def outdated_notice(name: str, import_command: str) -> str:
    """Return what to tell the user of a session that has yet to be read again."""
    return (
        f"An older memcli imported {name!r}, without its token counts, undone turns and kept"
        f" steps. {import_command} adds them."
    )


def left_out_notice(count: int) -> str:
    """Return what to tell the user of so many such sessions, which a sum of usage lacks."""
    return (
        f"Left out: {plural(count, 'session')} that an older memcli imported."
        " Import the files again to add their token counts."
    )


def parent_by_name(name: str, names: set[str]) -> str | None:
    """Return the nearest of `names` in whose tool call this session's agent ran.

    Older databases record that only in the name, as in `default/calls/TR-4`.
    """
    while call := _IN_A_CALL.fullmatch(name):
        if (name := call[1]) in names:
            return name
    return None


def remember_gaps(writer: Writer, run: Run) -> None:
    """Store the hashes of the steps that an older memcli erased, now that the file shows them."""
    sql, session = writer.sql, writer.session
    if not erased_copies.erased_hashes(sql, session.id):
        kept = writer.numbers_by_position()
        taken = steps_in(run.entries[: entries_taken(run, session.consumed) or 0])
        gaps = [(at, step) for at, step in enumerate(taken, 1) if at not in kept]
        erased_copies.save_hashes(sql, session.id, gaps)
        erased_copies.remember_trace(sql, session)


def replace_misread(
    db: Database,
    before: Iterable[SessionInfo],
    after: Mapping[str, Run],
    keys: Collection[str],
    replaced: Mapping[str, str],
) -> dict[str, tuple[str, str]]:
    """Find the sessions of a file that no longer match it because older readers misread it.

    `after` has the runs that were just stored, by session, and `keys` those of all the file's runs.
    `replaced` has the new session of each old one that is known to have one. Returns the new
    session and a notice for each misread one, which is left as it is from now on.
    """
    found = {}
    for old in (each for each in before if not each.readers):
        new = replaced.get(old.name)
        if old.run not in keys and after:
            files.detach(db, old)
            new = next(iter(after))
        if new:
            found[old.name] = new, f"An older memcli misread the file behind {old.name!r}"
    return found


def read_again(db: Database, known: SessionInfo, run: Run) -> SessionInfo:
    """Bring a session that older readers imported up to what today's make of its file.

    Today's may find steps that those missed, and drop some that they doubled. So the session is
    written again, with the user's notes and marks carried over, and with nothing that was erased.
    """
    log = Log(db, known.name)
    with log.read() as reader:
        has_gaps = len(reader.numbers_by_position()) < known.consumed
    amendments = None if has_gaps else amendments_for(log, run)
    # A file that only grew can take back its last remark, but none before that.
    reads_alike = amendments is not None and len(amendments.retracted) <= 1
    with log.write() as writer:
        session = writer.session
        opening = " ".join(sessions.first_task(writer.sql, session).split())
        if session.is_stale and (reads_alike or _is_edited(writer, run) or _renumber(writer, run)):
            session.readers = READERS
            session.partial = session.behind = True  # Its requests and marks are still to come.
            if session.title and opening.startswith(session.title):
                writer.retitle()
    return session


def _is_edited(reader: Reader, run: Run) -> bool:
    """Return whether the file itself has lost steps or text, so that it must be merged as usual."""
    if reader.session.outdated or not can_merge(run, reader.session.format):
        return False
    aligned = StepAlignment(reader, steps_in(run.entries))
    changed = [aligned.old[at] for at in (*aligned.kept, *aligned.edited)]
    now = _words_by_time(aligned.new.values()) if changed else {}
    # What was said before a call that older readers missed is now that call's thought.
    found = (aligned.new[at] for at in aligned.added)
    said = "\n".join(step.thought or "" for step in found if isinstance(step, Outgoing))
    return not all(_is_among(s, now) or (s.kind == "message" and s.text in said) for s in changed)


def _words_by_time(steps: Iterable[Step]) -> dict[datetime | None, set[str]]:
    """Return the words of the tasks and messages of each moment, whoever is said to speak them."""
    words: dict[datetime | None, set[str]] = {}
    for step in steps:
        if step.kind in ("task", "message"):
            words.setdefault(step.timestamp, set()).update(_WORD.findall(step.text))
    return words


def _is_among(step: Step, words: Mapping[datetime | None, set[str]]) -> bool:
    """Return whether a task or message has no word but these, which are of its own moment."""
    own = _words_by_time([step])
    return any(time in words and each <= words[time] for time, each in own.items())


def _renumber(writer: Writer, run: Run) -> bool:
    """Write the session again from the run. Return False, unchanged, if it is another run."""
    entries, numbers, new = writer.entries(), writer.numbers_by_position(), steps_in(run.entries)
    by_number = {step.step_number: step for step in steps_in(entries)}
    old = {position: by_number[number] for position, number in numbers.items()}
    moved = _matched(old, new, writer.session.consumed)
    if not _is_same_run(old, new, moved):
        return False
    erased = _erased(writer.session, old, new, moved)
    successors = _successors({at: step for at, step in old.items() if at not in moved}, new)
    places = {numbers[at]: place for at, place in (successors | moved).items()}
    write_again(writer, new, places, erased)
    if erased_copies.erased_hashes(writer.sql, writer.session.id):
        # Copies of the file are read in today's way too.
        writer.sql.execute("DELETE FROM erased_steps WHERE session = ?", (writer.session.id,))
        gaps = [(at, new[at - 1]) for at in erased if at <= len(new)]
        erased_copies.save_hashes(writer.sql, writer.session.id, gaps)
    return True


def _matched(old: dict[int, Step], new: Sequence[Step], end_of_file: int) -> Positions:
    """Match the steps that are equal, and then, between those, any that keep their place."""
    positions = sorted(old)
    old_keys = [(_identity(old[at]), old[at].timestamp) for at in positions]
    new_keys = [(_identity(step), step.timestamp) for step in new]
    moved: Positions = {}
    for tag, start, end, first, last in SequenceMatcher(
        None, old_keys, new_keys, False
    ).get_opcodes():
        free = first
        for at in positions[start:end]:
            near = range(free, min(free + _MOST_PARTS, last))
            place = free if tag == "equal" else _counterpart(old[at], new, near)
            if place is not None:
                moved[at] = free = place + 1
        # A remark that ended the file may have turned out to be the opening words of a call.
        if tag == "replace" and positions[end - 1] == end_of_file and end_of_file not in moved:
            remark = old[end_of_file].text.strip()
            for place in range(max([first, *moved.values()]), last):
                if isinstance(new[place], Outgoing) and new[place].parts[0].strip() == remark:
                    moved[end_of_file] = place + 1
    return moved


def _counterpart(step: Step, new: Sequence[Step], near: range) -> int | None:
    """Return the index of a step that is now reworded, split by speaker, or of another kind."""
    words = _words_by_time([step])
    parts = [at for at in near if _is_among(new[at], words)]
    timed = [at for at in near if step.timestamp and new[at].timestamp == step.timestamp]
    same = [at for at in near if new[at].text == step.text and not isinstance(new[at], Outgoing)]
    alike = [at for at in parts + timed if new[at].kind == step.kind]
    return next(iter(same + alike + parts), None)


def _identity(step: Step) -> object:
    said = getattr(step, "call_id", None) or ("" if step.kind == "compaction" else step.text)
    return isinstance(step, Outgoing) or step.kind, said


def _is_same_run(old: dict[int, Step], new: Sequence[Step], moved: Positions) -> bool:
    """Return False if a call or many words are gone. Readers differ only on who said what."""
    unmatched = [step for at, step in old.items() if at not in moved]
    calls = {_identity(step) for step in new if isinstance(step, Outgoing)}
    if any(isinstance(step, Outgoing) and _identity(step) not in calls for step in unmatched):
        return False
    words = "\n".join(part for step in new for part in step.parts) if unmatched else ""
    return 3 * sum(step.text not in words for step in unmatched) <= len(old)


def _erased(
    session: SessionInfo, old: dict[int, Step], new: Sequence[Step], moved: Positions
) -> set[int]:
    """Return the new positions that count as erased: all that fall in a gap of the old."""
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
    # Beside a gap may lie the harness's part of a task that stays.
    stays = _words_by_time(s for s in old.values() if s.timestamp and s.kind == "task")
    erased = {at for at in erased if at > len(new) or not _is_among(new[at - 1], stays)}
    # And a part of an erased task may have gone to the harness's message before it.
    erased |= {
        place
        for at, place in moved.items()
        if at < session.consumed and at + 1 not in old and old[at].who == "harness"
        if not _is_among(new[place - 1], _words_by_time([old[at]]))
    }
    # What a user typed when answering or rejecting a call used to be part of that call.
    asked = {getattr(step, "call_id", None) for at, step in enumerate(new, 1) if at in erased}
    erased |= {at for at, step in enumerate(new, 1) if step.extras.get(ANSWERS, "") in asked}
    return erased | {
        at + 1
        for at, (step, following) in enumerate(pairwise(new), 1)
        if at in erased and at + 1 not in moved.values()
        if isinstance(step, Outgoing) and step.state == "rejected" and following.kind == "task"
    }


def _is_after(step: Step, time: datetime | None) -> bool:
    return bool(time and step.timestamp and step.timestamp > time)


def _successors(old: dict[int, Step], new: Sequence[Step]) -> Positions:
    """Find a step to take the marks of each doubled or misread one: the nearest equal text."""
    holders: defaultdict[str, list[int]] = defaultdict(list)
    for place, step in enumerate(new, 1):
        for part in filter(None, map(str.strip, step.parts)):
            holders[part].append(place)
        if step.who == "harness":  # Its last line may have been taken for the user's.
            holders[step.text.rpartition("\n")[2].strip()].append(place)
    return {
        at: min((abs(place - at), place) for place in places)[1]
        for at, step in old.items()
        if (places := holders.get(step.text.strip()))
    }


def join_duplicates(db: Database) -> list[str]:
    """Join the sessions that an older memcli made of one, and return what to tell the user.

    It looks only once in each database.
    """
    with db.reading as sql:
        if settings.get(sql, settings.DUPLICATES_JOINED) or not db.exists:
            return []
        shared = """SELECT format, trace_id FROM sessions WHERE trace_id NOT NULL
            GROUP BY format, trace_id HAVING count(*) > 1"""
        groups = sql.execute(shared).fetchall()
    joined: list[tuple[str, str]] = []
    with suppress(StoreError):  # One that is read-only, or busy, is left for the next import.
        for group in groups:
            while names := _join_two(db, *group):
                joined += names
        with db.writing as sql:
            settings.put(sql, settings.DUPLICATES_JOINED, "yes")
    return [
        f"{gone!r} was the same session as {name!r}, and is now part of it."
        for gone, name in joined
    ]


def _join_two(db: Database, format: str, trace_id: str) -> list[tuple[str, str]]:
    """Join the first two sessions with this id that are one, each with its file's sub-agents."""
    db.in_batches(erase.erase_next_batch)  # An erased step is a gap only once its erasing is done.
    with db.writing as sql:
        same = "trace_id = ? AND format = ? ORDER BY id"
        for older, newer in combinations(sessions.select(sql, same, trace_id, format), 2):
            for stays, goes in ((newer, older), (older, newer)):
                pairs = _counterparts(db, stays, goes)
                if pairs and all(_has_all_of(db, *pair) for pair in pairs):
                    return [_join(db, *pair) for pair in pairs]
    return []


def _counterparts(
    db: Database, stays: SessionInfo, goes: SessionInfo
) -> list[tuple[SessionInfo, SessionInfo]]:
    """Return the pairs of sessions to join along with these two, or none if they may not be."""
    kept_file, other_file = (
        files.source_with_id(db, stays.source),
        files.source_with_id(db, goes.source),
    )
    if not (kept_file and other_file) or stays.outdated or goes.outdated:
        return []
    if kept_file == other_file:
        # Of a rewritten file. One that was set aside with gaps was left by --restore, on purpose.
        aside = [each for each in (stays, goes) if each.run is None]
        has_gaps = any(len(_numbers(db, each)) < each.consumed for each in aside)
        return [(stays, goes)] if aside and not has_gaps else []
    if bool(masking.progress(db, kept_file)) != bool(masking.progress(db, other_file)):
        return []
    if not (_is_named_after_file(kept_file) and _is_named_after_file(other_file)):
        return []
    if goes.run is None:
        return [(stays, goes)]
    by_run = {each.run: each for each in files.sessions_of(db, kept_file)}
    going = files.sessions_of(db, other_file)
    if stays.run != goes.run or any(each.run not in by_run for each in going):
        return []
    return [(by_run[each.run], each) for each in going]


def _is_named_after_file(source: ImportedFile) -> bool:
    """Return whether memcli chose the name. One that the user chose is meant to stand apart."""
    return re.sub(r"-\d+$", "", source.name) in (source.path or "stdin")


def _numbers(db: Database, session: SessionInfo) -> dict[int, int]:
    with Log(db, session.name).read() as log:
        return log.numbers_by_position()


def _has_all_of(db: Database, stays: SessionInfo, goes: SessionInfo) -> bool:
    """Return whether the two are one session, and the first has every step of the second."""
    aligned, paths = _aligned(db, stays, goes), files.paths(db)
    has_same_name = have_same_name(paths.get(stays.source), paths.get(goes.source))
    has_all = not aligned.added or not _aligned(db, goes, stays).kept
    return has_all and are_one_session(aligned, has_same_name)


def _aligned(db: Database, one: SessionInfo, other: SessionInfo) -> StepAlignment:
    """Align the first session with the other's imported steps, as if those were a file."""
    with Log(db, other.name).read() as log:
        imported = set(log.numbers_by_position().values())
        steps = [step for step in steps_in(log.entries()) if step.step_number in imported]
    with Log(db, one.name).read() as log:
        return StepAlignment(log, steps)


def _join(db: Database, stays: SessionInfo, goes: SessionInfo) -> tuple[str, str]:
    """Move one session's notes, marks and erasures to the other, which takes the older name."""
    aligned = _aligned(db, goes, stays)
    now = {
        aligned.old[at].step_number: aligned.new[to].step_number for at, to in aligned.pairs.items()
    }
    edited = {aligned.old[at].step_number for at in aligned.edited}
    imported = {step.step_number for step in aligned.old.values()}
    name, other = (each.name for each in sorted((stays, goes), key=lambda each: each.id))
    with Log(db, stays.name).write() as log:
        for entry in aligned.entries:
            if isinstance(entry, Step):
                if entry.step_number not in imported:
                    now[entry.step_number] = log.add_step(entry, entry.timestamp).step_number
            elif isinstance(entry, Mark) and entry.text and edited.intersection(entry.targets):
                continue  # A summary of text that was replaced.
            elif not is_fact(entry) and (event := renumbered(entry, now)):
                log.add_event(event)
        if erased := [aligned.new[at].step_number for at in aligned.erased]:
            erase.begin_erasing_steps(log, erased)
    with Log(db, goes.name).write() as log:
        sql = log.sql
        erase.delete_contents(log)
        erase.ask_to_scrub(sql, "index", "pages", "log")
        sql.execute("DELETE FROM sessions WHERE id = ?", (goes.id,))
        settings.delete_of_session(sql, goes.id)
        sql.execute("UPDATE sessions SET name = ? WHERE id = ?", (name, stays.id))
        sql.execute("UPDATE sessions SET parent = ? WHERE parent = ?", (name, other))
        if settings.get(sql, settings.CURRENT_SESSION) == other:
            settings.put(sql, settings.CURRENT_SESSION, name)
        sql.execute("UPDATE sources SET name = ? WHERE name = ?", (name, other))
        if stays.source == goes.source and goes.run:
            sql.execute("UPDATE sessions SET run = ? WHERE id = ?", (goes.run, stays.id))
        files.reset_import(db, goes.source)
    return other, name
