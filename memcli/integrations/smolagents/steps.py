"""smolagents' steps as memcli's, and a context as smolagents' messages."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any
from uuid import uuid4

from PIL import Image
from smolagents import ChatMessage, MessageRole, ToolCall  # type: ignore[import-untyped]

from memcli.context.parts import Part, pieces
from memcli.steps import ActionStep, DelegationStep, MessageStep, Outgoing, Step
from memcli.values import as_text
from memcli.wire.rendering import to_plain

PLAN = {"smolagents": "plan"}
"""The `extra` of a note that holds a plan."""

_PNG = "data:image/png;base64,"


@dataclass(frozen=True)
class Outcome:
    """What came of one tool call."""

    name: str
    arguments: Any
    result: str | None = None
    error: str | None = None
    delegated: bool = False


def from_action(step: Any, outcomes: list[Outcome]) -> list[Step]:
    """The calls of one step, in the order asked for, and any error that is none of theirs."""
    said = as_text(step.model_output or "").strip()
    error = str(step.error) if step.error else None
    calls = [_code(step, said, error)] if step.code_action else _batch(step, said, outcomes)
    steps: list[Step] = [*calls] if calls or not said else [MessageStep(said)]
    if error and all(call.error != error for call in calls):
        steps.append(MessageStep(f"Error: {error}", speaker="smolagents"))
    return steps


def _code(step: Any, said: str, error: str | None) -> Outgoing:
    return ActionStep(
        "python_interpreter",
        {"code": step.code_action},
        observation=step.observations,
        error=error,
        is_final=step.is_final_answer,
        raw_llm_response=said,
        state="canceled" if step.observations is None and not error else None,  # type: ignore[arg-type]
    )


def _batch(step: Any, said: str, outcomes: list[Outcome]) -> list[Outgoing]:
    # `step.tool_calls` stays empty if any call fails, so they come from the model's message.
    asked = [
        ToolCall(call.function.name, call.function.arguments, call.id)
        for call in getattr(step.model_output_message, "tool_calls", None) or []
    ]
    shared = {"thought": said or None, "batch": uuid4().hex[:12] if len(asked) > 1 else None}
    calls = [_call(_take(outcomes, each), call_id=each.id, **shared) for each in asked]
    # One call carries the reply for all, in the words that smolagents shows its models.
    written = f"{said}\nCalling tools:\n{[each.dict() for each in asked]}".lstrip()
    for index, call in enumerate(calls):
        if isinstance(call, ActionStep):
            calls[index] = replace(call, raw_llm_response=written, is_final=step.is_final_answer)
            break
    return calls


def _take(outcomes: list[Outcome], call: Any) -> Outcome:
    """Calls end in any order and run without their ids, so they are matched by what they ask."""
    for index, outcome in enumerate(outcomes):
        if (outcome.name, outcome.arguments) == (call.name, call.arguments or {}):
            return outcomes.pop(index)
    return Outcome(call.name, call.arguments or {})


def _call(outcome: Outcome, **fields: Any) -> Outgoing:
    fields["error"] = outcome.error
    if outcome.result is None and outcome.error is None:
        fields["state"] = "canceled"
    if not outcome.delegated:
        return ActionStep(outcome.name, outcome.arguments, observation=outcome.result, **fields)
    given = outcome.arguments
    request = given["task"] if isinstance(given, dict) and set(given) == {"task"} else given
    return DelegationStep(request, outcome.name, response=outcome.result, **fields)


def image_extra(images: Iterable[Any]) -> dict[str, Any] | None:
    """Images as a step's `extra`, without loss."""
    stored = [image if isinstance(image, str) else _encoded(image) for image in images]
    return {"smolagents_images": stored} if stored else None


def _encoded(image: Image.Image) -> str:
    buffer = io.BytesIO()
    try:
        image.save(buffer, format="PNG")
    except OSError:  # PNG has no place for some modes, such as CMYK.
        image.convert("RGB").save(buffer, format="PNG")
    return _PNG + base64.b64encode(buffer.getvalue()).decode()


def _decoded(text: str) -> Image.Image | str:
    if not text.startswith(_PNG):
        return text
    return Image.open(io.BytesIO(base64.b64decode(text.removeprefix(_PNG)))).copy()


def to_messages(parts: Sequence[Part]) -> Iterator[Any]:
    """The plain style, as smolagents writes calls as text. Tasks and whole steps keep images."""
    for piece in pieces(parts):
        if isinstance(piece, str):
            yield _text("user", piece)
            continue
        yield from (_text(each["role"], each["content"]) for each in to_plain([piece.steps], {}))
        images = [
            {"type": "image", "image": _decoded(image)}
            for step in piece.steps
            if step.kind == "task" or step.step_number not in piece.shortened
            for image in (step.extra or {}).get("smolagents_images", ())
        ]
        if images:
            yield ChatMessage(MessageRole.USER, images)


def _text(role: str, text: str) -> Any:
    return ChatMessage(MessageRole(role), [{"type": "text", "text": text}])
