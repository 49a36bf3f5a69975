"""Inspect's logs, and the zip archive that an `.eval` log is."""

import io
import json

import pytest

from memcli.errors import TraceError
from memcli.log.events import Mark, Request, steps_in
from memcli.traces import limits, read_trace
from memcli.traces.source import zipfile
from tests.traces.helpers import outline, read, values_of

(LOG,) = values_of("inspect")
(SAMPLE,) = LOG["samples"]
HEADER = json.dumps({"eval": LOG["eval"]})
MEMBER = "samples/1_epoch_1.json"


def zipped(members, method=zipfile.ZIP_DEFLATED):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", method) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return packed.getvalue()


def runs_of(**fields):
    return read([LOG | {"samples": [SAMPLE | fields]}], strict=True).runs


def message(role, content, **fields):
    return {"role": role, "content": content, **fields}


def asked(reply, tokens, **fields):
    usage = {"input_tokens": tokens, "input_tokens_cache_read": 100, "output_tokens": 1}
    output = {"choices": [{"message": reply}], "usage": usage}
    return {"event": "model", "model": "openai/gpt-x", "output": output, **fields}


def counts(run):
    return [each.input_tokens for each in run.entries if isinstance(each, Request)]


@pytest.mark.parametrize(
    "method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_ZSTANDARD]
)
@pytest.mark.parametrize("header", ["header.json", "_journal/start.json"])
def test_an_archive_reads_as_the_document_does(tmp_path, method, header):
    data = zipped({MEMBER: json.dumps(SAMPLE), "summaries.json": "[1]", header: HEADER}, method)
    (path := tmp_path / "log.eval").write_bytes(data)
    assert read_trace(path, strict=True).runs == read(data, strict=True).runs == read([LOG]).runs


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_ZSTANDARD])
def test_an_archive_past_the_limit_is_refused_before_it_is_unpacked(monkeypatch, method):
    monkeypatch.setattr(limits, "UNPACKED_ALLOWANCE", limits.MB)
    monkeypatch.setattr(limits, "UNPACKED_RATIO", 10)
    samples = {f"samples/{n}_epoch_1.json": " " * (limits.MB // 2) for n in range(4)}
    data = zipped({"header.json": HEADER, **samples}, method)
    monkeypatch.delattr(zipfile.ZipFile, "open")
    with pytest.raises(TraceError, match="unpacks to more than 1 MB"):
        read(data)


def test_an_archive_that_understates_a_size_is_damaged():
    data = bytearray(zipped({"header.json": HEADER, MEMBER: " " * limits.MB}))
    size = data.rindex(b"PK\x01\x02") + 24
    data[size : size + 4] = (10).to_bytes(4, "little")
    with pytest.raises(TraceError, match="damaged"):
        read(bytes(data))


def test_an_archive_that_is_cut_off_says_so():
    with pytest.raises(TraceError, match="cut off"):
        read(zipped({"header.json": HEADER})[:-30])


def test_a_reply_finds_its_request_without_an_id_and_a_scorer_is_left_out():
    messages = [
        message("user", "attachment://a"),
        message("assistant", "Hm."),
        message("user", "Please proceed to the next step using your best judgement."),
        message("assistant", "So:\n\n12", id="changed"),
    ]
    replies = [messages[1], message("assistant", "So:", id="first"), message("assistant", "Right")]
    events = [asked(reply, tokens) for tokens, reply in enumerate(replies)]
    (run,) = runs_of(messages=messages, events=events, attachments={"a": "Count"})
    assert [text for kind, text in outline(run.entries) if kind == "task"] == ["Count"]
    assert (counts(run), run.model) == ([100, 101], "gpt-x")


def test_a_summary_is_a_compaction_that_keeps_the_input():
    summary = message("user", "Looked.", metadata={"summary": True})
    *_, compaction, kept = runs_of(messages=[*SAMPLE["messages"], summary])[0].entries
    assert (compaction.summary, kept) == ("Looked.", Mark("keep", (2,)))


def test_a_handoff_is_a_sub_agent_and_what_it_retells_is_no_task():
    call = {"id": "c", "function": "transfer_to_digger", "arguments": {}}
    given = [
        message("user", "Dig"),
        message("assistant", "", id="m1", tool_calls=[call]),
        message("tool", "Successfully transferred to digger.", tool_call_id="c"),
    ]
    events = [
        asked(given[1], 1),
        {"event": "span_begin", "type": "tool", "id": "t"},
        {"event": "tool", **call},
        {"event": "span_begin", "type": "agent", "id": "a", "parent_id": "t", "name": "digger"},
        asked(message("assistant", "Dug", id="m2"), 2, span_id="a", input_refs=[[0, 3]]),
    ]
    retold = [message("assistant", "[digger] Dug"), message("user", "The agent has finished.")]
    main, sub = runs_of(messages=given + retold, events=events, events_data={"messages": given})
    _, handoff, *rest = steps_in(main.entries)
    assert [step.kind for step in rest] == ["message", "message"]
    assert (handoff.peer, handoff.task_id, main.key) == ("digger", sub.task_id, sub.parent_key)
    assert (counts(main), counts(sub)) == ([101], [102])
    assert Mark("inherit", (1, 2)) in sub.entries and outline(sub.entries)[-1] == ("message", "Dug")
