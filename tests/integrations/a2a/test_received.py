"""A listener answers `GetTask` and `ListTasks` from the log."""

import asyncio
import json

import httpx
import pytest
from a2a.types import CancelTaskRequest, GetTaskRequest, ListTasksRequest, TaskState
from a2a.utils.errors import InvalidParamsError, TaskNotCancelableError, TaskNotFoundError

from memcli import DelegationStep, TaskStep
from tests.integrations.a2a.listeners import ask, client_of, folded, listening, request, started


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
    with started("listen", "--port", 0, "--no-token", "--exec", "while echo .; do sleep 0.1; done") as process:
        url = process.stdout.readline().split()[-1]
        task_id = ask(url, "hi", streaming=False, polling=True).task_id
        process.kill()
    with listening(db, port=int(url.rpartition(":")[2])) as (listener, memory):
        assert got(listener, task_id).status.state == TaskState.TASK_STATE_FAILED
        assert "was killed" in memory.get(task_id).error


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
