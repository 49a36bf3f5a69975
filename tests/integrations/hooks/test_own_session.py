import asyncio

import pytest
from mcp import Client

from memcli.integrations.hooks.clients import CLIENTS
from memcli.integrations.mcp import build_client_server
from tests.invented import claude_transcript, codex_transcript, result, use

LOOKUP = "mcp__memcli__get_tool_result"


@pytest.fixture
def ask(db, monkeypatch):
    monkeypatch.setattr("memcli.integrations.hooks.transcripts._WAIT_SECONDS", 0)

    async def call(client, meta, tool, arguments):
        async with Client(build_client_server(CLIENTS[client], str(db), "o200k_base")) as server:
            return (await server.call_tool(tool, arguments, meta=meta)).content[0].text

    def ask(client, meta, tool="get_tool_result", **arguments):
        return asyncio.run(call(client, meta, tool, arguments or {"tool_id": "TR-1"}))

    return ask


def test_codex_is_answered_from_the_thread_that_it_names(ask, tmp_path):
    for thread in ("one", "two"):
        codex_transcript(tmp_path, thread, "Read it.", output=f"heron {thread}")
    assert ask("codex", {"threadId": "one"}) == "[TR-1]\nheron one"
    found = ask("codex", {"threadId": "two"}, "search_memory", query="heron")
    assert ("heron two" in found, "heron one" in found) == (True, False)


def test_claude_code_is_answered_from_the_transcript_that_waits_for_the_call(ask, tmp_path):
    answered = use("u1", LOOKUP), result("u1", "long ago")
    claude_transcript(tmp_path, "old", "Go.", *answered, output="of an old session")
    claude_transcript(tmp_path, "new", "Go.", use("u1", LOOKUP), output="of the parent")
    claude_transcript(tmp_path, "new", "Go.", use("u2", LOOKUP), agent="a7", output="of the child")
    assert ask("claude-code", {"claudecode/toolUseId": "u1"}) == "[TR-1]\nof the parent"
    assert ask("claude-code", {"claudecode/toolUseId": "u2"}) == "[TR-1]\nof the child"


def test_a_search_does_not_find_itself(ask, tmp_path):
    search = use("u1", "mcp__memcli__search_memory", query="grey heron")
    claude_transcript(tmp_path, "s1", "Go.", search, output="The heron is grey.")
    found = ask("claude-code", {"claudecode/toolUseId": "u1"}, "search_memory", query="grey heron")
    assert ("TR-1" in found, "TR-2" in found) == (True, False)


def test_each_call_sees_what_the_transcript_has_gained_and_notes_stay(ask, cli, tmp_path):
    said = [use("u1", "mcp__memcli__note")]
    claude_transcript(tmp_path, "s1", "Go.", *said)
    ask("claude-code", {"claudecode/toolUseId": "u1"}, "note", text="The port is 8443", pin=True)
    said += [result("u1", "Noted."), use("t2", command="ls"), result("t2", "egret.txt")]
    claude_transcript(tmp_path, "s1", "Go.", *said, use("u2", LOOKUP))
    assert "egret.txt" in ask("claude-code", {"claudecode/toolUseId": "u2"}, tool_id="TR-3")
    assert "The port is 8443" in cli("brief", "-s", "s1").out


@pytest.mark.parametrize(
    ("client", "meta"),
    [
        ("codex", None),
        ("codex", {"threadId": "*"}),
        ("codex", {"threadId": "another"}),
        ("claude-code", {"claudecode/toolUseId": "u9"}),
        ("claude-code", {"claudecode/toolUseId": "in-both"}),
    ],
)
def test_a_session_is_never_guessed(ask, tmp_path, client, meta):
    codex_transcript(tmp_path, "one", "Go.")
    for session in ("s1", "s2"):
        claude_transcript(tmp_path, session, "Go.", use("in-both", LOOKUP))
    assert "cannot tell which session is yours" in ask(client, meta)


def test_only_the_session_with_the_callers_id_is_answered_unmasked(ask, tmp_path):
    codex_transcript(tmp_path, "one-two", "Go.", output="DB_PASS=swordfish")
    claude_transcript(tmp_path, "s1", "Go.", use("u1", LOOKUP), output="DB_PASS=swordfish")
    claude_transcript(
        tmp_path, "s1", "Go.", use("u2", LOOKUP), agent="a7", output="DB_PASS=swordfish"
    )
    assert ask("codex", {"threadId": "one-two"}) == "[TR-1]\nDB_PASS=swordfish"
    for call in "u1", "u2":
        assert ask("claude-code", {"claudecode/toolUseId": call}) == "[TR-1]\nDB_PASS=swordfish"
    # Only the file's name ends in this id.
    assert ask("codex", {"threadId": "two"}) == "[TR-1]\nDB_PASS=[REDACTED]"
