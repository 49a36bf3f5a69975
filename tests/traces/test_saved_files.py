"""Files as people save them give what the clean file gives, or say why not."""

import codecs
import gzip
import hashlib
import io
import json
import os
import sqlite3
import zipfile
from contextlib import closing
from datetime import UTC, datetime

import pytest

from memcli.errors import TraceError
from memcli.traces import Reading, read_records, read_trace
from memcli.traces.times import parse_time
from tests.traces.helpers import JSON_SAMPLES, PACKINGS, SAMPLES, as_lines, read, steps, values_of

SAVINGS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be-bom": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16-le": lambda text: text.encode("utf-16-le"),
    "utf-16-be": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no-last-newline": str.rstrip,
    "title": lambda text: f"[draft] My trace\n\n{text}\n\n",
    "gzip": lambda text: gzip.compress(text.encode()),
    "two-gzips": lambda text: gzip.compress(text[:99].encode()) + gzip.compress(text[99:].encode()),
}
LAYOUTS = {
    "pretty": lambda value: json.dumps(value, indent=2) + "\n",
    "unindented": lambda value: json.dumps(value, indent=0) + "\n",
    "blank-lines": lambda value: json.dumps(value, indent=1).replace("\n", "\n \n") + "\n\n",
    "run-together": json.dumps,
    "noise": lambda value: f"\x1b[1m[INFO] {{go}}\x1b[0m\n\x1b[0m{json.dumps(value, indent=2)}\n",
}
DATA_KEYS = {"input", "args", "arguments", "action"}
WORD_KEYS = {"type", "role", "status", "state", "source", "kind"}


def shouted(value):
    """Structural keys and words in capitals, and a tool's arguments as they were."""
    if isinstance(value, list):
        return [shouted(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {key.upper(): shouted_value(key, item) for key, item in value.items()}


def shouted_value(key, value):
    if key in DATA_KEYS and isinstance(value, dict) and value.keys() & {"command", "commands"}:
        return value
    if key == "arguments":
        return value
    return value.upper() if key in WORD_KEYS and isinstance(value, str) else shouted(value)


@pytest.mark.parametrize("name", SAMPLES)
def test_encodings_and_line_endings_change_nothing(name):
    text, clean = SAMPLES[name].read_text(encoding="utf-8"), read_trace(SAMPLES[name]).runs
    assert [way for way, save in SAVINGS.items() if read(save(text)).runs != clean] == []


@pytest.mark.parametrize("name", JSON_SAMPLES)
def test_the_layout_of_the_json_changes_nothing(name):
    clean = read_trace(SAMPLES[name]).runs
    texts = {way: "".join(map(dump, values_of(name))) for way, dump in LAYOUTS.items()}
    assert [way for way, text in texts.items() if read(text).runs != clean] == []


@pytest.mark.parametrize("name", sorted(set(JSON_SAMPLES) - {"tinytroupe"}))
def test_letter_case_changes_nothing(name):
    assert read(shouted(values_of(name)), strict=True).runs == read_trace(SAMPLES[name]).runs


def test_a_role_that_is_not_known_is_kept_and_counted():
    trace = read([{"role": " User. ", "content": "a"}, {"role": "critic", "content": "b"}])
    assert [step.kind for step in trace.runs[0].entries] == ["task", "message"]
    assert trace.unknown == {"role critic": 1}


def test_the_keys_of_arguments_keep_their_case():
    (call,) = steps([{"Action_Type": "set", "ACTION": {"Key": 1, "key": {"Deep": 2}}}])
    assert json.dumps(call.tool_args) == '{"Key": 1, "key": {"Deep": 2}}'


def message(text):
    return json.dumps({"role": "user", "content": text})


@pytest.mark.parametrize(
    "bad",
    [
        "oops",
        "17",
        "\0\0\0",
        '{"role": "user", "cont',
        '{"role": "user",',
        '{"role": "user", "content":',
        '{"role": "user", "content": [{"a": 1},',
        '{"role": "user" "content": "x"}',
        '{"content": "no role"}',
        '{"role": "user", "content": "x", "timestamp": "01/02/2024"}',
        '{"role": "assistant", "tool_calls": [7]}',
        f"# {message('commented out')}",
    ],
)
def test_a_bad_line_is_reported_by_number_while_the_rest_loads(bad):
    text = "\n".join([message("a"), "", bad, message("b"), message("c")])
    trace = read(text, name="t.jsonl")
    assert [step.text for step in trace.runs[0].entries] == ["a", "b", "c"]
    assert [skipped.line for skipped in trace.skipped] == [3]
    with pytest.raises(TraceError, match=r"^t\.jsonl:3: "):
        read(text, name="t.jsonl", strict=True)


def test_a_bad_element_of_a_list_spoils_no_other():
    text = json.dumps([{"role": "user", "content": each} for each in "abc"], indent=2)
    trace = read(text.replace('"b"', "b"))
    assert [step.text for step in trace.runs[0].entries] == ["a", "c"]
    assert [skipped.line for skipped in trace.skipped] == [8]


def test_a_list_that_is_cut_off_gives_its_whole_elements():
    text = json.dumps([{"role": "user", "content": each} for each in "abc"], indent=2)[:-12]
    trace = read(text)
    assert len(trace.runs[0].entries) == 2 and "cut off" in trace.skipped[0].reason


def test_text_in_another_encoding_is_never_misread():
    trace = read(f'{message("a")}\n{{"role": "user", "content": "café"}}\n'.encode("latin-1"))
    assert len(trace.runs[0].entries) == 1
    assert [(line, "UTF-8" in reason) for _, line, reason in trace.skipped] == [(2, True)]
    with pytest.raises(TraceError, match=r":\d+: not valid UTF-8"):
        read(SAMPLES["atif"].read_text(encoding="utf-8").encode("cp1252"))


def test_a_line_separator_inside_text_does_not_end_the_line():
    assert steps('{"role": "user", "content": "a\u2028b"}')[0].text == "a\u2028b"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "holds no records"),
        (b"just words\n", "input: the format is not known"),
        (b'# aider chat\n\n#### Fix it\n```json\n{"a": 1}\n```\n', "input: the format is not"),
        (b'{"a": 1}', "format is not known"),
        (b'My title\n{"a": oops}\n', ":2: not valid JSON"),
        (b"\x1f\x8bnot really gzip", "damaged"),
    ],
)
def test_a_file_with_nothing_readable_is_refused_with_the_cause(data, cause):
    with pytest.raises(TraceError, match=cause):
        read(data)


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    with pytest.raises(TraceError, match=r"gone\.jsonl: no such file"):
        read_trace(tmp_path / "gone.jsonl")
    with pytest.raises(TraceError, match="folder"):
        read_trace(tmp_path)


def test_an_archive_or_a_database_is_refused_though_it_holds_records(tmp_path):
    lines = f"\n{message('a')}\n"
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("t.jsonl", lines)
    with closing(sqlite3.connect(tmp_path / "t.db", isolation_level=None)) as database:
        database.execute("CREATE TABLE t AS SELECT ? AS text", [lines])
    for name, cause in (("t.zip", "not an Inspect log"), ("t.db", "a binary file, not a trace")):
        with pytest.raises(TraceError, match=cause):
            read_trace(tmp_path / name)


@pytest.mark.parametrize("pack", [*PACKINGS.values(), bytes], ids=[*PACKINGS, "plain"])
@pytest.mark.parametrize("name", ["t.jsonl", "t.gz", "t.zst"])
def test_packing_is_told_from_the_content_and_leaves_the_digest_alone(tmp_path, pack, name):
    data = f"{message('a')}\r\n".encode("utf-16")
    (tmp_path / name).write_bytes(pack(data))
    trace = read_trace(tmp_path / name)
    assert (trace.runs, trace.hash) == (read(data).runs, hashlib.sha256(data).hexdigest())


@pytest.mark.parametrize("pack", PACKINGS.values(), ids=PACKINGS)
def test_packed_data_that_is_cut_off_or_damaged_is_refused(pack):
    data = pack(SAMPLES["codex"].read_bytes())
    with pytest.raises(TraceError, match="packed data is cut off"):
        read(data[:-9])
    with pytest.raises(TraceError, match="packed data is damaged"):
        read(data[:10] + b"\xff" * 30 + data[40:])


@pytest.mark.parametrize(("encoding", "bad"), [("utf-8", b"\xe9"), ("utf-16-le", b"\0\xd8")])
def test_an_invalid_byte_spoils_only_its_own_line(encoding, bad):
    before, after = (part.encode(encoding) for part in "\n".join(map(message, "a?c")).split("?"))
    trace = read(before + bad + after)
    assert [step.text for step in trace.runs[0].entries] == ["a", "c"]
    assert [(line, "UTF-8" in reason) for _, line, reason in trace.skipped] == [(2, True)]


def test_an_invalid_byte_in_a_dashboard_is_reported_and_shown_escaped():
    trace = read(b"[TR-1] cat - SUCCESS\nOutput: caf\xe9\n")
    assert trace.runs[0].entries[0].observation == "caf\\xe9"
    assert [skipped.line for skipped in trace.skipped] == [2]


def test_a_refusal_has_its_place_and_reason_as_data():
    with pytest.raises(TraceError) as raised:
        read('\n{"a": oops}\n', name="my: trace")
    error = raised.value
    assert (error.path, error.line, str(error)) == ("my: trace", 2, f"my: trace:2: {error.reason}")
    assert str(TraceError("just a message")) == "just a message"


def test_a_pipe_gives_each_record_before_the_next_is_written():
    reader, writer = os.pipe()
    os.set_blocking(reader, False)  # so that reading ahead ends the stream, and does not hang
    with os.fdopen(reader, "rb") as pipe, os.fdopen(writer, "wb", buffering=0) as feed:
        records = read_records(pipe, Reading("pipe"))
        for number in (1, 2):
            feed.write(as_lines([{"n": number}]).encode())
            assert next(records) == (number, {"n": number})


def test_an_event_streams_prefix_is_passed_over():
    records = read_records(io.BytesIO(b'data: {"n": 1}\n\ndata: {"n": 2}\n'), Reading("sse"))
    assert list(records) == [(1, {"n": 1}), (3, {"n": 2})]


@pytest.mark.parametrize(
    "value",
    [
        "2024-03-25T09:30:00Z",
        "2024-03-25 09:30:00",
        "2024-03-25T10:30:00+01:00",
        "2024/03/25 09:30:00 UTC",
        "25.03.2024 09:30",
        "3/25/2024 09:30",
        "Mon, 25 Mar 2024 09:30:00 GMT",
        "25 Mar 2024 09:30:00.000",
        "1711359000",
        1711359000.0,
        *(1711359000 * 1000**power for power in range(4)),
    ],
)
def test_a_time_is_read_in_any_unambiguous_spelling(value):
    assert parse_time(value) == datetime(2024, 3, 25, 9, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    "value", ["01/02/2024", "soon", "25 Mar 2024 9:30 PM", True, float("nan"), 10**30, -1, {}]
)
def test_any_other_time_is_an_error_that_names_it(value):
    with pytest.raises(TraceError) as raised:
        parse_time(value)
    assert repr(value) in str(raised.value)
