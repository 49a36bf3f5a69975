"""One tool call or one result, from any provider's shape to an `OpenCall` or a `Result`.

The readers of trace files and `fit` share these, so a call is the same step either way.
"""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from memcli.calls.results import unwrap
from memcli.errors import InvalidError
from memcli.messages.content import split_content
from memcli.messages.fields import Json, embedded, first, flag, ident, word
from memcli.steps import ActionStep, DelegationStep
from memcli.values import State, as_state, as_text

CALL_ITEMS = frozenset(
    {
        "apply_patch_call",
        "computer_call",
        "custom_tool_call",
        "function_call",
        "local_shell_call",
        "shell_call",
    }
)
"""The types of the Responses API's items that are calls."""
OUTPUT_ITEMS = frozenset(f"{kind}_output" for kind in CALL_ITEMS)
_TOOL_RAISED = "An error occurred while running the tool."
"""How the Agents SDK starts the output of a tool that raised."""

_DELEGATING_TOOLS = frozenset({"Task", "Agent", "task"})

_STATUSES: dict[str, State] = {
    **dict.fromkeys(("success", "succeeded", "successful", "ok", "done"), "completed"),
    **dict.fromkeys(("error", "errored", "failure", "fail", "timeout", "timed_out"), "failed"),
    **dict.fromkeys(("running", "pending", "in_progress", "executing", "scheduled"), "working"),
    **dict.fromkeys(("killed", "stopped", "aborted", "interrupted", "shutdown"), "canceled"),
}


@dataclass(slots=True)
class Result:
    """What a call returned, before it is joined with the call into a step."""

    output: str | None = None
    error: str | None = None
    state: State | None = None
    """If None, the step's state follows from the output and the error."""
    extra: Json | None = None
    task_id: str | None = None
    """The id of the agent that a delegation started."""


@dataclass(slots=True)
class OpenCall:
    """A call that may still get its result.

    With a `request` it is a delegation, and `name` is its peer.
    """

    name: str
    arguments: Any
    call_id: str | None
    response: int = 0
    """The number of the model's response that made it. Calls that share one were parallel."""
    time: datetime | None = None
    thought: str | None = None
    extra: Json | None = None
    request: str | None = None
    is_final: bool = False
    result: Result | None = None

    @property
    def is_open(self) -> bool:
        return self.result is None or self.result.state == "working"

    def step(self, batch: str | None) -> ActionStep | DelegationStep:
        """The finished step. `batch` names the parallel calls that it is one of."""
        result = self.result or _NO_RESULT
        extra = (self.extra or {}) | result.extra if result.extra else self.extra
        shared: Json = {
            "state": result.state,
            "error": result.error,
            "thought": self.thought,
            "batch": batch,
            "call_id": self.call_id,
            "timestamp": self.time,
            "extra": extra,
        }
        if self.request is not None:
            peer = self.name or None
            return DelegationStep(
                self.request, peer, result.task_id, response=result.output, **shared
            )
        shared["tool_name"], shared["tool_args"] = self.name, self.arguments
        shared["observation"], shared["is_final"] = result.output, self.is_final
        return _BLANK_CALL.checked_copy(shared)


_BLANK_CALL = ActionStep()
_NO_RESULT = Result(state="working")


def chat_call(call: Json) -> OpenCall:
    """Parse a call of a chat message, in any provider's shape.

    A call that hands a prompt to a sub-agent is a delegation.
    """
    function = call.get("function") or call.get("custom") or call
    name, call_id = function["name"], ident(first(call, "call_id", "id", "tool_call_id"))
    arguments = first(function, "input", "arguments", "args")
    signature = call.get("extra_content")  # Gemini wants its thought signature back.
    extra = {"extra_content": signature} if signature else None
    if name in _DELEGATING_TOOLS:
        fields = embedded(arguments)
        peer = fields.get("subagent_type")
        if request := fields.get("prompt") or (peer and fields.get("description")):
            peer = as_text(peer or "general-purpose")
            return OpenCall(peer, None, call_id, extra=extra, request=as_text(request))
    return OpenCall(as_text(name), arguments, call_id, extra=extra)


def item_call(kind: str, item: Json) -> OpenCall:
    """Parse a call item of the Responses API, whose type is `kind`."""
    arguments = first(item, "arguments", "input", "action", "actions", "operation")
    return OpenCall(
        as_text(item.get("name") or kind.removesuffix("_call")),
        {"input": arguments} if kind == "custom_tool_call" else arguments,
        ident(first(item, "call_id", "id")),
    )


def is_call(item: Json) -> bool:
    """Whether a Responses item, of a known type or not, is a call that needs an output."""
    return bool(item.get("call_id")) and word(item.get("type")).endswith("_call")


def is_output(item: Json) -> bool:
    """Whether a Responses item, of a known type or not, is the output of a call."""
    kind = word(item.get("type"))  # The provider runs a program itself, so that is no call.
    return bool(item.get("call_id")) and kind.endswith("_output") and kind != "program_output"


def message_result(message: Json) -> Result:
    """The result in a chat message with the role `tool`."""
    failed = flag(message.get("is_error")) or state_of(message.get("status")) == "failed"
    return result_of(message.get("content"), failed=failed)


def block_result(block: Json) -> Result:
    """The result in one of Anthropic's `tool_result` blocks."""
    content = block.get("content")
    if not flag(block.get("is_error")):
        return result_of(content)
    return command_result(content, failed=True)


def output_of(kind: str, item: Json) -> Result:
    """The result in an output item, or in an `mcp_call`, which holds its own."""
    output = item.get("output")
    failed = word(item.get("status")) == "failed"
    if kind == "mcp_call":
        return result_of(item.get("error") or output, failed=failed or bool(item.get("error")))
    if isinstance(output, dict) and "success" in output and "content" in output:
        output, failed = output["content"], output["success"] is False
    raised = isinstance(output, str) and output.startswith(_TOOL_RAISED)
    return command_result(output, failed=failed or raised)


def gemini_result(response: Any) -> Result:
    """The result in a `function_response`. SDKs wrap a value that is no object under one key."""
    if not isinstance(response, dict):
        return result_of(response)
    failed = state_of(response.get("status")) == "failed" or flag(response.get("is_error"))
    alone = first(response, "output", "result", "error") if len(response) == 1 else None
    content = response if alone is None else alone
    return command_result(content, failed=failed or bool(response.get("error")))


def result_of(content: Any, *, failed: bool = False, exit_code: Any = None) -> Result:
    """The result for a tool's output.

    After a non-zero exit the text stays the output. After any other failure it is the error.
    """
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
