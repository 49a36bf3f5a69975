import asyncio
import json
import os
import signal
import socket
import stat

import httpx
import pytest
from a2a.client import A2AClientError
from a2a.types import CancelTaskRequest, GetTaskRequest
from a2a.utils.errors import TaskNotFoundError

from memcli import DelegationStep, Memory, TaskStep
from memcli.cli.app import run
from memcli.integrations.a2a.server import MAX_REQUEST_BYTES
from memcli.integrations.tools import MemoryTools
from tests.integrations.a2a.listeners import ask, client_of, folded, listening, request, started


def post(url, text="hi", **headers):
    """A request as version 0.3 spells it."""
    message = {"messageId": "m", "role": "user", "parts": [{"kind": "text", "text": text}]}
    body = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": message}}
    return httpx.post(url, json=body, headers=headers, trust_env=False, verify=False, timeout=30)


@pytest.mark.parametrize("streaming", [True, False])
def test_a_task_is_answered_and_enters_the_history_but_not_the_memory(db, streaming):
    with listening(db, "tr a-z A-Z") as (listener, memory):
        reply = ask(listener.url, "snow $(id) 雪", streaming=streaming)
        assert (reply.state, reply.response) == ("completed", "SNOW $(ID) 雪")
        (task,) = memory.history()
        assert isinstance(task, TaskStep)
        assert (task.request, task.task_id) == ("snow $(id) 雪", reply.task_id)
        assert (task.state, task.response) == ("completed", reply.response)
        assert memory.rolling.tasks() == []


def test_a_caller_of_version_0_3_is_acknowledged(db):
    with listening(db) as (listener, _):
        result = post(listener.url).json()["result"]
        card = httpx.get(f"{listener.url}/.well-known/agent-card.json", trust_env=False).json()
    assert result["status"]["state"] == "completed"
    assert result["artifacts"][0]["parts"][0]["text"] == "Received and recorded as step-1."
    assert card["url"].startswith(listener.url)


@pytest.mark.parametrize(
    ("line", "limits", "response", "error"),
    [
        ("printf half; echo no disk >&2; exit 3", {}, "half", "status 3: no disk"),
        ("yes", {"max_output": 4}, "y\ny\n", "more than 4 bytes"),
        ("sleep 60", {"seconds": 0.1}, None, "time limit"),
    ],
)
def test_a_command_that_fails_or_passes_a_limit_fails_its_task(db, line, limits, response, error):
    with listening(db, line, **limits) as (listener, memory):
        reply = ask(listener.url, "unread " * 50_000)
        for outcome in (reply, *memory.history()):
            assert (outcome.state, outcome.response) == ("failed", response)
            assert error in outcome.error


def test_output_streams_a_busy_agent_rejects_and_cancel_kills_the_whole_group(db, tmp_path):
    os.mkfifo(fifo := tmp_path / "held")
    held = os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)

    async def scene(url):
        async with client_of(url) as client:
            first = await folded(client.send_message(request("a")), lambda reply: reply.response)
            assert (first.state, first.response) == ("working", "begun")
            assert (await folded(client.send_message(request("b")))).state == "rejected"
            await client.cancel_task(CancelTaskRequest(id=first.task_id))

    line = f"(printf begun; exec sleep 1000) 3>{fifo} & wait"
    with listening(db, line, max_running=1) as (listener, memory):
        asyncio.run(scene(listener.url))
        assert [task.state for task in memory.history()] == ["canceled", "rejected"]
        os.set_blocking(held, True)
        assert os.read(held, 1) == b""  # The end of the pipe comes when the grandchild dies.
    os.close(held)


def test_an_answer_outlives_its_listener_and_nothing_else_of_the_session_is_served(db):
    with listening(db, "cat") as (listener, memory):
        task_id = ask(listener.url, "keep this").task_id
        memory.add(DelegationStep("private", "other", "ours", response="secret"))

    async def fetch(url):
        async with client_of(url) as client:
            for other in ("ours", "TR-1", "step-1", task_id[:8]):
                with pytest.raises(TaskNotFoundError):
                    await client.get_task(GetTaskRequest(id=other))
            return await client.get_task(GetTaskRequest(id=task_id))

    with listening(db) as (listener, _):
        assert asyncio.run(fetch(listener.url)).artifacts[0].parts[0].text == "keep this"


def test_web_pages_and_huge_requests_are_refused(db):
    with listening(db) as (listener, memory):
        assert post(listener.url, Origin="https://page.example").status_code == 403
        assert post(listener.url, Origin="null").status_code == 403
        assert post(listener.url, Host="page.example").status_code == 403
        assert post(listener.url, "x" * MAX_REQUEST_BYTES).status_code == 413
        assert memory.history() == []


def test_a_token_is_demanded_and_kept_from_the_command(db, monkeypatch):
    monkeypatch.setenv("MEMCLI_LISTEN_TOKEN", "sesame")
    with listening(db, 'printf "[$MEMCLI_LISTEN_TOKEN]"', token="sesame") as (listener, memory):
        with pytest.raises(A2AClientError, match="401"):
            ask(listener.url, "hi")
        assert post(listener.url, Authorization="Bearer wrong").status_code == 401
        assert memory.history() == []
        assert ask(listener.url, "hi", headers={"Authorization": "Bearer sesame"}).response == "[]"


def token_files(tmp_path):
    return list((tmp_path / "data").rglob("*.token"))


@pytest.mark.parametrize("command", [[], ["--exec", "cat"]])
def test_by_default_a_caller_needs_the_token_that_only_its_user_can_read(cli, tmp_path, command):
    with started("listen", "--port", 0, "--session", "in", *command) as process:
        url = process.stdout.readline().split()[-1]
        assert post(url).status_code == 401
        (file,) = token_files(tmp_path)
        token = file.read_text().strip()
        assert [stat.S_IMODE(each.stat().st_mode) for each in (file, file.parent)] == [0o600, 0o700]
        assert post(url, Authorization=f"Bearer {token}").status_code == 200
        for name in ("127.0.0.1", "localhost"):
            assert cli("send", url.replace("127.0.0.1", name), "hi", "--wait").status == 0
        process.terminate()
        said = "".join(process.communicate(timeout=30))
    assert (str(file) in said, token in said, token_files(tmp_path)) == (True, False, [])


@pytest.mark.parametrize("token", [None, "sesame-of-the-test"])
def test_all_that_asks_the_users_own_listener_finds_its_token(cli, db, tmp_path, token):
    with listening(tmp_path / "in.db", "sleep 60", token=token, no_token=False) as (listener, _):
        assert "sesame" not in token_files(tmp_path)[0].read_text()
        assert cli("send", listener.url, "one").status == 0
        shown = cli("task", 1, "--json")
        assert (shown.json["state"], "No news" in shown.err) == ("working", False)
        with Memory(db) as memory:
            assert "[TR-1] working: asked" in MemoryTools(memory).call("rolling_memory", {})
        assert cli("cancel", 1, "--json").json["state"] == "canceled"
        assert "TR-2 (task" in cli("repl", stdin=f":connect {listener.url}\n:remote two\n").out
        assert "HTTP 401" in cli("send", listener.url, "hi", "-H", "Authorization: Bearer no").err


def test_a_program_that_takes_a_killed_listeners_port_never_sees_its_token(cli, serve, tmp_path):
    with started("listen", "--port", 0) as process:
        url = process.stdout.readline().split()[-1]
        process.kill()
    token, port = token_files(tmp_path)[0].read_text().strip(), int(url.rpartition(":")[2])
    other = serve(port=port)
    assert cli("send", url, "hi", "--wait", "--json").json["response"] == "echo: hi"
    assert not any(token in seen or "authorization" in seen for seen in other.requests)
    other.die()
    with listening(tmp_path / "in.db", port=port, no_token=False):
        assert post(url, Authorization=f"Bearer {token}").status_code == 401
        assert cli("send", url, "again", "--wait").status == 0


@pytest.mark.parametrize("pointer", ["endpoint", "redirect"])
def test_another_agent_cannot_point_a_request_at_the_users_listener(cli, serve, tmp_path, pointer):
    with listening(tmp_path / "in.db", "cat", no_token=False) as (listener, memory):
        assert "HTTP 401" in cli("send", serve(**{pointer: listener.url}).url, "hi").err
        assert memory.history() == []


def test_the_token_does_not_go_through_a_proxy(cli, serve, tmp_path, monkeypatch):
    proxy = serve()
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", proxy.url)
    with listening(tmp_path / "in.db", no_token=False) as (listener, _):
        assert cli("send", listener.url, "hi", "--wait").status == 0
    assert proxy.requests == []


def test_a_token_that_cannot_be_saved_is_a_clear_error(cli, db, tmp_path):
    (tmp_path / "data").write_text("not a folder")
    refused = cli("listen", "--port", 0)
    assert (refused.status, "Cannot save the token" in refused.err) == (1, True)
    with listening(db, token="sesame") as (listener, _):
        assert post(listener.url, Authorization="Bearer sesame").status_code == 200


def test_token_and_no_token_exclude_each_other(cli):
    assert "only one of" in cli("listen", "--port", 0, "--token", "a", "--no-token").err


def test_another_address_is_refused_without_a_token(capsys, monkeypatch):
    monkeypatch.delenv("MEMCLI_LISTEN_TOKEN", raising=False)
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("It tried to bind."))
    assert run(["listen", "--host", "0.0.0.0", "--no-token"]) == 1
    assert "needs a token" in capsys.readouterr().err


def test_a_busy_port_is_a_clear_error(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert run(["listen", "--port", str(taken.getsockname()[1])]) == 1
    assert "it is in use" in capsys.readouterr().err


def test_the_repl_serves_in_the_background_until_stop(db):
    with started("repl") as repl:
        repl.stdin.write(":listen --port 0 --no-token --exec 'sleep 60'\n")
        repl.stdin.flush()
        assert ask(repl.stdout.readline().split()[-1], "hi", streaming=False, polling=True).task_id
        out, err = repl.communicate(":stop\n:stop\n:listen --port 0\n", timeout=30)
    assert (repl.returncode, "Stopped listening" in out) == (0, True)
    assert err.count("Nothing is listening") == 1
    with Memory(db) as memory:
        assert [task.state for task in memory.history()] == ["canceled"]


def test_two_agents_each_hold_only_their_own_requests(tmp_path, capsys):
    def printed(*arguments):
        assert run([*map(str, arguments), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    one, two = tmp_path / "one.db", tmp_path / "two.db"
    with (
        started("listen", "--port", 0, "--db", one, "--exec", "tr a-z A-Z") as first,
        started("listen", "--port", 0, "--db", two, "--exec", "cat") as second,
    ):
        first_url, second_url = (each.stdout.readline().split()[-1] for each in (first, second))
        assert printed("send", second_url, "ping", "--wait", "--db", one)["response"] == "ping"
        assert printed("send", first_url, "pong", "--wait", "--db", two)["response"] == "PONG"
        first.send_signal(signal.SIGTERM)
        assert first.wait(30) == 0
    for db, own in ((one, "ping"), (two, "pong")):
        assert [task["request"] for task in printed("memory", "--db", db)] == [own]
        assert [task["request"] for task in printed("history", "--db", db)] == ["ping", "pong"]
