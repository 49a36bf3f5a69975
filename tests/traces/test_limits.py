"""Past a limit a file is refused, without being read to its end."""

import io

import pytest

from memcli.errors import TraceError
from memcli.log.events import steps_in
from memcli.traces import limits, read_trace
from tests.traces.helpers import PACKINGS, SAMPLES, read, steps


class Endless(io.RawIOBase):
    def __init__(self, start, repeated):
        self.left, self.repeated = start, repeated

    def read(self, size):
        piece = self.left or self.repeated
        self.left = piece[size:]
        return piece[:size]


@pytest.mark.parametrize(
    ("limit", "start", "repeated", "cause"),
    [
        ("LINE_SIZE", b'{}\n{"a": "', b"x" * 999, ":2: the line is longer"),
        ("DOCUMENT_SIZE", b"[\n", b'"x",\n' * 99, ":1: the document is larger"),
        ("BAD_LINES", b"{}\n", b"noise\n" * 99, "More lines are unreadable"),
        ("BLANK_LINES", b"{}\n", b"\n" * 999, ":2: more blank lines"),
        ("NESTING", b"[\n", b"[\n" * 99, "nested deeper"),
    ],
)
def test_endless_input_is_refused(monkeypatch, limit, start, repeated, cause):
    monkeypatch.setattr(limits, limit, 5000)
    with pytest.raises(TraceError, match=cause):
        read_trace(Endless(start, repeated))


@pytest.mark.parametrize("pack", PACKINGS.values(), ids=PACKINGS)
def test_a_file_that_unpacks_to_far_more_than_its_size_is_refused(monkeypatch, pack):
    monkeypatch.setattr(limits, "UNPACKED_ALLOWANCE", limits.MB)
    monkeypatch.setattr(limits, "UNPACKED_RATIO", 10)
    member = pack(b" " * limits.MB)
    with pytest.raises(TraceError, match="unpacks to more than"):
        read_trace(Endless(member, member))


@pytest.mark.parametrize("pack", PACKINGS.values(), ids=PACKINGS)
def test_the_unpacked_size_limits_only_packed_files(monkeypatch, pack):
    monkeypatch.setattr(limits, "UNPACKED_SIZE", 5000)
    data = b'{"role": "user", "content": "hi"}\n' * 500
    assert len(steps(data)) == 500
    with pytest.raises(TraceError, match="unpacks to more than"):
        read(pack(data))


def test_a_list_of_broken_elements_is_refused():
    with pytest.raises(TraceError, match="more broken elements"):
        read("[\n" + ' {"a": oops},\n' * (limits.BAD_ELEMENTS + 1) + "]")


def nested(depth):
    return f'{{"action_type": "a", "action": {"[" * (depth - 1)}{"]" * (depth - 1)}}}'


@pytest.mark.parametrize("depth", [limits.NESTING + 1, 100_000])
def test_nesting_is_read_up_to_the_limit_and_no_further(depth):
    assert len(steps(nested(limits.NESTING))) == 1
    with pytest.raises(TraceError, match=":1: JSON is nested deeper"):
        read(nested(depth))


def test_a_ten_megabyte_output_is_kept_whole():
    output = "[{ " * (10 * limits.MB // 3)
    assert steps([{"action_type": "cat", "result": {"output": output}}])[0].observation == output


NOTE, HEADER = b'{"type": "note", "content": "a"}\n', b'{"type": "session"}\n'
SAID = b'{"role": "user", "content": "a"}'


@pytest.mark.parametrize(
    ("limit", "repeated", "cause"),
    [
        ("STEPS", NOTE, ":51: the file has more steps than the limit of 50. Split it."),
        ("STEPS", SAID + b"\n", ":51: the file has more steps"),
        ("STEPS", b"[%s, %s]\n" % (SAID, SAID), ":26: the file has more steps"),
        ("SESSIONS", HEADER + NOTE, ":101: the file has more sessions than the limit of 50"),
        ("SESSIONS", b"[%s]\n" % SAID, ":51: the file has more sessions"),
        ("RECORDS", HEADER, ":51: the file has more records than the limit of 50"),
    ],
)
def test_a_file_is_refused_at_the_line_that_is_one_too_many(monkeypatch, limit, repeated, cause):
    monkeypatch.setattr(limits, limit, 50)
    with pytest.raises(TraceError, match=cause):
        read_trace(Endless(repeated, repeated))


@pytest.mark.parametrize("name", SAMPLES)
def test_every_format_is_read_up_to_the_limit_on_steps_and_no_further(monkeypatch, name):
    runs = read_trace(SAMPLES[name]).runs
    count = sum(len(list(steps_in(run.entries))) for run in runs)
    monkeypatch.setattr(limits, "STEPS", count)
    assert read_trace(SAMPLES[name]).runs == runs
    monkeypatch.setattr(limits, "STEPS", count - 1)
    with pytest.raises(TraceError, match="more steps than the limit"):
        read_trace(SAMPLES[name])


def test_a_session_is_refused_for_the_sum_of_its_steps(monkeypatch):
    monkeypatch.setattr(limits, "SESSION_SIZE", 2 * limits.MB)
    note = {"type": "note", "content": "a" * limits.MB}
    assert len(read([note, note, {"type": "session"}, note]).runs) == 2
    with pytest.raises(TraceError, match="session 2 holds 3 MB, more than the limit of 2 MB"):
        read([note, {"type": "session"}, note, note, note])


def test_a_session_is_refused_for_the_number_of_its_steps(monkeypatch):
    monkeypatch.setattr(limits, "SESSION_STEPS", 2)
    assert len(read(NOTE * 2 + HEADER + NOTE * 2).runs) == 2
    with pytest.raises(TraceError, match="the session has 3 steps, more than the limit of 2"):
        read(NOTE * 3)
