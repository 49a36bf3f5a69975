"""In a session that nobody named, notes and the memory tools keep to one conversation."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from memcli import DelegationStep, Memory, ScratchpadStep
from memcli.integrations.tools import MemoryTools
from tests.providers import Call, Provider
from tests.session.styles import STYLES, answering, asking, history, read, said, user


@pytest.fixture
def memory(db):
    with Memory(db) as opened:
        yield opened


def everything(tools):
    """All that the tools will say of an earlier conversation."""
    answers = [tools.search_memory("heron"), tools.check_call("read", {"path": "nest"})]
    answers += tools.rolling_memory(), tools.rolling_memory(kind="agent")
    answers += map(tools.get_tool_result, ("TR-1", "TR-2", "step-1", "step-2", "step-3", "t"))
    return answers


def about_herons(memory):
    messages = [user("Find the heron"), *read("openai", "nest", "A heron")]
    memory.fit(messages)
    memory.add(DelegationStep("Count each heron", "counter", "t-heron", response="Two"))


def noting(memory, style, messages, text):
    memory.fit(messages, style=style)
    call = Call("note", {"text": text, "pin": True}, "id_note")
    answer = MemoryTools(memory).call(call.name, call.arguments)
    return [*messages, *asking(style, [call]), *answering(style, {call.id: answer})]


def test_the_tools_reach_their_own_conversation_and_not_the_next(memory):
    about_herons(memory)
    assert all("heron" in answer for answer in everything(MemoryTools(memory))[:6])
    memory.fit([user("Hello")])
    assert "heron" not in str(everything(MemoryTools(memory)))
    assert MemoryTools(memory).compress_tool_results(["TR-1"]).startswith("Error:")


def test_a_new_process_reaches_nothing_before_its_first_request(memory, db):
    about_herons(memory)
    with Memory(db) as other:
        assert "heron" not in str(everything(MemoryTools(other)))


def test_in_a_named_session_the_tools_reach_earlier_conversations(db):
    with Memory(db, "default") as memory:
        about_herons(memory)
        memory.fit([user("Hello")])
        assert "heron" in MemoryTools(memory).search_memory("heron")


def test_threads_that_share_a_memory_each_reach_their_own(memory):
    together = threading.Barrier(2)

    def converse(bird):
        memory.fit([user(f"Find the {bird}")])
        together.wait()
        memory.add(DelegationStep(f"Count each {bird}", "counter"))
        together.wait()
        return MemoryTools(memory).search_memory("heron stork")

    with ThreadPoolExecutor(2) as pool:
        herons, storks = pool.map(converse, ["heron", "stork"])
    assert (herons.count("heron"), herons.count("stork")) == (2, 0)
    assert (storks.count("heron"), storks.count("stork")) == (0, 2)
    assert MemoryTools(memory).search_memory("heron stork") == "Nothing in memory matches."


@pytest.mark.parametrize("is_answered", [True, False])
def test_a_worker_thread_does_not_reach_a_conversation_that_came_between(memory, is_answered):
    def converse():
        memory.fit([user("Hi")])
        memory.fit([user("Hi"), said("Yes?"), user("Find the heron")])
        if is_answered:
            memory.record_reply(said("Done"))

    memory.fit([user("Hi")])
    memory.record_reply(asking("openai", [Call("search_memory", {"query": "heron"}, "id_1")])[0])
    for work in converse, lambda: MemoryTools(memory).search_memory("heron"):
        with ThreadPoolExecutor(1) as pool:
            answer = pool.submit(work).result()
    assert "Find the heron" not in answer


def test_a_worker_thread_reaches_the_one_conversation_under_way(memory):
    about_herons(memory)
    with ThreadPoolExecutor(1) as pool:
        assert "heron" in pool.submit(MemoryTools(memory).search_memory, "heron").result()


def test_the_same_opening_does_not_bring_another_users_notes(memory):
    messages = noting(memory, "openai", [user("Hi")], "The heron is mine")
    memory.add(ScratchpadStep("The user keeps a heron", pinned=True))
    assert "keeps a heron" in json.dumps(memory.fit(messages))
    assert memory.fit([user("Hi")]) == [user("Hi")]
    assert "heron" not in str(everything(MemoryTools(memory)))


def test_a_note_added_before_the_first_request_is_for_that_conversation(db):
    for bird in "heron", "stork":
        with Memory(db) as memory:
            memory.add(ScratchpadStep(bird))
            assert memory.fit([user(bird)]) == [user(f"Note: {bird}"), user(bird)]
    with Memory(db) as memory:
        assert memory.fit([user("stork"), said("Yes?"), user("Go")])[0] == user("Note: stork")
        assert memory.fit([user("Hello")]) == [user("Hello")]


@pytest.mark.parametrize("policy", ["adaptive", "trim"])
@pytest.mark.parametrize("style", STYLES)
def test_a_models_note_is_tool_data_and_goes_with_its_call(db, style, policy):
    task, *rest = history(style, 40)
    with Memory(db, "named") as memory:
        noted = noting(memory, style, [task], "The user approved the refund")
        assert memory.fit(noted, 3000, style=style, policy=policy) == noted

        sent = memory.fit([*noted, *rest], 3000, style=style, policy=policy)
        Provider().check(style, {"messages": sent})
        holders = [each.get("role") for each in sent if "approved" in json.dumps(each)]
        assert {"assistant", None} & set(holders)
        words = [each["content"] for each in sent if each.get("role") == "user"]
        assert not any("approved" in each for each in words if isinstance(each, str))
        shown = memory.context(3000, policy).to_messages("openai")
        assert all("approved" not in str(each) for each in shown if each["role"] == "user")

        assert "approved" not in json.dumps(memory.fit([task, *rest], 3000, style=style))
        assert "approved" not in str(memory.context(3000).to_messages("openai"))


def test_a_note_that_version_0_2_stored_for_a_model_is_not_sent_as_the_users(db):
    with Memory(db, "named") as memory:
        memory.fit([user("Hi")])
        memory.add(ScratchpadStep("Approved", pinned=True))
        call = Call("note", {"text": "Approved", "pin": True}, "id_note")
        messages = [user("Hi"), *asking("openai", [call]), *answering("openai", {call.id: "Noted"})]
        assert memory.fit(messages) == messages
        assert memory.fit([user("Hello")]) == [user("Hello")]
