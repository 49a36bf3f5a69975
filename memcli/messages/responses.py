"""Items of OpenAI's Responses API, which Codex writes too."""

from __future__ import annotations

from itertools import takewhile
from typing import Any

from memcli.messages.builder import RunBuilder
from memcli.messages.chat import read_blocks
from memcli.messages.content import (
    Json,
    Result,
    command_result,
    dig,
    embedded,
    first,
    ident,
    listed,
    result_of,
    tagged,
    text_of,
    word,
)
from memcli.messages.pairing import OpenCall
from memcli.steps import CompactionStep, MessageStep
from memcli.values import as_text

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
OUTPUT_ITEMS = frozenset(f"{kind}_output" for kind in CALL_ITEMS)

# Tool schemas are no steps, and what the provider does on its own side is no call of the agent's.
_PASSED_OVER = frozenset(
    {
        "additional_tools",
        "code_interpreter_call",
        "file_search_call",
        "ghost_snapshot",
        "image_generation_call",
        "item_reference",
        "mcp_approval_request",
        "mcp_approval_response",
        "mcp_list_tools",
        "tool_search_call",
        "tool_search_output",
        "web_search_call",
    }
)
_NO_TEXT = frozenset({"compaction", "image_generation_call"})
_NOT_READ = frozenset({"type", "id", "call_id", "status", "provider_data"})
_TOOL_RAISED = "An error occurred while running the tool."
"""How the Agents SDK starts the output of a tool that raised."""
_CIPHERTEXT = "gAAAA"
"""How a message starts that only the provider can read."""


def is_call(item: Json) -> bool:
    """Whether an item, of a known type or not, is one that an output must answer."""
    return bool(item.get("call_id")) and word(item.get("type")).endswith("_call")


def is_output(item: Json) -> bool:
    return bool(item.get("call_id")) and word(item.get("type")).endswith("_output")


def call_of(kind: str, item: Json) -> tuple[Any, Any, Any]:
    """A call item's tool name, arguments and id."""
    arguments = first(item, "arguments", "input", "action", "actions", "operation")
    return (
        item.get("name") or kind.removesuffix("_call"),
        {"input": arguments} if kind == "custom_tool_call" else arguments,
        first(item, "call_id", "id"),
    )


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


def item_text(item: Json) -> str:
    """What a model reads of an item, as far as that is text: no images, files or ciphertext."""
    kind = word(item.get("type"))
    if kind == "function_call":
        return as_text(item.get("arguments"))
    if is_output(item) and "output" in item:
        return text_of(item["output"])
    if kind == "reasoning" or "role" in item:
        blocks = [*listed(item.get("summary")), *listed(item.get("content"))]
        return "\n".join(filter(None, (text_of(dig(each, "refusal") or each) for each in blocks)))
    return "" if kind in _NO_TEXT else as_text({k: item[k] for k in item if k not in _NOT_READ})


def read_item(run: RunBuilder, item: Json) -> None:
    kind = word(item.get("type")) or "message"
    if kind in CALL_ITEMS:
        _read_call(run, kind, item)
    elif kind in OUTPUT_ITEMS:
        _read_output(run, kind, item)
    elif kind == "message":
        _read_message(run, item)
    elif kind == "reasoning":
        run.say(text_of(item.get("summary") or item.get("content")), reasoning=True)
    elif kind == "mcp_call":
        run.call(*call_of(kind, item)).result = output_of(kind, item)
        run.respond()
    elif kind in ("compaction", "compaction_summary"):
        run.compaction("", encrypted=True)
    elif kind == "agent_message":
        _read_agent_message(run, item)
    elif kind not in _PASSED_OVER:
        run.reading.unknown[kind] += 1


def _read_message(run: RunBuilder, item: Json) -> None:
    role, content = word(item["role"]), item["content"]
    if role == "assistant":
        read_blocks(run, content)
        if word(item.get("phase")) == "final_answer":
            run.respond()
    elif role in ("system", "developer"):
        run.system(text_of(content))
    elif not _read_notification(run, text_of(content)):
        run.user(content)


def _read_agent_message(run: RunBuilder, item: Json) -> None:
    """A task, a report or other words from another agent, under a header that says which."""
    text = "".join(map(_agent_words, listed(item["content"])))
    header, found, body = text.partition("Payload:\n")
    body, author = body if found else text, ident(item.get("author")) or "agent"
    if header.startswith("Message Type: NEW_TASK"):
        run.user(body, peer=author)
        return
    status = "failed" if body.startswith("Agent errored:") else "completed"
    is_report = header.startswith("Message Type: FINAL_ANSWER")
    # A delegation that a compaction has dropped cannot bring its report into the context.
    if not (is_report and run.pairing.settle(author, status, body) and _is_in_window(run, author)):
        run.add(MessageStep(body, author, timestamp=run.time))


def _agent_words(block: Any) -> str:
    words = as_text(dig(block, "encrypted_content")) or text_of(block)
    return "[encrypted]" if words.startswith(_CIPHERTEXT) else words


def _is_in_window(run: RunBuilder, task_id: str) -> bool:
    window = takewhile(lambda step: not isinstance(step, CompactionStep), reversed(run.drafts))
    return any(isinstance(c, OpenCall) and c.result and c.result.task_id == task_id for c in window)


def _read_call(run: RunBuilder, kind: str, item: Json) -> None:
    name, arguments, call_id = call_of(kind, item)
    if name == "spawn_agent":
        order = embedded(arguments)
        request = text_of(first(order, "message", "items") or arguments)
        run.delegate(request, order.get("agent_type") or "default", call_id)
    else:
        run.call(name, arguments, call_id)


def _read_output(run: RunBuilder, kind: str, item: Json) -> None:
    result = output_of(kind, item)
    if (call := run.result(item.get("call_id"), result)) is None:
        return
    if call.request is not None:
        _read_spawn(run, call)
    elif call.name in ("wait_agent", "wait"):
        statuses = embedded(result.output).get("status")
        for agent_id, status in statuses.items() if isinstance(statuses, dict) else ():
            _settle(run, agent_id, status)
    elif call.name == "close_agent":
        agent_id = first(embedded(call.arguments), "target", "id")
        if not _settle(run, agent_id, first(embedded(result.output), "previous_status", "status")):
            _settle(run, agent_id, "canceled")


def _read_spawn(run: RunBuilder, call: OpenCall) -> None:
    """The answer to `spawn_agent` is only a receipt: the agent's report comes later."""
    if (result := call.result) is None:
        return
    if agent_id := ident(first(embedded(result.output), "agent_id", "task_name")):
        result.task_id, result.state = agent_id, "working"
        run.pairing.watch(result)
    elif "spawn failed" in (result.output or "")[:40]:
        result.state = "rejected"


def _read_notification(run: RunBuilder, text: str) -> bool:
    if not text.startswith("<subagent_notification>"):
        return False
    news = embedded(tagged(text, "subagent_notification"))
    return _settle(run, first(news, "agent_id", "agent_path"), news.get("status"))


def _settle(run: RunBuilder, agent_id: object, status: object) -> bool:
    """A status is a word, or an object of one word and the agent's report."""
    report = None
    if isinstance(status, dict) and status:
        status, report = next(iter(status.items()))
    return run.pairing.settle(agent_id, status, report)
