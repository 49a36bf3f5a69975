"""The hook on a transcript that it cannot store in time."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from memcli.integrations.hooks import run
from memcli.integrations.hooks.events import Event
from memcli.session import imports
from memcli.session.catalog import Catalog
from memcli.store import imports as stored
from tests.invented import TIME, ClaudeLines, write_trace

EARLY, LATE = "Never touch the folder ledger-archive.", "Always run the linter first."
HURRIED = """from memcli.cli import hook, main
from memcli.integrations.hooks import run
import memcli.analysis.brief
hook.DEADLINE_SECONDS, hook._FIRST_WAIT, run.TAIL_BYTES = 5, 0.1, 8000
main()"""


def claude_talk(folder, session, *texts):
    lines = ClaudeLines(session)
    said = (
        lines.assistant(text, {"id": f"msg_{at}"}) if at % 2 else lines.user(text)
        for at, text in enumerate(texts)
    )
    return write_trace(folder / f"{session}.jsonl", said)


def codex_talk(folder, thread, *texts):
    def said(at, text):
        role, kind = ("assistant", "output_text") if at % 2 else ("user", "input_text")
        return {"type": "message", "role": role, "content": [{"type": kind, "text": text}]}

    records = [
        ("session_meta", {"id": thread}),
        *(("response_item", said(*each)) for each in enumerate(texts)),
        ("compacted", {"message": "Parts were looked at.", "replacement_history": []}),
    ]
    lines = ({"timestamp": TIME, "type": kind, "payload": body} for kind, body in records)
    return write_trace(folder / "rollout.jsonl", lines)


@pytest.fixture(params=[claude_talk, codex_talk])
def event(request, tmp_path):
    between = [text for n in range(60) for text in (f"Look at part {n}.", f"Part {n} is fine.")]
    path = request.param(tmp_path, "s1", "Hello.", "Hi.", EARLY, "Noted.", *between, LATE)
    usual = {"session_id": "s1", "hook_event_name": "SessionStart", "source": "compact"}
    return json.dumps(usual | {"transcript_path": str(path)}).encode()


def test_when_time_runs_out_the_brief_is_of_the_end_and_says_so(cli, db, event):
    cli("add", "Hello")
    with closing(sqlite3.connect(db)) as sql:
        sql.execute("BEGIN IMMEDIATE")
        command = [sys.executable, "-c", HURRIED, "hook", "run"]
        done = subprocess.run(command, input=event, capture_output=True, timeout=60)
    brief = json.loads(done.stdout)["hookSpecificOutput"]["additionalContext"]
    assert LATE in brief
    assert EARLY not in brief
    assert "only the latest part" in brief


def test_no_brief_of_the_end_can_bring_back_what_was_erased(cli, db, event, monkeypatch):
    monkeypatch.setattr(run, "TAIL_BYTES", 8000)
    run.answer(Event(event), str(db))
    assert LATE in run.answer_from_end(Event(event), str(db)).brief
    cli("forget", "-s", cli("sessions", "--json").json[0]["name"], "--yes")
    assert run.answer_from_end(Event(event), str(db)) is None


def test_a_run_that_was_cut_off_is_gone_on_with_and_not_begun_again(db, event, monkeypatch):
    monkeypatch.setattr(imports, "_PIECE_SIZE", 8000)
    monkeypatch.setattr(stored, "_BATCH_SECONDS", 0)
    monkeypatch.setattr(stored, "_REST_SECONDS", 0)
    append, starts = stored._append, []

    def cut_off(writer, run, *rest):
        starts.append(run.start.steps)
        if len(starts) == 90:
            raise KeyboardInterrupt
        append(writer, run, *rest)

    monkeypatch.setattr(stored, "_append", cut_off)
    with pytest.raises(KeyboardInterrupt):
        run.answer(Event(event), str(db))
    with closing(Catalog(db)) as catalog:
        assert [bool(each.partial) for each in catalog.every()] == [True]
    brief = run.answer(Event(event), str(db)).brief
    assert min(starts[89:]) > 0
    monkeypatch.undo()
    assert brief == run.answer(Event(event), ":memory:").brief
    assert EARLY in brief
