"""Project notes: rules that the user has pinned for every session of a project.

They belong to no session, so no search finds them, and no age limit or `forget` takes them.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from memcli.errors import InvalidError
from memcli.store import settings
from memcli.store.database import Database
from memcli.store.sessions import SessionInfo
from memcli.system.projects import repository_of
from memcli.text.masking import redact
from memcli.text.quoting import PROJECT_NOTES, harmless, indented

LIMIT = 2_000
"""The most UTF-8 bytes that a project's notes take together, as an agent is given them."""


class ProjectNote(NamedTuple):
    """A pinned rule, and the number that it is erased by."""

    number: int
    text: str


def of_project(db: Database, project: str) -> list[ProjectNote]:
    """Return a project's notes as they are stored, oldest first."""
    with db.reading as sql:
        stored = settings.get(sql, settings.project_notes_key(project))
    return [ProjectNote(*each) for each in json.loads(stored or "[]")]


def of_session(db: Database, session: SessionInfo) -> list[ProjectNote]:
    """Return the notes of a session's project. Its folder may have become a repository since."""
    project = repository_of(session.folder or "") or session.project
    return of_project(db, project) if project else []


def written(notes: Sequence[ProjectNote]) -> str:
    """Return notes as a masked section for an agent's context, or "" if there are none."""
    return f"{PROJECT_NOTES}\n{_lines(notes)}" if notes else ""


def add(db: Database, project: str, text: str, *, masked: bool) -> ProjectNote:
    """Pin a note, unless the project has it already. Raise if the notes would pass `LIMIT`."""
    text = harmless(text).strip()
    if not text:
        raise InvalidError("The note is empty.")
    text = redact(text) if masked else text
    with db.writing:
        notes = of_project(db, project)
        if same := next((each for each in notes if each.text == text), None):
            return same
        notes.append(ProjectNote(notes[-1].number + 1 if notes else 1, text))
        if (size := len(_lines(notes).encode())) > LIMIT:
            raise InvalidError(
                f"With this note, the project's would take {size:,} bytes, and the most is"
                f" {LIMIT:,}. Shorten it, or erase another."
            )
        store(db, project, notes)
    return notes[-1]


def store(db: Database, project: str, notes: Sequence[ProjectNote]) -> None:
    """Replace a project's notes. `erase.erase_project_notes` also scrubs the files."""
    with db.writing as sql:
        settings.put(sql, settings.project_notes_key(project), json.dumps(notes) if notes else None)


def _lines(notes: Iterable[ProjectNote]) -> str:
    lines = (line for each in notes for line in indented(f"- {redact(each.text)}"))
    return harmless("\n".join(lines))
