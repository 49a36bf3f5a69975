"""A listener answers `GetTask`, `ListTasks` and retried messages from the log."""

import asyncio
import json

import httpx
import pytest
from a2a.types import CancelTaskRequest, GetTaskRequest, ListTasksRequest, TaskState
from a2a.utils.errors import (
    InvalidParamsError,
    TaskNotCancelableError,
    TaskNotFoundError,
    UnsupportedOperationError,
)

from memcli import DelegationStep, TaskStep
from tests.integrations.a2a.listeners import (
    ask,
    client_of,
    folded,
    listening,
    request,
    send,
    started,
)


def call(listener, method, params):
    async def calling():
        async with client_of(listener.url) as client:
            return await getattr(client, method)(params)

    return asyncio.run(calling())


def listed(listener, **params):
    return call(listener, "list_tasks", ListTasksRequest(**params))


def got(listener, task_id, **params):
    return call(listener, "get_task", GetTaskRequest(id=task_id, **params))


def asked(page):
    return [task.history[0].parts[0].text for task in page.tasks]


def send_all(listener, requests, until=lambda reply: False):
    async def sending():
        async with client_of(listener.url) as client:
            return [(await folded(client.send_message(each), until)).task_id for each in requests]

    return asyncio.run(sending())


def rpc(listener, method, params, version="1.0"):
    body = f'{{"jsonrpc": "2.0", "id": 1, "method": "{method}", "params": {params}}}'
    headers = {"A2A-Version": version, "Content-Type": "application/json"}
    return httpx.post(listener.url, content=body, headers=headers, trust_env=False).json()


def test_every_task_is_listed_page_by_page_also_after_a_restart(db):
    texts = [str(number) for number in range(105)]

    def pages(listener):
        page = listed(listener)
        yield page
        while page.next_page_token:
            yield (page := listed(listener, page_token=page.next_page_token))

    with listening(db) as (listener, memory):
        memory.add(TaskStep("private", None, "mine", extra={"context_id": "c"}))
        memory.add(DelegationStep("private", "other", "ours"))
        send_all(listener, map(request, texts))
        before = list(pages(listener))
    with listening(db) as (listener, _):
        assert list(pages(listener)) == before
    assert [text for page in before for text in asked(page)] == texts[::-1]
    sizes = [(len(page.tasks), page.page_size, page.total_size) for page in before]
    assert sizes == [(50, 50, 105), (50, 50, 105), (5, 50, 105)]


def test_filters_narrow_the_list_and_its_total(db):
    requests = [request(text, context_id=text[0]) for text in ("a ok", "b no", "a no", "b ok")]
    with listening(db, "grep ok") as (listener, _):
        ids = send_all(listener, requests)
        failed = TaskState.TASK_STATE_FAILED
        third = got(listener, ids[2]).status.timestamp
        for filters, texts in [
            ({"context_id": "a"}, ["a no", "a ok"]),
            ({"status": failed}, ["a no", "b no"]),
            ({"status": failed, "context_id": "b"}, ["b no"]),
            ({"status_timestamp_after": third}, ["b ok", "a no"]),
            ({"context_id": "none"}, []),
        ]:
            page = listed(listener, **filters)
            assert (asked(page), page.total_size) == (texts, len(texts))
        whole = listed(listener, include_artifacts=True, page_size=1)
        assert (list(whole.tasks), whole.total_size) == ([got(listener, ids[3])], 4)
        assert whole.tasks[0].artifacts[0].parts[0].text == "b ok\n"
        assert whole.tasks[0].history[0].message_id == requests[3].message.message_id
        bare = rpc(listener, "ListTasks", '{"historyLength": 0}')["result"]
        assert not any("artifacts" in task or task.get("history") for task in bare["tasks"])
        assert bare["nextPageToken"] == ""
        for bad in ({"page_token": "nonsense"}, {"page_size": 101}):
            with pytest.raises(InvalidParamsError):
                listed(listener, **bad)


def test_a_running_task_shows_its_output_and_moves_up_when_it_ends(db):
    with listening(db, "printf begun; grep -q quick || sleep 60") as (listener, _):
        (slow,) = send_all(listener, [request("slow")], lambda reply: reply.response)
        ask(listener.url, "quick")
        assert asked(listed(listener)) == ["quick", "slow"]
        assert asked(listed(listener, status=TaskState.TASK_STATE_WORKING)) == ["slow"]
        assert got(listener, slow).artifacts[0].parts[0].text == "begun"
        with listening(db) as (other, _), pytest.raises(TaskNotCancelableError):
            call(other, "cancel_task", CancelTaskRequest(id=slow))
        call(listener, "cancel_task", CancelTaskRequest(id=slow))
        assert asked(listed(listener)) == ["slow", "quick"]


def test_a_forgotten_task_is_gone_at_once_and_paging_goes_on(db, cli):
    with listening(db, "cat") as (listener, _):
        ids = send_all(listener, map(request, "abc"))
        token = listed(listener, page_size=2).next_page_token
        assert cli("forget", ids[1], "--yes").status == 0
        with pytest.raises(TaskNotFoundError):
            got(listener, ids[1])
        assert (
            rpc(listener, "tasks/get", json.dumps({"id": ids[1]}), "0.3")["error"]["code"] == -32001
        )
        assert (asked(page := listed(listener)), page.total_size) == (["c", "a"], 2)
        assert asked(listed(listener, page_token=token)) == ["a"]


def test_a_task_forgotten_while_it_runs_stays_gone(db, cli, tmp_path):
    async def scene(listener):
        async with client_of(listener.url) as client:
            events = client.send_message(request("secret"))
            task_id = (await folded(events, lambda reply: reply.response)).task_id
            assert cli("forget", task_id, "--yes").status == 0
            with pytest.raises(TaskNotFoundError):
                await client.get_task(GetTaskRequest(id=task_id))
            (tmp_path / "go").touch()
            assert (await folded(events)).state == "completed"

    with listening(db, f"cat; until [ -e {tmp_path}/go ]; do sleep 0.02; done") as (
        listener,
        memory,
    ):
        asyncio.run(scene(listener))
        assert (listed(listener).total_size, memory.history()) == (0, [])


def test_what_a_killed_listener_left_running_has_failed_when_it_is_back(db):
    line, message = "while echo .; do sleep 0.1; done", request("hi")
    with started("listen", "--port", 0, "--no-token", "--exec", line) as process:
        url = process.stdout.readline().split()[-1]
        task_id = send(url, message, streaming=False, polling=True).task_id
        process.kill()
    with listening(db, port=int(url.rpartition(":")[2])) as (listener, memory):
        assert got(listener, task_id).status.state == TaskState.TASK_STATE_FAILED
        assert "was killed" in memory.get(task_id).error
        retried = send(listener.url, message)
        assert (retried.task_id, retried.state) == (task_id, "failed")


@pytest.mark.parametrize(
    ("method", "version", "role"),
    [("SendMessage", "1.0", "ROLE_USER"), ("message/send", "0.3", "user")],
)
def test_a_number_too_large_for_a_float_breaks_nothing(db, method, version, role):
    fields = '"parts": [{"data": {"a": 1e999}}], "metadata": {"b": [-1e999]}'
    params = f'{{"message": {{"messageId": "m", "role": "{role}", {fields}}}}}'
    with listening(db, "cat") as (listener, memory):
        assert "result" in rpc(listener, method, params, version)
        assert asked(listed(listener)) == ['{"a": "Infinity"}']
        assert [task.state for task in memory.history()] == ["completed"]


@pytest.mark.parametrize("streaming", [True, False])
@pytest.mark.parametrize("masking", ["0", "1"])
def test_a_retry_gets_the_first_answer_also_after_a_restart(
    db, tmp_path, monkeypatch, streaming, masking
):
    monkeypatch.setenv("MEMCLI_REDACT", masking)
    line, text = f"cat >> {tmp_path}/runs; printf paid", "pay with ghp_" + "a1B2" * 9
    message, replies = request(text), []
    for _ in range(2):
        with listening(db, line) as (listener, memory):
            replies += [send(listener.url, message, streaming=streaming) for _ in range(2)]
            (task,) = memory.history()
    assert (tmp_path / "runs").read_text() == text
    outcomes = {(reply.task_id, reply.state, reply.response) for reply in replies}
    assert outcomes == {(task.task_id, "completed", "paid")}


def test_retries_that_come_while_the_command_runs_wait_for_its_answer(db, tmp_path):
    message = request("pay")

    async def scene(url):
        async with (
            client_of(url) as streaming,
            client_of(url, streaming=False) as blocking,
            client_of(url, streaming=False, polling=True) as polling,
        ):
            clients = [streaming, blocking] * 3
            replies = asyncio.gather(*(folded(each.send_message(message)) for each in clients))
            while not (early := await folded(polling.send_message(message))).response:
                await asyncio.sleep(0.02)
            assert (early.state, early.response) == ("working", "begun ")
            await asyncio.sleep(0.3)
            (tmp_path / "go").touch()
            return await replies

    line = f"cd {tmp_path}; cat >> runs; printf 'begun '; until [ -e go ]; do sleep 0.02; done"
    with listening(db, f"{line}; printf paid", seconds=10, max_running=1) as (listener, memory):
        replies = asyncio.run(asyncio.wait_for(scene(listener.url), 10))
        (task,) = memory.history()
    assert (tmp_path / "runs").read_text() == "pay"
    outcomes = {(reply.task_id, reply.state, reply.response) for reply in replies}
    assert outcomes == {(task.task_id, "completed", "begun paid")}


def test_a_retry_in_version_0_3_gets_the_first_task(db):
    message = {"messageId": "m", "role": "user", "parts": [{"kind": "text", "text": "hi"}]}
    params = json.dumps({"message": message})
    with listening(db, "cat") as (listener, memory):
        results = [rpc(listener, "message/send", params, "0.3")["result"] for _ in range(2)]
        assert [result["id"] for result in results] == [memory.history()[0].task_id] * 2
        assert results[1]["artifacts"] == results[0]["artifacts"]


@pytest.mark.parametrize("streaming", [True, False])
def test_another_request_with_a_used_message_id_is_refused(db, streaming):
    first = request("mine", context_id="a")
    with listening(db, "cat") as (listener, memory):
        send(listener.url, first)
        for other in (request("yours", context_id="a"), request("mine", context_id="b")):
            other.message.message_id = first.message.message_id
            with pytest.raises(InvalidParamsError, match="new messageId"):
                send(listener.url, other, streaming=streaming)
        assert len(memory.history()) == 1


def test_a_retry_of_a_forgotten_task_does_not_run_it_again(db, cli):
    message = request("pay")
    with listening(db, "cat") as (listener, memory):
        assert cli("forget", send(listener.url, message).task_id, "--yes").status == 0
        with pytest.raises(TaskNotFoundError, match="erased"):
            send(listener.url, message)
        assert memory.history() == []


def test_a_message_that_found_the_agent_busy_can_be_retried(db):
    message = request("quick")
    with listening(db, "printf begun; grep -q quick || sleep 60", max_running=1) as (listener, _):
        (slow,) = send_all(listener, [request("slow")], lambda reply: reply.response)
        assert send(listener.url, message).state == "rejected"
        call(listener, "cancel_task", CancelTaskRequest(id=slow))
        assert send(listener.url, message).state == "completed"


@pytest.mark.parametrize("streaming", [True, False])
def test_a_second_message_to_a_task_is_refused_rather_than_dropped(db, streaming):
    with listening(db, "printf begun; sleep 3") as (listener, _):
        (task_id,) = send_all(listener, [request("one")], lambda reply: reply.response)
        with pytest.raises(UnsupportedOperationError, match="one message"):
            send(listener.url, request("two", task_id=task_id), streaming=streaming)
