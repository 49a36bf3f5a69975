"""Erasing steps and sessions for good: choosing what goes, and seeing the erase through."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from datetime import timedelta
from typing import NamedTuple

from memcli.errors import ErasedError
from memcli.session import project_notes
from memcli.session.catalog import Catalog, SessionInfo, sub_agents
from memcli.session.session import Session
from memcli.store import erase, settings, upkeep
from memcli.store.database import Database
from memcli.store.erase import HistoryLimits
from memcli.store.reader import Reader

__all__ = ["Erased", "HistoryLimits"]


class Erased(NamedTuple):
    """The outcome of an erase: how many bytes it freed, and whether the text is gone."""

    freed: int = 0
    scrubbed: bool = True
    """False while a reader in another process keeps the text in the database's files."""


def steps_to_erase(
    session: Session, ids: Iterable[str | int], age: timedelta | None
) -> dict[int, str]:
    """Return the ids, by number, of the steps with these whole ids and those past an age.

    No age takes a live session's instructions, since an agent may still be running on them. While
    an erase is unfinished, an erased id is no mistake: this may be the second try.
    """
    with session.log.read() as log:
        named = []
        for each in ids:
            try:
                named.append(log.get(each, prefixes=False))
            except ErasedError:
                if not erase.is_unfinished(log.sql):
                    raise
        handles = log.handles() if age else {}
        old = {number: handles[number] for number in (erase.older_than(log, age) if age else ())}
        if old and not log.session.imported:
            for prompt in log.state("system").conversation():
                old.pop(prompt.step_number, None)
    return {step.step_number: step.handle for step in named} | old


def all_steps(session: Session) -> dict[int, str]:
    """Return the id of each of the session's steps, by number."""
    with session.log.read() as log:
        return log.handles()


def with_sub_agents(session: Session) -> list[SessionInfo]:
    """Return what `erase_session` takes: the session, if it is stored, and its sub-agents'."""
    found = [session.info(), *sub_agents(session.log.db, session.name)]
    return [each for each in found if each.id]


def erase_steps(plan: Mapping[Session, Collection[int]]) -> Erased:
    """Erase these steps of one database.

    One commit notes all of it. If it is interrupted after that, the next erase finishes it.
    """
    db = next(iter(plan)).log.db
    before = upkeep.size_on_disk(db)
    with db.writing as sql:
        settings.delete_summaries(sql)
        for session, numbers in plan.items():
            if numbers:
                with session.log.write() as log:
                    erase.begin_erasing_steps(log, numbers)
                # The index may hold earlier words of a step that is no longer in it.
                erase.ask_to_scrub(sql, "index", "pages")
    return _finish(db, before)


def erase_session(session: Session) -> Erased:
    """Erase a session and its sub-agents' sessions, all of which go in one commit.

    The object stays usable, as an empty session with the same limits and masking.
    """
    db = session.log.db
    if not db.exists:
        return Erased()
    before = upkeep.size_on_disk(db)
    _ = session.masks  # It is cached, and so outlasts the setting that it is read from.
    session.log.remember_limits()
    with db.writing as sql:
        settings.delete_summaries(sql)
        for each in with_sub_agents(session):
            erase.begin_erasing_session(sql, each)
            erase.ask_to_scrub(sql, "index", "pages")
    return _finish(db, before)


def erase_project_notes(catalog: Catalog, project: str, numbers: Collection[int]) -> Erased:
    db = catalog.db
    before = upkeep.size_on_disk(db)
    with db.writing as sql:
        notes = project_notes.of_project(db, project)
        project_notes.store(db, project, [each for each in notes if each.number not in numbers])
        erase.ask_to_scrub(sql, "pages")
    return _finish(db, before)


def past_limits(session: Session, change: HistoryLimits) -> dict[str, dict[int, str]]:
    """Return the steps that `limit_history` would erase now: by session, their ids by number."""
    found = {}
    with session.log.read() as own:
        for each in erase.with_limits(own, change):
            log = Reader(own.sql, each, own.wall_clock)
            if numbers := erase.past_limits(log, exactly=True):
                handles = log.handles()
                found[each.name] = {number: handles[number] for number in sorted(numbers)}
    return found


def limit_history(session: Session, change: HistoryLimits) -> None:
    """Set the history limits of a session and those named under it, and erase what is past them."""
    with session.log.write() as log:
        upkeep.limit_history(log, session.log.db, change)


def finish_erasing(catalog: Catalog) -> Erased:
    return _finish(catalog.db, upkeep.size_on_disk(catalog.db))


def _finish(db: Database, size_before: int) -> Erased:
    scrubbed = upkeep.finish_erasing(db)
    return Erased(max(size_before - upkeep.size_on_disk(db), 0), scrubbed)
