"""Turns as dicts to be fitted, and those as smolagents' messages, in which calls are text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from smolagents import ChatMessage, MessageRole, ToolCall  # type: ignore[import-untyped]

from memcli.integrations.smolagents.images import decoded, images_in
from memcli.integrations.smolagents.steps import CODE, Turn, without_code
from memcli.messages import read as wire
from memcli.messages.content import Json, as_blocks, listed
from memcli.messages.write import result
from memcli.steps import ActionStep, Outgoing, Step
from memcli.values import as_arguments, to_json

PROCEED = "Now proceed and carry out this plan."


class History:
    """Dicts that know the steps they were made from.

    A dict's `wording` is what smolagents' form adds to it, there so that it is counted.
    """

    def __init__(self, turns: Sequence[Turn], agent: Any) -> None:
        self.bodies: list[Json] = []
        self._turns: dict[int | None, Turn] = {}
        for turn in turns:
            self._turns[len(self.bodies)] = turn
            self.bodies += _bodies(turn, agent)

    def adapt(self, step: Step, turn: wire.Turn) -> Step:
        at = (step.call_id or "").partition(":")[0] if isinstance(step, Outgoing) else 0
        return self._turns[turn.messages[0].index][int(at)]


def _bodies(turn: Turn, agent: Any) -> Iterator[Json]:
    first = turn[0]
    # Not with a result, which would count as another one once a callback drops its screenshot.
    images = [{"type": "image", "url": url} for url in images_in(turn)]
    calls = [step for step in turn if isinstance(step, Outgoing)]
    text = _thought(calls[0], agent) if calls else first.text
    body: Json = {"role": "assistant", "content": [{"type": "text", "text": text}, *images]}
    if calls:
        body["tool_calls"] = [_call(at, call) for at, call in enumerate(calls)]
    elif first.kind == "task":
        body["role"] = "user"
    elif first.kind == "note":
        body["wording"] = [PROCEED, "(and its message)"]
    elif speaker := getattr(first, "speaker", None):
        body["name"] = speaker  # As the user's, it would be kept whole in place of the task.
    yield body
    for call, asked in zip(calls, body.get("tool_calls", ()), strict=True):
        if call.state != "working":
            label = "Error: " if call.error else "Observation: "
            answer = {"role": "tool", "tool_call_id": asked["id"], "content": result(call)}
            yield answer | {"wording": label}


def _thought(call: Outgoing, agent: Any) -> str:
    if isinstance(call, ActionStep) and call.tool_name == CODE and not call.thought:
        return without_code(call.raw_llm_response or "", agent)
    return call.thought or ""


def _call(at: int, call: Outgoing) -> Json:
    given = as_arguments(call.text)
    if not isinstance(call, ActionStep) and "task" not in given:
        given = {"task": call.request}
    function = {"name": call.peer or "agent", "arguments": to_json(given)}
    wording = _written([ToolCall("", "", call.call_id or "")])
    # Models repeat ids, and code has none.
    return {"id": f"{at}:{call.call_id or ''}", "function": function, "wording": wording}


def _written(calls: list[Any]) -> str:
    return f"Calling tools:\n{[call.dict() for call in calls]}"


def to_messages(bodies: Sequence[Json], agent: Any) -> Iterator[Any]:
    images: list[Json] = []
    for body in bodies:
        blocks = as_blocks(listed(body.get("content")))
        text = "\n".join(block["text"] for block in blocks if "text" in block)
        if body["role"] == "tool":
            yield _text("user", body.get("wording", "Observation: ") + text)
            continue
        yield from _shown(images)  # Those of a reply come after its results.
        images = [{"type": "image", "image": decoded(b["url"])} for b in blocks if "url" in b]
        if calls := body.get("tool_calls"):
            text = f"{text}\n{_calls_text(calls, agent)}".lstrip()
        if text.strip():
            yield _text("user" if "name" in body else body["role"], text)
        if is_plan(body):
            yield _text("user", PROCEED)
    yield from _shown(images)


def is_plan(body: Json) -> bool:
    return body["role"] == "assistant" and "wording" in body


def _calls_text(calls: list[Json], agent: Any) -> str:
    asked = [
        ToolCall(f["name"], as_arguments(f["arguments"]), call["id"].split(":", 1)[-1])
        for call in calls
        for f in [call["function"]]
    ]
    if not hasattr(agent, "code_block_tags"):
        return _written(asked)
    opening, closing = agent.code_block_tags
    return "\n".join([opening, *map(_code, asked), closing])


def _code(call: Any) -> str:
    if call.name == CODE:
        return "\n".join(map(str, call.arguments.values()))
    return f"print({call.name}({', '.join(f'{k}={v!r}' for k, v in call.arguments.items())}))"


def _shown(images: list[Json]) -> list[Any]:
    return [ChatMessage(MessageRole.USER, images)] if images else []


def _text(role: str, text: str) -> Any:
    return ChatMessage(MessageRole(role), [{"type": "text", "text": text}])
