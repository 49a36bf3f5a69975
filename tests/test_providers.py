"""The scripted model speaks to the real SDKs, and each of its refusals fires."""

import anthropic
import openai
import pytest

from tests.providers import STAND_IN, Call, Provider, replies

ASK = {"role": "user", "content": "Count the pears"}
SAID = {"role": "assistant", "content": "Twelve."}
READ = Call("read", {"path": "pears.txt"}, "c1")


def chat(model, messages, streamed=False):
    completions = model.openai().chat.completions
    if not streamed:
        reply = completions.create(model="m", messages=messages)
    else:
        with completions.stream(model="m", messages=messages) as stream:
            reply = stream.get_final_completion()
    result = {"role": "tool", "tool_call_id": "c1", "content": "twelve"}
    return [reply.choices[0].message.to_dict(), result]


def responses(model, messages, streamed=False):
    if not streamed:
        reply = model.openai().responses.create(model="m", input=messages)
    else:
        with model.openai().responses.stream(model="m", input=messages) as stream:
            reply = stream.get_final_response()
    result = {"type": "function_call_output", "call_id": "c1", "output": "twelve"}
    return [*(item.to_dict() for item in reply.output), result]


def claude(model, messages, streamed=False):
    request = {"model": "m", "max_tokens": 99, "messages": messages}
    if not streamed:
        reply = model.anthropic().messages.create(**request)
    else:
        with model.anthropic().messages.stream(**request) as stream:
            reply = stream.get_final_message()
    result = {"type": "tool_result", "tool_use_id": "c1", "content": "twelve"}
    said = [block.to_dict() for block in reply.content]
    return [{"role": "assistant", "content": said}, {"role": "user", "content": [result]}]


every_api = pytest.mark.parametrize("send", [chat, responses, claude])


@pytest.fixture
def model():
    with Provider(replies(["Looking.", READ]), signatures=True, thinking=True) as provider:
        yield provider


def refused(reason):
    return pytest.raises((openai.BadRequestError, anthropic.BadRequestError), match=reason)


@every_api
@pytest.mark.parametrize("streamed", [False, True])
def test_a_reply_can_be_sent_back(model, send, streamed):
    turn = send(model, [ASK], streamed)
    assert "Looking." in str(turn) and "pears.txt" in str(turn)
    send(model, [ASK, *turn], streamed)
    assert model.refusals == []


@every_api
def test_unpaired_calls_and_a_final_assistant_message_are_refused(model, send):
    *reply, result = send(model, [ASK])
    for messages, reason in (
        ([ASK, *reply, ASK], "has no result"),
        ([ASK, result], "has no call"),
        ([ASK, SAID], "assistant message"),
    ):
        with refused(reason):
            send(model, messages)


def test_a_call_needs_its_signature_or_the_stand_in(model):
    reply, result = chat(model, [ASK])
    reply["tool_calls"][0]["extra_content"]["google"]["thought_signature"] = STAND_IN
    chat(model, [ASK, reply, result])
    del reply["tool_calls"][0]["extra_content"]
    with refused("thought_signature"):
        chat(model, [ASK, reply, result])


def block(text):
    return {"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}


def test_thinking_is_bound_to_the_words_before_it(model):
    turn = claude(model, [ASK])
    claude(model, [ASK | {"content": [block(ASK["content"])]}, *turn])
    with refused("different conversation"):
        claude(model, [ASK | {"content": "Count the plums"}, *turn])


@pytest.mark.parametrize(
    ("content", "reason"), [([block("a")] * 5, "maximum of 4"), ([block("")], "non-empty")]
)
def test_five_cache_marks_and_an_empty_text_are_refused(model, content, reason):
    with refused(reason):
        claude(model, [ASK | {"content": content}])


def test_reasoning_needs_the_item_that_followed_it(model):
    reasoning, _, *rest = responses(model, [ASK])
    with refused("required following item"):
        responses(model, [ASK, reasoning, *rest])


def test_usage_is_a_multiple_of_the_count():
    with Provider(ratio=2) as model:
        reply = model.openai().responses.create(model="m", input="one two", instructions="three")
    assert (model.counts, reply.usage.input_tokens) == ([7], 14)
