"""Erasing for good, and looking after a database: its health, repairs and backups."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from memcli.errors import StoreError
from memcli.session.catalog import Catalog
from memcli.session.session import Session
from memcli.store import erasing, search_index, upkeep


class Erased(NamedTuple):
    freed: int = 0
    scrubbed: bool = True
    """False while a reader in another process keeps the text in the database's files."""


def chosen(session: Session, ids: Iterable[str | int], age: timedelta | None) -> dict[int, str]:
    """The steps with these whole ids, and those past an age: their ids, by number.

    No age takes a live session's instructions, since an agent may still be running on them.
    """
    with session.log.read() as log:
        named = [log.resolve(each, prefixes=False) for each in ids]
        handles = log.handles() if age else {}
        old = {number: handles[number] for number in (erasing.older_than(log, age) if age else ())}
        if old and not log.session.imported:
            for prompt in log.state(["system"]).conversation():
                old.pop(prompt.step_number, None)
    return {step.step_number: step.handle for step in named} | old


def every_id(session: Session) -> dict[int, str]:
    with session.log.read() as log:
        return log.handles()


def erase(plan: Mapping[Session, Iterable[int]], *, whole: bool = False) -> Erased:
    """Erase these steps of one database in one commit, or with `whole`, their sessions."""
    db = next(iter(plan)).log.db
    before = upkeep.size_on_disk(db)
    with db.writing:
        for session, numbers in plan.items():
            with session.log.write() as log:
                if whole:
                    erasing.erase_session(log)
                else:
                    erasing.erase_steps(log, list(numbers))
    scrubbed = upkeep.scrub(db)
    return Erased(max(before - upkeep.size_on_disk(db), 0), scrubbed)


def health(catalog: Catalog) -> upkeep.Health:
    return upkeep.health(catalog.db)


def repair(catalog: Catalog) -> None:
    search_index.rebuild(catalog.db)
    if not upkeep.scrub(catalog.db):
        raise StoreError("Another program is reading the database. Close it, and try again.")


def back_up(catalog: Catalog, target: Path) -> None:
    upkeep.back_up(catalog.db, target)
