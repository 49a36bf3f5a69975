import asyncio

import httpx
import pytest
from a2a.client import (
    A2AClientError,
    ClientCallContext,
    ClientConfig,
    ClientFactory,
    minimal_agent_card,
)
from a2a.types import CancelTaskRequest, GetTaskRequest, ListTasksRequest, SubscribeToTaskRequest
from a2a.utils.errors import A2AError

from memcli import Memory, TaskStep
from memcli.integrations.a2a import RecordingClient
from memcli.store import database
from tests.faults import locked
from tests.integrations.a2a.listeners import client_of, folded, listening, request
from tests.paths import ROOT
from tests.test_docs import snippets


@pytest.fixture
def play(db, tmp_path):
    """Run a scene with a recording client of a peer that runs `line`; return what was stored."""

    def playing(line, scene, token=None, **config):
        async def connected(listener, memory):
            async with (
                client_of(listener.url, **config) as client,
                RecordingClient(client, memory, "peer") as recording,
            ):
                await scene(recording, memory, listener)

        with listening(tmp_path / "peer.db", line, token=token) as (peer, _), Memory(db) as memory:
            asyncio.run(connected(peer, memory))
            return memory.rolling.tasks()

    return playing


def test_a_request_is_stored_before_it_is_sent_and_then_its_reply(play, db, tmp_path):
    async def scene(client, memory, _):
        send = client._client._transport.send_message_streaming
        stored = []

        def spy(*arguments, **options):
            stored.extend((task.request, task.task_id) for task in memory.history())
            return send(*arguments, **options)

        client._client._transport.send_message_streaming = spy
        reply = await folded(client.send_message(request("snow")))
        assert stored == [("snow", None)]
        assert memory.get(reply.task_id).extra == {"context_id": reply.context_id}
        assert len((await client.list_tasks(ListTasksRequest())).tasks) == 1

    (task,) = play("tr a-z A-Z", scene)
    assert (task.peer, task.state, task.response) == ("peer", "completed", "SNOW")


def test_a_request_goes_out_while_the_database_is_locked(play, monkeypatch):
    monkeypatch.setattr(database, "LOCK_WAIT_SECONDS", 0.05)

    async def scene(client, memory, _):
        memory.add(TaskStep("Ask about snow"))
        with locked(memory):
            assert (await folded(client.send_message(request("snow")))).state == "completed"
        await folded(client.send_message(request("ice")))

    tasks = play("tr a-z A-Z", scene)
    assert [(task.request, task.response) for task in tasks] == [("snow", "SNOW"), ("ice", "ICE")]


@pytest.mark.parametrize("how", ["get", "subscribe"])
def test_later_news_updates_the_same_task(play, tmp_path, how):
    async def scene(client, memory, _):
        task_id = (await folded(client.send_message(request("a")), lambda reply: True)).task_id
        assert memory.get(task_id).state == "submitted"
        if how == "subscribe":
            async for _ in client.subscribe(SubscribeToTaskRequest(id=task_id)):
                (tmp_path / "go").touch()
        (tmp_path / "go").touch()
        while how == "get" and memory.get(task_id).state != "completed":
            await client.get_task(GetTaskRequest(id=task_id))

    (task,) = play(f"until [ -e {tmp_path}/go ]; do sleep 0.02; done; printf done", scene)
    assert (task.state, task.response) == ("completed", "done")


def test_a_refused_follow_up_is_kept_and_does_not_undo_a_cancel(play):
    async def scene(client, *_):
        task_id = (await folded(client.send_message(request("a")))).task_id
        await client.cancel_task(CancelTaskRequest(id=task_id))
        with pytest.raises(A2AError):
            await folded(client.send_message(request("more", task_id=task_id)))

    (task,) = play("sleep 60", scene, streaming=False, polling=True)
    assert (task.state, task.error) == ("canceled", None)
    assert task.extra["follow_ups"] == [{"question": None, "reply": "more"}]


def test_a_send_that_timed_out_is_unknown(play):
    async def scene(client, *_):
        with pytest.raises(A2AClientError):
            await folded(client.send_message(request("a"), context=ClientCallContext(timeout=0.5)))

    (task,) = play("sleep 60", scene, streaming=False)
    assert task.state == "unknown"
    assert "timed out" in task.error


def test_a_send_that_was_turned_away_or_never_arrived_has_failed(play):
    async def scene(client, _, listener):
        for text in ("no token", "nobody there"):
            with pytest.raises(A2AClientError):
                await folded(client.send_message(request(text)))
            await asyncio.to_thread(listener.close)

    turned_away, unsent = play(None, scene, token="sesame")
    assert (turned_away.state, unsent.state) == ("failed", "failed")
    assert turned_away.error == "The peer answered HTTP 401."


@pytest.mark.parametrize("follow", [False, True])
def test_a_send_that_was_redirected_may_have_been_taken(follow):
    def peer(asked):
        taken = asked.method == "POST"
        return httpx.Response(303, headers={"location": "/done"}) if taken else httpx.Response(404)

    async def scene(memory):
        http = httpx.AsyncClient(transport=httpx.MockTransport(peer), follow_redirects=follow)
        card = minimal_agent_card("http://127.0.0.1/", ["JSONRPC"])
        client = ClientFactory(ClientConfig(httpx_client=http, streaming=False)).create(card)
        async with RecordingClient(client, memory, "peer") as recording:
            with pytest.raises(A2AClientError):
                await folded(recording.send_message(request("a")))

    with Memory(":memory:") as memory:
        asyncio.run(scene(memory))
        assert memory.get("TR-1").state == "unknown"


def test_a_bare_completion_keeps_a_remark_but_not_an_answered_question(serve):
    async def scene(memory, peer):
        async with client_of(peer.url, streaming=False, polling=True) as plain:
            client = RecordingClient(plain, memory, "peer")

            async def poll(is_done):
                while not is_done(memory.get(task_id)):
                    await client.get_task(GetTaskRequest(id=task_id))

            task_id = (await folded(client.send_message(request("ask")))).task_id
            await poll(lambda task: task.response == "Which city?")
            await folded(client.send_message(request("slow remark", task_id=task_id)))
            await poll(lambda task: task.state == "working")
            assert not memory.get(task_id).response
            await client.cancel_task(CancelTaskRequest(id=task_id))

            task_id = (await folded(client.send_message(request("remark")))).task_id
            await poll(lambda task: task.response)
            peer.agent.release.set()
            await poll(lambda task: task.state == "completed")
            assert memory.get(task_id).response == "It is 4."

    with Memory(":memory:") as memory:
        asyncio.run(asyncio.wait_for(scene(memory, serve()), 30))


def test_the_manuals_snippet_records_a_request(serve, cli):
    (snippet,) = snippets(ROOT / "docs" / "a2a-receiving.md")
    exec(snippet, names := {})
    asyncio.run(names["ask"](serve().url, request("hi")))
    (task,) = cli("memory", "--json").json
    assert (task["peer"], task["response"]) == ("weather", "echo: hi")
