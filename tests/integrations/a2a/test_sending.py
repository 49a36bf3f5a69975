"""Sending, against agents that the official SDK serves on loopback."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pexpect
import pytest
from pexpect.popen_spawn import PopenSpawn

from memcli import Memory
from tests.integrations.a2a.peers import every_dialect, until
from tests.programs import MEMCLI, jsonl, terminal

SECRET = "s3cret-0f-the-test"
BEARER = f"Authorization: Bearer {SECRET}"


@pytest.fixture
def run(request):
    return request.getfixturevalue("cli")


def settled(run, id, state="completed"):
    until(lambda: run("task", id, "--json").json["state"] == state)
    return run("task", id, "--json").json


def stored(db):
    with Memory(db) as memory:
        return memory.history()


def everything_under(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_the_repl_sends_at_once_and_shows_the_answer_later(serve, tmp_path):
    peer = serve(token=SECRET)
    repl = terminal()

    def enter(line, expected):
        repl.expect("memcli>")
        repl.sendline(line)
        repl.expect(expected)

    enter(f":connect {peer.url} --header '{BEARER}'", "Connected to Echo")
    enter(":card", "Says it back")
    enter(":remote slow, what's --json", r"TR-1 \(task [-\w]+\): (Submitted|Working)")
    peer.agent.release.set()
    enter(":memory", "Completed")
    enter(":memoryTask 1", "echo: slow, what's --json")
    enter(":disconnect", "Disconnected")
    enter(f":connect {peer.url}", "HTTP 401")
    enter(f":connect {peer.url.replace('//', f'//me:{SECRET}@')}", "HTTP 401")
    enter(":quit", pexpect.EOF)
    assert b":memoryTask 1" in everything_under(tmp_path)
    assert SECRET.encode() not in everything_under(tmp_path)


def test_the_next_remote_answers_a_question_and_the_conversation_goes_on(run, serve, db):
    peer = serve()
    lines = ["--wait ask", "--wait Oslo", "--wait more", "--new --wait afresh"]
    run("repl", stdin=f":connect {peer.url}\n" + "".join(f":remote {line}\n" for line in lines))
    assert [task.response for task in stored(db)] == ["echo: Oslo", "echo: more", "echo: afresh"]
    assert stored(db)[0].extra["follow_ups"] == [{"question": "Which city?", "reply": "Oslo"}]
    assert len(set(peer.agent.contexts[:3])) == 1
    assert peer.agent.contexts[3] != peer.agent.contexts[0]


@pytest.mark.parametrize("streaming", [True, False])
@every_dialect
def test_each_kind_of_reply_arrives_whole(run, serve, dialect, streaming):
    peer = serve(streaming=streaming, **dialect)

    def send(*arguments):
        return run("send", peer.url, *arguments, "--wait", "--json").json

    response = send("chunks")["response"]
    assert all(part in response for part in ("one two", "Oslo", "map.png"))
    assert send("ask", "--continue")["state"] == "input-required"
    answered = send("Oslo", "--task", "2")
    assert (answered["id"], answered["response"]) == ("TR-2", "echo: Oslo")
    direct = send("direct")
    assert (direct["state"], direct["response"]) == ("completed", "just so")
    assert peer.agent.contexts[0] == peer.agent.contexts[1] != peer.agent.contexts[3]
    run("send", peer.url, "slow")
    assert run("cancel", "4", "--json").json["state"] == "canceled"
    assert send("parts")["response"] == "Total: 12\n3 items left"


@every_dialect
@pytest.mark.parametrize("how", ["stream", "poll", "refresh"])
def test_what_a_working_task_said_outlasts_a_bare_completion(run, serve, db, dialect, how):
    peer = serve(streaming=how == "stream", **dialect)
    with ThreadPoolExecutor() as pool:
        if how == "refresh":
            run("send", peer.url, "remark")
            until(lambda: run("task", 1, "--json").json["response"])
            peer.agent.release.set()
        else:
            pool.submit(release_once_heard, peer, db if how == "poll" else None)
            assert run("send", peer.url, "remark", "--wait").status == 0
    assert settled(run, 1)["response"] == "It is 4."


def release_once_heard(peer, db):
    try:
        until(lambda: not db or (db.exists() and any(task.response for task in stored(db))))
    finally:
        peer.agent.release.set()


def test_an_answer_sent_without_waiting_does_not_show_the_old_question(run, serve):
    peer = serve()
    run("send", peer.url, "ask", "--wait")
    answered = run("send", peer.url, "slow", "--task", "1", "--json").json
    assert answered["state"] in ("submitted", "working")
    peer.agent.release.set()
    assert settled(run, 1)["response"] == "echo: slow"


@pytest.mark.parametrize("wait", [[], ["--wait"]])
def test_a_card_that_misstates_its_version_gets_the_task_once(run, serve, wait):
    peer = serve(version="1.0", methods={"message/send", "tasks/get"})
    assert run("send", peer.url, "hi", *wait).status == 0
    assert settled(run, 1)["response"] == "echo: hi"
    assert peer.agent.heard == ["hi"]


def test_no_refresh_and_imported_sessions_contact_nobody(run, serve, tmp_path):
    peer = serve()
    run("send", peer.url, "slow")
    run("add", "told of", "--peer", peer.url, "--id", "x1", "-s", "told")
    (tmp_path / "copy.jsonl").write_text(run("export").out)
    peer.requests.clear()
    for command in (["memory"], ["history"], ["task", 1], ["memoryTask", 1]):
        assert run(*command, "--no-refresh").status == 0
    assert len(run("memory", "-s", "told", "--json").json) == 1
    run("replay", tmp_path / "copy.jsonl", "-s", "copy")
    assert len(run("history", "-s", "copy", "--json").json) == 1
    assert run("cancel", 1, "-s", "copy").status == 1
    assert peer.requests == []
    assert "Refreshing 1" in run("history", "-s", "default").err
    assert peer.requests


def test_memory_does_without_the_sdk_when_nothing_is_unfinished(run, serve):
    run("send", serve().url, "hi", "--wait")
    command = [sys.executable, "-X", "importtime", *MEMCLI[1:], "memory"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Completed" in done.stdout
    assert "a2a.client" not in done.stderr


def test_a_peer_that_dies_mid_task_leaves_it_unknown_with_the_cause(run, serve, db, monkeypatch):
    monkeypatch.setattr("memcli.integrations.a2a.client._OUTAGE_SECONDS", 0.2)
    peer = serve()

    def kill():
        until(lambda: db.exists() and [task.state for task in stored(db)] == ["working"])
        peer.die()

    with ThreadPoolExecutor() as pool:
        pool.submit(kill)
        assert run("send", peer.url, "slow", "--wait").status == 1
    shown = run("memory", "--json")
    assert (shown.json[0]["state"], peer.agent.heard) == ("unknown", ["slow"])
    assert "connect" in shown.json[0]["error"]
    assert "No news from" in shown.err


def test_a_refused_send_stays_visible(run, serve):
    peer = serve()
    peer.die()
    assert run("send", peer.url, "hi").status == 1
    (task,) = run("memory", "--json").json
    assert (task["state"], task["request"]) == ("failed", "hi")
    assert task["error"].startswith("Not delivered. Could not connect")


def test_a_send_that_times_out_is_unknown_and_not_repeated(run, serve):
    peer = serve()
    assert run("send", peer.url, "mute", "--timeout", "2s").status == 1
    (task,) = run("memory", "--json").json
    assert (task["state"], peer.agent.heard) == ("unknown", ["mute"])
    assert "Timed out" in task["error"]


def test_asking_again_names_the_earlier_answer(run, serve):
    peer, other = serve(), serve()
    run("send", peer.url, "hi there", "--wait")
    assert "Already asked of this peer as TR-1" in run("send", peer.url + "/", "Hi  there").err
    assert "Already" not in run("send", other.url, "hi there").err


@pytest.mark.parametrize("pointer", ["endpoint", "redirect"])
def test_credentials_stay_with_the_origin_that_was_named(run, serve, tmp_path, pointer):
    other = serve()
    named = serve(**{pointer: other.url})
    url = named.url.replace("//", f"//me:{SECRET}@") + f"?key={SECRET}"
    sent = run("send", url, "hi", "-H", f"X-Key: {SECRET}", "--wait", "--json").json
    assert (sent["response"], sent["peer"]) == ("echo: hi", named.url)
    assert all(part in named.requests[0] for part in ("Basic", "x-key", f"key={SECRET}"))
    assert not any(SECRET in seen or "Basic" in seen for seen in other.requests)
    assert SECRET.encode() not in everything_under(tmp_path)


def test_the_environments_token_needs_its_origin(run, serve, monkeypatch):
    peer = serve(token=SECRET)
    monkeypatch.setenv("MEMCLI_A2A_TOKEN", SECRET)
    assert "HTTP 401" in run("send", peer.url, "hi").err
    monkeypatch.setenv("MEMCLI_A2A_ORIGIN", peer.url)
    assert run("send", peer.url, "hi").status == 0
    assert settled(run, 2)["response"] == "echo: hi"


def test_a_stored_line_cannot_draw_credentials_elsewhere(run, serve, monkeypatch):
    mine, other = serve(), serve()
    monkeypatch.setenv("MEMCLI_A2A_TOKEN", SECRET)
    monkeypatch.setenv("MEMCLI_A2A_ORIGIN", mine.url)
    line = {"type": "task", "direction": "out", "id": "x", "peer": other.url, "content": "hi"}
    run("add", stdin=jsonl([line | {"extra": {"sent_by_memcli": True}}]))
    assert run("cancel", "x", "-H", BEARER).status == 1
    assert run("cancel", "x", "-H", BEARER, "--url", mine.url).status == 1
    assert "no longer knows" in run("memory", "--json").json[0]["error"]
    assert not any(SECRET in seen for seen in other.requests)


def test_watching_prints_each_change_until_interrupted(run, serve):
    peer = serve()
    watch = PopenSpawn([*MEMCLI, "memory", "--watch", "--json"], env=os.environ)
    try:
        assert json.loads(watch.readline()) == []
        run("send", peer.url, "slow")
        watch.expect('"submitted"|"working"')
        peer.agent.release.set()
        watch.expect("echo: slow")
    finally:
        watch.kill(signal.SIGINT)
    assert watch.wait() == 0
