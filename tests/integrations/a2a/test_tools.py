"""The memory tools, on requests to agents that the official SDK serves on loopback."""

import asyncio
import re

import pytest

from memcli import Memory
from memcli.integrations.a2a import RecordingClient
from memcli.integrations.plain import record_tool
from memcli.integrations.tools import MemoryTools
from tests.integrations.a2a.listeners import client_of, folded, request
from tests.integrations.a2a.peers import Server, until

TOKEN = "s3cret-0f-the-test"


@pytest.fixture
def peers():
    servers = [Server(), Server(token=TOKEN)]
    yield servers
    for server in servers:
        server.die()


@pytest.mark.parametrize("pruned", [False, True])
def test_both_requests_and_answers_are_found_after_100_other_calls(peers, db, pruned):
    async def delegate(memory):
        async with client_of(peers[0].url) as client:
            await folded(RecordingClient(client, memory, "rail").send_message(request("Trains?")))
        async with client_of(peers[1].url, {"Authorization": f"Bearer {TOKEN}"}) as client:
            weather = RecordingClient(client, memory, "weather")
            asking = await folded(weather.send_message(request("ask")))
            await folded(weather.send_message(request("Oslo", task_id=asking.task_id)))

    with Memory(db) as memory:
        asyncio.run(delegate(memory))
        if pruned:
            memory.rolling.clear()
        read = record_tool(memory, name="read_file")(lambda path: f"the text of {path}\n" * 50)
        for number in range(100):
            read(f"{number}.txt")
        tools = MemoryTools(memory, budget=4000)
        listed = tools.call("rolling_memory", {"kind": "agent"} if pruned else {})
        found = re.findall(r"(?m)^\[(TR-\d+)\] completed: asked", listed)
        assert [tools.call("get_tool_result", {"tool_id": id}) for id in found] == [
            '[TR-2]\nTo "weather": completed\nRequest:\n> ask\nThe peer said:\n> Which city?\n'
            "Follow-up:\n> Oslo\nAnswer:\n> echo: Oslo",
            '[TR-1]\nTo "rail": completed\nRequest:\n> Trains?\nAnswer:\n> echo: Trains?',
        ]


def test_peers_are_asked_for_news_from_inside_an_event_loop(peers, cli, db, monkeypatch):
    monkeypatch.setenv("MEMCLI_A2A_ORIGIN", peers[1].url)
    monkeypatch.setenv("MEMCLI_A2A_TOKEN", TOKEN)
    for peer in peers:
        assert cli("send", peer.url, "slow").status == 0
    peers[0].die()

    async def call(name, **arguments):
        with Memory(db) as memory:
            return MemoryTools(memory).call(name, arguments)

    until(lambda: "[TR-2] working: asked" in asyncio.run(call("rolling_memory")))
    assert re.search(r"\[TR-1\] \w+ when last seen", asyncio.run(call("rolling_memory")))
    peers[1].agent.release.set()
    until(lambda: "> echo: slow" in asyncio.run(call("get_tool_result", tool_id="TR-2")))
    assert not any(TOKEN in heard for heard in peers[0].requests)
