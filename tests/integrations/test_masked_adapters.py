"""With masking on, each real framework sends what it would have sent, and stores no secret."""

import pytest
from agents.testing import function_call
from smolagents import CodeAgent, ToolCallingAgent

from memcli import Memory
from memcli.integrations.langchain import MemoryMiddleware
from memcli.integrations.openai_agents import MemorySession
from memcli.integrations.smolagents import attach
from memcli.memory import session_of
from tests.integrations import test_langchain as langchain
from tests.integrations import test_openai_agents as openai_agents
from tests.integrations import test_pydantic_ai as pydantic_ai
from tests.integrations import test_smolagents as smolagents
from tests.integrations.test_pydantic_ai import offline  # noqa: F401
from tests.providers import Provider, replies
from tests.session.test_masked_storage import SAID, SECRET, leaks


@pytest.fixture(autouse=True)
def tools_tell_secrets(monkeypatch):
    for module, name in [
        (langchain, "report"),
        (openai_agents, "ledger"),
        (pydantic_ai, "page"),
        (smolagents, "page"),
    ]:
        monkeypatch.setattr(module, name, lambda *_: SAID)


def with_langchain(memory):
    model = langchain.scripted(langchain.reads(1, 2), SAID, langchain.reads(3), "Done.")
    middleware = MemoryMiddleware(memory, 9000)
    agent = langchain.agent_of(
        model, middleware, prompt=SAID, checkpointer=langchain.InMemorySaver()
    )
    for task in SAID, "Go on.":
        langchain.run(agent, langchain.HumanMessage(task))
    return [[message.text for message in request] for request in model.requests]


def with_openai_agents(memory):
    session = MemorySession(memory, 9000)
    return [
        (call.system_instructions, call.input)
        for n, task in enumerate([SAID, "Go on."])
        for turns in [[[function_call("read", {"number": n}, call_id=f"c{n}")]]]
        for call in openai_agents.run(session, turns, task, instructions=SAID)
    ]


def with_pydantic_ai(memory):
    script = replies(pydantic_ai.reads(1, 2), SAID, pydantic_ai.reads(3), "Done.")
    with Provider(script) as provider:
        agent = pydantic_ai.make(provider, memory, instructions=SAID)
        agent.run_sync("Go on.", message_history=agent.run_sync(SAID).all_messages())
    return provider.requests


def with_smolagents(memory, kind=ToolCallingAgent):
    agent = smolagents.make(kind, 2 * [smolagents.reads(1, 2), smolagents.DONE])
    attach(agent, memory, 9000)
    agent.run(SAID)
    agent.run("Go on.", reset=False)
    return list(map(smolagents.text, agent.model.requests))


def with_code_agent(memory):
    return with_smolagents(memory, CodeAgent)


@pytest.mark.parametrize(
    "run", [with_langchain, with_openai_agents, with_pydantic_ai, with_smolagents, with_code_agent]
)
def test_masking_changes_only_the_stored_words(db, run):
    with Memory(":memory:") as plain, Memory(db, redact=True) as masked:
        sent = str(run(masked))
        assert SECRET in sent
        assert sent == str(run(plain))
        assert shape(masked) == shape(plain)
        assert masked.search("DB_PASS")
        assert leaks(db) == []


def shape(memory):
    log = session_of(memory).state()
    return [(s.kind, getattr(s, "state", None), n in log.removed) for n, s in log.steps.items()]


@pytest.mark.parametrize("run", [with_openai_agents, with_smolagents])
def test_a_new_process_carries_on_from_the_masked_steps(db, tmp_path, run):
    shapes = []
    for path in db, tmp_path / "plain.db":
        for _ in range(2):
            with Memory(path, redact=path == db) as memory:
                run(memory)
                shapes.append(shape(memory))
    assert shapes[:2] == shapes[2:]
    assert leaks(db) == []
