import asyncio
import os

from mcp import Client, StdioServerParameters

from memcli import ActionStep, Memory
from memcli.integrations.tools import NAMES
from tests.programs import MEMCLI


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
