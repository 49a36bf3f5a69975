import json
import threading
import time
from types import SimpleNamespace

import pytest

from memcli import ActionStep, Memory, TaskStep
from memcli.integrations.summarizer import Summarizer, SummaryError
from tests.providers import serving

KEY = "AKIA" + "C" * 16
ARN = "arn:aws:iam::111122223333:role/nightly"
RESULT = f"created role {ARN} with key {KEY}\n" + "the export job is waiting\n" * 60
SUMMARY = "The role was created and the export job is waiting."


def completion(text):
    choice = {
        "index": 0,
        "finish_reason": "stop",
        "message": {"role": "assistant", "content": text},
    }
    return 200, json.dumps({"id": "c", "object": "chat.completion", "choices": [choice]})


@pytest.fixture
def model(monkeypatch):
    """A scripted model behind a real HTTP server."""

    def answer(path, request):
        server.requests.append(request)
        server.may_answer.wait(30)
        status, body = server.answer
        return status, "application/json", body

    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    server = SimpleNamespace(requests=[], answer=completion(SUMMARY), may_answer=threading.Event())
    server.may_answer.set()
    with serving(answer) as server.url:
        yield server
        server.may_answer.set()


def call():
    return ActionStep("run", {"command": "make role", "password": "hunter 2"}, observation=RESULT)


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_on_demand_it_is_masked_stored_once_and_keeps_the_values(cli, db, model):
    with Memory(db) as memory:
        memory.add(call())
    for _ in range(2):
        assert cli("compress", "TR-1", "--llm", "--model", "m", "--base-url", model.url).err == ""
    (request,) = model.requests
    assert KEY not in request
    assert "hunter" not in request
    shown = cli("context").out
    assert SUMMARY.rstrip(".") in shown
    assert ARN in shown


@pytest.mark.parametrize(
    "answer",
    [
        (429, '{"error": {"message": "slow down"}}'),
        (200, "<html>"),
        (200, '{"choices": []}'),
        completion(None),
        completion("Bananas are yellow, mostly."),
        completion(RESULT * 2),
        "silence",
    ],
    ids=["rate limit", "not JSON", "no choice", "empty", "nonsense", "too long", "timeout"],
)
def test_on_a_failure_the_built_in_summary_stands(model, answer):
    if answer == "silence":
        model.may_answer.clear()
    else:
        model.answer = answer
    with Memory(":memory:") as memory:
        memory.compress(memory.add(call()).id)
        before = memory.context()
        timeout = 0.2 if answer == "silence" else 20
        with pytest.raises(SummaryError):
            Summarizer(memory, "m", base_url=model.url, timeout=timeout).summarize("TR-1")
        assert memory.context() == before


def test_in_the_background_it_waits_for_the_next_compaction(cli, db, model):
    def add_short(number):
        memory.add(ActionStep("run", {"command": f"ping {number}"}, observation="all fine " * 40))

    model.may_answer.clear()
    with Memory(db) as memory, Summarizer(memory, "m", base_url=model.url):
        memory.add_all([TaskStep("Make a role"), call()])
        wait_for(lambda: model.requests)
        for number in range(12):  # The agent goes on while the model thinks.
            add_short(number)
        before = memory.context(1200)
        model.may_answer.set()
        wait_for(lambda: SUMMARY in cli("export").out)
        assert memory.context(1200) == before
        for number in range(12, 16):
            add_short(number)
        after = memory.context(1200)
    assert SUMMARY.rstrip(".") in after.dashboard()
    with Memory(db) as restarted:
        assert restarted.context(1200) == after
