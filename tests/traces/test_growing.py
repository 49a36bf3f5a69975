"""A file that is still being written."""

import gzip

import pytest

from memcli.errors import TraceError
from tests.paths import CASES
from tests.traces.helpers import SAMPLES, outline, read

LOGS = [SAMPLES[name] for name in ("claude_code", "codex", "openhands_sdk", "openhands", "a2a")]


@pytest.mark.parametrize("path", [*LOGS, CASES / "early-result.jsonl"], ids=lambda path: path.name)
@pytest.mark.slow
def test_a_cut_anywhere_is_no_fault_and_moves_no_earlier_step(path):
    data = path.read_bytes()
    (whole,) = read(data).runs
    counts = [0]
    for size in [*range(1, len(data), 7), data.find(b"\xc3") + 1]:
        try:
            trace = read(data[:size], growing=True)
        except TraceError:
            assert not any(counts) or not size
            continue
        (run,) = trace.runs
        settled = outline(run.entries)[:-1]  # words at the very end may yet turn out a thought
        assert (run.key, trace.skipped) == (whole.key, [])
        assert settled == outline(whole.entries)[: len(settled)]
        counts.append(len(outline(run.entries)))
    assert max(counts) >= len(outline(whole.entries)) - 1


def test_an_unfinished_gzip_file_gives_the_steps_before_its_end():
    data = gzip.compress(b'{"role": "user", "content": "hi"}\n' * 20 + b'{"role": "' + b"x" * 99)
    trace = read(data[:-8], growing=True)
    assert (len(trace.runs[0].entries), trace.skipped) == (20, [])


def test_the_same_cut_is_reported_in_a_file_that_is_finished():
    assert len(read(SAMPLES["codex"].read_bytes()[:-9]).skipped) == 1
