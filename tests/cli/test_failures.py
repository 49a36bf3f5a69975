"""Every command, the browser and the report agree on which calls failed."""

import json
import re

import pytest

from tests.cli.browser.driving import browsing, piloted
from tests.paths import TRACES, needs_shared

OUTCOMES = [
    {"output": "Error: nope"},
    {"state": "canceled"},
    {"state": "rejected"},
    {"error": "no such file"},
    {"state": "rejected", "error": "The user said no."},
]
FAILED = ["TR-4", "TR-5"]


@pytest.fixture
def trace(tmp_path):
    calls = [{"type": "call", "tool": f"tool{n}"} | each for n, each in enumerate(OUTCOMES)]
    (path := tmp_path / "five.jsonl").write_text("\n".join(map(json.dumps, calls)))
    return path


def counts(cli, trace):
    """The number of failures, by each place that gives one."""
    replayed = cli("replay", trace).out
    report = cli("report", "-o", "-").out
    steps = json.loads(re.search(r'type="application/json">(.*?)</script>', report)[1])
    return {
        "replay": int(re.search(r"requests, (\d+) failed", replayed)[1]),
        "import": cli("import", trace, "--json").json["sessions"][0]["errors"],
        "log": len(re.findall(r"(?m)^ *\d+ +\S+ +failed ", cli("log").out)),
        "tile": int(re.search(r">(\d+) failed", report)[1]),
        "filter": int(re.search(r">Failed \((\d+)\)", report)[1]),
        "rows": sum(step["failed"] for step in steps),
    }


def test_all_counts_of_failures_agree(cli, trace):
    found = counts(cli, trace)
    assert found == dict.fromkeys(found, len(FAILED))


@needs_shared
def test_a_request_declined_without_an_error_is_a_failure_nowhere(cli):
    found = counts(cli, TRACES / "codex" / "gitsync-compact-518.jsonl")
    assert found == dict.fromkeys(found, 11)


def test_show_and_the_reports_chart_mark_the_same_calls(cli, trace, monkeypatch):
    cli("replay", trace)
    chart = cli("report", "-o", "-").out
    series = [each.partition("</svg>")[0] for each in chart.split('class="series is-')]
    dots = "".join(each for each in series if each.startswith('failed"'))
    assert sorted(set(re.findall(r'href="#(TR-\d)"', dots))) == FAILED

    monkeypatch.setenv("FORCE_COLOR", "1")
    assert re.findall(r"(TR-\d).*\n\x1b\[31m", cli("show").out) == FAILED


@piloted
async def test_the_browser_marks_the_same_calls(cli, trace):
    cli("replay", trace)
    async with browsing("five") as user:
        assert re.findall(r"(TR-\d) +✗", user.sees("StepList")) == FAILED


def test_asking_again_after_any_unusable_result_is_a_retry(cli, trace):
    trace.write_text("\n".join([trace.read_text()] * 2))
    cli("replay", trace)
    assert [repeat["cause"] for repeat in cli("repeats", "--json").json] == ["retry"] * 5
