"""Amp's threads."""

import pytest

from memcli.log.events import Request
from tests.paths import CASES
from tests.traces.helpers import calls, outline, read, steps, values_of


def test_a_result_is_under_run():
    (call,) = calls((CASES / "misread" / "amp-results.json").read_bytes())
    assert call.observation == "twelve"


def test_a_thread_has_its_usage_folder_and_branch():
    (run,) = read(values_of("amp")).runs
    (request,) = [each for each in run.entries if isinstance(each, Request)]
    assert (request.input_tokens, request.cached_tokens, request.model) == (100, 80, "small")
    assert (run.title, run.project, run.branch) == ("The build", "/srv/my shop", "fix/build")


@pytest.mark.parametrize(
    ("ran", "expected"),
    [
        ({"status": "done", "result": ["a.py", "b.py"]}, ("completed", "a.py\nb.py", None)),
        ({"status": "error", "error": {"message": "gone"}}, ("failed", None, "gone")),
        ({"status": "cancelled", "reason": "stop"}, ("canceled", None, "stop")),
        ({"status": "rejected-by-user"}, ("rejected", None, None)),
        ({"status": "blocked-on-user"}, ("working", None, None)),
    ],
)
def test_a_runs_status_is_the_calls_state(ran, expected):
    (thread,) = values_of("amp")
    thread["messages"][2]["content"][0]["run"] = ran
    call = calls([thread])[0]
    assert (call.state, call.observation, call.error) == expected


def test_a_command_that_the_user_ran_is_neither_a_call_nor_a_task():
    ran = {"status": "done", "result": {"output": "a.py", "exitCode": 0}}
    block = {"type": "manual_bash_invocation", "args": {"cmd": "ls"}, "toolRun": ran}
    thread = {"v": 1, "id": "T-1", "messages": [{"role": "info", "content": [block]}]}
    assert outline(steps([thread])) == [("message", "$ ls\na.py")]
