"""Past a limit a file is refused, without being read to its end."""

import gzip
import io
import itertools

import pytest

from memcli.errors import TraceError
from memcli.traces import limits, read_trace
from tests.traces.helpers import read, steps


class Endless(io.RawIOBase):
    def __init__(self, start, repeated):
        self.pieces = itertools.chain([start], itertools.repeat(repeated))

    def read(self, size):
        return next(self.pieces)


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


def test_a_gzip_bomb_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_ALLOWANCE", limits.MB)
    member = gzip.compress(b" " * limits.MB)
    with pytest.raises(TraceError, match="unpacks to more than"):
        read_trace(Endless(member, member))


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
