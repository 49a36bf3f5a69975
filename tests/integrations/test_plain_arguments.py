"""`record_tool` under each framework's tool decorator, with annotations that are still text."""

from __future__ import annotations

import asyncio
import json
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import pytest
from agents import RunContextWrapper, function_tool
from agents.tool_context import ToolContext
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import InjectedToolArg, InjectedToolCallId, tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode, ToolRuntime
from mcp import Client
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from pydantic import BaseModel, Field, SecretStr
from pydantic_ai import Agent, RunContext
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from typing_extensions import TypeAliasType

from memcli import ActionStep, Memory
from memcli.integrations.plain import record_tool

if TYPE_CHECKING:
    import langchain_core.runnables as only_for_typing

PASSWORD = "hunter2-of-the-test"
Password = Annotated[str, InjectedState("password")]


@dataclass
class Deps:
    password: str = PASSWORD


class Seat(Enum):
    AISLE = "aisle"


@dataclass
class Stop:
    city: str
    nights: int = 1


class TripContext(BaseModel):
    stops: list[Stop]
    seat: Seat = Seat.AISLE


class State(MessagesState):
    password: str


@pytest.fixture
def memory(db):
    with Memory(db) as memory:
        yield memory
        assert not any(PASSWORD.encode() in file.read_bytes() for file in db.parent.glob("*.db*"))


@pytest.fixture(params=["alone", "after the reply"])
def sent(request, memory):
    """What the model sends to `weather`, which must end as the one step, with its result."""
    arguments = {"city": "Oslo"}
    if request.param != "alone":
        memory.add(ActionStep("weather", arguments, call_id="c1"))
    return arguments


def calls(memory):
    return [(step.tool_args, step.result) for step in memory.history()]


def run_pydantic_ai(function, arguments):
    def model(messages, _):
        call = ToolCallPart(function.__name__, arguments)
        return ModelResponse([call if len(messages) == 1 else TextPart("done")])

    agent = Agent(FunctionModel(model), deps_type=Deps, tools=[function])
    asyncio.run(agent.run("Go", deps=Deps()))


def test_pydantic_ais_context_is_not_stored(memory, sent):
    @record_tool(memory)
    def weather(ctx: RunContext[Deps], city: str) -> bool:
        return ctx.deps.password == PASSWORD

    run_pydantic_ai(weather, sent)
    assert calls(memory) == [(sent, "true")]


@pytest.mark.parametrize("kind", [RunContextWrapper, ToolContext])
def test_the_agents_sdks_context_is_not_stored(memory, sent, kind):
    async def weather(ctx, city: str) -> bool:
        return ctx.context.password == PASSWORD

    weather.__annotations__["ctx"] = kind[Deps]
    offered, text = function_tool(record_tool(memory)(weather)), json.dumps(sent)
    context = ToolContext(Deps(), tool_name="weather", tool_call_id="c1", tool_arguments=text)
    asyncio.run(offered.on_invoke_tool(context, text))
    assert list(offered.params_json_schema["properties"]) == ["city"]
    assert calls(memory) == [(sent, "true")]


def test_what_langchain_injects_is_not_stored(memory, sent):
    @tool
    @record_tool(memory)
    def weather(
        city: Annotated[str, "Not a RunnableConfig"],
        runtime: ToolRuntime,
        config: RunnableConfig,
        password: Password,
        state: Annotated[dict, InjectedState],
        call_id: Annotated[str, InjectedToolCallId],
    ) -> bool:
        """The weather."""
        seen = runtime.state, config["configurable"], state
        return {password, *(each["password"] for each in seen)} == {PASSWORD}

    graph = StateGraph(State).add_node("tools", ToolNode([weather])).add_edge(START, "tools")
    reply = AIMessage("", tool_calls=[{"name": "weather", "args": sent, "id": "c1"}])
    secret = {"password": PASSWORD}
    graph.compile().invoke({"messages": [reply], **secret}, {"configurable": secret})
    assert list(weather.tool_call_schema.model_fields) == ["city"]
    assert calls(memory) == [(sent, "true")]


def test_mcps_context_is_not_stored(memory, sent):
    server = MCPServer("weather")

    @server.tool()
    @record_tool(memory)
    async def weather(city: str, ctx: Context) -> bool:
        return ctx.request_id is not None

    async def drive():
        async with Client(server) as client:
            await client.call_tool("weather", sent)

    asyncio.run(drive())
    assert calls(memory) == [(sent, "true")]


def test_what_json_was_validated_into_is_stored_as_json(memory):
    @record_tool(memory)
    def book(trip: TripContext, seat: Seat, at: datetime, ticket: Path, cls: str): ...

    at = datetime(2030, 1, 2, tzinfo=UTC)
    book(TripContext(stops=[Stop("Oslo")]), Seat.AISLE, at, Path("a.pdf"), "first")
    assert memory.get(1).tool_args == {
        "trip": {"stops": [{"city": "Oslo", "nights": 1}]},
        "seat": "aisle",
        "at": "2030-01-02T00:00:00+00:00",
        "ticket": "a.pdf",
        "cls": "first",
    }


def test_a_stored_call_is_recognised_after_validation(memory):
    @record_tool(memory)
    def book(trip: TripContext, at: datetime, seats: int, bags: int = Field(2)) -> int:
        return seats + bags

    @record_tool(memory)
    def stay(stop: Stop) -> int:
        return stop.nights

    booking = {"trip": {"stops": [{"city": "Oslo"}]}, "at": "2030-01-02T00:00Z", "seats": "3"}
    for function, arguments in [(book, booking), (stay, {"city": "Oslo"})]:
        memory.add(ActionStep(function.__name__, arguments, call_id=function.__name__))
        run_pydantic_ai(function, arguments)
    assert calls(memory) == [(booking, "5"), ({"city": "Oslo"}, "1")]


class Connection:
    def __repr__(self):
        return PASSWORD


class Login(BaseModel):
    password: SecretStr


@dataclass
class Hiding:
    password: str = field(repr=False)


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        ("Connection", Connection()),
        ("dict", {"user": "a", "through": [Connection()]}),
        ("object", Deps()),
        ("Login", Login(password=PASSWORD)),
        ("Hiding", Hiding(PASSWORD)),
        ("Annotated[str, InjectedToolArg()] | None", PASSWORD),
        (TypeAliasType("Key", Password), PASSWORD),
        (Annotated[Deps, InjectedToolArg], Deps()),
        ("RunContextWrapper", RunContextWrapper({"password": PASSWORD})),
    ],
)
def test_other_objects_are_left_out_and_their_calls_never_reused(memory, hint, value):
    runs = []

    def read_file(path, other=None):
        runs.append(path)
        return "text"

    read_file.__annotations__["other"] = hint
    read = record_tool(memory, reuse=True)(read_file)
    read("a.txt", value)
    read("a.txt")
    read("a.txt", value)
    assert (len(runs), calls(memory)) == (3, [({"path": "a.txt"}, "text")] * 3)


def test_self_cls_and_a_type_that_was_never_imported(memory):
    class Tools(dict):
        @record_tool(memory)
        def method(self, city: str, config: only_for_typing.RunnableConfig): ...

        @classmethod
        @record_tool(memory)
        def shared(cls, city): ...

    Tools(password=PASSWORD).method("Oslo", {"configurable": {"password": PASSWORD}})
    Tools.shared("Oslo")
    assert calls(memory) == [({"city": "Oslo"}, "null")] * 2
