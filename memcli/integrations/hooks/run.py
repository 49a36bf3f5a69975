"""Answering a client's event from the transcript of the agent that is calling."""

from __future__ import annotations

import io
from collections.abc import Sequence
from contextlib import closing
from itertools import takewhile

from memcli.calls.describe import is_notice
from memcli.context.turns import same_batch
from memcli.integrations.hooks.clients import CLAUDE_CODE, client_of
from memcli.integrations.hooks.events import Answer, Event
from memcli.integrations.hooks.install import lookup_tool
from memcli.integrations.hooks.transcripts import TAIL_BYTES, keeps_last_reply, transcript_of_event
from memcli.messages.content import BRIEF_START
from memcli.session import project_notes, summaries
from memcli.session.catalog import Catalog
from memcli.session.imports import Options, import_file
from memcli.steps import Outgoing, Step

_RECENT_STEPS = 200


def answer(event: Event, database: str, *, redact: bool = False, is_first: bool = True) -> Answer:
    """Bring the session's import up to date and, after a compaction, write its brief.

    Of several hooks that run for one event, only the one that `is_first` gives a brief.
    """
    transcript = transcript_of_event(event)
    with closing(Catalog(database)) as catalog:
        summary = summaries.take(catalog, event.session_id or "")
        if not transcript:
            return Answer(CLAUDE_CODE, remark="Claude Code did not say which agent had compacted.")
        info = transcript.catch_up(catalog, redact=redact)
        client, session = client_of(info.format), catalog.open(info.name)
        if not event.follows_compaction:
            return Answer(client)
        recent = session.steps(last=_RECENT_STEPS)
        compacting = client is CLAUDE_CODE and (summary is not None or _has_gone_on(recent))
        if not is_first or (not compacting and _has_brief(recent)):
            return Answer(client, remark="The agent had one already.")
        keeps = summary is not None and keeps_last_reply(transcript.path)
        brief = session.brief(
            compacting=compacting,
            summary=summary,
            kept=_from_last_reply(recent) if keeps else (),
            lookup_tool=lookup_tool(info.format, catalog.file, event.folder),
        )
    is_blind = compacting and summary is None
    return Answer(client, brief.text, "It did not have the summary." if is_blind else "")


def answer_from_end(event: Event, database: str) -> Answer | None:
    """Write a brief from the end of a long transcript alone, in a time that its size cannot change.

    It stores nothing. There is none if steps were erased, since the file may still have them.
    """
    from memcli.analysis.brief import write_brief

    transcript = transcript_of_event(event) if event.follows_compaction else None
    if not transcript or transcript.path.stat().st_size <= TAIL_BYTES:
        return None
    with closing(Catalog(database)) as catalog:
        if catalog.has_erased_steps:
            return None
    with transcript.path.open("rb") as file:
        first = file.readline(TAIL_BYTES)  # Codex names the session only there.
        file.seek(max(transcript.path.stat().st_size - TAIL_BYTES, len(first)) - 1)
        file.readline()
        lines = io.BytesIO(first + file.read())
    with closing(Catalog(":memory:")) as scratch:
        found = import_file(scratch, lines, Options(growing=True), reread=False).sessions
        session = transcript.own_among(found)
        entries = scratch.open(session.name).entries()
    client = client_of(session.format)
    with closing(Catalog(database)) as catalog:
        notes = project_notes.written(catalog.notes_of(session.project or ""))
    brief = write_brief(entries, compacting=client is CLAUDE_CODE, is_end=True, project_notes=notes)
    return Answer(client, brief.text)


def _has_gone_on(steps: Sequence[Step]) -> bool:
    """Whether the user or the model has spoken since the log's last compaction, if it has one.

    Claude Code writes a compaction down after its hooks, so the event is then about a new one.
    """
    return next((s.kind != "compaction" for s in reversed(steps) if not is_notice(s)), True)


def _has_brief(steps: Sequence[Step]) -> bool:
    """Whether a hook has given a brief since the log's last compaction."""
    since = takewhile(lambda step: step.kind != "compaction", reversed(steps))
    return any(BRIEF_START in s.text for s in since if is_notice(s) or s.kind == "system")


def _from_last_reply(steps: Sequence[Step]) -> list[int]:
    """Return the numbers of the steps of the model's last reply, and of all after it."""
    for at in reversed(range(len(steps))):
        step = steps[at]
        if step.kind == "compaction":
            break
        if isinstance(step, Outgoing) or (step.kind == "message" and not step.who):
            first = next((n for n in range(at) if same_batch(steps[n], step)), at)
            return [each.step_number for each in steps[first:]]
    return []
