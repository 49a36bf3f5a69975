"""What `to_messages` sends beside text, through the real SDKs."""

import json
from copy import deepcopy

import pytest

from memcli import ActionStep, Memory, MessageStep, SystemPromptStep, TaskStep
from memcli.errors import BudgetError
from memcli.traces.builder import RunBuilder
from memcli.traces.providers import read_response
from tests.context.histories import IMAGE, PIXELS, shown, text
from tests.context.test_guarantees import POLICIES, STYLES
from tests.providers import STAND_IN, Call, Provider

URL = f"data:image/png;base64,{PIXELS}"
PDF = f"data:application/pdf;base64,{PIXELS}"
IMAGES = {
    "openai": {"type": "image_url", "image_url": {"url": URL}},
    "anthropic": IMAGE,
    "responses": {"type": "input_image", "image_url": URL, "detail": "auto"},
    "langchain": {"type": "image", "base64": PIXELS, "mime_type": "image/png"},
    "mcp": {"type": "image", "data": PIXELS, "mimeType": "image/png"},
}
FILES = {
    "openai": {"type": "file", "file": {"filename": "document.pdf", "file_data": PDF}},
    "anthropic": {
        "type": "document",
        "source": IMAGE["source"] | {"media_type": "application/pdf"},
    },
    "responses": {"type": "input_file", "filename": "document.pdf", "file_data": PDF},
}
every_api = pytest.mark.parametrize("style", ["openai", "anthropic", "responses"])


def send(model, context, style):
    """Returns the steps of the reply."""
    messages, run = context.to_messages(style), RunBuilder()
    if style == "responses":
        output = model.openai().responses.create(model="m", input=messages).to_dict()["output"]
        for item in output:
            if item["type"] == "reasoning":
                run.keep_block("reasoning", item)
            elif item["type"] == "function_call":
                run.call(item["name"], item["arguments"], item["call_id"])
    elif style == "anthropic":
        reply = model.anthropic().messages.create(model="m", max_tokens=99, messages=messages)
        read_response(run, reply.to_dict())
    else:
        reply = model.openai().chat.completions.create(model="m", messages=messages)
        read_response(run, reply.choices[0].message.to_dict())
    return run.build().entries


def work(model, memory, style, turns, budget=None):
    for turn in range(turns):
        for step in send(model, memory.context(budget), style):
            memory.update(memory.add(step).id, response=text(turn, 12))


def kinds(memory, style, budget=None):
    """The type of each block or item of the context."""
    messages = memory.context(budget).to_messages(style)
    blocks = [b for m in messages for b in m["content"]] if style == "anthropic" else messages
    return [block.get("type") for block in blocks]


@pytest.fixture
def model():
    def script(body):
        return Call("read", {"path": f"{len(provider.requests)}.py"})

    with Provider(script, thinking=True, signatures=True) as provider:
        yield provider


@pytest.fixture
def memory():
    memory = Memory(":memory:")
    memory.add_all([SystemPromptStep("Be brief."), TaskStep("Read it all")])
    return memory


@every_api
def test_a_loop_that_outgrows_its_budget_is_never_refused(model, memory, style):
    work(model, memory, style, 14, budget=1200)
    mark = {"openai": "thought_signature", "anthropic": "signature", "responses": "encrypted"}
    assert json.dumps(model.requests[3]).count(mark[style]) == 3
    assert memory.context(1200).why(3)[0] != "whole"
    assert max(model.counts) <= 1200


@pytest.mark.parametrize(
    ("change", "left"),
    [
        (lambda memory: memory.pin("TR-2"), 4),
        (lambda memory: memory.update("step-2", state="working"), 4),
        (lambda memory: memory.compress("TR-2"), 1),
        (lambda memory: memory.update("TR-2", response="A late result"), 2),
        (lambda memory: memory.forget("TR-2"), 1),
        (lambda memory: memory.update("step-2", response="All read"), 0),
        (lambda memory: memory.add(SystemPromptStep("Be kind.")), 0),
    ],
)
def test_thinking_ends_where_the_conversation_changed(model, memory, change, left):
    work(model, memory, "anthropic", 4)
    change(memory)
    assert kinds(memory, "anthropic").count("thinking") == left
    work(model, memory, "anthropic", 2)
    memory.release("TR-3")
    work(model, memory, "anthropic", 1)


def test_thinking_that_was_signed_beside_a_compressed_result_ends_with_that(model, memory):
    work(model, memory, "anthropic", 2)
    memory.compress("TR-2")
    work(model, memory, "anthropic", 2)
    memory.release("TR-2")
    assert kinds(memory, "anthropic").count("thinking") == 2
    work(model, memory, "anthropic", 1)


def test_thinking_starts_afresh_after_a_reset(model, memory):
    work(model, memory, "anthropic", 3)
    memory.forget("TR-1")
    memory.reset()
    memory.add(TaskStep("Again"))
    work(model, memory, "anthropic", 3)
    assert kinds(memory, "anthropic").count("thinking") == 3


def test_reasoning_is_sent_in_its_own_style_as_far_as_it_fits(memory):
    kept = [
        {"type": "redacted_thinking", "data": "x" * 2000},
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "x" * 2000},
    ]
    for _ in range(2):
        memory.add(ActionStep("look", observation="Seen", extra={"reasoning": kept}))
    memory.add(MessageStep("", extra={"reasoning": kept}))
    use, call = ["tool_use", "tool_result"], ["function_call", "function_call_output"]
    assert kinds(memory, "anthropic", 900)[2:] == ["redacted_thinking", *use, *use]
    assert kinds(memory, "responses")[2:] == ["reasoning", *call, "reasoning", *call, None]
    assert kinds(memory, "responses", 1300)[2:] == [*call, "reasoning", *call, None]
    assert "xxx" not in str([memory.context().to_messages(s) for s in ("openai", "plain")])


def test_a_call_that_gemini_did_not_make_gets_the_stand_in(model, memory):
    memory.add(ActionStep("look", observation="Seen"))
    assert "extra_content" not in str(memory.context().to_messages())
    memory.reset()
    memory.add(TaskStep("Again"))
    work(model, memory, "openai", 1)
    memory.add(ActionStep("look", observation="Seen"))
    work(model, memory, "openai", 1)
    assert json.dumps(model.requests[-1]).count(STAND_IN) == 1


@every_api
def test_images_and_files_of_every_shape_become_the_styles_own(style):
    media = {"images": list(IMAGES.values()), "files": list(FILES.values())}
    memory = Memory(":memory:")
    memory.add_all([TaskStep("", extra=media), ActionStep("shoot", observation="", extra=media)])
    blocks = [IMAGES[style]] * 5 + [FILES[style]] * 3
    task, _, result = memory.context().to_messages(style)
    assert task["content"] == blocks
    if style == "openai":
        named = "[file not shown: document.pdf]"
        files = [named, "[file not shown]", named]
        assert result["content"].split("\n") == ["[image not shown]"] * 5 + files
    else:
        assert (result.get("output") or result["content"][0]["content"]) == blocks
    with Provider() as model:
        send(model, memory.context(), style)


@pytest.mark.parametrize("style", STYLES)
def test_what_a_style_cannot_hold_is_a_placeholder_and_other_data_is_ignored(memory, style):
    video = {"type": "video", "base64": PIXELS, "mime_type": "video/mp4"}
    extra = {"files": [video, "notes.txt"], "images": 3, "reasoning": "my own"}
    memory.add(TaskStep("Watch", extra=extra))
    messages = memory.context().to_messages(style)
    assert shown(messages).endswith("Watch\n[file not shown]")
    assert PIXELS not in str(messages)


def test_the_newest_screenshots_stay_within_the_budget(memory):
    with Provider() as model:
        for turn in range(12):
            memory.add(ActionStep("shoot", observation=f"Page {turn}", extra={"images": [IMAGE]}))
            send(model, memory.context(8000), "anthropic")
            assert IMAGE in model.requests[-1]["messages"][-1]["content"][0]["content"]
    assert max(model.counts) <= 8000
    small = memory.context(1000)
    assert shown(small.to_messages("anthropic")).endswith("Page 11\n[image not shown]")
    assert small.why(14)[0] == "excerpt"


@pytest.mark.parametrize("policy", POLICIES)
def test_images_never_make_a_budget_too_small(policy):
    def outcomes(extra):
        memory = Memory(":memory:")
        memory.add(TaskStep("What is this?", extra=extra))
        memory.update(memory.add(ActionStep("shoot")).id, response="Taken", extra=extra)
        memory.pin("TR-1")
        for budget in (*range(10, 120, 3), 1700, 3300, 9000):
            try:
                yield "Taken" in shown(memory.context(budget, policy).to_messages())
            except BudgetError as error:
                yield error.needed

    assert list(outcomes({"images": [IMAGE]})) == list(outcomes(None))


def test_a_task_keeps_its_image_while_there_is_room(memory):
    memory.add(TaskStep("What is this?", extra={"images": [IMAGE]}))
    memory.add_all(ActionStep("read", observation=text(turn, 30)) for turn in range(30))
    assert PIXELS in str(memory.context(4000).to_messages())


def ruin(value):
    for inner in list(value.values() if isinstance(value, dict) else value):
        if isinstance(inner, dict | list):
            ruin(inner)
    value.clear()


@pytest.mark.parametrize("style", STYLES)
def test_messages_are_the_callers_to_change(memory, style):
    extra = {"images": [deepcopy(IMAGE)], "extra_content": {"google": {"thought_signature": "s"}}}
    memory.add(ActionStep("edit", {"lines": [1, 2]}, observation="Done", extra=extra))
    before = deepcopy(memory.context().to_messages(style))
    ruin(memory.context().to_messages(style))
    assert memory.context().to_messages(style) == before


@every_api
def test_a_lone_surrogate_is_replaced(memory, style):
    memory.add(SystemPromptStep("a\ud83d"))
    memory.add(ActionStep("read", {"b\ud83d": ["c\ud83d"]}, observation="d\ud83d"))
    with Provider() as model:
        send(model, memory.context(), style)
    assert str(model.requests).count("\ufffd") == 4
    assert memory.context().system.endswith("a\ufffd")


def test_the_command_prints_responses_items(cli, db):
    with Memory(db) as memory:
        memory.add(ActionStep("look", observation="Seen", call_id="c1"))
    assert cli("context", "--messages", "responses").json == [
        {"type": "function_call", "call_id": "c1", "name": "look", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c1", "output": "Seen"},
    ]
