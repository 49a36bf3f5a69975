"""In every framework, the call that carries a digest is for the model's eyes alone."""

import json

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from smolagents import CodeAgent, OpenAIModel, ToolCallingAgent

from memcli import ActionStep, Memory
from memcli.integrations.langchain import MemoryMiddleware
from memcli.integrations.openai_agents import MemorySession
from memcli.integrations.smolagents import attach
from memcli.memory import session_of
from memcli.wire.rendering import DIGEST_TOOL
from tests.integrations import test_langchain_conversations as langchain
from tests.integrations import test_openai_agents_runs as agents
from tests.integrations import test_pydantic_ai as pydantic
from tests.integrations import test_smolagents as smol
from tests.integrations.test_pydantic_ai import offline  # noqa: F401  # A fixture.
from tests.providers import Call, Provider, replies

READS = 20
ANSWERS = {"tool": "tool_call_id", "tool_result": "tool_use_id", "function_call_output": "call_id"}


def reads(argument="number"):
    return [Call("read", {argument: number}) for number in range(READS)]


def digests_in(request):
    """The results of the digest's calls, in any of the three styles."""
    messages = request.get("messages") or request["input"]
    nodes = [*messages]
    for message in messages:
        nodes += message.get("tool_calls") or ()
        nodes += message["content"] if isinstance(message.get("content"), list) else ()
    calls = (node for node in nodes if node.get("function", node).get("name") == DIGEST_TOOL)
    ids = {call.get("call_id") or call["id"] for call in calls}
    return [
        json.dumps(node.get("output") or node["content"])
        for node in nodes
        if node.get(ANSWERS.get(node.get("role") or node.get("type"))) in ids
    ]


def assert_was_only_sent(provider, memory, kept, tool="read"):
    """`kept` is the framework's own history, which would have any call that it ran."""
    assert provider.refusals == []
    assert [step.tool_name for step in memory.steps(ActionStep)][:READS] == READS * [tool]
    assert DIGEST_TOOL not in f"{session_of(memory).entries()} {kept}"


def assert_came_as_a_result(provider):
    (digest,) = digests_in(provider.requests[-1])
    assert "TR-1" in digest


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_langchain(api):
    memory = Memory(":memory:")
    with Provider(replies(*reads("service"), "Done."), thinking=api != "chat") as provider:
        model, middleware = langchain.model_of(provider, api), MemoryMiddleware(memory, 3000)
        agent = langchain.agent_of(model, middleware, checkpointer=InMemorySaver())
        kept = [langchain.say(agent, task) for task in ("Audit them", "Thanks")]
    assert_came_as_a_result(provider)
    assert_was_only_sent(provider, memory, kept)


@pytest.mark.parametrize("model", [agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel])
def test_the_agents_sdk(model):
    session = MemorySession(":memory:", 3000)
    with Provider(replies(*reads(), "Done.")) as provider:
        runs = [
            agents.run(agents.agent_on(provider, model=model), session, task, hooked=True)
            for task in ("Audit them", "Thanks")
        ]
    assert_came_as_a_result(provider)
    assert_was_only_sent(provider, session.memory, [run.to_input_list() for run in runs])


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_pydantic_ai(api):
    memory = Memory(":memory:")
    with Provider(replies(*reads(), "Done."), thinking=api != "chat") as provider:
        agent = pydantic.make(provider, memory, api)
        history = agent.run_sync("Read").all_messages()
        kept = agent.run_sync("Thanks", message_history=history).all_messages()
    assert_came_as_a_result(provider)
    assert_was_only_sent(provider, memory, kept)


@pytest.mark.parametrize("kind", [ToolCallingAgent, CodeAgent])
def test_smolagents_which_has_results_as_observations(kind):
    script, tool = [*reads(), Call("final_answer", {"answer": "done"})], "read"
    if kind is CodeAgent:
        script = [f"<code>print({call.name}(**{call.arguments}))</code>" for call in script]
        tool = "python_interpreter"
    with Provider(replies(*script)) as provider:
        model = OpenAIModel("m", api_base=provider.url, api_key="none")
        agent = kind([smol.read], model, verbosity_level=-1, max_steps=99)
        memory = attach(agent, ":memory:", 6000)
        agent.run("Read")
    sent = [(m["role"], json.dumps(m["content"])) for m in provider.requests[-1]["messages"]]
    (at,) = (at for at, (role, text) in enumerate(sent) if role != "system" and DIGEST_TOOL in text)
    (caller, _), (answerer, digest) = sent[at : at + 2]
    assert (caller, answerer) == ("assistant", "user")
    assert "Observation: " in digest
    assert "TR-1" in digest
    kept = [(step.tool_calls, step.error, step.observations) for step in agent.memory.steps[1:]]
    assert_was_only_sent(provider, memory, kept, tool)
