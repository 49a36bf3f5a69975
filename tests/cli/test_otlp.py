"""`export --format otlp`: spans that a collector takes, and that import again."""

import base64
import json
import re
import sys

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from memcli.log.events import COUNTS
from memcli.steps import Outgoing, batches
from tests.paths import SAMPLES, TRACES, manifest, needs_shared
from tests.traces import helpers
from tests.traces.facts import folded, requests, story

IDS = {"traceId": 32, "spanId": 16, "parentSpanId": 16}
OURS = [*helpers.SAMPLES.values(), *sorted(SAMPLES.glob("*.json*"))]
SECRET = "sk-ant-api03-" + "a1B2" * 10
USAGE = {"input_tokens": 900, "cached_tokens": 500, "cache_write_tokens": 300, "output_tokens": 20}
MORE = {"cache_write_1h_tokens": 100, "reasoning_tokens": 5, "cost": 0.25, "calls": 2}
BUSY = [
    {"type": "session", "version": 1, "title": f"Use {SECRET}", "project": "/home/someone/shop"},
    {"type": "task", "direction": "in", "content": "Go on"},
    {"type": "request", "model": "claude-sonnet-4-5", **USAGE, **MORE},
    {"type": "call", "tool": "sh", "args": {"password": "hunter2"}, "output": SECRET, "batch": "b"},
    {"type": "message", "speaker": "harness", "content": "Be quick."},
    {"type": "call", "tool": "sh", "output": "1 failed", "error": "exit code 1", "batch": "b"},
    {"type": "task", "direction": "out", "id": "t1", "peer": "tester", "content": "Test it"},
    {"type": "update", "id": "t1", "state": "canceled", "output": "Stopped."},
    {"type": "compaction", "content": "So far, so good."},
    {"type": "task", "direction": "in", "content": "Go on"},
    {"type": "call", "tool": "wait"},
]


def spans_of(text):
    """Parsed strictly by the official messages, whose own JSON has ids in base64, not hex."""
    data = json.loads(text)
    for span in data["resourceSpans"][0]["scopeSpans"][0]["spans"]:
        assert type(span["kind"]) is int
        for name in IDS.keys() & span.keys():
            assert re.fullmatch(f"[0-9a-f]{{{IDS[name]}}}", span[name])
            span[name] = base64.b64encode(bytes.fromhex(span[name])).decode()
    root, *others = spans = (
        ParseDict(data, ExportTraceServiceRequest()).resource_spans[0].scope_spans[0].spans
    )
    assert len({span.span_id for span in spans}) == len(spans)
    for span in others:
        assert (span.trace_id, span.parent_span_id) == (root.trace_id, root.span_id)
        assert root.start_time_unix_nano < span.start_time_unix_nano < span.end_time_unix_nano
        assert span.end_time_unix_nano <= root.end_time_unix_nano
    return spans


def attributes(span):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in span.attributes}


def calls_and_usage(run):
    calls = [step for step in folded(run).steps.values() if isinstance(step, Outgoing)]
    names = ("kind", "peer", "request", "response", "error", "state", "call_id", "task_id")
    return (
        [[[getattr(call, name) for name in names] for call in batch] for batch in batches(calls)],
        [[getattr(each, name) for name in (*COUNTS, "cost", "calls")] for each in requests(run)],
    )


def assert_round_trips(cli, path):
    assert cli("import", path).status == 0
    sessions = cli("sessions", "--json").json
    assert sessions
    for name in (session["name"] for session in sessions):
        (before,) = helpers.read(cli("export", "-s", name, "--no-redact").out).runs
        exported = cli("export", "-s", name, "--format", "otlp", "--no-redact").out
        spans_of(exported)
        (after,) = helpers.read(exported).runs
        assert calls_and_usage(after) == calls_and_usage(before)
        assert story(after).count("task") == story(before).count("task")


@pytest.fixture
def busy(cli, tmp_path, monkeypatch):
    path = tmp_path / "busy.jsonl"
    path.write_text(helpers.as_lines(BUSY))
    assert cli("import", path, "--strict").status == 0
    monkeypatch.setenv("MEMCLI_SESSION", "busy")
    return path


@pytest.mark.parametrize("path", OURS, ids=lambda path: path.name)
@pytest.mark.slow
def test_a_sample_imports_again_with_the_same_calls_and_usage(cli, path):
    assert_round_trips(cli, path)


@needs_shared
@pytest.mark.parametrize("name", [entry["file"] for entry in manifest()])
def test_a_public_trace_imports_again_with_the_same_calls_and_usage(cli, name):
    assert_round_trips(cli, TRACES / name)


def test_every_kind_of_step_imports_again_and_no_time_is_invented(cli, busy):
    assert_round_trips(cli, busy)
    (run,) = helpers.read(cli("export", "--format", "otlp", "--no-redact").out, strict=True).runs
    assert story(run) == "task request call call message delegation compaction task call"
    assert {entry.timestamp for entry in run.entries} == {None}
    assert run.project == "/home/someone/shop"


def test_spans_have_the_names_of_the_conventions(cli, busy):
    root, chat, passed, failed, _, delegation, *_ = spans_of(cli("export", "--format", "otlp").out)
    names = [span.name for span in (root, chat, failed, delegation)]
    assert names == [
        "invoke_agent",
        "chat claude-sonnet-4-5",
        "execute_tool sh",
        "invoke_agent tester",
    ]
    assert attributes(chat).items() >= {
        ("gen_ai.provider.name", "anthropic"),
        ("gen_ai.usage.input_tokens", 900),
        ("gen_ai.usage.cache_read.input_tokens", 500),
        ("gen_ai.usage.cache_write.input_tokens", 300),
        ("gen_ai.usage.output_tokens", 20),
        ("gen_ai.usage.cost", 0.25),
    }
    assert (passed.status.code, failed.status.code, failed.status.message) == (0, 2, "exit code 1")


def test_ids_stay_the_same_as_a_session_grows(cli, busy):
    first = cli("export", "--format", "otlp").out
    assert cli("export", "--format", "otlp").out == first
    busy.write_text(helpers.as_lines([*BUSY, {"type": "call", "tool": "ls"}]))
    cli("import", busy)
    before, after = (
        [(span.trace_id, span.span_id) for span in spans_of(text)]
        for text in (first, cli("export", "--format", "otlp").out)
    )
    assert after[:-2] == before


def test_redact_masks_steps_and_what_is_said_of_the_session(cli, busy):
    plain, masked = (cli("export", "--format", "otlp", *flag).out for flag in (["--no-redact"], []))
    for secret in (SECRET, "hunter2", "someone"):
        assert secret in plain
        assert secret not in masked


@pytest.mark.parametrize("time", ["1901-01-01T00:00:00Z", "9000-01-01T00:00:00Z"])
def test_odd_times_and_broken_text_still_give_valid_spans(cli, time):
    line = {"type": "call", "tool": "a\ud800", "output": "\udc00", "error": "\ud800", "time": time}
    assert cli("add", stdin=json.dumps(line)).status == 0
    assert len(spans_of(cli("export", "--format", "otlp").out)) == 3


def test_without_the_extra_it_says_what_to_install(cli, busy, monkeypatch, tmp_path):
    monkeypatch.delitem(sys.modules, "memcli.traces.otlp", raising=False)
    monkeypatch.setitem(sys.modules, "opentelemetry.proto_json", None)
    outcome = cli("export", "--format", "otlp", "-o", tmp_path / "spans.json")
    assert (outcome.status, "`otel` extra" in outcome.err) == (1, True)
    assert not (tmp_path / "spans.json").exists()
