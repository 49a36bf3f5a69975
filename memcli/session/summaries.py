"""Summaries that Claude Code has told the hook of, and has yet to write to a transcript.

One waits in the database from one run of the hook to the next, as a rule for under a second.
It is always masked, and any erase deletes it.
"""

from __future__ import annotations

import json
from datetime import timedelta

from memcli.session.catalog import Catalog
from memcli.store import settings
from memcli.text.masking import redact
from memcli.values import wall_clock

_LIFETIME = timedelta(minutes=2)


def save(catalog: Catalog, session_id: str, writer_id: str, summary: str) -> None:
    """Keep a summary for `take`. The ids are the client's, of the session and of who wrote it."""
    value = json.dumps([(wall_clock() + _LIFETIME).timestamp(), redact(summary)])
    with catalog.db.writing as sql:
        settings.put(sql, f"{settings.SUMMARY}{session_id} {writer_id}", value)


def take(catalog: Catalog, session_id: str) -> str | None:
    """Remove and return the session's summary, and delete all that have expired.

    The client does not say which agent a summary is for, so of two it returns neither.
    """
    with catalog.db.reading as sql:
        if not settings.starting_with(sql, settings.SUMMARY):
            return None
    own: list[str] = []
    with catalog.db.writing as sql:
        for key, value in settings.starting_with(sql, settings.SUMMARY).items():
            expiry, summary = json.loads(value)
            if expiry < wall_clock().timestamp():
                settings.delete(sql, key)
            elif key.startswith(f"{settings.SUMMARY}{session_id} "):
                settings.delete(sql, key)
                own.append(summary)
    return own[0] if len(own) == 1 else None
