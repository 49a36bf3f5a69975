"""Which sessions and files are stored with their secrets masked, and masking those that are not."""

from __future__ import annotations

import json
import re
from dataclasses import replace
from typing import Literal, NamedTuple, cast

from memcli.log.events import steps_in
from memcli.log.runs import Run
from memcli.store import derived, erase, files, search, sessions, settings, upkeep
from memcli.store.codec import bindable, to_body
from memcli.store.database import Database
from memcli.store.files import ImportedFile
from memcli.store.log import Log
from memcli.store.reader import Reader
from memcli.store.writer import Writer
from memcli.system.locations import always_masks
from memcli.text.masking import masked_title, masked_whole, redact, redact_json

Progress = Literal["begun", "done"]
"""How far the masking of what a file had stored already has come."""


_QUOTATION = re.compile(r"""(?<!\w)["'{\[].*""", re.DOTALL)


class _Table(NamedTuple):
    """A table whose rows hold JSON to mask."""

    name: str
    id: str
    step: str
    """The column with the key of the step that a row is about."""
    of_session: str


_TABLES = (
    _Table("bodies", "key", "key", "key BETWEEN :first AND :last"),
    _Table("events", "id", "target", "session = :id"),
)


def is_masked(log: Reader) -> bool:
    file_key = f"{settings.MASKED_FILE}{log.session.source}"
    return bool(log.setting(settings.MASKED) or settings.get(log.sql, file_key))


def keep_masked(log: Writer) -> None:
    """Have whoever opens this session from now on mask what they add."""
    if not is_masked(log):
        log.set_setting(settings.MASKED, "yes")


def any_file_masked(db: Database) -> bool:
    with db.reading as sql:
        return bool(settings.starting_with(sql, settings.MASKED_FILE))


def progress(db: Database, source: ImportedFile) -> Progress | None:
    """Return how far the masking of a file's sessions has come. None means it is not masked."""
    with db.reading as sql:
        return cast(Progress | None, settings.get(sql, f"{settings.MASKED_FILE}{source.id}"))


def should_mask(
    db: Database,
    path: str | None,
    hash: str | None,
    *,
    asked: bool,
    moved: ImportedFile | None = None,
) -> bool:
    """Return whether to mask a file. `moved` is the file that has its session already."""
    if asked or always_masks():
        return True
    known = [*files.sources(db, path=path, hash=hash), *filter(None, [moved])]
    return any(progress(db, each) for each in known)


def masked_run(run: Run) -> Run:
    """Return a run with its secrets masked."""
    task = next((step.text for step in steps_in(run.entries) if step.kind == "task"), "")
    return replace(
        masked_whole(run),
        key=run.key,
        parent_key=run.parent_key,
        title=run.title and masked_title(run.title, task),
        entries=list(map(masked_whole, run.entries)),
    )


def unquoted(reason: str) -> str:
    """Return why a line was skipped, without quoting it. A secret cut short escapes masking."""
    return _QUOTATION.sub("…", redact(reason))


def mask_source(db: Database, source: ImportedFile) -> None:
    """Mask what earlier imports of a file stored, and leave no old text behind.

    The masked file then still matches its sessions. If this is interrupted, call it again.
    """
    if (reached := progress(db, source)) == "done":
        return
    lines = [(line, unquoted(reason)) for line, reason in json.loads(source.skipped or "[]")]
    skipped = json.dumps(lines) if lines else source.skipped
    with db.writing as sql:
        _save(db, source, "begun")
        sql.execute("UPDATE sources SET skipped = ? WHERE id = ?", (skipped, source.id))
        settings.delete(sql, settings.bookmark_key(source.id))
        stored = sessions.select(sql, "source = ?", source.id)
    changed = [_mask_session(Log(db, each.name)) for each in stored]
    if reached == "begun" or any(changed) or skipped != source.skipped:
        for session in stored:
            search.catch_up(db, session.keys)
        with db.writing as sql:
            erase.ask_to_scrub(sql, "index", "pages", "log")
        if not upkeep.finish_erasing(db):
            return  # A reader keeps the old text, so the next import tries again.
    _save(db, source, "done")


def _save(db: Database, source: ImportedFile, reached: Progress) -> None:
    with db.writing as sql:
        settings.put(sql, f"{settings.MASKED_FILE}{source.id}", reached)


def _mask_session(log: Log) -> bool:
    """Mask a session, and return whether it held a secret. Finding them takes no lock."""
    with log.read() as reader:
        rows = {table: _masked_rows(reader, table) for table in _TABLES}
        about = _masked_description(reader)
    if not (about or any(rows.values())):
        return False
    with log.write() as writer:
        sql, session = writer.sql, writer.session
        for table, changed in rows.items():
            _rewrite(writer, table, changed)
        ids = "SELECT key, task_id FROM steps WHERE session = ? AND task_id NOT NULL"
        masked_ids = [(redact(id), key) for key, id in sql.execute(ids, (session.id,))]
        sql.executemany(
            "UPDATE steps SET task_id = ?1 WHERE key = ?2 AND task_id != ?1", masked_ids
        )
        vars(session).update(about)
        derived.delete(sql, session.id)
        session.epoch += 1
    return True


def _rewrite(log: Writer, table: _Table, rows: list[tuple[str, int, str]]) -> None:
    name, id, step, _ = table
    stale = f"""INSERT OR IGNORE INTO search_stale
        SELECT key FROM search_rows WHERE key = (SELECT {step} FROM {name} WHERE {id} = ?)"""
    log.sql.executemany(f"UPDATE {name} SET json = ? WHERE {id} = ? AND json = ?", rows)
    log.sql.executemany(stale, ((row[1],) for row in rows))
    log.session.size += sum(len(new) - len(old) for new, _, old in rows)


def _masked_rows(log: Reader, table: _Table) -> list[tuple[str, int, str]]:
    """Return the new JSON, the id and the old JSON of each row that changes."""
    (first, last), changed = log.session.keys, []
    rows = f"SELECT {table.id}, json FROM {table.name} WHERE {table.of_session}"
    for key, body in log.sql.execute(rows, {"first": first, "last": last, "id": log.session.id}):
        if (new := redact_json(old := json.loads(body))) != old:
            changed.append((to_body(new), key, body))
    return changed


def _masked_description(log: Reader) -> dict[str, str | None]:
    """Return the session's own fields that masking changes, masked."""
    names = "project", "folder", "branch", "model", "task_id"
    old = {name: getattr(log.session, name) for name in names}
    new = redact_json(old)
    if title := log.session.title:
        task = "".join(step.text for step in log.steps("task", first=1))
        old["title"], new["title"] = title, masked_title(title, task)
    return {name: bindable(text) for name, text in new.items() if text != old[name]}
