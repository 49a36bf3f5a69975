"""Real Pydantic AI agents and model classes, against a scripted provider."""

import asyncio
import json
from dataclasses import replace

import pytest
from pydantic_ai import Agent, BinaryContent, DeferredToolRequests, ModelRetry, RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import (
    CompactionPart,
    ModelRequest,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models.function import FunctionModel

from memcli import ActionStep, Memory, TaskStep
from memcli.context.prompt import Sent
from memcli.integrations.pydantic_ai import MemoryCapability, RunMessages
from memcli.log.events import Request
from memcli.memory import session_of
from tests.integrations.drivers import page, pydantic_model, reads
from tests.providers import Call, Provider, replies

pytestmark = pytest.mark.usefixtures("offline")

BUDGET = 4000
PICTURE = BinaryContent(b"\x89PNG" + bytes(range(256)) * 40, media_type="image/png")
every_api = pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])


@pytest.fixture
def memory(db):
    """The session of the conversation that `go` runs."""
    with Memory(db, "default/c") as opened:
        yield opened


def go(agent, *prompt, **options):
    return agent.run_sync(*prompt, conversation_id="c", **options)


def read(number: int) -> str:
    """Read a page."""
    if number < 0:
        raise ModelRetry("no such page")
    return page(number)


def make(provider, path, api="chat", budget=BUDGET, others=(), **options):
    capabilities = [MemoryCapability(path, budget), *others]
    options = {"tools": [read], "instructions": "Be brief."} | options
    return Agent(pydantic_model(provider, api), capabilities=capabilities, **options)


def streamed(agent, prompt):
    async def run():
        async with agent.run_stream(prompt, conversation_id="c") as stream:
            await stream.get_output()
        return stream

    return asyncio.run(run())


def standing(memory):
    return session_of(memory).state().conversation()


def last(provider):
    return json.dumps(provider.requests[-1])


@every_api
@pytest.mark.parametrize("run", [go, streamed])
def test_a_long_run_fits_by_the_providers_count_and_keeps_its_history(api, run, db, memory):
    script = [reads(n, n + 100) for n in range(20)]
    with Provider(replies(*script, "Done."), ratio=1.6, thinking=True) as provider:
        result = run(make(provider, db, api, 7000), "Read the ledger")
    counted = [round(1.6 * each) for each in provider.counts]
    assert provider.refusals == [] and 5500 < max(counted) <= 7000
    reasoning = {"chat": "", "responses": "encrypted_content", "anthropic": "signature"}[api]
    assert reasoning in json.dumps(provider.requests[-2].get("input") or provider.requests[15:])

    parts = [part for message in result.all_messages() for part in message.parts]
    results = [part.content for part in parts if isinstance(part, ToolReturnPart)]
    assert results == [page(each) for n in range(20) for each in (n, n + 100)]
    assert [step.result for step in memory.steps(ActionStep)] == results
    stored = [each for each in session_of(memory).entries() if isinstance(each, Request)]
    assert [each.input_tokens for each in stored] == counted
    assert [task.state for task in memory.steps(TaskStep)] == ["completed"]
    assert memory.steps()[-1].text == "Done." and not session_of(memory).state().undone()


@every_api
def test_requests_that_need_no_shortening_are_as_they_were(api, db, memory):
    def requests(*capabilities):
        with Provider(replies(["Look.", *reads(1, -1)], "Done."), thinking=True) as provider:
            model = pydantic_model(provider, api)
            agent = Agent(model, tools=[read], system_prompt="Be.", capabilities=capabilities)
            history = go(agent, ["Look", PICTURE]).all_messages()
            go(agent, "More", message_history=history)
        return provider.requests

    assert requests(MemoryCapability(db, 50_000, tools=False)) == requests()
    assert [step.state for step in memory.steps(ActionStep)] == ["completed", "failed"]


@every_api
def test_images_are_sent_as_images_until_they_must_go(api, db, memory):
    def shoot(number: int):
        return [page(number), PICTURE]

    script = [*(Call("shoot", {"number": n}) for n in range(8)), "Done."]
    with Provider(replies(*script), thinking=True) as provider:
        go(make(provider, db, api, 8000, tools=[shoot]), ["Look", PICTURE])
    assert provider.refusals == [] and max(provider.counts) <= 8000
    assert 2 <= last(provider).count(PICTURE.base64) <= 4
    assert len(memory.steps(ActionStep)[0].extra["images"]) == 1


@every_api
def test_long_arguments_and_words_are_shortened(api, db):
    def write(text: str) -> str:
        return "Written."

    script = [[page(n), Call("write", {"text": page(n) * 3})] for n in range(12)]
    with Provider(replies(*script, "Done."), thinking=True) as provider:
        go(make(provider, db, api, tools=[write]), ["Write", page(99) * 30])
    assert provider.refusals == [] and max(provider.counts) <= BUDGET


def test_each_conversation_has_a_session_that_its_history_finds_again(db):
    with Provider() as provider:
        agent = make(provider, db)
        ann = agent.run_sync("I am Ann", conversation_id="ann")
        other = agent.run_sync("Hello")
        make(provider, db).run_sync("Again", message_history=ann.all_messages())
    names = "default", "default/ann", f"default/{other.conversation_id}"
    tasks = [[task.text for task in Memory(db, name).steps(TaskStep)] for name in names]
    assert tasks == [[], ["I am Ann", "Again"], ["Hello"]]


def test_a_first_conversation_that_was_stored_in_the_given_session_stays_there(db):
    first = Memory(db)
    first.add(TaskStep("I am Ann"))
    session_of(first).set_setting("pydantic-ai conversation", "ann")
    with Provider() as provider:
        for name in "bob", "ann":
            make(provider, db).run_sync(f"It is {name}", conversation_id=name)
    assert [task.text for task in first.steps(TaskStep)] == ["I am Ann", "It is ann"]


def test_an_edited_history_undoes_the_abandoned_branch(db, memory):
    with Provider(replies("One.", "Two.", "Three.")) as provider:
        agent = make(provider, db)
        history = go(agent, "First").all_messages()
        go(agent, "Secnod", message_history=history)
        go(agent, "Second", message_history=history)
    assert "Secnod" not in last(provider)
    assert [step.text for step in standing(memory)[1:]] == ["First", "One.", "Second", "Three."]


def test_what_another_capability_redacts_is_not_stored(db, memory):
    class Redact(AbstractCapability):
        async def after_model_request(self, ctx, *, request_context, response):
            is_text = isinstance(response.parts[0], TextPart)
            return replace(response, parts=[TextPart("[address]")]) if is_text else response

        async def after_tool_execute(self, ctx, *, result, **_):
            return "[page]"

    with Provider(replies(reads(1), "ann@example.com")) as provider:
        go(make(provider, db, others=[Redact()]), "Read")
    assert [step.parts[-1] for step in memory.steps()[2:]] == ["[page]", "[address]"]


def test_a_call_shows_while_it_runs_without_its_context_and_fails_with_the_run(db, memory):
    seen = []

    def crash(ctx: RunContext[str], path: str) -> str:
        seen.extend((step.state, step.tool_args) for step in memory.steps(ActionStep))
        raise OSError("disk full")

    with Provider(replies(Call("crash", {"path": "a"}))) as provider, pytest.raises(OSError):
        go(make(provider, db, tools=[crash]), "Go", deps="hunter2")
    assert seen == [("working", {"path": "a"})]
    assert memory.get("TR-1").error == "OSError: disk full"


def test_structured_output_completes_the_task(db, memory):
    script = "Five.", Call("final_result", {"response": 5}), Call("final_result", {"response": 6})
    with Provider(replies(*script)) as provider:
        agent = make(provider, db, output_type=int)
        first = go(agent, "Count")
        assert go(agent, "Again", message_history=first.all_messages()).output == 6
    assert [(step.kind, step.state) for step in memory.history()] == [
        ("task", "completed"),
        ("call", "completed"),
    ] * 2


def test_a_call_that_awaits_approval_is_recorded_once(db, memory):
    with Provider(replies(reads(1), "Done.")) as provider:
        agent = make(provider, db, tools=[], output_type=[str, DeferredToolRequests])
        agent.tool_plain(read, requires_approval=True)
        first = go(agent, "Read")
        assert [step.state for step in memory.history()] == ["submitted", "working"]
        approved = first.output.build_results(approve_all=True)
        go(agent, message_history=first.all_messages(), deferred_tool_results=approved)
    assert [step.state for step in memory.history()] == ["completed", "completed"]


def test_an_agent_run_inside_a_tool_leaves_its_callers_steps_alone(db, memory):
    with Provider(replies(Call("ask"), "Inner.", "Outer.")) as provider:
        agent = make(provider, db)

        @agent.tool_plain
        async def ask() -> str:
            return (await agent.run("Help")).output

        go(agent, "Go")
    assert [step.parts[-1] for step in memory.steps()[2:]] == ["Inner.", "Outer."]
    assert not session_of(memory).state().undone()


def test_a_call_that_memcli_makes_up_is_sent_with_its_result():
    call = {"id": "m", "function": {"name": "recall", "arguments": "{}"}}
    asked = {"role": "assistant", "content": None, "tool_calls": [call]}
    told = {"role": "tool", "tool_call_id": "m", "content": "A digest"}
    history = RunMessages([ModelRequest.user_text_prompt("Go")])
    _, reply, result = history.to_send([Sent(0, None), Sent(None, asked), Sent(None, told)])
    assert reply.parts == [ToolCallPart("recall", "{}", "m")]
    assert [(p.tool_name, p.content, p.tool_call_id) for p in result.parts] == [
        ("recall", "A digest", "m")
    ]


@pytest.mark.parametrize("kind", [ModelResponse, ModelRequest])
def test_a_compaction_is_sent_and_the_digest_comes_after_it(db, kind):
    summary, sent = CompactionPart("The kiln is cracked."), []
    history = [ModelRequest([UserPromptPart("Fire the pots")]), kind([summary])]
    for at in range(12):
        history.append(ModelResponse([ToolCallPart("read", {"number": at}, f"c{at}")]))
        history.append(ModelRequest([ToolReturnPart("read", page(at), f"c{at}")]))

    def answer(messages, info):
        sent.extend(part for message in messages for part in message.parts)
        return ModelResponse([TextPart("Done.")])

    agent = Agent(FunctionModel(answer), capabilities=[MemoryCapability(db, budget=3000)])
    agent.run_sync("Go on", message_history=history)
    names = [getattr(part, "tool_name", None) for part in sent]
    assert sent.index(summary) < names.index("digest_of_earlier_steps")
