"""Answering the start of a new session: the project's notes, and its latest sessions."""

from __future__ import annotations

import shlex
from contextlib import closing, suppress
from pathlib import Path

from memcli.errors import StoreError
from memcli.integrations.hooks.clients import Client, client_of
from memcli.integrations.hooks.events import Answer, Event
from memcli.integrations.hooks.install import lookup_tool
from memcli.messages.content import OPENING_START
from memcli.session import project_notes, watch
from memcli.session.catalog import Catalog, SessionInfo
from memcli.session.listing import with_shown_titles
from memcli.session.project import project_sessions
from memcli.system.locations import always_masks, default_database, expanded
from memcli.system.projects import project_of, repository_of
from memcli.text.quoting import LATEST_SESSIONS, harmless
from memcli.values import local

LIMIT = 600
"""The most UTF-8 bytes that a start adds, besides the project's notes."""
_LISTED = 3
_LONGEST_COMMAND = 120


def answer(
    event: Event, database: str, client: Client | None, *, redact: bool, refreshes: bool = True
) -> Answer:
    """Write what a new session opens with. If it `refreshes`, it first reads what is new."""
    if not event.folder.is_absolute():
        return Answer(client, remark="The input has no cwd.")
    with closing(Catalog(database)) as catalog:
        if refreshes:
            with suppress(StoreError):  # A database that is busy or read-only can still answer.
                _catch_up(catalog, event, redact or always_masks())
        notes = catalog.notes_of(project_of(str(event.folder)))
        parts = [project_notes.written(notes)]
        if latest := _latest(catalog, event):
            parts.append(_listing(latest, _how_to_search(catalog, client, event.folder), catalog))
    return Answer(client, "\n\n".join(filter(None, [OPENING_START, *parts])) if any(parts) else "")


def _latest(catalog: Catalog, event: Event) -> list[SessionInfo]:
    """Return the project's last sessions that the user started and said something in."""
    return [
        each
        for each in project_sessions(catalog, str(event.folder))
        if each.title and each.trace_id != event.session_id
        if not (each.parent or each.parent_trace_id)
    ][:_LISTED]


def _catch_up(catalog: Catalog, event: Event, masked: bool) -> None:
    """Import the transcripts that could change the list, newest first, and no others."""
    latest, files, watched = _latest(catalog, event), catalog.files(), watch.watched(catalog)
    folders = {each.folder for each in project_sessions(catalog, str(event.folder))}
    places = set(map(project_of, filter(None, {str(event.folder), *folders})))

    def may_be_here(path: Path) -> bool:
        place = watch.project_in(path)
        # Only an import can tell whose a deleted worktree was, and one needs the user's consent.
        return place in places or bool(watched.folders and not repository_of(place))

    for written, path in watch.newest_first(catalog):
        if path.name.startswith("agent-") or path.stem.endswith(event.session_id or "/"):
            continue
        # A transcript keeps its name when it moves, and may then be another project's.
        is_listed = any(Path(files.get(each.source, "")).name == path.name for each in latest)
        oldest = latest[-1].newest_time if len(latest) == _LISTED else None
        is_recent = not oldest or written >= oldest.timestamp()
        if is_listed or (is_recent and may_be_here(path)):
            from memcli.session.imports import Options, import_all

            import_all(catalog, [path], Options(redact=masked or watched.masked))
            latest, files = _latest(catalog, event), catalog.files()


def _listing(latest: list[SessionInfo], how: str, catalog: Catalog) -> str:
    fixed = f"{OPENING_START}\n\n\n\n{LATEST_SESSIONS}\n{how}"
    width = (LIMIT - len(fixed.encode())) // len(latest) - 1
    lines = (_line(each, width) for each in with_shown_titles(catalog, latest))
    return "\n".join([LATEST_SESSIONS, *lines, how])


def _line(session: SessionInfo, width: int) -> str:
    """Return a session's day, client and title, quoted, in at most `width` bytes."""
    time, client = session.newest_time, client_of(session.format)
    about = filter(
        None, [f"{local(time):%Y-%m-%d}" if time else "", client.title if client else ""]
    )
    title = " ".join(harmless(session.title or "").split())
    line = f"\t> {', '.join(about)}: {title}".encode()
    return line.decode() if len(line) <= width else line[: width - 3].decode(errors="ignore") + "…"


def _how_to_search(catalog: Catalog, client: Client | None, folder: Path) -> str:
    if tool := lookup_tool(
        client.format if client else None, catalog.file, folder, "search_memory"
    ):
        return f'To search all of its sessions, call {tool} with scope="project".'
    command = "memcli search --here WORDS"
    if catalog.file and catalog.file != expanded(default_database()).absolute():
        named = harmless(f"{command} --db {shlex.quote(str(catalog.file))}")
        command = named if len(named.encode()) <= _LONGEST_COMMAND else command
    return f"To search all of its sessions, run `{command}`."
