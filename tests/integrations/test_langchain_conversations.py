"""The middleware under LangChain's own model classes, which talk to a scripted provider."""

import asyncio
import json
import re
import shutil
import threading
from datetime import timedelta

import pytest
from langchain.agents.middleware import PIIMiddleware, before_model, wrap_model_call
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from memcli import ActionStep, DelegationStep, Memory, TaskStep
from memcli.integrations.a2a import RecordingClient
from memcli.integrations.langchain import MemoryMiddleware
from memcli.integrations.langchain import middleware as langchain_middleware
from memcli.log.events import Request
from memcli.memory import beside, session_of
from tests.integrations.a2a.listeners import client_of, folded, listening, request
from tests.integrations.drivers import langchain_model as model_of
from tests.integrations.test_langchain import (
    BUDGET,
    IMAGE,
    agent_of,
    asks,
    call,
    read,
    report,
    scripted,
)
from tests.paths import ROOT
from tests.providers import Call, Provider, replies

ADDRESS = "ada@example.com"


def on(thread):
    return {"configurable": {"thread_id": thread}}


def say(agent, *messages, thread=None):
    """An agent with a checkpointer runs on the thread 1, unless another is given."""
    thread = "1" if thread is None and agent.checkpointer else thread
    config = None if thread is None else on(thread)
    return agent.invoke({"messages": list(messages)}, config)["messages"]


def keeping(saver, memory, budget=BUDGET):
    """Middleware for a conversation that goes on: by the checkpointer, or else by memcli."""
    return MemoryMiddleware(memory, budget, resume=saver is None)


def last_sent(provider):
    return [each["content"] for each in provider.requests[-1]["messages"][1:]]


def standing(memory):
    return [step.text for step in session_of(memory).state().conversation()[1:]]


def many_reads(count):
    turns = [[Call("read", {"service": n + m}) for m in range(1 + n % 2)] for n in range(count)]
    return replies(*turns, "Done.")


@pytest.mark.parametrize("saver", [InMemorySaver, lambda: None])
def test_each_thread_has_a_session_of_its_own_also_after_a_restart(db, saver):
    saved = saver()
    with Provider() as provider:
        for order in (["ann", "bob"], ["bob", "ann"]):
            agent = agent_of(model_of(provider), keeping(saved, db), checkpointer=saved)
            for name in order:
                say(agent, f"I am {name}", thread=name)
    assert last_sent(provider) == ["I am ann", "Done.", "I am ann"]
    for name in "ann", "bob":
        assert standing(Memory(db, f"default/{name}")) == [f"I am {name}", "Done."] * 2
    assert Memory(db).steps() == []


def searches_once(body):
    return "Done." if len(body["messages"]) > 2 else Call("search_memory", {"query": "secret"})


def test_a_first_thread_that_was_stored_in_the_given_session_stays_its_owners(db):
    first = Memory(db)
    say(agent_of(scripted("Ok"), MemoryMiddleware(first)), "My secret is 4711")
    session_of(first).set_setting("langchain thread", "ann")
    with Provider(searches_once) as provider:
        agent = agent_of(model_of(provider), MemoryMiddleware(db, BUDGET, resume=True))
        for thread in None, "bob":
            say(agent, "Hello", thread=thread)
        assert "4711" not in str(provider.requests)
        say(agent, "Again", thread="ann")
    assert standing(first) == ["My secret is 4711", "Ok", "Again", "Done."]


def test_a_new_user_inherits_nothing_from_an_erased_threads_inner_agent(db, cli):
    with Provider(searches_once) as inner:
        middleware = MemoryMiddleware(db, BUDGET, resume=True)
        expert = agent_of(model_of(inner), middleware)

        @tool
        def ask(question: str) -> str:
            """Ask the expert."""
            return expert.invoke({"messages": [question]})["messages"][-1].text

        def consult(thread, question):
            model = scripted(asks(call("ask", "a", question=question)), "Ok")
            say(agent_of(model, middleware, tools=[ask]), "Ask", thread=thread)

        consult("ann", "My secret is 4711")
        assert cli("forget", "--session", "default/ann", "--yes").status == 0
        inner.requests.clear()
        consult("bob", "My secret is 1234")
    assert ("1234" in str(inner.requests), "4711" in str(inner.requests)) == (True, False)


@pytest.mark.parametrize("thread", [None, "1"])
def test_a_budget_does_not_make_a_stateless_agent_stateful(db, thread):
    with Provider() as provider:
        agent = agent_of(model_of(provider), MemoryMiddleware(db, BUDGET))
        for text in "One", "Two":
            say(agent, text, thread=thread)
    assert last_sent(provider) == ["Two"]


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_each_document_of_a_batch_is_a_conversation_of_its_own(db, cli, mode):
    together = threading.Barrier(3)

    def script(body):
        together.wait(20)
        return searches_once(body)

    with Provider(script) as provider:
        agent = agent_of(model_of(provider), MemoryMiddleware(db, BUDGET))
        given = [{"messages": [f"My secret is word{n}"]} for n in range(3)]
        states = agent.batch(given) if mode == "sync" else asyncio.run(agent.abatch(given))
    assert [len(set(re.findall(r"word\d", str(each)))) for each in provider.requests] == [1] * 6
    assert [f"word{n}" in each["messages"][2].text for n, each in enumerate(states)] == [True] * 3
    sessions = (Memory(db, each["name"]) for each in cli("sessions", "--json").json)
    tasks = sorted([(s.text, s.state) for s in each.steps(TaskStep)] for each in sessions)
    assert tasks == [[(f"My secret is word{n}", "completed")] for n in range(3)]


def test_runs_without_a_thread_follow_one_another_in_the_given_session(db):
    agent = agent_of(scripted("A.", "B."), MemoryMiddleware(db, BUDGET))
    for text in "One", "Two":
        say(agent, text)
    assert [task.text for task in Memory(db).steps(TaskStep)] == ["One", "Two"]


def test_a_run_without_a_thread_searches_only_itself_even_in_a_named_session(db):
    with Provider(searches_once) as provider:
        agent = agent_of(model_of(provider), MemoryMiddleware(Memory(db, "shop"), BUDGET))
        found = [say(agent, f"My secret is {pin}")[2].text for pin in (4711, 1234)]
    assert [re.findall("4711|1234", each) for each in found] == [["4711"], ["1234"]]


def test_any_ids_have_sessions_of_their_own_with_the_parents_limits(monkeypatch, db):
    monkeypatch.setattr(langchain_middleware, "LOADED_SESSIONS", 2)
    ids = ["first", "", " ", "a/b", "a%2Fb", "a\n", "a%0A", "\ud800", "é", "x" * 9000, 7, "7+"]
    memory = Memory(db, max_size=5, max_age=None)
    memory.limit_history(max_age=timedelta(days=2), max_bytes=10**7)
    middleware, model = (
        MemoryMiddleware(memory, BUDGET, resume=True),
        scripted(*["Ok"] * 2 * len(ids)),
    )
    say(agent_of(scripted("Ok"), MemoryMiddleware(Memory(db, "default/7"))), "Mine")
    agent = agent_of(model, middleware)
    for at, id in [*enumerate(ids)] * 2:
        say(agent, f"I am {at}", thread=id)
    heard = [[each.text for each in sent[1:]] for sent in model.requests[len(ids) :]]
    assert heard == [[f"I am {at}", "Ok", f"I am {at}"] for at in range(len(ids))]
    assert standing(Memory(db, "default/7")) == ["Mine", "Ok"]
    info = session_of(Memory(db, "default/é")).info()
    limits = info.max_size, info.max_age, info.history_age, info.history_size
    assert limits == (5, None, 2 * 86400, 10**7)


def test_threads_that_run_at_once_get_only_their_own_from_the_memory_tools():
    with Provider(searches_once) as provider:
        agent = agent_of(model_of(provider), MemoryMiddleware(":memory:", BUDGET))
        given = [{"messages": [f"My secret is word{n}"]} for n in range(4)]
        states = asyncio.run(agent.abatch(given, [on(n) for n in range(4)]))
    for n, state in enumerate(states):
        assert [m for m in range(4) if f"word{m}" in state["messages"][2].text] == [n]


def test_with_resume_the_stored_conversation_goes_first():
    memory, script = Memory(":memory:"), replies("A.", Call("read", {"service": 1}), "B.", "C.")
    with Provider(script) as provider:

        def fresh():
            return agent_of(model_of(provider), MemoryMiddleware(memory, BUDGET, resume=True))

        say(fresh(), "One")
        say(fresh(), *say(fresh(), "Two"), "Three")
    assert last_sent(provider) == ["One", "A.", "Two", None, report(1), "B.", "Three"]
    assert standing(memory) == [step.text for step in memory.steps()[1:]]
    assert len(standing(memory)) == 7


def test_a_call_that_never_finished_is_carried_on_from_as_it_is():
    @tool
    def stop() -> str:
        """Be interrupted."""
        raise KeyboardInterrupt

    memory, model = Memory(":memory:"), scripted(asks(call("stop", "a")), "Ok", "Ok")
    agent = agent_of(model, MemoryMiddleware(memory, BUDGET, resume=True), tools=[stop])
    with pytest.raises(KeyboardInterrupt):
        say(agent, "Go")
    say(agent, "Go on")
    say(agent, "And on")
    assert model.requests[-1][3].text == "KeyboardInterrupt: "
    assert [step.state for step in memory.steps(ActionStep)] == ["canceled"]


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("saver", [InMemorySaver, lambda: None])
@pytest.mark.parametrize("order", [1, -1])
def test_what_was_redacted_is_neither_sent_again_nor_stored(order, saver, mode):
    @tool
    def find() -> str:
        """Look it up."""
        running.append([step.thought for step in memory.steps(ActionStep)])
        return f"It is {ADDRESS}"

    given, saved, running = Memory(":memory:"), saver(), []
    memory = beside(given, "default/1")
    pii = PIIMiddleware("email", apply_to_output=True, apply_to_tool_results=True)
    middleware = [pii, keeping(saved, given)][::order]
    looking = [f"Is it {ADDRESS}?", Call("find"), Call("find")]
    with Provider(replies(looking, f"Write to {ADDRESS}", "Done.")) as provider:
        agent = agent_of(model_of(provider), *middleware, tools=[find], checkpointer=saved)

        async def talk():
            for text in ("Who?", "Thanks"):
                asked = {"messages": [text]}, on("1")
                await agent.ainvoke(*asked) if mode == "async" else agent.invoke(*asked)

        asyncio.run(talk())
    assert ADDRESS not in f"{provider.requests} {session_of(memory).entries()}"
    assert running == 2 * [["Is it [REDACTED_EMAIL]?", None]]
    assert [step.result for step in memory.steps(ActionStep)] == 2 * ["It is [REDACTED_EMAIL]"]
    assert [task.state for task in memory.steps(TaskStep)] == 2 * ["completed"]
    # An answer that is redacted after memcli has had it is known only from a checkpointer.
    is_known = order == -1 or saver is InMemorySaver
    assert ("Write to [REDACTED_EMAIL]" in last_sent(provider)) == is_known


def test_a_tool_that_ends_the_run_is_not_stored_before_it_is_redacted():
    @tool(return_direct=True)
    def find() -> str:
        """Look it up."""
        return f"It is {ADDRESS}"

    memory, pii = Memory(":memory:"), PIIMiddleware("email", apply_to_tool_results=True)
    model = scripted(asks(call("find", "call_1")))
    say(agent_of(model, pii, MemoryMiddleware(memory), tools=[find]), "Who?")
    assert [(step.state, step.result) for step in memory.steps()[1:]] == 2 * [("completed", "")]


def test_a_run_that_is_not_to_be_streamed_is_recorded_whole():
    memory = Memory(":memory:")
    agent = agent_of(scripted("Done."), MemoryMiddleware(memory))
    agent.invoke({"messages": ["Go"]}, {"tags": ["nostream"]})
    assert standing(memory) == ["Go", "Done."]


@pytest.fixture
def chat():
    """An agent with a checkpointer, after two questions."""
    memory = Memory(":memory:")
    with Provider(replies("A.", "B.", "C.")) as provider:
        middleware = MemoryMiddleware(memory, BUDGET)
        agent = agent_of(model_of(provider), middleware, checkpointer=InMemorySaver())
        say(agent, "One")
        yield agent, say(agent, "Two"), provider, beside(memory, "default/1")


def test_removed_messages_are_gone(chat):
    agent, said, provider, memory = chat
    say(agent, *(RemoveMessage(each.id) for each in said[:2]), "Three")
    assert last_sent(provider) == standing(memory)[:-1] == ["Two", "B.", "Three"]


@pytest.mark.parametrize("at", [0, 2])
@pytest.mark.parametrize("edit", [None, "Other"])
def test_editing_or_regenerating_leaves_the_old_branch(chat, edit, at):
    agent, said, provider, memory = chat
    states = agent.get_state_history(on("1"))
    fork = next(
        s.config for s in states if s.next == ("model",) and s.values["messages"][-1] == said[at]
    )
    if edit:
        fork = agent.update_state(fork, {"messages": [HumanMessage(edit, id=said[at].id)]})
    agent.invoke(None, fork)
    expected = [*["One", "A."][:at], edit or said[at].text]
    assert (last_sent(provider), standing(memory)) == (expected, [*expected, "C."])


@pytest.mark.parametrize("saver", [InMemorySaver, lambda: None])
def test_a_message_injected_for_one_call_does_not_pile_up(saver):
    @wrap_model_call
    def remind(request, handler):
        return handler(request.override(messages=[*request.messages, HumanMessage("Be brief")]))

    with Provider(replies(Call("read", {"service": 1}), "A.", "B.")) as provider:
        middleware = remind, keeping(saved := saver(), ":memory:")
        agent = agent_of(model_of(provider), *middleware, checkpointer=saved)
        say(agent, "One")
        say(agent, "Two")
    assert last_sent(provider) == ["One", None, report(1), "A.", "Two", "Be brief"]


def test_what_is_removed_within_a_run_is_not_carried_back():
    @before_model
    def trim(state, runtime):
        return {"messages": [RemoveMessage(each.id) for each in state["messages"][:-2]]}

    with Provider(replies("A.", Call("read", {"service": 1}), "B.")) as provider:
        agent = agent_of(
            model_of(provider), trim, MemoryMiddleware(":memory:", BUDGET, resume=True)
        )
        say(agent, "One")
        say(agent, "Two")
    assert last_sent(provider) == ["One", "A.", None, report(1)]


@pytest.mark.parametrize("api", ["chat", "anthropic", "responses"])
@pytest.mark.parametrize("at", [0, 1])
def test_a_resumed_run_leaves_out_the_one_of_two_calls_that_was_erased(db, at, api):
    services = [424242, 737373]
    script = replies([Call("read", {"service": each}) for each in services], "Done.")
    with Provider(script, thinking=True) as provider:

        def fresh():
            return agent_of(model_of(provider, api), MemoryMiddleware(db, BUDGET, resume=True))

        say(fresh(), "Audit")
        Memory(db).forget(f"TR-{at + 1}")
        say(fresh(), "Go on")
    for text in (json.dumps(provider.requests[-1]), str(session_of(Memory(db)).entries())):
        assert [str(each) in text for each in services] == [at != 0, at != 1]


@pytest.mark.parametrize(
    ("api", "version", "streams"),
    [
        ("chat", None, False),
        ("chat", None, True),
        *(
            (api, *rest)
            for api in ("anthropic", "responses")
            for rest in [(None, False), (None, True), ("v1", False)]
        ),
    ],
)
def test_a_long_run_is_accepted_with_its_reasoning_and_its_usage_is_recorded(api, version, streams):
    memory = Memory(":memory:")
    with Provider(many_reads(14), thinking=True) as provider:
        model = model_of(provider, api, output_version=version)
        for text in ("Audit", "Go on"):
            agent = agent_of(model, MemoryMiddleware(memory, BUDGET, resume=True))
            list(
                agent.stream({"messages": [text]}, stream_mode="messages" if streams else "values")
            )
    assert max(provider.counts) <= BUDGET
    assert json.dumps(report(1))[1:-1] not in json.dumps(provider.requests[-1])
    reasoned = [
        any(mark in json.dumps(body) for mark in ('"signature"', "rs_"))
        for body in provider.requests
    ]
    assert api == "chat" or sum(reasoned) > 7
    requests = [each for each in session_of(memory).entries() if isinstance(each, Request)]
    assert [(each.model, each.input_tokens) for each in requests] == [
        ("m", n) for n in provider.counts
    ]
    assert len(memory.steps(ActionStep)) == 21
    assert {task.state for task in memory.history()} == {"completed"}


def test_the_budget_is_held_in_the_providers_tokens():
    with Provider(many_reads(14), ratio=1.6) as provider:
        say(agent_of(model_of(provider), MemoryMiddleware(":memory:", 5000)), "Audit")
    assert 4000 < max(provider.counts) * 1.6 <= 5000


def test_gemini_signatures_stay_with_calls_that_are_cut():
    signed = {"__gemini_function_call_thought_signatures__": {"a": "c2ln"}}
    long = call("search_memory", "a", query="one more line\n" * 2000)
    copy = {"function_call": {"name": long["name"], "arguments": json.dumps(long["args"])}}
    model = scripted(asks(long, additional_kwargs=signed | copy), "Done.")
    say(agent_of(model, MemoryMiddleware(":memory:", BUDGET)), "Look")
    sent = model.requests[-1][2]
    assert len(sent.tool_calls[0]["args"]["query"]) < len(long["args"]["query"])
    assert sent.additional_kwargs == signed


@pytest.mark.parametrize("api", ["chat", "anthropic", "responses"])
def test_an_image_is_sent_as_an_image_or_not_at_all(api):
    image = IMAGE | {"base64": "QUJD" * 5000}
    with Provider() as provider:
        agent = agent_of(model_of(provider, api), MemoryMiddleware(":memory:", 4000, resume=True))
        for n in range(4):
            say(agent, HumanMessage([{"type": "text", "text": f"Chart {n}"}, image]))
    sent = json.dumps(provider.requests[-1])
    assert 1 <= sent.count(image["base64"]) <= 2
    assert "QUJD" not in sent.replace(image["base64"], "")
    assert max(provider.counts) <= 4000


def test_a_recording_client_on_the_same_memory_adds_nothing_to_requests(tmp_path):
    memory = Memory(":memory:")

    @tool
    async def ask(text: str) -> str:
        """Ask the peer."""
        async with client_of(peer.url) as client:
            await folded(RecordingClient(client, memory, "peer").send_message(request(text)))
        return "Asked."

    with (
        listening(tmp_path / "peer.db", "tr a-z A-Z") as (peer, _),
        Provider(replies(Call("ask", {"text": "snow"}), "Done.")) as provider,
    ):
        agent = agent_of(
            model_of(provider), MemoryMiddleware(memory, BUDGET, resume=True), tools=[ask]
        )

        async def talk():
            for text in ("Ask", "Thanks"):
                await agent.ainvoke({"messages": [text]})

        asyncio.run(talk())
    assert last_sent(provider) == ["Ask", None, "Asked.", "Done.", "Thanks"]
    assert "delegate" not in json.dumps(provider.requests[-1]["messages"])
    assert [step.response for step in memory.steps(DelegationStep)] == ["SNOW"]
    assert "snow" in standing(memory)


@pytest.mark.parametrize("saver", [InMemorySaver, lambda: None])
def test_an_agent_in_a_tool_is_a_delegation_and_has_a_session_of_its_own(db, saver):
    saved, seen = saver(), []
    middleware, caller = keeping(saved, db), Memory(db, "default/1")
    inner = scripted(asks(call("search_memory", "a", query="Plan snow")), "Snow.")
    expert = agent_of(inner, middleware, name="forecaster")

    @tool
    def weather(question: str) -> str:
        """Ask the expert."""
        seen.extend(step.state for step in caller.steps(DelegationStep))
        return expert.invoke({"messages": [question]})["messages"][-1].text

    both = [Call("read", {"service": 1}), Call("weather", {"question": "Any snow?"}, "a")]
    with Provider(replies(both, "Done.")) as provider:
        agent = agent_of(model_of(provider), middleware, tools=[read, weather], checkpointer=saved)
        say(agent, "Plan", thread="1")
        say(agent, "Thanks", thread="1")
    [step] = caller.steps(DelegationStep)
    assert (seen, step.peer, step.request, step.result) == (
        ["working"],
        "forecaster",
        "Any snow?",
        "Snow.",
    )
    asked = provider.requests[-1]["messages"][2]["tool_calls"][1]["function"]
    assert asked == {"name": "weather", "arguments": '{"question": "Any snow?"}'}
    assert [each.text for each in inner.requests[0][1:]] == ["Any snow?"]
    assert "Any snow?" in inner.requests[1][-1].text
    assert "user: Plan" not in inner.requests[1][-1].text
    called = Memory(db, "default/1/calls/TR-2")
    assert standing(called)[::2] == ["Any snow?", "Snow."]
    assert session_of(called).info().parent == caller.session


def test_a_tool_that_returns_directly_completes_the_task():
    memory, direct = Memory(":memory:"), read.model_copy(update={"return_direct": True})
    model = scripted(asks(call("read", "a", service=1)))
    say(agent_of(model, MemoryMiddleware(memory), tools=[direct]), "Audit")
    assert [task.state for task in memory.steps(TaskStep)] == ["completed"]


def test_a_session_of_the_released_middleware_carries_on_and_is_recorded_once(db):
    shutil.copy(ROOT / "tests/released/adapters/langchain.sqlite", db)
    memory, model = Memory(db), scripted("A.", "B.")
    before = standing(memory)
    say(agent_of(model, MemoryMiddleware(db, 9000, resume=True)), "One")
    history = model.requests[0][1:]
    assert [each.type for each in history] == [
        "human",
        "ai",
        "tool",
        "tool",
        "ai",
        "tool",
        "ai",
        "human",
    ]
    assert (history[0].content[1], history[1].content[0]["type"]) == (IMAGE, "reasoning")

    agent = agent_of(model, MemoryMiddleware(db, 9000))
    say(agent, *history, AIMessage("A."), "Two")
    assert standing(memory) == [*before, "One", "A.", "Two", "B."]
    assert [step.text for step in memory.steps()[1:]] == standing(memory)
