"""Real Pydantic AI agents and model classes, against a scripted provider."""

import asyncio
import json
import re
from dataclasses import replace

import pytest
from pydantic_ai import Agent, BinaryContent, DeferredToolRequests, ModelRetry, RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import (
    ModelMessagesTypeAdapter,
    ModelRequest,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
)
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from memcli import ActionStep, Memory, TaskStep
from memcli.context.passages import Sent
from memcli.errors import BudgetError, InvalidError
from memcli.integrations.pydantic_ai import MemoryCapability
from memcli.integrations.pydantic_ai.messages import History
from memcli.log.events import Request
from memcli.memory import session_of
from tests.paths import ROOT
from tests.providers import Call, Provider, replies

BUDGET = 4000
PICTURE = BinaryContent(b"\x89PNG" + bytes(range(256)) * 40, media_type="image/png")
every_api = pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PYDANTIC_AI_NO_VERSION_CHECK", "1")
    monkeypatch.setenv("DO_NOT_TRACK", "1")


@pytest.fixture
def memory():
    with Memory(":memory:") as opened:
        yield opened


def page(number):
    return " ".join(f"page {number} row {row} holds {number * 977 + row}." for row in range(25))


def read(number: int) -> str:
    """Read a page."""
    if number < 0:
        raise ModelRetry("no such page")
    return page(number)


def reads(*numbers):
    return [Call("read", {"number": number}) for number in numbers]


def model_of(provider, api="chat"):
    if api == "anthropic":
        served = AnthropicProvider(base_url=provider.url, api_key="none")
        return AnthropicModel("claude-sonnet-5-5", provider=served)
    kind, name = (OpenAIChatModel, "m") if api == "chat" else (OpenAIResponsesModel, "gpt-6.1-sol")
    return kind(name, provider=OpenAIProvider(base_url=provider.url, api_key="none"))


def make(provider, memory, api="chat", budget=BUDGET, others=(), **options):
    capabilities = [MemoryCapability(memory, budget), *others]
    options = {"tools": [read], "instructions": "Be brief."} | options
    return Agent(model_of(provider, api), capabilities=capabilities, **options)


def streamed(agent, prompt):
    async def run():
        async with agent.run_stream(prompt) as stream:
            await stream.get_output()
        return stream

    return asyncio.run(run())


def standing(memory):
    return session_of(memory).state().conversation()


def last(provider):
    return json.dumps(provider.requests[-1])


@every_api
@pytest.mark.parametrize("run", [Agent.run_sync, streamed])
def test_a_long_run_fits_by_the_providers_count_and_keeps_its_history(api, run, memory):
    script = [reads(n, n + 100) for n in range(20)]
    script += Call("get_tool_result", {"tool_id": "TR-3"}), "Done."
    with Provider(replies(*script), ratio=1.6, thinking=True) as provider:
        result = run(make(provider, memory, api, 6000), "Read the ledger")
    counted = [round(1.6 * each) for each in provider.counts]
    assert provider.refusals == [] and 4500 < max(counted) <= 6000
    assert page(1) not in json.dumps(provider.requests[-2]) and page(1) in last(provider)
    assert "Read the ledger" in last(provider)
    reasoning = {"chat": "", "responses": "encrypted_content", "anthropic": "signature"}[api]
    assert reasoning in json.dumps(provider.requests[-2].get("input") or provider.requests[15:])

    parts = [part for message in result.all_messages() for part in message.parts]
    results = [part.content for part in parts if isinstance(part, ToolReturnPart)]
    assert results[:-1] == [page(each) for n in range(20) for each in (n, n + 100)]
    assert [step.result for step in memory.steps(ActionStep)] == results
    stored = [each for each in session_of(memory).entries() if isinstance(each, Request)]
    assert [each.input_tokens for each in stored] == counted
    assert [task.state for task in memory.steps(TaskStep)] == ["completed"]
    assert memory.steps()[-1].text == "Done." and not session_of(memory).state().undone()


@every_api
@pytest.mark.parametrize("budget", [None, 50_000])
def test_requests_that_need_no_shortening_are_as_they_were(api, budget, memory):
    def requests(*capabilities):
        with Provider(replies(["Look.", *reads(1, -1)], "Done."), thinking=True) as provider:
            model = model_of(provider, api)
            agent = Agent(model, tools=[read], system_prompt="Be.", capabilities=capabilities)
            history = agent.run_sync(["Look", PICTURE]).all_messages()
            agent.run_sync("More", message_history=history)
        return provider.requests

    assert requests(MemoryCapability(memory, budget, tools=False)) == requests()
    assert [step.state for step in memory.steps(ActionStep)] == ["completed", "failed"]


@every_api
def test_images_are_sent_as_images_until_they_must_go(api, memory):
    def shoot(number: int):
        return [page(number), PICTURE]

    script = [*(Call("shoot", {"number": n}) for n in range(8)), "Done."]
    with Provider(replies(*script), thinking=True) as provider:
        make(provider, memory, api, 8000, tools=[shoot]).run_sync(["Look", PICTURE])
    assert provider.refusals == [] and max(provider.counts) <= 8000
    assert 2 <= last(provider).count(PICTURE.base64) <= 4
    assert len(memory.steps(ActionStep)[0].extra["images"]) == 1


@every_api
def test_long_arguments_and_words_are_shortened(api, memory):
    def write(text: str) -> str:
        return "Written."

    script = [[page(n), Call("write", {"text": page(n) * 3})] for n in range(12)]
    with Provider(replies(*script, "Done."), thinking=True) as provider:
        make(provider, memory, api, tools=[write]).run_sync(["Write", page(99) * 30])
    assert provider.refusals == [] and max(provider.counts) <= BUDGET


def test_conversations_do_not_meet(tmp_path):
    script = (
        Call("note", {"text": "The PIN is 4711"}),
        "Ok.",
        Call("search_memory", {"query": "PIN"}),
    )
    with Provider(replies(*script, "Ok.")) as provider:
        agent = make(provider, tmp_path / "a.db")
        ann = agent.run_sync("My PIN is 4711", conversation_id="ann")
        agent.run_sync("Hello", conversation_id="bob")
        assert "4711" not in last(provider)
        make(provider, tmp_path / "a.db").run_sync("Again", message_history=ann.all_messages())
    for name, tasks in ("default", ["My PIN is 4711", "Again"]), ("default/bob", ["Hello"]):
        with Memory(tmp_path / "a.db", name) as memory:
            assert [task.text for task in memory.steps(TaskStep)] == tasks


@every_api
def test_a_restart_records_nothing_twice_and_what_was_erased_stays_gone(api, memory):
    with Provider(replies(reads(1, 2), reads(3), "Done."), thinking=True) as provider:
        saved = make(provider, memory, api).run_sync("Read").all_messages_json()
        memory.forget("TR-1")
        history = ModelMessagesTypeAdapter.validate_json(saved)
        make(provider, memory, api).run_sync("More", message_history=history)
    assert provider.refusals == [] and "page 1 " not in last(provider)
    assert page(2) in last(provider)
    assert [step.result for step in memory.steps(ActionStep)] == [page(2), page(3)]


def test_an_edited_history_undoes_the_abandoned_branch(memory):
    with Provider(replies("One.", "Two.", "Three.")) as provider:
        agent = make(provider, memory)
        history = agent.run_sync("First").all_messages()
        agent.run_sync("Secnod", message_history=history)
        agent.run_sync("Second", message_history=history)
    assert "Secnod" not in last(provider)
    assert [step.text for step in standing(memory)[1:]] == ["First", "One.", "Second", "Three."]


def test_what_another_capability_redacts_is_not_stored(memory):
    class Redact(AbstractCapability):
        async def after_model_request(self, ctx, *, request_context, response):
            is_text = isinstance(response.parts[0], TextPart)
            return replace(response, parts=[TextPart("[address]")]) if is_text else response

        async def after_tool_execute(self, ctx, *, result, **_):
            return "[page]"

    with Provider(replies(reads(1), "ann@example.com")) as provider:
        make(provider, memory, others=[Redact()]).run_sync("Read")
    assert [step.parts[-1] for step in memory.steps()[2:]] == ["[page]", "[address]"]


def test_a_call_shows_while_it_runs_without_its_context_and_fails_with_the_run(memory):
    seen = []

    def crash(ctx: RunContext[str], path: str) -> str:
        seen.extend((step.state, step.tool_args) for step in memory.steps(ActionStep))
        raise OSError("disk full")

    with Provider(replies(Call("crash", {"path": "a"}))) as provider, pytest.raises(OSError):
        make(provider, memory, tools=[crash]).run_sync("Go", deps="hunter2")
    assert seen == [("working", {"path": "a"})]
    assert memory.get("TR-1").error == "OSError: disk full"


def test_structured_output_completes_the_task(memory):
    script = "Five.", Call("final_result", {"response": 5}), Call("final_result", {"response": 6})
    with Provider(replies(*script)) as provider:
        agent = make(provider, memory, output_type=int)
        first = agent.run_sync("Count")
        assert agent.run_sync("Again", message_history=first.all_messages()).output == 6
    assert [(step.kind, step.state) for step in memory.history()] == [
        ("task", "completed"),
        ("call", "completed"),
    ] * 2


def test_a_call_that_awaits_approval_is_recorded_once(memory):
    with Provider(replies(reads(1), "Done.")) as provider:
        agent = make(provider, memory, tools=[], output_type=[str, DeferredToolRequests])
        agent.tool_plain(read, requires_approval=True)
        first = agent.run_sync("Read")
        assert [step.state for step in memory.history()] == ["submitted", "working"]
        approved = first.output.build_results(approve_all=True)
        agent.run_sync(message_history=first.all_messages(), deferred_tool_results=approved)
    assert [step.state for step in memory.history()] == ["completed", "completed"]


def test_an_agent_run_inside_a_tool_leaves_its_callers_steps_alone(memory):
    with Provider(replies(Call("ask"), "Inner.", "Outer.")) as provider:
        agent = make(provider, memory)

        @agent.tool_plain
        async def ask() -> str:
            return (await agent.run("Help")).output

        agent.run_sync("Go")
    assert [step.parts[-1] for step in memory.steps()[2:]] == ["Inner.", "Outer."]
    assert not session_of(memory).state().undone()


def test_a_call_that_memcli_makes_up_is_sent_with_its_result():
    call = {"id": "m", "function": {"name": "recall", "arguments": "{}"}}
    asked = {"role": "assistant", "content": None, "tool_calls": [call]}
    told = {"role": "tool", "tool_call_id": "m", "content": "A digest"}
    history = History([ModelRequest.user_text_prompt("Go")])
    _, reply, result = history.to_send([Sent(0, None), Sent(None, asked), Sent(None, told)])
    assert reply.parts == [ToolCallPart("recall", "{}", "m")]
    assert [(p.tool_name, p.content, p.tool_call_id) for p in result.parts] == [
        ("recall", "A digest", "m")
    ]


def test_mistakes_are_named(memory):
    with pytest.raises(InvalidError, match="budget"):
        MemoryCapability(memory, "16k")
    with Provider() as provider, pytest.raises(BudgetError, match="It needs"):
        make(provider, memory, budget=100).run_sync("Read")


def test_the_snippet_in_the_docs_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manual = (ROOT / "docs/integrations/pydantic-ai.md").read_text()
    [snippet] = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    with Provider(replies("42", "84")) as provider:
        exec(snippet, {"model": model_of(provider)})
    with Memory("agent.db") as memory:
        assert [step.text for step in memory.steps()[1::2]] == ["42", "84"]
