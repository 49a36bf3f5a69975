"""Real `create_agent` graphs with a scripted model. All data is invented."""

import asyncio
import json
import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver

from memcli import ActionStep, Memory
from memcli.errors import MemcliError
from memcli.integrations.langchain import MemoryMiddleware
from memcli.integrations.tools import NAMES
from memcli.text.tokens import Counter

BUDGET = 3000
IMAGE = {"type": "image", "base64": "aGVsbG8=", "mime_type": "image/png"}
count = Counter()


class Scripted(BaseChatModel):
    replies: list
    requests: list
    offered: list

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        self.offered = [convert_to_openai_tool(each)["function"]["name"] for each in tools]
        return self

    def _generate(self, messages, stop=None, run_manager=None, **_):
        self.requests.append(messages)
        return ChatResult(generations=[ChatGeneration(message=self.replies.pop(0))])


def scripted(*replies):
    replies = [AIMessage(each) if isinstance(each, str) else each for each in replies]
    return Scripted(replies=replies, requests=[], offered=[])


def call(name, id, **args):
    return {"name": name, "args": args, "id": id}


def asks(*calls, content="", **more):
    return AIMessage(content, tool_calls=list(calls), **more)


def reads(*numbers):
    return asks(*(call("read", f"call_{number}", service=number) for number in numbers))


def report(service):
    return "\n".join(f"service {service} check {n} took {service * n} ms" for n in range(25))


@tool
def read(service: int) -> str:
    """Read a service's report."""
    return report(service)


def agent_of(model, *middleware, tools=(read,), prompt="You audit services.", **more):
    return create_agent(model, tools, system_prompt=prompt, middleware=middleware, **more)


def run(agent, *messages, mode="sync"):
    given = {"messages": list(messages)}, {"configurable": {"thread_id": "1"}}
    return agent.invoke(*given) if mode == "sync" else asyncio.run(agent.ainvoke(*given))


def assert_fits_and_is_valid(request):
    tokens, waiting = 0, []
    assert [m.type for m in request[:2]] == ["system", "human"]
    assert "system" not in [m.type for m in request[1:]]
    for message in request:
        calls = getattr(message, "tool_calls", [])
        tokens += 4 + count(message.text)
        tokens += sum(count(c["name"]) + count(json.dumps(c["args"])) for c in calls)
        if isinstance(message, ToolMessage):
            assert message.tool_call_id == waiting.pop(0)
        else:
            assert not waiting
            waiting = [each["id"] for each in calls]
    assert not waiting
    assert tokens <= BUDGET


def resume(path):
    """What the new process runs."""
    model = scripted(asks(call("get_tool_result", "again", tool_id="TR-3")), "Resumed.")
    run(agent_of(model, MemoryMiddleware(path, BUDGET)), "Go on")
    for request in model.requests:
        assert_fits_and_is_valid(request)
    assert {"Audit them", "Done.", "Go on"} <= {m.text for m in model.requests[0]}
    print(model.requests[-1][-1].text)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_long_run_fits_gets_a_result_back_and_resumes_in_a_new_process(tmp_path, mode):
    turns = [turn for n in range(1, 64, 3) for turn in (reads(n), reads(n + 1, n + 2))]
    model = scripted(*turns, asks(call("get_tool_result", "back", tool_id="TR-2")), "Done.")
    middleware = MemoryMiddleware(tmp_path / "a.db", BUDGET)
    run(agent_of(model, middleware), "Audit them", mode=mode)

    assert set(model.offered) == {*NAMES, "read"}
    for request in model.requests:
        assert_fits_and_is_valid(request)
    assert not any(report(2) in message.text for message in model.requests[-2])
    assert model.requests[-1][-1].text == f"[TR-2]\n{report(2)}"
    results = [step.result for step in middleware.memory.steps(ActionStep)]
    assert results[:-1] == [report(n) for n in range(1, 64)]

    if mode == "sync":
        command = [sys.executable, __file__, str(tmp_path / "a.db")]
        resumed = subprocess.run(command, capture_output=True, text=True)
        assert resumed.stdout == f"[TR-3]\n{report(3)}\n", resumed.stderr
        assert len([s for s in middleware.memory.steps() if s.kind == "system"]) == 1


def test_without_a_budget_requests_and_tools_are_unchanged():
    def seen(*middleware):
        model = scripted(reads(1, 2), "Done.")
        run(agent_of(model, *middleware), "Audit")
        return model.offered, [[m.model_dump(exclude={"id"}) for m in r] for r in model.requests]

    assert seen(MemoryMiddleware(":memory:")) == seen()


@pytest.mark.parametrize("history", ["checkpointer", "messages", "dicts", "none"])
def test_each_step_is_recorded_once_however_the_history_is_kept(history):
    memory, model = Memory(":memory:"), scripted(reads(1), "Done.", reads(1), "Done.")
    saver = InMemorySaver() if history == "checkpointer" else None
    earlier = []
    for _ in range(2):
        agent = agent_of(model, MemoryMiddleware(memory), checkpointer=saver)
        messages = run(agent, *earlier, "Audit")["messages"]
        dicts = [{"role": m.type, "content": m.text} for m in (messages[0], messages[-1])]
        earlier = {"messages": messages, "dicts": dicts}.get(history, [])
    assert [step.kind for step in memory.steps()] == ["system", *["task", "call", "message"] * 2]
    assert [task.state for task in memory.history()] == ["completed"] * 4


def test_parallel_calls_are_stored_before_they_run_in_the_models_order():
    memory, second_ran, seen = Memory(":memory:"), threading.Event(), []

    @tool
    def work(n: int) -> str:
        """Finish in reverse order."""
        if n == 1:
            assert second_ran.wait(10)
        else:
            seen.extend(step.state for step in memory.steps(ActionStep))
            second_ran.set()
        return f"did {n}"

    model = scripted(asks(call("work", "a", n=1), call("work", "b", n=2)), "Done.")
    run(agent_of(model, MemoryMiddleware(memory), tools=[work]), "Work")
    first, second = memory.steps(ActionStep)
    assert seen == ["working", "working"]
    assert (first.result, second.result) == ("did 1", "did 2")
    assert first.batch == second.batch is not None


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_errors_are_recorded_and_exceptions_still_raised(mode):
    @tool
    def crash() -> str:
        """Fail."""
        raise OSError("disk full")

    memory = Memory(":memory:")
    broken = [{"name": "crash", "args": "{oops", "id": "b", "error": None}]
    model = scripted(asks(call("nope", "a"), invalid_tool_calls=broken), asks(call("crash", "c")))
    with pytest.raises(OSError, match="disk full"):
        run(agent_of(model, MemoryMiddleware(memory, BUDGET), tools=[crash]), "Try", mode=mode)
    assert [step.state for step in memory.steps(ActionStep)] == ["failed"] * 3
    assert memory.get("TR-3").error == "OSError: disk full"


def test_provider_data_comes_back_intact_from_the_file(tmp_path):
    @tool
    def look() -> list:
        """Take a picture."""
        return [{"type": "text", "text": "A chart"}, IMAGE]

    thinking = {"type": "thinking", "thinking": "Look first.", "signature": "c2ln"}
    reply = asks(
        call("look", "functions.look:0"),
        content=[thinking],
        additional_kwargs={"signature": b"\x00\xff"},
        response_metadata={"model_provider": "anthropic"},
    )
    model = scripted(reply, AIMessage([thinking, {"type": "text", "text": "Seen."}]), "Bye.")
    first, second = (
        agent_of(model, MemoryMiddleware(tmp_path / "a.db", 9000), tools=[look]) for _ in range(2)
    )
    said = run(first, HumanMessage([{"type": "text", "text": "Compare"}, IMAGE]))["messages"]
    run(second, "Thanks")
    sent = model.requests[-1][1:-1]
    assert [m.model_dump(exclude={"id"}) for m in sent] == [
        m.model_dump(exclude={"id"}) for m in said
    ]


@pytest.mark.parametrize(("asked", "answered"), [(1, 900), (900, 1)])
def test_a_huge_call_or_result_is_cut_and_its_reasoning_kept(asked, answered):
    @tool
    def echo(text: str) -> str:
        """Answer at length."""
        return "one more line of output\n" * answered

    content = [{"type": "reasoning", "reasoning": "Try it.", "extras": {"signature": "c2ln"}}]
    model = scripted(asks(call("echo", "a", text="one more line\n" * asked), content=content), "Ok")
    run(agent_of(model, MemoryMiddleware(":memory:", BUDGET), tools=[echo]), "Echo")
    assert_fits_and_is_valid(model.requests[-1])
    assert model.requests[-1][-2].content == content


def test_a_structured_answer_completes_the_task():
    schema = {"title": "Verdict", "type": "object", "properties": {"ok": {"type": "boolean"}}}
    memory, model = Memory(":memory:"), scripted(asks(call("Verdict", "a", ok=True)))
    run(agent_of(model, MemoryMiddleware(memory), response_format=schema), "Audit")
    assert [task.state for task in memory.history()] == ["completed", "completed"]


@pytest.mark.parametrize("reset", [False, True])
def test_a_new_system_prompt_replaces_the_old(reset):
    memory, model = Memory(":memory:"), scripted("One.", "Two.", "Three.")
    for prompt in ("Be brief.", "Be thorough.", "Be brief."):
        run(agent_of(model, MemoryMiddleware(memory, BUDGET), prompt=prompt), "Audit")
        assert_fits_and_is_valid(model.requests[-1])
        assert model.requests[-1][0].text == memory.context().system == prompt
        if reset:
            memory.reset()


@pytest.mark.parametrize("given", [{"budget": -1}, {"budget": 900, "policy": "nope"}])
def test_bad_settings_are_refused_before_a_file_is_made(given, tmp_path):
    with pytest.raises(MemcliError):
        MemoryMiddleware(tmp_path / "agent.db", **given)
    assert not (tmp_path / "agent.db").exists()


def test_the_docs_snippet_runs(tmp_path, monkeypatch):
    page = Path(__file__).parents[2] / "docs/integrations/langchain.md"
    [snippet] = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    exec(snippet, {"model": scripted(reads(1), "Done."), "tools": [read]})
    assert Memory("agent.db").get("TR-1").result == report(1)


if __name__ == "__main__":
    resume(sys.argv[1])
