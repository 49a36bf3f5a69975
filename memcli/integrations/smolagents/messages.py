"""smolagents' steps as memcli's, and those as the messages that its models take."""

from __future__ import annotations

import base64
import io
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import smolagents  # type: ignore[import-untyped]
from PIL import Image
from smolagents import ChatMessage, MessageRole, ToolCall

from memcli.messages import read as wire
from memcli.messages.content import as_blocks
from memcli.messages.fields import Json, listed
from memcli.messages.write import result
from memcli.steps import (
    ActionStep,
    DelegationStep,
    MessageStep,
    Outgoing,
    ScratchpadStep,
    Step,
    TaskStep,
)
from memcli.values import as_arguments, as_text, to_json

_KEY = "smolagents_images"
_PNG = "data:image/png;base64,"


def image_extra(images: Iterable[Any]) -> dict[str, Any] | None:
    stored = [image if isinstance(image, str) else _encoded_once(image) for image in images]
    return {_KEY: stored} if stored else None


def images_in(steps: Iterable[Step]) -> list[str]:
    return [image for step in steps for image in step.extras.get(_KEY, ())]


def decoded(text: str) -> Image.Image | str:
    if not text.startswith(_PNG):
        return text
    return Image.open(io.BytesIO(base64.b64decode(text.removeprefix(_PNG)))).copy()


def _encoded_once(image: Any) -> str:
    """Every request reads every image, and PNG is slow. The checksum notices one drawn on."""
    checksum = zlib.crc32(image.tobytes())
    if getattr(image, "memcli_png", (None,))[0] != checksum:
        image.memcli_png = checksum, _encoded(image)
    return str(image.memcli_png[1])


def _encoded(image: Image.Image) -> str:
    buffer = io.BytesIO()
    try:
        image.save(buffer, format="PNG")
    except OSError:  # PNG has no place for some modes, such as CMYK.
        image.convert("RGB").save(buffer, format="PNG")
    return _PNG + base64.b64encode(buffer.getvalue()).decode()


PLAN = {"smolagents": "plan"}
"""The `extra` of a note that holds a plan."""
CODE = "python_interpreter"
_LAST_OUTPUT = "Last output from code snippet:\n"

StepBatch = list[Step]
"""One step, or the calls of one reply."""


@dataclass(frozen=True)
class ToolOutcome:
    """What came of one tool call. smolagents has the results of a step only joined."""

    name: str
    arguments: Any
    result: str | None = None
    error: str | None = None


def turns_of(steps: Sequence[Any], agent: Any) -> list[StepBatch]:
    turns: list[StepBatch] = []
    given: Sequence[Any] = ()
    latest = [step for step in steps if isinstance(step, smolagents.TaskStep)][-1:]
    for step in steps:
        if isinstance(step, smolagents.TaskStep):
            given = step.task_images or ()
            state: Any = "working" if step is latest[0] else "completed"
            turns.append([TaskStep(step.task, state=state, extra=image_extra(given))])
        elif isinstance(step, smolagents.PlanningStep):
            turns.append([ScratchpadStep(step.plan, extra=PLAN)])
        elif isinstance(step, smolagents.ActionStep):
            turns += _action(step, agent, given)
        else:
            turns += map(_said, step.to_messages())
    return turns


def calls_of(step: Any, agent: Any) -> list[Outgoing]:
    """The calls of a step, in the order asked for, as they are before they run."""
    said, asked = as_text(step.model_output or "").strip(), asked_in(step)
    if step.code_action:
        code = asked[0].arguments if step.tool_calls else step.code_action
        thought = without_code(said, agent) or None
        return [ActionStep(CODE, {"code": code}, thought=thought, raw_llm_response=said)]
    return [_call(each, said or None, agent) for each in asked]


def asked_in(step: Any) -> list[Any]:
    # `step.tool_calls` is sorted by id, and stays empty if any call fails.
    made = getattr(step.model_output_message, "tool_calls", None) or []
    if step.tool_calls is None:
        return [smolagents.ToolCall(c.function.name, c.function.arguments, c.id) for c in made]
    places = {call.id: at for at, call in enumerate(made)}
    return sorted(step.tool_calls, key=lambda call: places.get(call.id, len(places)))


def without_code(said: str, agent: Any) -> str:
    opening, closing = map(re.escape, getattr(agent, "code_block_tags", ("<code>", "</code>")))
    return re.sub(f"{opening}.*?{closing}", "", said, flags=re.DOTALL).strip()


def _call(call: Any, thought: str | None, agent: Any) -> Outgoing:
    given, fields = call.arguments or {}, {"thought": thought, "call_id": call.id}
    if call.name not in agent.managed_agents:
        return ActionStep(call.name, given, **fields)
    return DelegationStep(request_in(given), call.name, state="working", **fields)


def request_in(arguments: Any) -> str:
    """What a managed agent is asked: the task, or all the arguments if there are others."""
    is_plain = isinstance(arguments, dict) and [k for k, v in arguments.items() if v] == ["task"]
    return as_text(arguments["task"] if is_plain else arguments)


def _action(step: Any, agent: Any, task_images: Sequence[Any]) -> list[StepBatch]:
    """The calls, any error that is none of theirs, and the final answer."""
    error = str(step.error) if step.error else None
    calls = _ended(calls_of(step, agent), step, error)
    texts: list[tuple[Any, str | None]] = []
    if not calls:
        texts += (as_text(step.model_output or "").strip(), None), (step.observations, "smolagents")
    if error and all(call.error != error for call in calls):
        texts.append((f"Error: {error}", "smolagents"))
    texts.append((_answer(step), None))
    turns: list[StepBatch] = [[*calls]] if calls else []
    turns += ([MessageStep(text, speaker)] for text, speaker in texts if text)
    # smolagents puts the task's images on every step again.
    own = {id(image) for image in task_images}
    images = [image for image in step.observations_images or () if id(image) not in own]
    if turns and images:
        turns[0][-1] = replace(turns[0][-1], extra=image_extra(images))
    return turns


def _ended(calls: list[Outgoing], step: Any, error: str | None) -> list[Outgoing]:
    if not calls:
        return []
    if step.code_action:
        results, errors = [step.observations], [error]
    else:
        left = list(getattr(step, "memcli_outcomes", ()))
        outcomes = [_take(left, call) for call in asked_in(step)]
        results, errors = [each.result for each in outcomes], [each.error for each in outcomes]
        if step.tool_calls is not None:
            results = _shared_out(step.observations or "", results, errors)
        if error not in errors:
            errors = [each and error for each in errors]
    return [_end(*each, step.is_final_answer) for each in zip(calls, results, errors, strict=True)]


def _end(call: Outgoing, result: str | None, error: str | None, is_final: bool) -> Outgoing:
    state: Any = "canceled" if result is None and not error else None
    if isinstance(call, ActionStep):
        return replace(call, observation=result, error=error, state=state, is_final=is_final)
    return replace(call, response=result, error=error, state=state)


def _take(outcomes: list[ToolOutcome], call: Any) -> ToolOutcome:
    """Calls end in any order and run without their ids, so they are matched by what they ask."""
    for index, outcome in enumerate(outcomes):
        if (outcome.name, outcome.arguments) == (call.name, call.arguments or {}):
            return outcomes.pop(index)
    return ToolOutcome(call.name, call.arguments)


def _shared_out(
    observations: str, results: list[str | None], errors: list[str | None]
) -> list[str | None]:
    """Each result that the observations still hold. The rest goes to the first that they do not."""
    rest, kept, lost = f"\n{observations}\n", list(results), []
    for at in sorted(range(len(results)), key=lambda at: -len(results[at] or "")):
        if (result := results[at]) and f"\n{result}\n" in rest:
            rest = rest.replace(f"\n{result}\n", "\n", 1)
        elif result != "" and not errors[at]:
            kept[at] = result and ""
            lost.append(at)
    if rest := rest.strip():
        at = min(lost, default=-1)
        kept[at] = "\n".join(filter(None, (kept[at], rest)))
    return kept


def _answer(step: Any) -> str | None:
    """It is read from the observations, so that an edit of those holds for it too."""
    whole = str(step.action_output)
    if isinstance(step.error, smolagents.AgentMaxStepsError):
        return whole
    if not step.is_final_answer:
        return None
    shown: str = (step.observations or "").rpartition(_LAST_OUTPUT)[2]
    is_cut = step.code_action and shown == smolagents.utils.truncate_content(whole)
    return (whole if is_cut else shown) or "(no answer)"


def _said(message: Any) -> StepBatch:
    """A message of a kind of step that the user defined."""
    content = message.content or ""
    blocks = [{"text": content}] if isinstance(content, str) else content
    text = "\n".join(block["text"] for block in blocks if "text" in block)
    images = image_extra(block["image"] for block in blocks if "image" in block)
    return [MessageStep(text, None if message.role == "assistant" else "smolagents", extra=images)]


PROCEED = "Now proceed and carry out this plan."


class StepMessages:
    """Dicts that know the steps they were made from.

    A dict's `wording` is what smolagents' form adds to it, there so that it is counted.
    """

    def __init__(self, turns: Sequence[StepBatch], agent: Any) -> None:
        self.bodies: list[Json] = []
        self._turns: dict[int | None, StepBatch] = {}
        for turn in turns:
            self._turns[len(self.bodies)] = turn
            self.bodies += _bodies(turn, agent)

    def adapt(self, step: Step, turn: wire.MessageGroup) -> Step:
        at = (step.call_id or "").partition(":")[0] if isinstance(step, Outgoing) else 0
        return self._turns[turn.messages[0].index][int(at)]


def _bodies(turn: StepBatch, agent: Any) -> Iterator[Json]:
    first = turn[0]
    # Not with a result, which would count as another one once a callback drops its screenshot.
    images = [{"type": "image", "url": url} for url in images_in(turn)]
    calls = [step for step in turn if isinstance(step, Outgoing)]
    text = _thought(calls[0], agent) if calls else first.text
    body: Json = {"role": "assistant", "content": [{"type": "text", "text": text}, *images]}
    if calls:
        body["tool_calls"] = [_call_dict(at, call) for at, call in enumerate(calls)]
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


def _call_dict(at: int, call: Outgoing) -> Json:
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
