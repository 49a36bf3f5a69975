import asyncio
import json
import socket
import threading
import time
from contextlib import nullcontext, suppress
from types import SimpleNamespace

import pytest

from memcli import ActionStep, Memory, TaskStep
from memcli.integrations.summarizer import Summarizer, SummaryError
from tests.providers import serving

KEY = "AKIA" + "C" * 16
ARN = "arn:aws:iam::111122223333:role/nightly"
RESULT = f"created role {ARN} with key {KEY}\n" + "the export job is waiting\n" * 60
SUMMARY = "The role was created and the export job is waiting."


def completion(text, why="stop", **more):
    choice = {
        "index": 0,
        "finish_reason": why,
        "message": {"role": "assistant", "content": text, **more},
    }
    return 200, json.dumps({"id": "c", "object": "chat.completion", "choices": [choice]})


@pytest.fixture
def model(monkeypatch):
    """A scripted model behind a real HTTP server."""

    def answer(path, request):
        server.requests.append(request)
        server.may_answer.wait(30)
        status, body = server.first.pop(0) if server.first else server.answer
        return status, "application/json", body

    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    server = SimpleNamespace(requests=[], answer=completion(SUMMARY), may_answer=threading.Event())
    server.first = []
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


FAILURES = {
    "401 .*bad key": (401, '{"error": {"message": "bad key"}}'),
    "was no chat completion": (200, "<html>"),
    "no chat completion": (200, '{"choices": []}'),
    "answer was empty": completion(None),
    "was empty": completion(f"<think>{SUMMARY}"),
    "refused": completion(None, refusal="No."),
    "content filter": completion("The role was", "content_filter"),
    "output limit": completion("The role was", "length"),
    "too little to do": completion("Bananas are yellow, mostly."),
    "too long": completion(RESULT * 2),
    "summary was too long": completion("the job is waiting " * 16),
    "a number that the call lacks": completion("The role was created for 691 export jobs."),
    "no answer came within 0.2 s": "silence",
}


@pytest.mark.parametrize(("reason", "answer"), FAILURES.items(), ids=list(FAILURES))
def test_on_a_failure_the_built_in_summary_stands(model, reason, answer):
    if answer == "silence":
        model.may_answer.clear()
    else:
        model.answer = answer
    with Memory(":memory:") as memory:
        memory.compress(memory.add(call()).id)
        before = memory.context()
        timeout = 0.2 if answer == "silence" else 20
        with pytest.raises(SummaryError, match=reason):
            Summarizer(memory, "m", base_url=model.url, timeout=timeout).summarize("TR-1")
        assert memory.context() == before


def summarized(url, step=None, **options):
    with Memory(":memory:") as memory:
        step = memory.add(step or call())
        return Summarizer(memory, "m", base_url=url, **options).summarize(step.id)


UPLOAD = "uploading chunk 07 of 1204, at 20.0 MB/s, sizes 310,512\n" * 20


@pytest.mark.parametrize(
    ("ending", "summary", "reason"),
    [
        ("", "Uploading chunk 7 of 1,204 at 20 MB/s, of size 512.", None),
        ("", "Uploading chunk 12 of 1204.", "a number"),
        ("error: no space left", "Uploading a chunk failed.", None),
        ("error: no space left", "Uploading a chunk didn't work: no space left.", None),
        ("error: no space left", "Uploading each chunk was a success.", "left out an error"),
        ("error: no space left", "Uploading each chunk gave no errors.", "left out an error"),
    ],
)
def test_a_summary_must_agree_with_the_results_numbers_and_errors(model, ending, summary, reason):
    model.answer = completion(summary)
    with pytest.raises(SummaryError, match=reason) if reason else nullcontext():
        assert summarized(model.url, ActionStep("run", observation=UPLOAD + ending)) == summary


@pytest.mark.parametrize(
    ("cut_off", "limits"),
    [
        ("The jobs:" + "\n- All jobs are waiting" * 30, [200, 200]),
        (f"{SUMMARY} It has not run yet. {SUMMARY}", [200, 200]),
        (None, [200, 2000, 2000]),
        ("<think>The role, hm", [200, 2000, 2000]),
        ("A thought whose opening tag was in the prompt", [200, 2000, 200]),
    ],
    ids=["loop", "long loop", "hidden", "tagged", "untagged"],
)
def test_a_model_that_thinks_gets_more_room_and_one_that_loops_does_not(model, cut_off, limits):
    model.first = [completion(cut_off, "length")]
    with Memory(":memory:") as memory:
        summarizer = Summarizer(memory, "m", base_url=model.url)
        loops = len(limits) == 2
        with pytest.raises(SummaryError, match="output limit") if loops else nullcontext():
            assert summarizer.summarize(memory.add(call()).id) == SUMMARY
        assert summarizer.summarize(memory.add(call()).id) == SUMMARY
    assert [json.loads(each)["max_tokens"] for each in model.requests] == limits


def test_the_prompt_ends_on_the_task_and_does_not_call_a_result_completed(model):
    summarized(model.url)
    prompt = json.loads(model.requests[0])["messages"][-1]["content"]
    assert prompt.endswith("in one sentence.")
    assert "completed" not in prompt


@pytest.mark.parametrize(
    "refusal",
    [
        "request (9122 tokens) exceeds the available context size (4096 tokens)",
        "max_tokens is too large for this model's maximum context length",
    ],
)
def test_a_result_is_halved_until_it_fits_and_the_next_starts_there(model, refusal):
    model.first = [(400, json.dumps({"error": {"message": refusal}}))] * 2
    with Memory(":memory:") as memory:
        summarizer = Summarizer(memory, "m", base_url=model.url)
        for _ in range(2):
            step = memory.add(ActionStep("run", observation=RESULT * 40))
            assert summarizer.summarize(step.id) == SUMMARY
        whole, half, quarter, next_one = map(len, model.requests)
        assert whole > 1.5 * half > 2.25 * quarter
        assert next_one == quarter
        assert all("max_tokens" in json.loads(each) for each in model.requests)

        model.answer = 400, json.dumps({"error": {"message": refusal}})
        with pytest.raises(SummaryError, match="context"):
            summarizer.summarize(memory.add(ActionStep("run", observation=RESULT * 40)).id)


@pytest.mark.parametrize("thought", ["<think>\nThe role, hm.\n</think>\n\n", "The role.</think>"])
def test_a_models_thinking_is_not_stored(model, thought):
    model.answer = completion(thought + SUMMARY)
    assert summarized(model.url) == SUMMARY


def test_it_retries_a_429_and_sends_an_output_limit_under_the_name_that_the_server_takes(model):
    model.first = [
        (429, '{"error": {"message": "Slow down."}}'),
        (400, '{"error": {"message": "Unsupported parameter: max_tokens."}}'),
    ]

    async def within_an_event_loop():
        return summarized(model.url)

    assert asyncio.run(within_an_event_loop()) == SUMMARY
    limits = [
        [key for key in json.loads(each) if key.startswith("max_")] for each in model.requests
    ]
    assert limits == [["max_tokens"], ["max_tokens"], ["max_completion_tokens"]]


def test_a_reply_that_trickles_in_is_given_up_and_its_connection_closed():
    def trickle():
        connection, _ = server.accept()
        with connection, suppress(OSError):
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 99999\r\n\r\n")
            while True:
                connection.sendall(b" ")
                time.sleep(0.05)

    with socket.create_server(("127.0.0.1", 0)) as server:
        (thread := threading.Thread(target=trickle, daemon=True)).start()
        with pytest.raises(SummaryError, match="no answer came within 3 s"):
            summarized(f"http://127.0.0.1:{server.getsockname()[1]}", timeout=3)
        wait_for(lambda: not thread.is_alive())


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
        wait_for(lambda: SUMMARY in cli("export", "--no-redact").out)
        assert memory.context(1200) == before
        for number in range(12, 16):
            add_short(number)
        after = memory.context(1200)
    assert SUMMARY.rstrip(".") in after.dashboard()
    with Memory(db) as restarted:
        assert restarted.context(1200) == after
