"""Real `create_agent` graphs with a scripted model. All data is invented."""

import asyncio
import json
import subprocess
import sys
import threading

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from memcli import ActionStep, Memory
from memcli.integrations.langchain import MemoryMiddleware
from memcli.memory import beside
from memcli.text.tokens import TokenCounter

BUDGET = 3000
IMAGE = {"type": "image", "base64": "aGVsbG8=", "mime_type": "image/png"}
count = TokenCounter()


class Scripted(BaseChatModel):
    replies: list
    requests: list

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **_):
        self.requests.append(messages)
        return ChatResult(generations=[ChatGeneration(message=self.replies.pop(0))])


def scripted(*replies):
    replies = [AIMessage(each) if isinstance(each, str) else each for each in replies]
    return Scripted(replies=replies, requests=[])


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
    """Only a checkpointer needs a thread. Without one, the run is in the session that was given."""
    config = {"configurable": {"thread_id": "1"}} if agent.checkpointer else None
    given = {"messages": list(messages)}, config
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
    model = scripted("Resumed.")
    run(agent_of(model, MemoryMiddleware(path, BUDGET, resume=True)), "Go on")
    assert_fits_and_is_valid(model.requests[0])
    assert {"Audit them", "Done.", "Go on"} <= {m.text for m in model.requests[0]}


def test_an_async_run_is_fitted_and_recorded_as_a_sync_one_is():
    def outcome(mode):
        memory = Memory(":memory:")
        turns = [turn for n in range(1, 16, 3) for turn in (reads(n), reads(n + 1, n + 2))]
        model = scripted(*turns, asks(call("get_tool_result", "back", tool_id="TR-2")), "Done.")
        run(agent_of(model, MemoryMiddleware(memory, BUDGET)), "Audit them", mode=mode)
        assert_fits_and_is_valid(model.requests[-1])
        assert model.requests[-1][-1].text == f"[TR-2]\n{report(2)}"
        sent = [[message.text for message in request] for request in model.requests]
        return sent, [step.parts for step in memory.steps()]

    assert outcome("async") == outcome("sync")


def test_a_new_process_resumes_a_long_run(db):
    model = scripted(*map(reads, range(1, 16)), "Done.")
    run(agent_of(model, MemoryMiddleware(db, BUDGET)), "Audit them")
    resumed = subprocess.run([sys.executable, __file__, db], capture_output=True, text=True)
    assert resumed.returncode == 0, resumed.stderr
    assert [step.kind for step in Memory(db).steps()].count("system") == 1


@pytest.mark.parametrize("history", ["checkpointer", "messages", "dicts", "none"])
def test_each_step_is_recorded_once_however_the_history_is_kept(history):
    given, model = Memory(":memory:"), scripted(reads(1), "Done.", reads(1), "Done.")
    saver = InMemorySaver() if history == "checkpointer" else None
    earlier = []
    for _ in range(2):
        agent = agent_of(model, MemoryMiddleware(given), checkpointer=saver)
        messages = run(agent, *earlier, "Audit")["messages"]
        dicts = [{"role": m.type, "content": m.text} for m in (messages[0], messages[-1])]
        earlier = {"messages": messages, "dicts": dicts}.get(history, [])
    memory = beside(given, "default/1") if saver else given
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
        agent_of(model, MemoryMiddleware(tmp_path / "a.db", 9000, resume=True), tools=[look])
        for _ in range(2)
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


if __name__ == "__main__":
    resume(sys.argv[1])
