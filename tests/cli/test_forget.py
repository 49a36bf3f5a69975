import contextlib
import json
import os
import shutil
import sqlite3
import time
from datetime import UTC, datetime, timedelta

import pexpect
import pytest

from memcli import (
    ActionStep,
    DelegationStep,
    MemcliError,
    Memory,
    ScratchpadStep,
    SystemPromptStep,
    TaskStep,
)
from memcli.log.events import Mark
from memcli.store import database
from tests.programs import call_line, terminal, write_trace

SECRET = "zqxjkvbwsecret"


def on_disk(db):
    return b"".join(path.read_bytes() for path in db.parent.glob(f"{db.name}*"))


@pytest.fixture
def memory(db):
    """Left open, as an agent's would be, with the secret wherever a step's text can get to."""
    with Memory(db) as memory:
        memory.add(TaskStep(f"{SECRET} is the word"))
        memory.add(DelegationStep(f"Is it {SECRET}?", "peer", f"id-{SECRET}"))
        memory.add(ActionStep("read", observation="harmless"))
        memory.search(SECRET)
        memory.update("TR-1", response=f"Yes, {SECRET}. " * 20_000)
        memory.search(SECRET)
        with memory._log.write() as log:
            log.add_event(Mark("summary", (2,), f"It is {SECRET}"))
        memory.compress("TR-1", "TR-2")
        memory.context()
        yield memory


def test_an_erased_step_leaves_no_trace_and_says_so(cli, db, memory):
    size = len(on_disk(db))
    assert cli("forget", "TR-1", "step-1", "--yes").status == 0
    assert SECRET.encode() not in on_disk(db)
    assert len(on_disk(db)) < size - 300_000
    assert SECRET not in memory.context().dashboard()
    assert memory.search(SECRET) == []
    assert all("was erased" in cli("task", each).err for each in ("TR-1", "1", f"id-{SECRET}"))
    assert [task.id for task in memory.rolling.tasks()] == ["TR-2"]
    assert memory.add(ActionStep("read")).id == "TR-3"
    assert "0 pruned" in cli("memory").out
    assert cli("doctor").status == 0


def test_a_session_is_erased_only_when_it_is_named(cli, db, memory, monkeypatch):
    cli("add", "Stays", "-s", "other")
    monkeypatch.setenv("MEMCLI_SESSION", "default")
    assert cli("forget", "--yes").status == 2
    assert cli("-s", "default", "forget", "--yes").status == 0
    assert SECRET.encode() not in on_disk(db)
    assert [session["name"] for session in cli("sessions", "--json").json] == ["other"]
    assert cli("doctor").status == 0


def names(cli):
    return sorted(session["name"] for session in cli("sessions", "--json").json)


def write_rollout(folder, id, text, **header):
    said = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
    records = [("session_meta", {"id": id, **header}), ("response_item", said)]
    lines = [{"timestamp": "2026-01-01T00:00:00Z", "type": t, "payload": p} for t, p in records]
    (folder / f"{id}.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))


def test_a_session_takes_its_sub_agents_along_and_says_so(cli, db, tmp_path):
    (folder := tmp_path / "rollouts").mkdir()
    write_rollout(folder, "lead", "Plan it")
    write_rollout(folder, "child", f"Look up {SECRET}", parent_thread_id="lead")
    write_rollout(folder, "grandchild", f"Check {SECRET}", parent_thread_id="child")
    write_rollout(folder, "fork", "Try another way", forked_from_id="lead")
    cli("import", folder)
    what = "session 'lead' (1 step) and its 2 sub-agent sessions (2 steps: 'child', 'grandchild')"
    forget = "forget", "-s", "lead"
    assert f"Would erase {what}." == " ".join(cli(*forget, "--dry-run").out.split())
    assert what in " ".join(cli(*forget).err.split())
    listed = cli(*forget, "--dry-run", "--json").json["erased"]
    assert [each["session"] for each in listed] == ["lead", "child", "grandchild"]
    assert what in " ".join(cli(*forget, "--yes").out.split())
    cli("import", folder)
    cli("import", shutil.copytree(folder, tmp_path / "copies"))
    assert names(cli) == ["fork"]
    assert SECRET.encode() not in on_disk(db)


@pytest.mark.parametrize("is_stored", [True, False])
def test_agents_in_tool_calls_go_with_their_caller_and_other_users_stay(cli, is_stored):
    inner = ["app/calls/TR-4", "app/calls/TR-4+", "app/calls/TR-9/calls/TR-1"]
    others = ["app/bob", "app/bob/calls/TR-4", "app/calls", "app2/calls/TR-4"]
    for name in ["app"] * is_stored + inner + others:
        cli("add", "Hello", "-s", name)
    assert "3 sub-agent sessions" in cli("forget", "-s", "app", "--yes").out
    assert names(cli) == others


def test_an_erased_memory_goes_on_as_an_empty_session(cli, db, memory):
    asked = [{"role": "user", "content": f"Is it {SECRET}?"}]
    memory.fit(asked, 1000)
    cli("add", SECRET, "-s", "default/calls/TR-1")
    cli("add", "Stays", "-s", "default/bob")
    memory.erase()
    assert SECRET.encode() not in on_disk(db)
    assert names(cli) == ["default/bob"]
    assert (memory.steps(), memory.rolling.tasks(), memory.search(SECRET)) == ([], [], [])
    assert (memory.context().tokens, memory.check("read")) == (0, None)
    assert memory.fit(asked, 1000) == asked
    assert memory.add(ActionStep("read")).id == "TR-1"


def test_an_erased_memory_keeps_its_limits_and_goes_on_masking(cli, db):
    key = "ghp_" + "a1B2c3" * 6
    with Memory(db, max_size=7, redact=True) as memory:
        memory.limit_history(max_age=timedelta(days=30), max_bytes=10_000)
        memory.add(TaskStep("Hello"))
    limits = cli("limits", "--json").json
    with Memory(db) as memory:
        memory.erase()
        assert key not in memory.add(TaskStep(f"Use {key}")).text
    assert cli("limits", "--json").json == limits


def test_erasing_a_memory_that_was_never_written_makes_no_file(db):
    with Memory(db) as memory:
        memory.erase()
    assert not db.exists()


def test_nothing_goes_without_consent(cli, memory):
    assert cli("forget", "TR-1", "--dry-run").out == "Would erase TR-1 of session 'default'.\n"
    assert "--yes" in cli("forget", "TR-1").err
    assert cli("forget", "id-", "--yes").status == 1
    for answer, left in (("n", 3), ("y", 2)):
        asking = terminal("forget", "TR-1")
        asking.expect_exact("cannot be undone")
        asking.sendline(answer)
        asking.expect(pexpect.EOF)
        assert len(memory.history()) == left


def test_a_reader_that_keeps_the_text_is_reported(cli, db, memory, monkeypatch):
    monkeypatch.setattr(database, "LOCK_WAIT_SECONDS", 0.05)
    with contextlib.closing(sqlite3.connect(db, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM steps").fetchall()
        assert "doctor --repair" in cli("forget", "-s", "default", "--yes").err
    assert cli("doctor", "--repair").status == 0
    assert SECRET.encode() not in on_disk(db)


def test_erasing_by_age_covers_every_session(cli):
    cli("import", "sample:devops")
    cli("add", "New")
    erased = cli("forget", "--older-than", "1d", "--all", "--yes", "--json").json["erased"]
    assert [(each["session"], len(each["ids"])) for each in erased] == [("devops", 9)]
    assert len(cli("history", "--json").json) == 1


def test_erasing_by_age_spares_the_instructions_that_an_agent_still_sends(cli, db):
    earlier, current = ({"role": "system", "content": text} for text in ("Be curt.", "Be kind."))
    asked = [{"role": "user", "content": text} for text in ("Old", "New")]
    with Memory(db) as memory:
        for prompt in earlier, current:
            memory.fit([prompt, asked[0]], budget=1000)
        with contextlib.closing(sqlite3.connect(db)) as sql, sql:
            sql.execute("UPDATE steps SET time = 0")
        cli("forget", "--older-than", "1d", "--yes")
        assert [step.text for step in memory.steps()] == ["Be kind."]
        sent = memory.fit([current, *asked], budget=1000)
    assert (sent[0], sent[-1]) == (current, asked[1])
    assert asked[0] not in sent


def test_no_import_brings_an_erased_step_back_unasked(cli, db, tmp_path):
    lines = [call_line(1), call_line(2, SECRET), call_line(3)]
    trace = write_trace(tmp_path / "run.jsonl", lines)
    cli("replay", trace)
    cli("forget", "TR-2", "--yes")
    cli("import", shutil.copy(trace, tmp_path / "copy.jsonl"))
    cli("replay", write_trace(trace, [*lines, call_line(4)]))
    assert [task["id"] for task in cli("history", "--json").json] == ["TR-1", "TR-3", "TR-4"]
    assert "--restore" in cli("import", write_trace(trace, lines[1:])).err
    assert SECRET.encode() not in on_disk(db)

    write_trace(tmp_path / "out.jsonl", []).write_text(cli("export").out)
    other = ("--db", tmp_path / "other.db")
    assert cli("replay", tmp_path / "out.jsonl", "--json", *other).json["sessions"][0]["calls"] == 3
    assert "was erased" in cli("task", "TR-2", *other).err


def test_no_import_brings_an_erased_session_back_unasked(cli):
    cli("replay", "sample:devops")
    cli("forget", "-s", "devops", "--yes")
    assert cli("import", "sample:devops", "--json").json["sessions"] == []
    assert "--restore" in cli("replay", "sample:devops").err
    assert cli("import", "sample:devops", "--restore", "--json").json["sessions"][0]["calls"] == 9


def test_a_size_limit_keeps_the_file_bounded_and_what_contexts_need(cli, db):
    cli("limits", "--history-size", "100KB")
    with Memory(db) as memory:
        memory.add_all([TaskStep("The goal"), ScratchpadStep("The plan", pinned=True)])
        for number in range(600):
            step = memory.add(ActionStep("run", {"n": number}))
            memory.update(step.id, response=f"{number} " * 1000)
        assert [step.text for step in memory.steps()[:2]] == ["The goal", "The plan"]
        assert 15 < memory.action_count < 30
        assert memory.context(8000).tokens <= 8000
        with pytest.raises(MemcliError, match="erased"):
            memory.get("TR-1")
    assert len(on_disk(db)) < 400_000


@pytest.mark.parametrize("step", [ActionStep("run", observation="ok"), TaskStep("Hello")])
def test_an_age_limit_erases_as_time_passes(step):
    now = datetime(2026, 1, 1, tzinfo=UTC)
    with Memory(":memory:", clock=lambda: now) as memory:
        memory.limit_history(max_age=timedelta(days=10))
        for _ in range(40):
            now += timedelta(days=1)
            memory.add(step)
        assert 9 <= (now - memory.steps()[1].timestamp).days <= 12


def test_a_history_limit_erases_nothing_without_consent(cli, db):
    with Memory(db) as memory:
        memory.add_all(ActionStep("run", observation=f"{n} {SECRET} " * 20) for n in range(200))
        before = cli("limits", "--json").json
        limit = "limits", "--history-size", "10KB", "--max-size", "5"
        (planned,) = cli(*limit, "--dry-run", "--json").json["erased"]
        what = f"{len(planned['ids'])} steps of session 'default'"
        assert what in cli(*limit, "--dry-run").out
        refused = cli(*limit)
        assert (refused.status, what in refused.err, "--yes" in refused.err) == (1, True, True)
        asking = terminal(*limit)
        asking.expect_exact(f"Erase {what}?")
        asking.sendline("n")
        asking.expect(pexpect.EOF)
        assert (cli("limits", "--json").json, memory.action_count) == (before, 200)

        assert f"Erased {what}." in cli(*limit, "--yes").out
        assert [step.id for step in memory.steps()] == [
            id for n in range(1, 201) if (id := f"TR-{n}") not in planned["ids"]
        ]
        assert memory.rolling.max_size == 5
        assert cli("limits", "--history-age", "1d", "--json").json["erased"] == []


def days_ago(days):
    return lambda: datetime.now(UTC) - timedelta(days=days)


def talk(db, name, days):
    """A conversation of so many days ago, with the secret in all that a live session keeps."""
    with Memory(db, name, clock=days_ago(days)) as memory:
        said = [{"role": role, "content": f"{role} {SECRET}"} for role in ("system", "user")]
        memory.fit(said, 1000)
        memory.add_all([ScratchpadStep(SECRET, pinned=True), ActionStep("run", {"on": SECRET})])
        memory.search(SECRET)


@pytest.mark.parametrize("way", ["command", "open", "write"])
def test_an_age_limit_reaches_a_session_that_no_one_writes_to(cli, db, way):
    clock = days_ago(31)
    talk(db, "app/before", 31)
    with Memory(db, "app", clock=lambda: clock()) as app:
        app.limit_history(max_age=timedelta(days=30))
        app.add(SystemPromptStep("Be kind."))
        with Memory(db, "apple", clock=clock) as unlimited:
            unlimited.add(TaskStep("Stays"))
        assert SECRET.encode() in on_disk(db)
        clock = days_ago(0)
        if way == "command":
            cli("sessions")
        elif way == "open":
            Memory(db, "other").close()
        else:
            app.add(TaskStep("Hello"))
        assert SECRET.encode() not in on_disk(db)
        assert app.steps()[0].text == "Be kind."
    assert len(cli("history", "-s", "apple", "--json").json) == 1
    assert cli("doctor").status == 0


def test_a_session_that_is_not_yet_idle_keeps_its_first_task(db):
    with Memory(db, clock=days_ago(40)) as memory:
        memory.limit_history(max_age=timedelta(days=30))
        memory.add_all([TaskStep("The goal"), ActionStep("old", observation="ok")])
    with Memory(db, clock=days_ago(20)) as memory:
        memory.add(ActionStep("new", observation="ok"))
    with Memory(db) as memory:
        assert [step.handle for step in memory.steps()] == ["step-1", "TR-2"]


def test_a_limit_holds_for_the_sessions_named_under_it_unless_theirs_is_stricter(cli, db):
    def ages():
        shown = (cli("limits", "-s", name, "--json").json for name in ("app/old", "app/strict"))
        return [each["history_age_seconds"] for each in shown]

    talk(db, "app/old", 40)
    cli("limits", "-s", "app/strict", "--history-age", "1h")
    assert "of session 'app/old'" in cli("limits", "-s", "app", "--history-age", "30d").err
    assert ages() == [None, 3600]
    cli("limits", "-s", "app", "--history-age", "30d", "--yes")
    assert (ages(), SECRET.encode() in on_disk(db)) == ([30 * 86400, 3600], False)
    cli("limits", "-s", "app", "--history-age", "none")
    assert ages() == [None, 3600]


@pytest.mark.parametrize("obstacle", ["read-only", "locked"])
def test_a_database_that_cannot_be_swept_opens_at_once(db, monkeypatch, obstacle):
    talk(db, "default", 40)
    with Memory(db, clock=days_ago(40)) as memory:
        memory.limit_history(max_age=timedelta(days=30))
    other = sqlite3.connect(db, isolation_level=None)
    with contextlib.closing(other), monkeypatch.context() as patch:
        if obstacle == "locked":
            other.execute("BEGIN IMMEDIATE")
        else:
            patch.setattr(os, "access", lambda *_: False)  # File modes do not bind root.
        start = time.monotonic()
        with Memory(db) as memory:
            assert len(memory.steps()) == 4
        assert time.monotonic() - start < database.LOCK_WAIT_SECONDS / 2
    with Memory(db) as memory:
        assert memory.steps() == []


def test_opening_a_database_writes_nothing_between_sweeps(db):
    with Memory(db) as memory:
        memory.limit_history(max_age=timedelta(days=30))
        memory.add(TaskStep("Hello"))
        before = on_disk(db.with_name(f"{db.name}-wal"))
        Memory(db).close()
        assert on_disk(db.with_name(f"{db.name}-wal")) == before
