"""A loop on each official SDK, against a model that refuses what its provider does."""

import json
from itertools import count, pairwise

import pytest
from pydantic import BaseModel

from memcli import ActionStep, Memory, TaskStep
from memcli.memory import session_of
from tests.providers import Call, Provider, replies
from tests.session.styles import PNG, STYLES, image, log, reading, run, user, words

every_style = pytest.mark.parametrize("style", STYLES)


def sent(model):
    return [body.get("messages") or body["input"] for body in model.requests]


def compactions(model, skip=0):
    return sum(new[skip : len(old)] != old[skip:] for old, new in pairwise(sent(model)))


@every_style
@pytest.mark.parametrize("policy", ["adaptive", "trim", "window", "mask"])
def test_signed_replies_are_taken_through_compactions(db, style, policy):
    with Provider(reading, thinking=True, signatures=True) as model, Memory(db) as memory:
        run(memory, model, style, [user("Find it.")], 20, 3000, policy=policy)
        assert not model.refusals
        assert max(model.counts) <= 3000
        assert compactions(model)
        assert [call.id for call in memory.steps(ActionStep)] == [f"TR-{n + 1}" for n in range(20)]
        assert not session_of(memory).state().undone()


def test_thinking_after_a_compaction_is_kept_also_across_restarts(db):
    messages = [user("Find it.")]
    with Provider(reading, thinking=True) as model:
        for _ in range(8):
            with Memory(db) as memory:
                run(memory, model, "anthropic", messages, 3, 8000)
    assert not model.refusals
    assert 1 <= compactions(model) <= 4
    for old, new in pairwise(sent(model)):
        kept = new[: len(old)] == old
        assert (new[-2]["content"][0]["type"] == "thinking") == kept


def test_thinking_goes_when_the_system_prompt_changes(db):
    clock = count()
    with Provider(reading, thinking=True) as model, Memory(db) as memory:
        run(memory, model, "anthropic", [user("Hi")], 4, None, lambda: f"It is {next(clock) // 2}.")
    assert not model.refusals
    assert [json.dumps(each).count('"signature"') for each in sent(model)] == [0, 1, 0, 1]


@every_style
def test_the_budget_holds_in_the_providers_tokens_from_the_third_request(db, style):
    messages = [user(log("pasted", 150))]
    with Provider(reading, ratio=1.6) as model:
        for _ in range(2):
            with Memory(db) as memory:
                run(memory, model, style, messages, 15, 6000)
    reported = [round(each * 1.6) for each in model.counts]
    assert max(reported[2:]) <= 6000
    assert max(reported[10:]) > 5000


def test_the_prefix_stays_while_the_prompt_and_the_ratio_drift(db):
    clock = count()

    def drifting(body):
        model.ratio = 1.3 + next(clock) % 3 / 100
        return reading(body)

    with Provider(drifting, ratio=1.3) as model, Memory(db) as memory:
        prompt = lambda: "Be brief. " * (next(clock) % 7 + 1)  # noqa: E731
        run(memory, model, "responses", [user("Find it.")], 40, 16_000, prompt)
        assert 1 <= compactions(model) <= 6
        assert len(session_of(memory).state("system").conversation()) == 1


@every_style
def test_usage_running_calls_and_answered_tasks_are_recorded(db, cli, style):
    with Provider(replies(Call("read"), "Found.")) as model, Memory(db) as memory:
        messages = [user("Find it.")]
        run(memory, model, style, messages, 1, None)
        assert [step.state for step in memory.history()] == ["submitted", "working"]
        run(memory, model, style, messages, 1, None)
        assert [step.state for step in memory.history()] == ["completed", "completed"]
    [row] = cli("usage", "--json").json
    assert (row["model"], row["requests"]) == ("scripted", 2)
    assert row["input_tokens"] == sum(model.counts)


@every_style
def test_an_image_is_sent_as_an_image_or_not_at_all(db, style):
    picture = user([words(style, "What is this?"), image(style)])
    with Provider(reading) as model, Memory(db) as memory:
        messages = [picture]
        run(memory, model, style, messages, 12, 5000)
        assert all(each[0] == picture for each in sent(model))
        assert max(model.counts) <= 5000
        assert memory.steps(TaskStep)[0].text == "What is this?"
        messages.append(user("Now the rest."))
        run(memory, model, style, messages, 1, 1200)
    assert PNG[:22] not in json.dumps(sent(model)[-1])
    assert "What is this?" in json.dumps(sent(model)[-1])


@every_style
def test_a_lone_surrogate_does_not_stop_the_sdk(db, style):
    with Provider() as model, Memory(db) as memory:
        run(memory, model, style, [user("bad \ud83d byte")], 2, 1000)
    assert sent(model)[1][0] == user("bad \ufffd byte")


def test_cache_marks_are_few_and_leave_thinking_valid(db):
    messages = [user("Find it.")]
    with Provider(reading, thinking=True) as model, Memory(db) as memory:
        run(memory, model, "anthropic", messages, 12, 3000, cache=True)
    assert not model.refusals
    assert messages[0] == user("Find it.")
    for each in sent(model)[1:]:
        marked = [at for at, message in enumerate(each) if "cache_control" in json.dumps(message)]
        assert marked == [0, len(each) - 1]


@every_style
def test_forgetting_one_of_parallel_calls_leaves_a_request_that_is_taken(db, style):
    both = ["The key is next.", Call("read", {"path": "hunter2"}), Call("read", {"path": "b.txt"})]
    messages = [user("Read both.")]
    with Provider(replies(both, "Done."), thinking=True, signatures=True) as model:
        with Memory(db) as memory:
            run(memory, model, style, messages, 2, None)
            memory.forget("TR-1")
        with Memory(db) as memory:
            run(memory, model, style, messages, 2, None)
            assert [call.tool_args for call in memory.steps(ActionStep)] == [{"path": "b.txt"}]
    assert not model.refusals
    last = json.dumps(sent(model)[-1])
    assert ("hunter2" in last, "The key" in last, "b.txt" in last) == (False, False, True)
    assert b"hunter2" not in db.read_bytes()


def test_two_memories_that_take_turns_send_what_one_would(db):
    def requests(*memories):
        messages = [user("Go.")]
        with Provider(reading, thinking=True) as model:
            for turn in range(24):
                run(memories[turn % len(memories)], model, "anthropic", messages, 1, 8000)
        return sent(model)

    with Memory(db) as first, Memory(db) as second, Memory(db, "alone") as alone:
        assert requests(first, second) == requests(alone)


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
def test_a_parsed_reply_is_counted_once(db):
    class Report(BaseModel):
        text: str

    with Memory(db) as memory, Provider(replies(json.dumps({"text": log("x")}))) as model:
        messages = [user("Report.")]
        reply = model.openai().chat.completions.parse(
            model="scripted", messages=memory.fit(messages, 700), response_format=Report
        )
        memory.record_reply(reply)
        messages += reply.choices[0].message, user("Thanks.")
        assert memory.fit(messages, 700) == messages
