"""Real smolagents agents, driven by a scripted model."""

import json
import re
import subprocess
import sys

import pytest
from PIL import Image
from smolagents import ChatMessage, CodeAgent, Model, OpenAIModel, ToolCallingAgent, tool
from smolagents.models import get_clean_message_list, tool_role_conversions

from memcli import (
    ActionStep,
    DelegationStep,
    Memory,
    MessageStep,
    ScratchpadStep,
    SystemPromptStep,
    TaskStep,
)
from memcli.errors import BudgetError, InvalidError
from memcli.integrations.smolagents import attach
from memcli.log.events import Request
from memcli.memory import session_of
from memcli.text.tokens import DEFAULT_ENCODING, TokenCounter
from tests.paths import ROOT
from tests.providers import Call, Provider, replies
from tests.session.test_masked_storage import SAID, leaks

BUDGET = 6000
DONE = [("final_answer", {"answer": "done"})]
count = TokenCounter(DEFAULT_ENCODING)
both = pytest.mark.parametrize("kind", [ToolCallingAgent, CodeAgent])


def page(number):
    return "\n".join(f"page {number} row {row} holds {number * 977 + row}" for row in range(25))


@tool
def read(number: int) -> str:
    """Read a page.

    Args:
        number: Which one.
    """
    if number < 0:
        raise ValueError("no such page")
    return page(number)


def reads(*numbers):
    return [("read", {"number": number}) for number in numbers]


def released(*calls):
    """The steps of a run, as the first release stored them."""
    return [
        SystemPromptStep("An earlier prompt."),
        TaskStep("Read", state="completed"),
        ScratchpadStep("My plan", extra={"smolagents": "plan"}),
        *calls,
        MessageStep("Error: no call", speaker="smolagents"),
        MessageStep("done"),
    ]


RELEASED = {
    ToolCallingAgent: released(
        ActionStep("read", {"number": 1}, observation=page(1), call_id="c0", batch="b"),
        DelegationStep("Look", "scout", error="Gone", call_id="c1", batch="b"),
    ),
    CodeAgent: released(
        ActionStep(
            "python_interpreter",
            {"code": "read(1)"},
            observation=page(1),
            raw_llm_response="Next.\n<code>read(1)</code>",
        )
    ),
}


class Scripted(Model):
    """A turn is a list of calls, or plain text. Requests for a plan or a conclusion take none."""

    def __init__(self, turns):
        super().__init__(model_id="scripted")
        self.turns, self.requests, self.offered = iter(turns), [], []

    def generate(self, messages, stop_sequences=None, tools_to_call_from=None, **_):
        self.requests.append(messages)
        self.offered.append([each.name for each in tools_to_call_from or ()])
        turn = next(self.turns) if "Observation:" in (stop_sequences or ()) else "Read on."
        if isinstance(turn, str):
            return ChatMessage("assistant", turn)
        if not tools_to_call_from:
            code = "\n".join(f"print({name}(**{args!r}))" for name, args in turn)
            return ChatMessage("assistant", f"Thought: next.\n<code>\n{code}\n</code>")
        calls = [
            {"id": f"c{n}", "type": "function", "function": {"name": name, "arguments": args}}
            for n, (name, args) in enumerate(turn)
        ]
        return ChatMessage.from_dict({"role": "assistant", "content": "", "tool_calls": calls})


def make(kind, turns, **options):
    return kind([read], Scripted(turns), verbosity_level=-1, **{"max_steps": 99} | options)


def blocks(request, kind="text"):
    return [b[kind] for message in request for b in message.content if b["type"] == kind]


def text(request):
    return "\n".join(blocks(request))


def assert_fitted_and_valid(request, budget=BUDGET):
    assert sum(4 + count(each) for each in blocks(request)) <= budget
    assert all(each.strip() for each in blocks(request))
    roles = [m["role"] for m in get_clean_message_list(request, tool_role_conversions)]
    assert re.fullmatch("s?u(au)*", "".join(role.value[0] for role in roles))


def resume(kind, path):
    agent = make(kind, [DONE], planning_interval=9)
    attach(agent, path, BUDGET)
    agent.run("Carry on", reset=False)
    for request in agent.model.requests:
        assert_fitted_and_valid(request)
    print(json.dumps([text(request) for request in agent.model.requests]))


@both
def test_a_new_process_carries_on_a_long_run_with_its_plans(kind, db):
    agent = make(kind, [*map(reads, range(1, 25)), DONE], planning_interval=10)
    with attach(agent, db, BUDGET) as memory:
        agent.run("Read the ledger")
        assert (memory.action_count, len(memory.steps(ScratchpadStep))) == (25, 3)
    for request in agent.model.requests:
        assert_fitted_and_valid(request)

    code = f"from tests.integrations.test_smolagents import *; resume({kind.__name__}, sys.argv[1])"
    done = subprocess.run(
        [sys.executable, "-c", code, db], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    plan, first = json.loads(done.stdout)
    assert "Read the ledger" in plan and "Read the ledger" in first and "Carry on" in first


@both
def test_a_new_agent_that_carries_on_can_fetch_the_earlier_ones_results(kind, db):
    for turns in (
        [*map(reads, range(1, 25)), DONE],
        [[("get_tool_result", {"tool_id": "TR-2"})], DONE],
    ):
        agent = make(kind, turns)
        attach(agent, db, BUDGET)
        agent.run("Read", reset=False)
    assert [page(2) in text(request) for request in agent.model.requests] == [False, True]


@both
def test_without_a_budget_plans_errors_and_resets_are_as_they_were(kind):
    turns = [reads(1, 2), "no call here", reads(-1), DONE] * 3
    plain, attached = (make(kind, turns, planning_interval=3) for _ in range(2))
    memory = attach(attached, ":memory:")
    for agent in plain, attached:
        for reset in True, False, True:
            agent.run("Read", reset=reset)
    assert attached.model.requests == plain.model.requests
    assert attached.model.offered == plain.model.offered
    assert [task.state for task in memory.steps(TaskStep)] == ["completed"] * 3
    assert [step.kind for step in memory.steps()].count("system") == 1


def test_each_call_of_a_batch_keeps_its_own_outcome():
    scout = make(ToolCallingAgent, [DONE], name="scout", description="Looks ahead.")
    batch = [*reads(2, -1, 1), ("scout", {"task": "Look"})]
    agent = make(ToolCallingAgent, [batch, DONE], managed_agents=[scout])
    memory = attach(agent, ":memory:", BUDGET)
    agent.run("Read")
    two, failed, one, final = memory.steps(ActionStep)
    [sent] = memory.steps(DelegationStep)
    assert (two.result, one.result) == (page(2), page(1))
    assert "no such page" in failed.error
    assert (sent.peer, sent.request, sent.state) == ("scout", "Look", "completed")
    assert two.batch == failed.batch == sent.batch != final.batch and final.is_final
    assert page(1) in text(agent.model.requests[-1])


@both
def test_the_model_is_told_of_a_reply_that_could_not_be_parsed(kind):
    agent = make(kind, ["no call here", DONE])
    attach(agent, ":memory:", BUDGET)
    agent.run("Read")
    said, error = blocks(agent.model.requests[-1])[-2:]
    assert "no call here" in said and "parsing" in error
    assert_fitted_and_valid(agent.model.requests[-1])


def test_plans_and_conclusions_fit_though_they_repeat_a_long_task():
    agent = make(ToolCallingAgent, map(reads, range(20)), max_steps=20, planning_interval=18)
    attach(agent, ":memory:", BUDGET, "trim")
    assert agent.run("Read every page. " * 500) == "Read on."
    for request in agent.model.requests:
        assert_fitted_and_valid(request)


@both
def test_a_reset_starts_afresh_and_a_new_prompt_replaces_the_old(kind):
    memory = Memory(":memory:")
    for word in "alpha", "omega":
        agent = make(kind, [DONE], instructions=f"Say {word}.")
        attach(agent, memory, BUDGET)
        agent.run(f"Find {word}")
    assert "alpha" not in text(agent.model.requests[0]) + memory.context().system
    assert len(memory.steps(TaskStep)) == 2


@both
def test_images_reach_the_model_intact(kind):
    given, seen = Image.new("RGB", (3, 2), "red"), Image.new("RGB", (2, 2), "blue")

    def screenshot(step):
        step.observations_images = [*step.observations_images, seen]

    agent = make(kind, [reads(1), DONE], step_callbacks=[screenshot])
    attach(agent, ":memory:", BUDGET)
    agent.run("Look", images=[given])
    assert blocks(agent.model.requests[-1], "image") == [given, seen]


def standing(memory):
    return session_of(memory).state().conversation()


@both
def test_what_a_callback_redacts_is_neither_sent_nor_stored(kind):
    def redact(step):
        step.observations = step.observations and step.observations.replace("holds 977", "holds X")

    turns = [reads(2, 1), reads(1, -1), *map(reads, range(3, 30)), DONE]
    agent = make(kind, turns, step_callbacks=[redact])
    memory = attach(agent, ":memory:", BUDGET)
    agent.run("Read")
    assert "holds X" in text(agent.model.requests[1]) and page(2) in text(agent.model.requests[1])
    assert not any("holds 977" in text(request) for request in agent.model.requests)
    assert "holds 977" not in repr(list(session_of(memory).entries()))
    assert not session_of(memory).state().undone()


@both
@pytest.mark.parametrize("budget", [None, BUDGET])
def test_later_edits_and_removals_reach_the_model_and_the_log(kind, budget):
    def tidy(step, agent):
        if step.step_number == 3:
            agent.memory.steps[2].observations = "Nothing of use."
            del agent.memory.steps[1]

    agent = make(kind, [reads(1), reads(2), reads(3), DONE], step_callbacks=[tidy])
    memory = attach(agent, ":memory:", budget)
    agent.run("Read")
    for said in (
        text(agent.model.requests[-1]),
        "\n".join(p for s in standing(memory) for p in s.parts),
    ):
        assert "page 1" not in said and "page 2" not in said
        assert said.index("Nothing of use.") < said.index(page(3))


@both
def test_a_dropped_screenshot_is_not_sent_and_its_call_stays(kind):
    def screenshot(step, agent):
        for earlier in agent.memory.steps[1:]:
            earlier.observations_images = None
        step.observations_images = [Image.new("RGB", (step.step_number, 1))]

    agent = make(kind, [reads(1), reads(2), DONE], step_callbacks=[screenshot])
    memory = attach(agent, ":memory:", 2 * BUDGET)
    agent.run("Look")
    assert [image.width for image in blocks(agent.model.requests[-1], "image")] == [2]
    assert memory.action_count == 3


@both
def test_the_same_run_after_a_reset_is_sent_and_recorded_again(kind):
    agent = make(kind, [reads(1), "no call here", DONE] * 2, planning_interval=9)
    memory = attach(agent, ":memory:", BUDGET)
    agent.run("Read")
    first = [(step.kind, step.parts) for step in standing(memory)]
    agent.run("Read")
    assert agent.model.requests[:4] == agent.model.requests[4:]
    assert [(step.kind, step.parts) for step in standing(memory)] == first
    assert memory.action_count == 4


@both
def test_a_call_shows_while_it_runs_and_a_managed_agent_is_a_delegation(kind):
    seen = []

    def look(step):
        seen.extend((each.kind, each.state) for each in memory.history())

    scout = make(
        ToolCallingAgent, [DONE], name="scout", description="Looks.", step_callbacks=[look]
    )
    agent = make(kind, [[("scout", {"task": "Look"})], DONE], managed_agents=[scout])
    memory = attach(agent, ":memory:", BUDGET)
    agent.run("Ask")
    assert {state for _, state in seen} == {"working"}
    assert len(seen) == (3 if kind is CodeAgent else 2)
    [sent] = [step for step in standing(memory) if isinstance(step, DelegationStep)]
    assert (sent.peer, sent.request, sent.state) == ("scout", "Look", "completed")
    assert text(agent.model.requests[-1]).count(sent.response) == 1


@both
def test_streamed_runs_are_as_plain_ones_and_fit_by_the_providers_count(kind):
    def run(stream):
        calls = [Call("read", {"number": n}) for n in range(30)]
        calls.append(Call("final_answer", {"answer": "done"}))
        if kind is CodeAgent:
            calls = [f"<code>print({each.name}(**{each.arguments}))</code>" for each in calls]
        with Provider(replies(*calls), ratio=1.6) as provider:
            model = OpenAIModel("m", api_base=provider.url, api_key="none")
            agent = kind([read], model, verbosity_level=-1, max_steps=99, stream_outputs=stream)
            memory = attach(agent, ":memory:", 9000)
            list(agent.run("Read", stream=stream))
        counted = [round(1.6 * each) for each in provider.counts]
        stored = [each for each in session_of(memory).entries() if isinstance(each, Request)]
        assert [each.input_tokens for each in stored] == counted
        assert 7000 < max(counted) <= 9000
        assert [task.state for task in memory.steps(TaskStep)] == ["completed"]
        return [each["messages"] for each in provider.requests], [s.parts for s in memory.steps()]

    assert run(True) == run(False)


@both
@pytest.mark.parametrize("budget", [None, 2 * BUDGET])
def test_a_session_of_the_released_adapter_carries_on(kind, budget):
    memory = Memory(":memory:")
    memory.add_all(RELEASED[kind])
    before = standing(memory)[1:]
    for task in "More", "And more":
        agent = make(kind, [reads(3), DONE])
        attach(agent, memory, budget)
        agent.run(task, reset=False)
    assert [(s.handle, s.parts) for s in standing(memory) if s.kind != "system"][: len(before)] == [
        (s.handle, s.parts) for s in before
    ]
    assert session_of(memory).state().undone() == {1}  # The system prompt, which was replaced.
    sent = text(agent.model.requests[0])
    assert [sent.count(each) for each in ("My plan", page(1), page(3))] == [bool(budget)] * 3


def test_a_second_memory_is_refused():
    agent = make(CodeAgent, [DONE])
    memory = attach(agent, ":memory:")
    with pytest.raises(InvalidError, match="already"):
        attach(agent, memory)


def test_a_run_that_raises_fails_its_task():
    agent = make(CodeAgent, [DONE])
    memory = attach(agent, ":memory:", 500)
    with pytest.raises(BudgetError):
        agent.run("Read")
    assert memory.steps(TaskStep)[0].state == "failed"


def test_a_new_agent_carries_on_from_masked_steps_as_from_plain_ones(db, tmp_path):
    def shape(path):
        for _ in range(2):
            with Memory(path, redact=path == db) as memory:
                agent = make(ToolCallingAgent, [reads(1), [("final_answer", {"answer": SAID})]])
                attach(agent, memory, BUDGET)
                agent.run(SAID, reset=False)
                kinds = [step.kind for step in memory.steps()], len(standing(memory))
        return kinds

    assert shape(db) == shape(tmp_path / "plain.db")
    assert leaks(db) == []
