"""The hook through a compaction: the summary, whose brief it is, and giving it only once."""

import json
import threading
from datetime import timedelta

import pytest

from memcli.integrations.hooks.events import Event, in_turn
from memcli.integrations.hooks.run import answer
from memcli.session import summaries
from tests.integrations.hooks.test_run import brief, event
from tests.invented import ClaudeLines, codex_transcript, result, use, write_trace
from tests.paths import SHARED, needs_shared

RULE = "Never touch the folder ledger-archive."
SAID = "Prices are kept in whole cents everywhere."
LATEST = "Weigh the quinces on the small scales."
SUB_RULE = "Count only the herons."
SUMMARY = f"The user said: {SAID}"


class Claude:
    """A transcript of Claude Code's that grows."""

    def __init__(self, folder, version="2.1.358", agent=None):
        own = {"isSidechain": True, "agentId": agent} if agent else {}
        self.lines, self.written = ClaudeLines("s1", version=version, **own), []
        self.path = folder / (f"s1/subagents/agent-{agent}.jsonl" if agent else "s1.jsonl")

    def add(self, *lines):
        self.written += lines
        write_trace(self.path, self.written)
        return self

    def works(self, prompt):
        lines, id = self.lines, f"t{len(self.written)}"
        call = use(id, command="ls")
        return self.add(lines.user(prompt), lines.assistant(call), lines.user(result(id, "a.txt")))

    def delegates(self, **answered):
        self.add(self.lines.assistant(use("d1", "Agent", prompt=SUB_RULE)))
        if answered:
            self.add(self.lines.user(result("d1", "Started."), toolUseResult=answered))

    def compacts(self, kept=0):
        uuids = [line["uuid"] for line in self.written[len(self.written) - kept :]]
        boundary = self.lines.boundary({"preservedMessages": {"uuids": uuids}})
        return self.add(boundary, self.lines.user(SUMMARY, isCompactSummary=True))

    def stops(self, said=f"<analysis>{RULE}</analysis><summary>{SUMMARY}</summary>", **fields):
        usual = {"hook_event_name": "SubagentStop", "agent_type": "", "agent_id": "a1"}
        assert brief(event(self.path, **usual | fields, last_assistant_message=said)) is None


@pytest.fixture
def claude(tmp_path):
    return Claude(tmp_path).works(f"{RULE} {SAID}")


def stored(db):
    return b"".join(path.read_bytes() for path in db.parent.glob(f"{db.name}*"))


@pytest.mark.parametrize(("version", "kept"), [("2.1.358", 2), ("2.1.50", 0)])
def test_it_sends_what_brief_shows_afterwards(cli, tmp_path, version, kept):
    claude = Claude(tmp_path, version).works(f"{RULE} {SAID}")
    claude.add(claude.lines.assistant("It is there."), claude.lines.user(LATEST))
    claude.stops()
    sent = brief(event(claude.path))
    assert (RULE in sent, SAID in sent, LATEST in sent) == (True, False, not kept)
    cli("import", claude.compacts(kept).path)
    assert cli("brief", "-s", "s1", "--json").json["text"] == sent


def test_a_summary_serves_once_and_then_the_brief_does_without(cli, claude, db):
    claude.stops()
    assert SAID not in brief(event(claude.path))
    assert SUMMARY.encode() not in stored(db)
    assert SAID in brief(event(claude.path))
    assert "did not have the summary" in cli("doctor", "--json").out


def test_a_summary_that_may_be_another_agents_is_not_used(claude):
    claude.stops(session_id="s2")
    assert SAID in brief(event(claude.path))
    claude.stops(agent_id="a1")
    claude.stops(agent_id="a2")
    assert SAID in brief(event(claude.path))


def test_a_summary_expires(claude, db, monkeypatch):
    claude.stops()
    later = summaries.wall_clock() + timedelta(minutes=3)
    monkeypatch.setattr(summaries, "wall_clock", lambda: later)
    assert SAID in answer(Event(event(claude.path)), str(db)).brief
    assert SUMMARY.encode() not in stored(db)


@pytest.mark.parametrize("what", [["--session", "s1"], ["TR-1", "-s", "s1"]])
def test_a_waiting_summary_is_masked_and_forget_erases_it(cli, claude, db, what):
    cli("import", claude.path)
    key = "ghp_" + "a1B2c3D4e5F6" * 3
    claude.stops(f"<summary>The pelican has {key}.</summary>")
    assert (b"pelican" in stored(db), key.encode() in stored(db)) == (True, False)
    assert cli("forget", *what, "--yes").status == 0
    assert b"pelican" not in stored(db)


@pytest.mark.parametrize("fields", [{"agent_type": "Explore"}, {"said": "Run the tests next."}])
def test_any_other_sub_agents_stop_opens_no_database(claude, db, fields):
    claude.stops(**fields)
    assert not db.exists()


def test_a_late_hook_gives_no_second_brief_but_the_next_compaction_gets_one(claude):
    first = brief(event(claude.compacts().path))
    assert (RULE in first, SAID in first) == (True, False)
    assert brief(event(claude.path)) == first  # The agent has not been given it.
    claude.add(claude.lines.line("attachment", attachment={}, rendered=[{"content": first}]))
    assert brief(event(claude.path)) is None
    assert RULE in brief(event(claude.works(LATEST).path))


def test_a_late_hook_of_codex_gives_no_second_brief(tmp_path):
    path = codex_transcript(tmp_path, "s1", RULE)

    def says(role, text):
        said = {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}
        with path.open("a") as file:
            print(json.dumps({"type": "response_item", "payload": said}), file=file)

    says("developer", brief(event(path)))
    assert brief(event(path)) is None
    says("assistant", "On it.")
    assert brief(event(path)) is None


def test_of_hooks_that_run_at_once_only_the_first_answers(claude, db, monkeypatch):
    fcntl = pytest.importorskip("fcntl")
    given, waits, briefs, flock = Event(event(claude.path)), threading.Event(), [], fcntl.flock

    def run():
        with in_turn(given) as is_first:
            briefs.append(answer(given, str(db), is_first=is_first).brief)

    def noting(file, how):
        if how == fcntl.LOCK_EX:
            waits.set()
        flock(file, how)

    monkeypatch.setattr(fcntl, "flock", noting)
    with in_turn(given) as is_first:
        (second := threading.Thread(target=run)).start()
        assert (is_first, waits.wait(60)) == (True, True)
    second.join()
    run()
    assert [RULE in each for each in briefs] == [False, True]


def test_without_an_id_the_one_sub_agent_that_is_awaited_gets_its_own_brief(claude, tmp_path):
    claude.delegates()
    assert brief(event(claude.path)) is None
    Claude(tmp_path, agent="a7").works(SUB_RULE)
    own = brief(event(claude.path))
    assert (SUB_RULE in own, RULE in own) == (True, False)
    Claude(tmp_path, agent="a8").works("Count the geese.")
    assert brief(event(claude.path)) is None


@pytest.mark.parametrize(("version", "is_certain"), [("2.1.280", False), ("2.1.358", True)])
def test_a_sub_agent_in_the_background_may_be_the_one_that_compacted(tmp_path, version, is_certain):
    claude = Claude(tmp_path, version).works(RULE)
    claude.delegates(status="async_launched", agentId="a7")
    agent = Claude(tmp_path, version, "a7").works(SUB_RULE)
    assert bool(brief(event(claude.path))) == is_certain
    agent.add(agent.lines.assistant("Nine herons."))
    assert RULE in brief(event(claude.path))


@needs_shared
def test_the_reported_sub_agent_does_not_get_its_parents_orders():
    path = SHARED / "cases/reported/subagent-hook/5a3eb800.jsonl"
    own = brief(event(path, session_id="5a3eb800"))
    assert ("Count the ladders." in own, "pear branch" in own) == (True, False)
