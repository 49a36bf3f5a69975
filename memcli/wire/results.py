"""What came of a call, and the ways in which traces mark a failure."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from memcli.calls.results import unwrap
from memcli.errors import InvalidError
from memcli.values import State, as_state
from memcli.wire.content import split_content
from memcli.wire.fields import Json, word

_STATUSES: dict[str, State] = {
    **dict.fromkeys(("success", "succeeded", "successful", "ok", "done"), "completed"),
    **dict.fromkeys(("error", "errored", "failure", "fail", "timeout", "timed_out"), "failed"),
    **dict.fromkeys(("running", "pending", "in_progress", "executing", "scheduled"), "working"),
    **dict.fromkeys(("killed", "stopped", "aborted", "interrupted", "shutdown"), "canceled"),
}


@dataclass(slots=True)
class Result:
    output: str | None = None
    error: str | None = None
    state: State | None = None
    """Left out, it follows from the output and the error."""
    extra: Json | None = None
    task_id: str | None = None
    """The id of the agent that a delegation started."""


def result_of(content: Any, *, failed: bool = False, exit_code: Any = None) -> Result:
    """A non-zero exit keeps its output whole. Any other failure's text is its error."""
    texts, media = split_content(content)
    text = "\n".join(texts)
    if exit_code not in (None, "") and (code := int(exit_code)):
        return Result(text, f"exit code {code}", extra=media)
    if failed:
        return Result(None, text or None, "failed", media)
    return Result(text, extra=media)


def command_result(content: Any, *, failed: bool = False) -> Result:
    """The result of a call whose output may state an exit code."""
    result = result_of(content)
    stated = unwrap(result.output or "")
    code, failed = stated.exit_code, failed or stated.failed
    return result_of(content, failed=failed, exit_code=code) if code or failed else result


def state_of(status: object) -> State | None:
    """The state that a producer's status word means; None if there is no word."""
    if not (name := word(status)):
        return None
    try:
        return _STATUSES.get(name) or as_state(name)
    except InvalidError:
        return "unknown"
