import json
import random
from copy import deepcopy
from itertools import pairwise

import pytest

from memcli import (
    ActionStep,
    DelegationStep,
    Memory,
    MessageStep,
    ScratchpadStep,
    TaskStep,
)
from memcli.errors import BudgetError, InvalidError
from memcli.memory import session_of
from tests.providers import Call, request_tokens
from tests.session.styles import (
    PNG,
    STYLES,
    answering,
    asking,
    history,
    log,
    read,
    said,
    user,
    words,
)

every_style = pytest.mark.parametrize("style", STYLES)


@pytest.fixture
def memory(db):
    with Memory(db) as opened:
        yield opened


def developer(text):
    return {"role": "developer", "content": text}


def tokens(messages):
    return request_tokens({"messages": messages})


def conversation(memory):
    return [step.text for step in session_of(memory).state().conversation()]


@every_style
def test_messages_that_fit_are_the_callers_own(memory, style):
    messages = history(style, 3)
    for budget in (None, 5000):
        fitted = memory.fit(messages, budget, style=style)
        assert fitted is not messages
        assert list(map(id, fitted)) == list(map(id, messages))
    assert len(memory.steps()) == 4


@every_style
def test_what_is_returned_is_not_what_memcli_keeps(memory, style):
    messages = [*history(style, 20), *read(style, "big", log("big", 900))]
    first = memory.fit(messages, 3000, style=style)
    expected = deepcopy(first)
    for each in first:
        if not any(each is own for own in messages):
            for inner in each.values():
                getattr(inner, "clear", str)()
            each.clear()
    assert memory.fit(messages, 3000, style=style) == expected


@every_style
@pytest.mark.parametrize("policy", ["adaptive", "trim", "window", "mask"])
@pytest.mark.slow
def test_a_long_pasted_message_stays_whole_while_it_is_the_newest(memory, style, policy):
    pasted = user(log("pasted", 600))
    messages = [*history(style, 40), said("Found."), pasted]
    assert tokens([pasted]) > 6000
    for at in range(25):
        fitted = memory.fit(messages, 16_000, style=style, policy=policy)
        assert any(each is pasted for each in fitted)
        assert tokens(fitted) <= 16_000
        messages += read(style, f"more_{at}")


def test_a_message_that_cannot_fit_gets_most_of_the_room(memory):
    fitted = memory.fit([*history("openai", 3), said("Found."), user(log("pasted", 900))], 3000)
    assert 2100 < tokens(fitted[-1:]) <= tokens(fitted) <= 3000


@every_style
def test_a_redaction_reaches_the_digest(memory, style):
    secret = "ada.lovelace_1815@example.com"
    messages = history(style, 30)
    messages[1:1] = read(style, "users", f"owner: {secret}", thought=f"Mail {secret}.")
    assert secret in json.dumps(memory.fit(messages, 6000, style=style))
    redacted = json.loads(json.dumps(messages).replace(secret, "[EMAIL]"))
    assert secret not in json.dumps(memory.fit(redacted, 6000, style=style))
    assert secret not in json.dumps(memory.context().to_messages())
    assert memory.action_count == 32


def test_a_message_changed_in_place_is_noticed_and_keeps_its_place(memory, cli, tmp_path):
    messages = [user("a"), said("b"), user("c"), said("d"), user("e")]
    memory.fit(messages)
    messages[1]["content"] = "B"
    messages.insert(1, user("also"))
    assert memory.fit(messages) == messages
    assert conversation(memory) == ["a", "also", "B", "c", "d", "e"]
    assert memory.context().to_messages() == messages
    (path := tmp_path / "out.jsonl").write_text(cli("export").out)
    assert cli("import", path).status == 0
    assert cli("context", "-s", "out", "--messages", "openai").json == messages


def test_regenerating_ends_on_the_question_and_an_injected_message_does_not_pile_up(memory):
    messages = [user("Why?")]
    for answer in ("Because.", "No idea."):
        assert memory.fit([*messages, user("Be brief.")], 500) == [*messages, user("Be brief.")]
        memory.record_reply(said(answer))
    memory.fit([*messages, said("No idea."), user("Sure?"), user("Be brief.")], 500)
    assert conversation(memory) == ["Why?", "No idea.", "Sure?", "Be brief."]


def test_the_same_words_twice_are_two_messages(memory):
    messages = []
    for _ in range(3):
        messages.append(user("again"))
        memory.fit(messages)
        memory.record_reply(said("ok"))
        memory.record_reply(said("ok"))
        messages.append(said("ok"))
    assert [step.text for step in memory.steps()] == ["again", "ok"] * 3


@pytest.mark.parametrize("records_replies", [True, False])
def test_the_log_follows_a_sliding_window_of_repeated_words(memory, records_replies):
    messages = []
    for at in range(12):
        messages.append(user("yes" if at % 2 else f"question {at}"))
        memory.fit(messages[-5:])
        assert conversation(memory) == [each["content"] for each in messages[-5:]]
        messages.append(said("ok"))
        if records_replies:
            memory.record_reply(messages[-1])
    assert [task.text for task in memory.steps(TaskStep)] == [m["content"] for m in messages[::2]]


def test_messages_that_change_places_do_so_in_the_log(memory):
    draw, messages = random.Random(1), [user(word) for word in "aabbcdef"]
    for _ in range(20):
        draw.shuffle(messages)
        memory.fit(messages)
        assert conversation(memory) == [each["content"] for each in messages]


def test_a_reminder_that_is_always_last_is_last_in_the_log(memory):
    messages = []
    for at in range(3):
        messages.append(user(f"q{at}"))
        memory.fit([*messages, developer("Be brief.")])
        assert conversation(memory) == [*(each["content"] for each in messages), "Be brief."]
        messages.append(said(f"a{at}"))
        memory.record_reply(messages[-1])
    assert len(memory.steps(MessageStep)) == 3


def test_old_reminders_make_way_and_the_first_instructions_stay(memory):
    messages, requests = [developer("Be kind."), user("Go.")], []
    for at in range(60):
        messages += *read("openai", f"log_{at}", log("short", 3)), developer(log(f"rule_{at}", 5))
        requests.append(memory.fit(messages, 3000))
        assert tokens(requests[-1]) <= 3000
        assert [*requests[-1][:2], *requests[-1][-3:]] == [*messages[:2], *messages[-3:]]
    assert sum(new[: len(old)] != old for old, new in pairwise(requests)) < 15


def test_after_a_reset_a_repeated_message_is_told_from_the_hidden_one(memory):
    messages = [user("hi"), said("ok"), user("yes"), said("ok")]
    memory.fit(messages)
    memory.reset()
    messages += user("yes"), said("Done."), user("Thanks")
    assert memory.fit(messages) == [user("[… 4 steps omitted]"), *messages[4:]]
    memory.add(ScratchpadStep("A note."))
    assert memory.fit([developer("Hi."), *messages])[2:5] == messages[4:]


def test_a_history_limit_may_erase_a_task_just_as_it_is_answered(memory):
    memory.limit_history(max_bytes=8000)
    messages = [user("a"), said("b"), user("c"), user("d")]
    memory.fit(messages)
    memory.record_reply(said(log("long", 400)))
    messages += said(log("long", 400)), user("e"), *history("openai", 30), said("f"), user("g")
    assert memory.fit(messages, 3000)[-1] == user("g")


@pytest.mark.parametrize("budget", [None, 3000])
def test_a_history_limit_changes_no_request(db, budget):
    start = [developer("Be kind."), developer("Be brief."), user("Hi"), said("Yes?")]
    start += user("I am allergic to nuts"), said("Noted.")
    with Memory(db, "free") as free:
        for calls in range(1, 40, 3):
            with Memory(db, "limited") as limited:
                limited.limit_history(max_bytes=8000)
                messages = [*start, *history("openai", calls)]
                assert limited.fit(messages, budget) == free.fit(messages, budget)
                kept, stored = limited.steps(), session_of(limited).info().steps
        assert "nuts" not in str(kept)
        assert stored == len(free.steps())


def test_a_reset_hides_what_a_history_limit_has_erased(memory):
    memory.limit_history(max_bytes=8000)
    messages = [user("Hi"), said("Yes?"), user("I am allergic to nuts"), said("Noted.")]
    messages += history("openai", 20)
    memory.fit(messages)
    assert "nuts" in json.dumps(memory.fit(messages))
    memory.reset()
    assert "nuts" not in json.dumps(memory.fit([*messages, said("Done."), user("Again")]))


@pytest.mark.parametrize("opening", [[], [user("Hi"), said("Yes?")]])
def test_an_erased_question_can_be_asked_in_a_new_conversation(memory, opening):
    for answer in "Friday", "Monday":
        for at in range(1, len(opening), 2):
            memory.fit(opening[:at])
            memory.record_reply(opening[at])
        messages = [*opening, user("When is it due?")]
        assert memory.fit(messages) == messages
        memory.record_reply(said(answer))
        messages += said(answer), user("Thanks")
        assert memory.fit(messages) == messages
        memory.forget(*(step.handle for step in memory.steps() if "due" in step.text))
        assert "due" not in json.dumps(memory.fit(messages))


def test_a_retry_does_not_bring_back_an_erased_question(memory):
    memory.fit(messages := [user("My pin is 4711")])
    memory.forget("step-1")
    assert memory.fit(messages) == [user("[… 1 step omitted]")]


def test_a_generated_image_is_counted_as_an_image(memory):
    drawn = {"type": "image_generation_call", "id": "ig_1", "result": PNG, "status": "completed"}
    messages = [user("Draw."), drawn, user("Bluer.")]
    assert memory.fit(messages, 2000, style="responses") == messages


@pytest.mark.parametrize(
    "reply",
    [
        {"output": [{"type": "file_search_call", "id": "fs_1"}, said("Yes.")]},
        {"output": [{"type": "code_interpreter_call", "id": "ci_1"}, said("Yes.")]},
        said([{"type": "mcp_tool_use", "id": "m", "name": "find"}, words("", "Yes.")]),
        said([{"type": "server_tool_use", "id": "s", "name": "bash"}, words("", "Yes.")]),
    ],
)
def test_tokens_of_the_providers_own_tools_do_not_shrink_the_budget(memory, reply):
    memory.fit([user("Is it?")], 4000)
    memory.record_reply(reply | {"usage": {"input_tokens": 30_000, "output_tokens": 9}})
    assert memory.fit(history("openai", 6), 4000) == history("openai", 6)


def test_a_forgotten_message_is_not_sent_but_may_be_said_anew(db):
    messages = [user("hi"), said("Yes?"), user("my pin is 4711"), said("Noted."), user("Thanks")]
    with Memory(db) as memory:
        memory.fit(messages)
        memory.forget("step-3")
    with Memory(db) as memory:
        assert memory.fit(messages)[2] == user("[… 1 step omitted]")
        assert b"4711" not in db.read_bytes() + db.with_suffix(".db-wal").read_bytes()
        messages += said("Bye."), user("my pin is 4711")
        assert [each["content"] for each in memory.fit(messages)].count("my pin is 4711") == 1
        assert memory.fit(messages)[-1] is messages[-1]


def test_after_a_reset_the_same_opening_starts_a_new_conversation(memory):
    memory.fit([user("hi"), said("Yes?"), user("Bye")])
    memory.reset()
    assert memory.fit([user("hi")]) == [user("hi")]
    assert conversation(memory) == ["hi"]


def test_of_the_log_only_notes_are_sent_and_nothing_else_is_undone(memory):
    memory.add_all([MessageStep("elsewhere"), DelegationStep("Book it.", "travel", response="No")])
    memory.add(ScratchpadStep("Use port 8443.", pinned=True))
    for calls in (1, 30):
        text = json.dumps(memory.fit(history("openai", calls), 2000))
        assert ("8443" in text, "elsewhere" in text, "Book it" in text) == (True, False, False)
    assert not session_of(memory).state().undone()


@every_style
def test_pins_and_compression_hold(memory, style):
    messages = history(style, 30)
    memory.fit(messages, 4000, style=style)
    memory.pin("TR-2")
    memory.compress("TR-30")
    for budget in (4000, None):
        text = json.dumps(memory.fit(messages, budget, style=style))
        assert json.dumps(log("log_1")) in text
        assert json.dumps(log("log_29")) not in text


def test_results_and_words_in_one_anthropic_message_are_a_call_and_a_task(memory):
    messages = history("anthropic", 20)
    messages[-1]["content"].append(words("anthropic", "Stop there."))
    assert memory.fit(messages, 3000, style="anthropic")[-1] is messages[-1]
    assert memory.steps(TaskStep)[-1].text == "Stop there."
    messages[-1]["content"][0]["content"] = log("long", 900)
    result, own = memory.fit(messages, 3000, style="anthropic")[-1]["content"]
    assert (result["content"][:7], own["text"]) == ("[TR-21]", "Stop there.")


@every_style
def test_long_arguments_are_cut_as_json(memory, style):
    call = Call("write", {"path": "a.txt", "text": log("body", 900)}, "w1")
    messages = [user("Write."), *asking(style, [call]), *answering(style, {"w1": "ok"})]
    fitted = memory.fit(messages, 2000, style=style)
    with Memory(":memory:") as other:
        other.fit(fitted, style=style)
        [cut] = other.steps(ActionStep)
    assert (cut.tool_args["path"], cut.tool_args["text"][:6], cut.result) == (
        "a.txt",
        "[TR-1]",
        "ok",
    )


def test_what_the_provider_did_itself_is_counted_and_can_go(memory):
    found = {"type": "web_search_tool_result", "tool_use_id": "s", "content": log("page", 500)}
    searched = said(
        [{"type": "server_tool_use", "id": "s", "name": "web"}, found, words("", "Yes.")]
    )
    fitted = memory.fit([user("Is it?"), searched, user("Why?")], 1000, style="anthropic")
    assert tokens(fitted) < 100
    assert "Yes." in json.dumps(fitted)


def test_a_function_is_a_policy_here_too(memory):
    def last_two(steps):
        return [ScratchpadStep("Earlier steps are gone."), *steps[-2:]]

    messages = history("openai", 5)
    fitted = memory.fit(messages, policy=last_two)
    assert fitted[-4:] == messages[-4:]
    assert user("Note: Earlier steps are gone.") in fitted


def test_tools_the_system_prompt_and_the_reserve_count(memory):
    messages, tools = history("anthropic", 30), [{"name": "t", "description": log("tool", 80)}]
    given = {"style": "anthropic", "system": log("rule", 80), "tools": tools, "reserve": 500}
    fitted = memory.fit(messages, 4000, **given)
    assert request_tokens(given | {"messages": fitted}) <= 3500
    for budget in (100, 2000):
        with pytest.raises(BudgetError, match=f"budget of {budget:,} tokens") as refused:
            memory.fit(messages, budget, **given)
        assert memory.fit(messages, refused.value.needed, **given)


@pytest.mark.parametrize(
    ("style", "message", "cause"),
    [
        ("openai", "hello", "must be a dict or an SDK's message, not str"),
        ("openai", {"content": "x"}, 'has no "role"'),
        ("openai", {"role": "robot", "content": "x"}, "has the role 'robot'"),
        ("openai", {"role": ["user"], "content": "x"}, "has the role"),
        ("openai", {"role": "user"}, 'has no "content"'),
        ("openai", user(7), "not int"),
        ("openai", user([7]), r"content\[0\]"),
        ("openai", said(None) | {"tool_calls": [{"id": "a"}]}, r"tool_calls\[0\]"),
        ("openai", said(None) | {"tool_calls": "a"}, "list of objects"),
        ("openai", {"role": "tool", "content": "x"}, "tool_call_id"),
        ("openai", {"choices": []}, "whole response"),
        ("openai", read("anthropic", "a")[0], 'style="anthropic"'),
        ("openai", read("responses", "a")[0], 'style="responses"'),
        ("anthropic", read("openai", "a")[0], 'style="openai"'),
        ("anthropic", said([{"type": "tool_use", "id": "a"}]), 'tool_use with no "name"'),
        ("responses", {"type": "function_call", "name": "a"}, 'no "call_id"'),
        *((style, read(style, "a")[1], "answers 'id_a', which no message") for style in STYLES),
    ],
)
def test_a_message_of_the_wrong_shape_is_named_and_nothing_is_recorded(
    memory, style, message, cause
):
    with pytest.raises(InvalidError, match=rf"messages\[1\] .*{cause}"):
        memory.fit([user("Hi"), message], 1000, style=style)
    assert not memory.steps()


@pytest.mark.parametrize(
    "given",
    [{"style": "plain"}, {"reserve": -1}, {"budget": 0}, {"system": 7}, {"messages": "Hi"}],
)
def test_bad_arguments_are_refused(memory, given):
    with pytest.raises(InvalidError):
        memory.fit(**{"messages": [user("Hi")]} | given)
    assert not memory.steps()


@pytest.mark.parametrize("reply", ["Hi", {}, {"choices": [{"delta": {}}]}, {"output": [7]}])
def test_what_is_no_reply_is_refused(memory, reply):
    with pytest.raises(InvalidError, match="reply"):
        memory.record_reply(reply)
