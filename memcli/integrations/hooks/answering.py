"""What the hook answers to a client's event."""

from __future__ import annotations

import json
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from memcli.errors import InvalidError
from memcli.integrations.hooks import transcripts
from memcli.integrations.hooks.clients import CLAUDE_CODE, Client, client_of
from memcli.integrations.hooks.entries import lookup_tool
from memcli.session.catalog import Catalog
from memcli.session.session import brief_of


class Answer(NamedTuple):
    client: Client | None
    brief: str = ""

    @property
    def output(self) -> str:
        said = {"hookEventName": "SessionStart", "additionalContext": self.brief}
        return json.dumps({"hookSpecificOutput": said}) + "\n" if self.brief else ""


def answer(given: bytes, database: str, *, redact: bool = False) -> Answer:
    """Bring the session's import up to date and, after a compaction, write its brief."""
    event = _event(given)
    transcript = transcripts.of_event(event)
    with closing(Catalog(database)) as catalog:
        session = transcript.catch_up(catalog, redact=redact)
        client = client_of(session.format)
        if (event.get("hook_event_name"), event.get("source")) != ("SessionStart", "compact"):
            return Answer(client)
        brief = brief_of(
            catalog.open(session.name),
            compacting=client is CLAUDE_CODE,  # It writes the compaction down after its hooks.
            lookup_tool=lookup_tool(session.format, catalog.file, Path(str(event.get("cwd", "")))),
        )
    return Answer(client, brief.text)


def _event(given: bytes) -> dict[str, Any]:
    try:
        event = json.loads(given)
    except (ValueError, RecursionError):
        event = None
    if not isinstance(event, dict):
        raise InvalidError("The input is not a JSON object." if given else "There was no input.")
    return event
