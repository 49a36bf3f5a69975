"""The real Runner, with a scripted model. All items are invented."""

import asyncio
import json
import os
import random
import subprocess
import sys

import pytest

os.environ["OPENAI_AGENTS_DISABLE_TRACING"] = "1"

import agents
from agents import Agent, RunConfig, Runner, SQLiteSession, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseReasoningItem

from memcli import ActionStep, MemcliError, Memory, ScratchpadStep
from memcli.integrations.openai_agents import MemorySession
from memcli.text.tokens import DEFAULT_ENCODING, TokenCounter

agents.set_tracing_disabled(True)

BUDGET = 3000
INSTRUCTIONS = "You audit the ledgers, one after another. " * 30
IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AAAA", "detail": "low"}
count = TokenCounter(DEFAULT_ENCODING)


def ledger(number, lines=25):
    return "\n".join(f"ledger {number} row {row} owes {number * 37 + row}" for row in range(lines))


@function_tool
def read(number: int, lines: int = 25) -> str:
    return ledger(number, lines)


def reasoning(name, text="The next ledger is due."):
    summary = [{"type": "summary_text", "text": text}]
    return ResponseReasoningItem(
        id=f"rs_{name}", type="reasoning", summary=summary, encrypted_content="opaque"
    )


def reads(first, last):
    """Turns of reasoning and two parallel calls; some results are larger than the budget."""
    return [
        [
            reasoning(f"c{n}"),
            function_call("read", {"number": n}, call_id=f"c{n}"),
            function_call("read", {"number": n, "lines": 5 if n % 7 else 600}, call_id=f"d{n}"),
        ]
        for n in range(first, last + 1)
    ]


def run(session, turns, task="Audit them", streamed=False, tools=(), instructions=INSTRUCTIONS):
    """The requests that the model received."""
    model = ScriptedModel([*turns, [assistant_message("Done.")]])
    tools = [read, *tools, *getattr(session, "tools", ())]
    agent = Agent("auditor", instructions=instructions, model=model, tools=tools)
    config = RunConfig(call_model_input_filter=getattr(session, "input_filter", None))
    options = {"session": session, "run_config": config, "max_turns": 100}

    async def go():
        if not streamed:
            await Runner.run(agent, task, **options)
            return
        async for _ in Runner.run_streamed(agent, task, **options).stream_events():
            pass

    asyncio.run(go())
    model.assert_complete()
    return model.calls


def words(value):
    if isinstance(value, list):
        return sum(count(block.get("text", "")) for block in value)
    return count(value or "")


def check(request):
    fields = "content", "summary", "name", "arguments", "output"
    tokens = sum(4 + sum(words(item.get(name)) for name in fields) for item in request.input)
    assert tokens + 4 + count(request.system_instructions) <= BUDGET
    waiting = set()
    for at, item in enumerate(request.input):
        if item.get("type") == "function_call":
            json.loads(item["arguments"])
            waiting.add(item["call_id"])
            if item["call_id"].startswith("c"):
                assert request.input[at - 1]["id"] == f"rs_{item['call_id']}"
        elif item.get("type") == "function_call_output":
            waiting.remove(item["call_id"])
        else:
            assert not waiting
        if item.get("type") == "reasoning":
            assert item["encrypted_content"] == "opaque"
            assert item["id"] == f"rs_{request.input[at + 1]['call_id']}"
    assert not waiting


def resume(path):
    (request,) = run(MemorySession(path, BUDGET), [], "Go on")
    check(request)
    print(json.dumps(request.input))


def test_a_new_process_carries_on_a_long_run_with_its_reasoning(db):
    for request in run(MemorySession(db, BUDGET), reads(1, 15)):
        check(request)
    code = f"import runpy, sys; runpy.run_path({__file__!r})['resume'](sys.argv[1])"
    sent = json.loads(subprocess.check_output([sys.executable, "-c", code, db]))
    assert (sent[0]["content"], sent[-1]["content"]) == ("Audit them", "Go on")


def test_without_a_budget_a_streamed_run_sends_what_it_did_before():
    def inputs(session):
        requests = [*run(session, reads(1, 3), streamed=True), *run(session, reads(4, 4))]
        return [(request.system_instructions, request.input) for request in requests]

    assert inputs(MemorySession(":memory:")) == inputs(SQLiteSession("s"))


@pytest.mark.parametrize("streamed", [False, True])
def test_a_budget_changes_requests_and_never_what_is_stored(streamed):
    session, plain = MemorySession(":memory:", BUDGET), SQLiteSession("s")
    for first in (1, 7):
        run(plain, reads(first, first + 5), "Go on", streamed)
        requests = run(session, reads(first, first + 5), "Go on", streamed)
        assert requests[0].input[-1]["content"] == "Go on"
        assert requests[-1].input[-1]["call_id"] == f"d{first + 5}"
        for request in requests:
            check(request)
    assert asyncio.run(session.get_items()) == asyncio.run(plain.get_items())


def random_item(rng):
    call_id, text = f"c{rng.randrange(3)}", f"é {rng.random()}"
    return rng.choice(
        [
            {"role": rng.choice(["user", "assistant", "developer"]), "content": text},
            {"role": "user", "content": [{"type": "input_text", "text": text}, IMAGE]},
            reasoning(call_id, text).model_dump(),
            {"type": "function_call", "call_id": call_id, "name": "f", "arguments": '{"a":  1}'},
            {"type": "function_call", "call_id": call_id, "name": "f", "arguments": "{broken"},
            {"type": "function_call_output", "call_id": call_id, "output": text},
            {"type": "function_call_output", "call_id": call_id, "output": [IMAGE]},
            {"type": "hologram", "depth": [None, False, text]},
        ]
    )


@pytest.mark.parametrize("seed", range(8))
def test_any_operations_give_what_the_sdks_own_session_gives(seed):
    async def compare(rng, ours, theirs):
        for _ in range(80):
            name, *args = rng.choices(
                [
                    ("add_items", [random_item(rng) for _ in range(rng.randrange(6))]),
                    ("pop_item",),
                    ("get_items", rng.randrange(-1, 9)),
                    ("clear_session",),
                ],
                [10, 14, 4, 1],
            )[0]
            assert await getattr(ours, name)(*args) == await getattr(theirs, name)(*args)
            assert await ours.get_items() == await theirs.get_items()

    session = MemorySession(":memory:")
    assert isinstance(session, agents.Session)
    asyncio.run(compare(random.Random(seed), session, SQLiteSession("s")))


def test_images_and_unknown_items_reach_the_model_intact():
    task = [
        {"type": "hologram", "depth": 3},
        {"role": "user", "content": [{"type": "input_text", "text": "Look"}, IMAGE]},
    ]
    assert run(MemorySession(":memory:", 2 * BUDGET), reads(1, 1), task)[-1].input[:2] == task


def test_reasoning_larger_than_the_budget_still_fits():
    turn = [reasoning("c1", "Hmm, well. " * 2000), reads(1, 1)[0][1]]
    request = run(MemorySession(":memory:", BUDGET), [turn])[-1]
    assert "Hmm" not in str(request.input)
    assert "ledger 1 row 0" in str(request.input)


def test_a_popped_output_leaves_a_working_call_and_a_valid_request():
    session = MemorySession(":memory:", BUDGET)
    run(session, [reads(1, 1)[0][:2]])
    asyncio.run(session.pop_item())
    asyncio.run(session.pop_item())
    assert [(s.state, s.result) for s in session.memory.steps(ActionStep)] == [("working", "")]
    check(run(session, [], "Again")[0])


def test_new_instructions_replace_the_old():
    session = MemorySession(":memory:", BUDGET)
    for text in ("Be brief.", "Be kind.", "Be brief."):
        assert "Be " not in str(run(session, [], instructions=text)[0].input)
        assert session.memory.context().system == text


@pytest.mark.parametrize("asked", ["Two and two?", "Audit them"])
def test_an_agent_that_runs_as_a_tool_keeps_its_own_conversation(asked):
    inner = ScriptedModel([[assistant_message("Four.")]])
    clerk = Agent("clerk", model=inner).as_tool("ask", "Ask the clerk.")
    turn = [function_call("ask", {"input": asked}, call_id="ask")]
    run(MemorySession(":memory:", BUDGET), [*reads(1, 1), turn], tools=[clerk])
    assert [item["content"] for item in inner.calls[0].input] == [asked]


def test_a_bad_item_is_refused_by_name():
    with pytest.raises(MemcliError, match="Item 0"):
        asyncio.run(MemorySession(":memory:").add_items(["hello"]))
    with pytest.raises(MemcliError, match='Item 0 has a "role"'):
        asyncio.run(MemorySession(":memory:").add_items([{"role": ["user"]}]))


def answer_to(session, tools, name, **arguments):
    model = ScriptedModel(
        [[function_call(name, arguments, call_id="x")], [assistant_message("Ok")]]
    )
    config = RunConfig(call_model_input_filter=getattr(session, "input_filter", None))
    agent = Agent("auditor", model=model, tools=tools)
    asyncio.run(Runner.run(agent, "Look it up", session=session, run_config=config))
    return model.calls[-1].input[-1]["output"]


@pytest.fixture
def anns(db):
    """A session with a note, and a result that the tools find."""
    session = MemorySession(Memory(db, "ann"), BUDGET)
    note = function_call("note", {"text": "ledger 1 is Ann's", "pin": True}, call_id="n")
    run(session, [reads(1, 1)[0][:2], [note]])
    assert ledger(1) in answer_to(session, session.tools, "get_tool_result", tool_id="TR-1")
    return session


@pytest.mark.parametrize("other", ["memcli's", "the SDK's", "none"])
def test_the_tools_refuse_a_run_of_another_session(anns, db, other):
    sessions = {
        "memcli's": MemorySession(Memory(db, "bob"), BUDGET),
        "the SDK's": SQLiteSession("b"),
    }
    answer = answer_to(sessions.get(other), anns.tools, "get_tool_result", tool_id="TR-1")
    assert answer.startswith("Error: ")
    assert "ledger" not in answer


def test_another_sessions_filter_neither_adds_nor_records(db):
    anns, bobs = (MemorySession(Memory(db, name), BUDGET) for name in ("ann", "bob"))
    anns.memory.add(ScratchpadStep("Ann owes 4711", pinned=True))
    model = ScriptedModel([[assistant_message("Ok")], [assistant_message("Ok")]])
    agent = Agent("clerk", model=model)
    config = RunConfig(call_model_input_filter=anns.input_filter)
    for session, text in (anns, "I am Ann"), (bobs, "I am Bob"):
        asyncio.run(Runner.run(agent, text, session=session, run_config=config))
    assert "4711" in str(model.calls[0].input)
    assert model.calls[1].input == [{"role": "user", "content": "I am Bob"}]
    assert "Bob" not in str(anns.memory.steps())


def test_in_an_unnamed_session_the_tools_do_not_reach_what_was_popped(db):
    session = MemorySession(db, BUDGET)
    run(session, [reads(1, 1)[0][:2]])
    run(session, [reads(2, 2)[0][:2]], "And the next")
    while asyncio.run(session.pop_item()).get("role") != "user":
        pass
    found = answer_to(session, session.tools, "search_memory", query="ledger row owes")
    assert ("ledger 1 " in found, "ledger 2 " in found) == (True, False)
