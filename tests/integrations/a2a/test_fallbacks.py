"""Peers whose cards are wrong, or that are briefly down. Each gets a message at most once."""

import json

import pytest
from starlette.responses import JSONResponse, RedirectResponse, Response

from memcli.integrations.a2a import client
from tests.integrations.a2a.peers import every_dialect, until
from tests.programs import jsonl

REST = {"binding": "HTTP+JSON"}


def is_poll(peer, call):
    return peer.agent.heard and (call in ("GetTask", "tasks/get") or "/tasks/" in call)


def answer(cli, peer, text="hi"):
    sent = cli("send", peer.url, text, "--wait", "--json")
    return sent.status, sent.json["response"], peer.agent.heard


@every_dialect
@pytest.mark.parametrize("streams", [True, False])
def test_a_misstated_version_is_found_out(cli, serve, dialect, streams):
    other = {"0.3": "1.0", "1.0": "0.3"}[dialect["version"]]
    peer = serve(**dialect | {"version": other}, streams=streams)
    assert answer(cli, peer) == (0, "echo: hi", ["hi"])
    assert cli("send", peer.url, "slow").status == 0
    assert cli("cancel", 2, "--json").json["state"] == "canceled"
    assert peer.agent.heard == ["hi", "slow"]


@every_dialect
def test_a_peer_that_refuses_streaming_is_polled(cli, serve, dialect):
    assert answer(cli, serve(**dialect, streams=False)) == (0, "echo: hi", ["hi"])


def test_the_older_sdk_refuses_streaming_with_an_internal_error(cli, serve):
    peer = serve(version="0.3")
    error = {"code": -32603, "message": "Streaming is not supported by the agent"}
    refusal = JSONResponse({"jsonrpc": "2.0", "id": 1, "error": error})
    peer.gateway = lambda call: call in ("message/stream", "tasks/resubscribe") and refusal
    assert answer(cli, peer) == (0, "echo: hi", ["hi"])


@pytest.mark.parametrize("status", [404, 405, 500, 501])
def test_streaming_may_be_refused_with_a_bare_status(cli, serve, status):
    peer = serve(**REST)
    refusal = Response(status_code=status)
    peer.gateway = lambda call: call.endswith((":stream", ":subscribe")) and refusal
    assert answer(cli, peer) == (0, "echo: hi", ["hi"])


@every_dialect
@pytest.mark.parametrize("streaming", [True, False])
def test_a_refusal_by_an_agent_that_read_the_message_is_final(cli, serve, dialect, streaming):
    peer = serve(**dialect | {"speaks": ["0.3", "1.0"]}, streaming=streaming)
    kinds = "UnsupportedOperation", "MethodNotFound", "VersionNotSupported", "Internal"
    for text in (texts := [f"raise {kind}Error" for kind in kinds]):
        sent = cli("send", peer.url, text, "--wait")
        assert sent.status == 1
        assert "Not for a downstream agent" in " ".join(sent.err.split())
    assert peer.agent.heard == texts


@every_dialect
def test_a_peer_that_acts_and_then_refuses_streaming_gets_the_message_once(cli, serve, dialect):
    peer = serve(**dialect)
    sent = cli("send", peer.url, "act and refuse", "--wait", "--json")
    assert peer.agent.heard == ["act and refuse"]
    assert (sent.status, json.loads(sent.out)["state"]) == (1, "unknown")
    assert "may have been delivered" in " ".join(sent.err.split())


@pytest.mark.parametrize("status", [404, 405, 501])
@pytest.mark.parametrize("refused", [("/message:",), ("/message:", "/tasks/"), (":s",)])
def test_no_refusal_makes_a_message_go_out_again(cli, serve, status, refused):
    peer, calls = serve(**REST), []

    def gateway(call):
        calls.append(call)
        return any(part in call for part in refused) and Response(status_code=status)

    peer.gateway = gateway
    assert cli("send", peer.url, "hi", "--wait").status == 1
    assert sum("/message:" in call for call in calls) == 1


def test_a_peer_that_can_only_stream_is_taken_at_its_word(cli, serve):
    assert answer(cli, serve(methods={"SendStreamingMessage"})) == (0, "echo: hi", ["hi"])


@pytest.mark.parametrize(
    "response", [RedirectResponse("/gone", 303), Response(status_code=503)], ids=["303", "503"]
)
def test_a_message_that_may_have_been_taken_is_not_sent_again(cli, serve, response):
    peer, posts = serve(**REST), []
    peer.gateway = lambda call: "/message:" in call and (posts.append(call) or response)
    assert "may have been delivered" in cli("send", peer.url, "hi", "--wait").err
    assert posts == ["/message:stream"]


@every_dialect
def test_waiting_outlasts_a_short_outage(cli, serve, dialect):
    peer, statuses = serve(**dialect, streaming=False), [503, 429, 502]
    peer.gateway = lambda call: is_poll(peer, call) and statuses and Response(None, statuses.pop())
    assert answer(cli, peer) == (0, "echo: hi", ["hi"])
    assert statuses == []


def test_polling_waits_as_long_as_the_peer_asks(cli, serve):
    peer, polls = serve(streaming=False), []
    busy = Response(None, 429, {"Retry-After": "50"})
    peer.gateway = lambda call: is_poll(peer, call) and (polls.append(call) or busy)
    assert "Timed out" in cli("send", peer.url, "hi", "--wait", "--timeout", "2s").err
    assert len(polls) == 1


@pytest.mark.parametrize(("status", "retried"), [(503, True), (401, False)])
def test_a_long_outage_or_a_refusal_ends_the_wait(cli, serve, monkeypatch, status, retried):
    monkeypatch.setattr(client, "_OUTAGE_SECONDS", 0.3)
    peer, polls = serve(streaming=False), []
    peer.gateway = lambda call: (
        is_poll(peer, call) and (polls.append(call) or Response(None, status))
    )
    sent = cli("send", peer.url, "hi", "--wait", "--json")
    assert (sent.status, json.loads(sent.out)["state"], len(polls) > 1) == (1, "unknown", retried)
    assert f"HTTP {status}" in sent.err
    peer.gateway = lambda call: None
    until(lambda: cli("task", 1, "--json").json["response"] == "echo: hi")


@every_dialect
def test_a_task_that_its_peer_lost_is_no_longer_asked_for(cli, serve, dialect):
    peer = serve(**dialect)
    line = {"type": "task", "direction": "out", "id": "x", "peer": peer.url, "content": "hi"}
    cli("add", stdin=jsonl([line | {"extra": {"sent_by_memcli": True}}]))
    assert "no longer knows" in cli("task", 1, "--json").json["error"]
    assert "Refreshing" not in cli("memory").err


def test_a_number_too_large_for_a_float_does_not_lose_the_answer(cli, serve):
    peer = serve(**REST)
    message = '{"message": {"messageId": "m", "parts": [{"data": {"a": [-1e999, 2]}}]}}'
    peer.gateway = lambda call: call == "/message:send" and Response(message)
    assert cli("send", peer.url, "hi", "--json").json["response"] == '{"a": ["-Infinity", 2]}'
