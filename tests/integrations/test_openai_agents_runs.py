"""The real Runner and its OpenAI models, against a scripted provider on loopback."""

import asyncio
import json
from contextlib import suppress
from functools import partial

import pytest
from agents import (
    Agent,
    ModelSettings,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    RunConfig,
    Runner,
    SQLiteSession,
    UserError,
    function_tool,
    handoff,
)
from agents.extensions.handoff_filters import remove_all_tools
from openai import AsyncOpenAI

from memcli import ActionStep, DelegationStep, Memory, TaskStep
from memcli.integrations.openai_agents import MemorySession
from memcli.log.events import Request
from memcli.memory import session_of
from tests.paths import ROOT
from tests.providers import Call, Provider, replies

BUDGET = 3000
RELEASED = ROOT / "tests" / "released" / "adapters" / "openai-agents"

both_ways = pytest.mark.parametrize("streamed", [False, True])
hooks_or_not = pytest.mark.parametrize("hooked", [False, True])


def ledger(number):
    return "\n".join(f"ledger {number} row {row} owes {number * 37 + row}" for row in range(40))


@function_tool
def read(number: int) -> str:
    return ledger(number)


def reads(first, last):
    return [Call("read", {"number": number}) for number in range(first, last + 1)]


def agent_on(provider, name="auditor", tools=(), model=OpenAIResponsesModel, **options):
    client = AsyncOpenAI(base_url=provider.url, api_key="none", max_retries=0)
    options |= {"model": model("m", client), "tools": [read, *tools]}
    return Agent(name, instructions=f"You are the {name}.", **options)


async def running(agent, session, task="Audit them", streamed=False, hooked=False, **config):
    config = RunConfig(call_model_input_filter=getattr(session, "input_filter", None), **config)
    options = {"session": session, "run_config": config, "max_turns": 100}
    options["hooks"] = session.hooks if hooked else None
    if not streamed:
        return await Runner.run(agent, task, **options)
    result = Runner.run_streamed(agent, task, **options)
    async for _ in result.stream_events():
        pass
    return result


def run(*args, **options):
    return asyncio.run(running(*args, **options))


def usage_in(session):
    return [each for each in session_of(session.memory).entries() if isinstance(each, Request)]


def items_in(session):
    return asyncio.run(session.get_items())


@both_ways
@hooks_or_not
def test_a_handoffs_filter_holds_for_every_later_turn(hooked, streamed):
    script = replies(*reads(1, 2), Call("transfer_to_clerk"), *reads(11, 20), "Done.")
    session = MemorySession(":memory:", BUDGET)
    with Provider(script) as provider:
        clerk = handoff(agent_on(provider, "clerk"), input_filter=remove_all_tools)
        run(agent_on(provider, handoffs=[clerk]), session, streamed=streamed, hooked=hooked)
    assert [each.input_tokens for each in usage_in(session)] == provider.counts
    assert max(provider.counts) <= BUDGET
    for request in provider.requests[3:]:
        assert not any(text in str(request) for text in ("ledger 1 ", "ledger 2 ", "TR-1]", "TR-2"))
    assert "TR-4" in str(provider.requests[-1])
    assert ledger(1) in [item.get("output") for item in items_in(session)]
    (delegation,) = session.memory.steps(DelegationStep)
    assert (delegation.peer, delegation.state) == ("clerk", "completed")


@both_ways
@hooks_or_not
def test_a_handoff_is_one_delegation_and_the_next_agent_has_the_budget(hooked, streamed):
    session = MemorySession(":memory:", BUDGET)
    script = replies(*reads(1, 9), Call("transfer_to_clerk"), *reads(10, 10), "Done.")
    with Provider(script) as provider:
        agent = agent_on(provider, handoffs=[agent_on(provider, "clerk")])
        run(agent, session, streamed=streamed, hooked=hooked)
    assert max(provider.counts) <= BUDGET
    (delegation,) = session.memory.steps(DelegationStep)
    assert (delegation.id, delegation.peer, delegation.state) == ("TR-10", "clerk", "completed")
    assert session.memory.context().system == "You are the clerk."


def test_what_an_input_callback_leaves_out_is_not_sent_and_stays_stored():
    session = MemorySession(":memory:", BUDGET)
    with Provider(replies(*reads(1, 1), "Done.")) as provider:
        run(agent := agent_on(provider), session)
        run(agent, session, "Next", session_input_callback=lambda history, new: new)
    assert provider.requests[-1]["input"] == [{"role": "user", "content": "Next"}]
    assert len(items_in(session)) == 6


@pytest.mark.parametrize("rows", [1, 12, 60])
def test_a_streamed_run_sends_and_stores_what_a_plain_one_does(rows):
    def outcome(streamed):
        session, task = MemorySession(":memory:", BUDGET), "\n".join(map(ledger, range(rows)))
        with Provider(replies(*reads(1, 6), "Done.", *reads(7, 8), "Done.")) as provider:
            for text in ("Audit them", task):
                run(agent_on(provider), session, text, streamed)
        assert max(provider.counts) <= BUDGET
        states = [step.state for step in session.memory.steps(TaskStep)]
        return [request["input"] for request in provider.requests], items_in(session), states

    assert outcome(True) == (plain := outcome(False))
    assert plain[2] == ["completed", "completed"]


@both_ways
@hooks_or_not
@pytest.mark.parametrize("model", [OpenAIResponsesModel, OpenAIChatCompletionsModel])
def test_usage_is_recorded_and_the_budget_held_in_the_providers_tokens(model, hooked, streamed):
    session = MemorySession(":memory:", 5000)
    with Provider(replies(*reads(1, 14), "Done."), ratio=1.6, thinking=True) as provider:
        agent = agent_on(provider, tools=session.tools, model=model)
        run(agent, session, streamed=streamed, hooked=hooked)
    counted = [round(1.6 * count) for count in provider.counts]
    assert [(each.model, each.input_tokens) for each in usage_in(session)] == [
        ("m", count) for count in counted
    ]
    assert 3500 < max(counted) <= 5000
    assert session.memory.action_count == 14


@both_ways
def test_with_hooks_a_call_shows_while_it_runs_and_is_no_item_yet(streamed):
    session, plain, seen = MemorySession(":memory:"), SQLiteSession("s"), []

    @function_tool
    async def look() -> str:
        seen.append([(step.kind, step.state) for step in session.memory.history()])
        seen.append(await session.get_items())
        return "Nothing."

    for each in (session, plain):
        with Provider(replies(["I look.", Call("look")], "Done."), thinking=True) as provider:
            run(agent_on(provider, tools=[look]), each, streamed=streamed, hooked=each is session)
    assert seen[:2] == [[("task", "submitted"), ("call", "working")], items_in(plain)[:1]]
    assert [step.state for step in session.memory.history()] == ["completed", "completed"]
    assert items_in(session) == items_in(plain)


def test_a_task_waits_for_its_answer_and_the_next_gives_up_a_call_that_never_ended():
    @function_tool(failure_error_function=None)
    def crash() -> str:
        raise OSError("no disk")

    session = MemorySession(":memory:", BUDGET)
    with Provider(replies(*reads(1, 1), Call("crash"), "Done.")) as provider:
        agent = agent_on(provider, tools=[crash])
        with suppress(UserError):
            run(agent, session, hooked=True)
        assert session.memory.steps(TaskStep)[0].state == "submitted"
        run(agent, session, "Again", hooked=True)
    assert [step.state for step in session.memory.steps(ActionStep)] == ["completed", "unknown"]


@both_ways
@hooks_or_not
def test_an_agent_as_a_tool_is_a_delegation_and_disturbs_nothing(hooked, streamed):
    session = MemorySession(":memory:", BUDGET)
    asking = replies(Call("ask", {"input": "Audit them"}), *reads(1, 1), "Done.")
    with Provider(asking) as outer, Provider(replies(*reads(21, 30), "Four.")) as inner:
        ask = agent_on(inner, "clerk").as_tool("ask", "Ask.", max_turns=20, hooks=session.hooks)
        run(agent_on(outer, tools=[ask]), session, streamed=streamed, hooked=hooked)
    assert len(inner.requests[-1]["input"]) == 21
    assert [each.input_tokens for each in usage_in(session)] == outer.counts
    assert "You are the clerk." not in [step.text for step in session.memory.steps()]
    _, asked, _ = session.memory.history()
    assert (asked.kind, asked.peer, asked.request) == ("delegation", "clerk", "Audit them")
    assert (asked.state, asked.response) == ("completed", "Four.")


def test_a_delegation_keeps_its_id_for_another_agent_after_a_restart(tmp_path):
    script = replies(Call("ask", {"input": "Sum it"}), "Done.", *reads(1, 10), "Done.")
    with Provider(script) as provider, Provider(replies(ledger(99))) as inner:
        ask = agent_on(inner, "clerk").as_tool("ask", "Ask.")
        run(agent_on(provider, tools=[ask]), MemorySession(tmp_path / "a.db", BUDGET))
        run(agent_on(provider), MemorySession(tmp_path / "a.db", BUDGET), "Go on")
    assert "TR-1" in str(provider.requests[-1]).replace("TR-10", "").replace("TR-11", "")


@both_ways
@hooks_or_not
def test_an_approved_agent_resumes_in_a_new_session_object(tmp_path, hooked, streamed):
    go = partial(run, streamed=streamed, hooked=hooked)
    script = replies(*reads(1, 1), Call("ask", {"input": "Sum it"}), "Done.")
    with Provider(script) as outer, Provider(replies("Four.")) as inner:
        ask = agent_on(inner, "clerk").as_tool("ask", "Ask.", needs_approval=True)
        agent = agent_on(outer, tools=[ask])
        state = (result := go(agent, MemorySession(tmp_path / "a.db", BUDGET))).to_state()
        state.approve(result.interruptions[0])
        session = MemorySession(tmp_path / "a.db", BUDGET)
        session.memory.forget("TR-1")
        go(agent, session, state)
    assert "ledger 1 " not in str(outer.requests[-1])
    assert "You are the clerk." not in [step.text for step in session.memory.steps()]
    assert [(s.state, s.response) for s in session.memory.steps(DelegationStep)] == [
        ("completed", "Four.")
    ]
    assert [each.input_tokens for each in usage_in(session)] == outer.counts


@both_ways
@pytest.mark.parametrize(("erased", "hooked"), [("TR-1", False), ("TR-1", True), ("TR-2", True)])
def test_what_is_forgotten_during_a_run_is_neither_sent_nor_stored(erased, hooked, streamed):
    session = MemorySession(":memory:", BUDGET)

    @function_tool
    def vault(word: str) -> str:
        if word == "TR-2":
            session.memory.forget(erased)
        return f"secret of {word}"

    calls = [Call("vault", {"word": word}) for word in ("TR-1", "TR-2")]
    with Provider(replies(*calls, *reads(1, 1), "Done."), thinking=True) as provider:
        for task in ("Audit them", "Go on"):
            run(agent_on(provider, tools=[vault]), session, task, streamed, hooked)
    kept = provider.requests[2:], session.memory.steps()
    assert f"secret of {erased}" not in str(kept)
    assert "secret of" in str(provider.requests[-1])


@both_ways
def test_a_forgotten_question_can_be_asked_again(streamed):
    session = MemorySession(":memory:", BUDGET)
    with Provider(replies("Done.", *reads(1, 1), "Done.")) as provider:
        run(agent := agent_on(provider), session, streamed=streamed)
        session.memory.forget(*(s.handle for s in session.memory.steps() if s.kind != "system"))
        run(agent, session, streamed=streamed)
    assert [request["input"][0]["content"] for request in provider.requests] == ["Audit them"] * 3


def test_an_output_without_its_call_is_stored_and_not_sent():
    session = MemorySession(":memory:", BUDGET)
    orphan = {"type": "function_call_output", "call_id": "gone", "output": "Late."}
    asyncio.run(session.add_items([orphan]))
    with Provider() as provider:
        run(agent_on(provider), session)
    assert provider.requests[0]["input"] == [{"role": "user", "content": "Audit them"}]
    assert items_in(session)[0] == orphan


def test_a_session_of_the_released_version_carries_on(db):
    db.write_bytes(RELEASED.with_suffix(".sqlite").read_bytes())
    items = json.loads(RELEASED.with_suffix(".json").read_text())
    session = MemorySession(Memory(db), BUDGET)
    assert items_in(session) == items
    session.memory.pin("TR-1")
    with Provider(replies(*reads(11, 20), "Done.")) as provider:
        run(agent_on(provider, handoffs=[agent_on(provider, "clerk")]), session, "Go on")
    assert provider.requests[0]["input"][:-1] == items
    outputs = [item.get("output") for item in provider.requests[-1]["input"]]
    assert (ledger(1) in outputs, ledger(11) in outputs) == (True, False)
    assert items_in(session)[: len(items)] == items
    assert session.memory.action_count == 13


@both_ways
@hooks_or_not
def test_usage_is_recorded_under_the_runs_model_and_tier(hooked, streamed):
    session = MemorySession(":memory:")
    with Provider(replies("Done.")) as provider:
        client = AsyncOpenAI(base_url=provider.url, api_key="none", max_retries=0)
        config = {"model": OpenAIResponsesModel("mini", client)}
        config["model_settings"] = ModelSettings(extra_args={"service_tier": "flex"})
        run(agent_on(provider), session, streamed=streamed, hooked=hooked, **config)
    assert [(each.model, each.tier) for each in usage_in(session)] == [("mini", "flex")]
