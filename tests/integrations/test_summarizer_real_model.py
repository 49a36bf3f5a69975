"""The summarizer against a real model on loopback. tests/README.md says how to serve one.

A small model's answers vary and are often wrong, so these tests ask only what memcli promises.
"""

import json
import os
import re
from urllib.parse import urlsplit

import pytest

from memcli import ActionStep, Memory
from memcli.integrations.summarizer import Summarizer, SummaryError

URL = os.environ.get("MEMCLI_TEST_LLM_URL", "")
MODEL = os.environ.get("MEMCLI_TEST_LLM_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
pytestmark = pytest.mark.skipif(not URL, reason="MEMCLI_TEST_LLM_URL names no server.")

BAD_ANSWER = re.compile(r"TR-\d+: the model(?:'s (?:answer|summary)| reached its output limit)")
RESULTS = {
    "run_tests": "".join(f"test_basket_{n} PASSED\n" for n in range(20))
    + "test_discount FAILED\nAssertionError: the total is 41.5\n1 failed, 20 passed",
    "backup": "".join(f"copied table part {n}\n" for n in range(30))
    + "error: disk quota exceeded on volume archive",
    "list_rooms": json.dumps([{"room": 101 + n, "free": n % 3 == 0} for n in range(14)]),
    "read_notice": "The library is closed on Monday while the roof is repaired.\n"
    "Books that are due that day can be returned on Tuesday without a fine.\n" * 6,
    "read_file": "".join(
        f"def to_{unit}(metres):\n    return metres / LENGTHS['{unit}']\n\n"
        for unit in ("feet", "yards", "miles", "inches", "fathoms", "leagues")
    ),
    "weather": "".join(
        f"{day}: heavy rain and strong wind on the coast, dry and cold inland\n"
        for day in ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
    ),
}


@pytest.fixture
def memory(monkeypatch):
    assert urlsplit(URL).hostname in ("127.0.0.1", "::1", "localhost"), "Use a loopback address."
    monkeypatch.setenv("no_proxy", "*")
    with Memory(":memory:") as memory:
        yield memory


def summarizer(memory, timeout=240):
    return Summarizer(memory, MODEL, base_url=URL, api_key="none", timeout=timeout)


def summary_of(memory, tool, result):
    """Return the summary, or None if memcli refused the answer. Any other failure is raised."""
    step = memory.add(ActionStep(tool, observation=result))
    memory.compress(step.id)
    before = memory.context()
    try:
        summary = summarizer(memory).summarize(step.id)
    except SummaryError as error:
        print(f"{tool}: refused. {error}")
        if not BAD_ANSWER.match(str(error)):
            raise
        assert memory.context() == before
        return None
    print(f"{tool}: {summary}")
    assert summary[:20] in memory.context().dashboard()
    return summary


def test_some_answers_are_kept_and_those_are_short_and_invent_no_number(memory):
    def numbers(text):
        return set(map(float, re.findall(r"\d+(?:\.\d+)?", text)))

    summaries = {tool: summary_of(memory, tool, result) for tool, result in RESULTS.items()}
    kept = {tool: summary for tool, summary in summaries.items() if summary}
    assert kept
    for tool, summary in kept.items():
        assert len(summary.split()) <= 60
        assert numbers(summary) <= numbers(RESULTS[tool])


def test_a_result_larger_than_the_context_window_reaches_the_model(memory):
    log = "".join(f"sensor {n * 7919} read {n * 31 % 977} litres\n" for n in range(2000))
    summary = summary_of(memory, "read_log", log)
    assert summary is None or len(summary.split()) <= 60


def test_the_server_answers_again_after_a_timeout(memory):
    step = memory.add(ActionStep("read_log", observation="the pump is running\n" * 150))
    with pytest.raises(SummaryError, match="no answer came"):
        summarizer(memory, timeout=0.05).summarize(step.id)
    summary_of(memory, "weather", RESULTS["weather"])
