import asyncio
import os
import re

from mcp import Client, StdioServerParameters

from memcli import ActionStep, DelegationStep, Memory, ScratchpadStep
from memcli.integrations.mcp import build_server
from memcli.integrations.tools import NAMES
from tests.programs import MEMCLI

PIECE = "Zq7x"
KEY = f"ghp_{PIECE * 9}"
"""It is invented. Any part of it that is left after a cut has a `PIECE`."""


def test_the_official_client_drives_the_server(cli, db):
    cli("add", "Weather?", "--peer", "weather", "--response", "Snow")
    server = StdioServerParameters(
        command=MEMCLI[0], args=[*MEMCLI[1:], "mcp"], env=dict(os.environ)
    )

    async def drive():
        async with Client(server) as client:

            async def call(name, **arguments):
                return (await client.call_tool(name, arguments)).content[0].text

            assert [tool.name for tool in (await client.list_tools()).tools] == [*NAMES]
            with Memory(db) as memory:
                memory.add(ActionStep("read_file", {"path": "a"}, observation="cut short \ud83d"))
            assert await call("get_tool_result", tool_id="TR-2") == "[TR-2]\ncut short \\ud83d"
            assert await call("compress_tool_results", tool_ids=["TR-2"]) == "Compressed TR-2."
            assert "TR-2" in await call("search_memory", query="short")
            assert (await call("check_call", tool="read_file", args={"path": "a"})).startswith(
                "Fresh"
            )
            await call("note", text="The backend is S3", pin=True)
            rolling = await client.read_resource("memcli://rolling")
            assert rolling.contents[0].text == await call("rolling_memory")
            assert "[TR-1] completed" in rolling.contents[0].text
            assert 'pinned note: "The backend is S3"' in rolling.contents[0].text
            assert "TR-2" not in await call("rolling_memory", kind="agent")
            assert "no record" in await call("check_call", tool="read_file", args={"path": "b"})
            described = " ".join(tool.description for tool in (await client.list_tools()).tools)
            for promise in ("make room", "for good", "you did", "you asked"):
                assert promise not in described
            failure = await client.call_tool("get_tool_result", {"tool_id": "TR-9"})
            assert failure.is_error
            assert "TR-9" in failure.content[0].text

    asyncio.run(drive())
    assert "The backend is S3" in cli("context").out


def test_each_tools_description_explains_all_its_arguments(db):
    with Memory(db) as memory:
        tools = asyncio.run(build_server(memory).list_tools())
    for tool in tools:
        explained = re.findall(r"(?m)^    (\w+): ", tool.description)
        assert explained == list(tool.input_schema["properties"])


def test_a_named_session_is_served_masked_and_stored_as_it_was(db):
    with Memory(db, "work") as memory:
        memory.add(ActionStep("read_file", {"path": ".env"}, observation=f"heron {KEY}"))
        memory.add(ActionStep("get_user", {"password": PIECE}, observation="heron is in"))
        for peer in "ab":
            url = f"https://me:{PIECE}@{peer}.example"
            memory.add(DelegationStep(f"heron {KEY}", url, "t1", response=f"DB_PASS={PIECE}"))
    server = StdioServerParameters(
        command=MEMCLI[0], args=[*MEMCLI[1:], "mcp", "-s", "work"], env=dict(os.environ)
    )

    async def drive():
        async with Client(server) as client:

            async def call(name, **arguments):
                return (await client.call_tool(name, arguments)).content[0].text

            await call("note", text=f"Keep {KEY}", pin=True)
            for answer in [
                await call("get_tool_result", tool_id="TR-1"),
                await call("get_tool_result", tool_id="TR-3"),
                await call("get_tool_result", tool_id="t1"),  # The error lists both peers.
                await call("search_memory", query="heron"),
                await call("check_call", tool="read_file", args={"path": ".env"}),
                await call("rolling_memory"),
                (await client.read_resource("memcli://rolling")).contents[0].text,
            ]:
                assert ("[REDACTED]" in answer, PIECE in answer) == (True, False), answer
            for guess in KEY, KEY[:12]:
                assert await call("search_memory", query=guess) == "Nothing in memory matches."
            assert "TR-2" in await call("check_call", tool="get_user", args={"password": PIECE})
            assert "no record" in await call(
                "check_call", tool="get_user", args={"password": "abc"}
            )

    asyncio.run(drive())
    with Memory(db, "work") as memory:
        assert memory.steps(ScratchpadStep)[0].text == f"Keep {KEY}"


def test_no_page_snippet_or_line_of_a_list_cuts_a_secret_in_two(db):
    async def drive(memory, id):
        async with Client(build_server(memory, budget=600)) as client:
            asked = [("get_tool_result", {"tool_id": id, "page": page}) for page in (1, 2, 3)]
            asked += [("search_memory", {"query": "heron"}), ("rolling_memory", {})]
            return [(await client.call_tool(*each)).content[0].text for each in asked]

    for words in range(20, 110, 6):
        with Memory(db, f"cut-{words}") as memory:
            text = f"heron {'a ' * words}{KEY} {'b ' * 200}"
            answers = asyncio.run(drive(memory, memory.add(DelegationStep(text, "peer")).id))
        assert "REDACTED" in "".join(answers)
        assert [answer for answer in answers if PIECE in answer] == []
