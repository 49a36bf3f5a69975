"""Telling a tool's output from what a harness put around it."""

import pytest

from memcli.calls.results import Output, body, shown_lines, still_running, unwrap

CODEX = "Chunk ID: 1a\nWall time: 0.1 seconds\nProcess {}\nOriginal token count: 1\nOutput:\nno"
EXITED, RUNNING = CODEX.format("exited with code 2"), CODEX.format("running with session ID 7")


@pytest.mark.parametrize(
    "result",
    [
        EXITED,
        f"Command: make\n{EXITED}",
        f"Command: cat <<E\nx\nOutput:\nE\n{EXITED}",
        "Wall time: 1 seconds\nHost: a field we have not met\nExit code: 2\nOutput:\nno",
        "Exit code 2\nno",
        "<returncode>2</returncode>\n<output>\nno",
        '{"output": "no", "metadata": {"exit_code": 2}}',
        '{"returncode": 2, "output": "no"}',
    ],
)
def test_every_harness_gives_its_exit_code_and_body(result):
    assert unwrap(result) == Output("no", 2)


@pytest.mark.parametrize(
    "result", ["", "The log says:\nExit code: 1", "Command: ls", '{"exit_code": ', '{"output": 1}']
)
def test_other_text_is_all_body(result):
    assert unwrap(result) == Output(result)


def test_what_a_wrapper_says_beside_the_output_is_kept():
    result = '{"output": "", "stderr": "no", "exit_code": 1}'
    assert unwrap(result) == Output(result, 1)
    late = "<exception>Timed out</exception>\n"
    assert unwrap(f"{late}<returncode>-1</returncode>\nso far") == Output(f"{late}so far", -1)


def test_only_the_header_says_that_a_process_is_running():
    assert unwrap(RUNNING) == Output("no", None, "session ID 7")
    assert still_running(f"Command: {'make ' * 100}\n{RUNNING}")
    assert not still_running(f"{EXITED}\nProcess running with session ID 7")


def test_results_compare_without_headers_notes_or_numbers():
    assert body(f"Command: make\n{EXITED}\n<system-reminder>Hi</system-reminder>") == "no"
    viewed = "Here's the result of running `cat -n` on a.py:\n     1\ta\n     2\t\n     3\tb\n"
    assert shown_lines(viewed) == ["a", "", "b"]
