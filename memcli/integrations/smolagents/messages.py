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

from memcli.messages.content import as_blocks
from memcli.messages.fields import Json, listed
from memcli.messages.read import MessageGroup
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

_IMAGES = "smolagents_images"
_PNG = "data:image/png;base64,"

PLAN = {"smolagents": "plan"}
"""The `extra` of a note that holds a plan."""
_CODE = "python_interpreter"
_LAST_OUTPUT = "Last output from code snippet:\n"

StepBatch = list[Step]
"""One step, or the calls of one reply."""

_PROCEED = "Now proceed and carry out this plan."


@dataclass(frozen=True)
class ToolOutcome:
    """The result or error of one tool call. smolagents keeps only a step's joined results."""

    name: str
    arguments: Any
    result: str | None = None
    error: str | None = None


def batches_of(steps: Sequence[Any], agent: Any) -> list[StepBatch]:
    """Return memcli's steps for those of smolagents."""
    batches: list[StepBatch] = []
    given: Sequence[Any] = ()
    latest = [step for step in steps if isinstance(step, smolagents.TaskStep)][-1:]
    for step in steps:
        if isinstance(step, smolagents.TaskStep):
            given = step.task_images or ()
            state: Any = "working" if step is latest[0] else "completed"
            batches.append([TaskStep(step.task, state=state, extra=_image_extra(given))])
        elif isinstance(step, smolagents.PlanningStep):
            batches.append([ScratchpadStep(step.plan, extra=PLAN)])
        elif isinstance(step, smolagents.ActionStep):
            batches += _action(step, agent, given)
        else:
            batches += map(_custom_step, step.to_messages())
    return batches


def calls_of(step: Any, agent: Any) -> list[Outgoing]:
    """Return the calls of a step in the order asked for, as they are before they run."""
    said, asked = as_text(step.model_output or "").strip(), tool_calls_in(step)
    if step.code_action:
        code = asked[0].arguments if step.tool_calls else step.code_action
        thought = _without_code(said, agent) or None
        return [ActionStep(_CODE, {"code": code}, thought=thought, raw_llm_response=said)]
    return [_call(each, said or None, agent) for each in asked]


def tool_calls_in(step: Any) -> list[Any]:
    """Return smolagents' own calls of a step, in the order asked for."""
    # `step.tool_calls` is sorted by id, and stays empty if any call fails.
    made = getattr(step.model_output_message, "tool_calls", None) or []
    if step.tool_calls is None:
        return [smolagents.ToolCall(c.function.name, c.function.arguments, c.id) for c in made]
    places = {call.id: at for at, call in enumerate(made)}
    return sorted(step.tool_calls, key=lambda call: places.get(call.id, len(places)))


def request_text(arguments: Any) -> str:
    """Return what a managed agent is asked: the task, or all the arguments if there are others."""
    is_plain = isinstance(arguments, dict) and [k for k, v in arguments.items() if v] == ["task"]
    return as_text(arguments["task"] if is_plain else arguments)


def _without_code(said: str, agent: Any) -> str:
    opening, closing = map(re.escape, getattr(agent, "code_block_tags", ("<code>", "</code>")))
    return re.sub(f"{opening}.*?{closing}", "", said, flags=re.DOTALL).strip()


def _call(call: Any, thought: str | None, agent: Any) -> Outgoing:
    given, fields = call.arguments or {}, {"thought": thought, "call_id": call.id}
    if call.name not in agent.managed_agents:
        return ActionStep(call.name, given, **fields)
    return DelegationStep(request_text(given), call.name, state="working", **fields)


def _action(step: Any, agent: Any, task_images: Sequence[Any]) -> list[StepBatch]:
    """Return the steps of an action: its calls, any other error, and the final answer."""
    error = str(step.error) if step.error else None
    calls = _with_outcomes(calls_of(step, agent), step, error)
    texts: list[tuple[Any, str | None]] = []
    if not calls:
        texts += (as_text(step.model_output or "").strip(), None), (step.observations, "smolagents")
    if error and all(call.error != error for call in calls):
        texts.append((f"Error: {error}", "smolagents"))
    texts.append((_final_answer(step), None))
    batches: list[StepBatch] = [[*calls]] if calls else []
    batches += ([MessageStep(text, speaker)] for text, speaker in texts if text)
    # smolagents puts the task's images on every step again.
    own = {id(image) for image in task_images}
    images = [image for image in step.observations_images or () if id(image) not in own]
    if batches and images:
        batches[0][-1] = replace(batches[0][-1], extra=_image_extra(images))
    return batches


def _with_outcomes(calls: list[Outgoing], step: Any, error: str | None) -> list[Outgoing]:
    if not calls:
        return []
    if step.code_action:
        results, errors = [step.observations], [error]
    else:
        left = list(getattr(step, "memcli_outcomes", ()))
        outcomes = [_take_outcome(left, call) for call in tool_calls_in(step)]
        results, errors = [each.result for each in outcomes], [each.error for each in outcomes]
        if step.tool_calls is not None:
            results = _split_observations(step.observations or "", results, errors)
        if error not in errors:
            errors = [each and error for each in errors]
    return [
        _with_outcome(*each, step.is_final_answer)
        for each in zip(calls, results, errors, strict=True)
    ]


def _with_outcome(
    call: Outgoing, result: str | None, error: str | None, is_final: bool
) -> Outgoing:
    state: Any = "canceled" if result is None and not error else None
    if isinstance(call, ActionStep):
        return replace(call, observation=result, error=error, state=state, is_final=is_final)
    return replace(call, response=result, error=error, state=state)


def _take_outcome(outcomes: list[ToolOutcome], call: Any) -> ToolOutcome:
    """Take out a call's outcome. Calls run without their ids, so names and arguments must match."""
    for index, outcome in enumerate(outcomes):
        if (outcome.name, outcome.arguments) == (call.name, call.arguments or {}):
            return outcomes.pop(index)
    return ToolOutcome(call.name, call.arguments)


def _split_observations(
    observations: str, results: list[str | None], errors: list[str | None]
) -> list[str | None]:
    """Return each call's result as the observations have it, which a callback may have edited.

    Text that is no call's result goes to the first call whose result is no longer there.
    """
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


def _final_answer(step: Any) -> str | None:
    """Return the final answer. It is read from the observations, so that edits of those count."""
    whole = str(step.action_output)
    if isinstance(step.error, smolagents.AgentMaxStepsError):
        return whole
    if not step.is_final_answer:
        return None
    shown: str = (step.observations or "").rpartition(_LAST_OUTPUT)[2]
    is_cut = step.code_action and shown == smolagents.utils.truncate_content(whole)
    return (whole if is_cut else shown) or "(no answer)"


def _custom_step(message: Any) -> StepBatch:
    """Return the step for a message of a kind of step that the user defined."""
    content = message.content or ""
    blocks = [{"text": content}] if isinstance(content, str) else content
    text = "\n".join(block["text"] for block in blocks if "text" in block)
    images = _image_extra(block["image"] for block in blocks if "image" in block)
    return [MessageStep(text, None if message.role == "assistant" else "smolagents", extra=images)]


class StepMessages:
    """Steps as dicts for `fit`, which remember the steps that they were made from.

    A dict's `wording` has the words that smolagents adds to it, so that they are counted.
    """

    def __init__(self, batches: Sequence[StepBatch], agent: Any) -> None:
        self.bodies: list[Json] = []
        self._batches: dict[int | None, StepBatch] = {}
        for batch in batches:
            self._batches[len(self.bodies)] = batch
            self.bodies += _bodies(batch, agent)

    def adapt(self, step: Step, group: MessageGroup) -> Step:
        """Return the original of a step that `fit` has read from a dict."""
        at = (step.call_id or "").partition(":")[0] if isinstance(step, Outgoing) else 0
        return self._batches[group.messages[0].index][int(at)]


def _bodies(batch: StepBatch, agent: Any) -> Iterator[Json]:
    first = batch[0]
    # Not with a result, which would count as another one once a callback drops its screenshot.
    images = [{"type": "image", "url": url} for url in _images_in(batch)]
    calls = [step for step in batch if isinstance(step, Outgoing)]
    text = _thought(calls[0], agent) if calls else first.text
    body: Json = {"role": "assistant", "content": [{"type": "text", "text": text}, *images]}
    if calls:
        body["tool_calls"] = [_call_dict(at, call) for at, call in enumerate(calls)]
    elif first.kind == "task":
        body["role"] = "user"
    elif first.kind == "note":
        body["wording"] = [_PROCEED, "(and its message)"]
    elif speaker := getattr(first, "speaker", None):
        body["name"] = speaker  # As the user's, it would be kept whole in place of the task.
    yield body
    for call, asked in zip(calls, body.get("tool_calls", ()), strict=True):
        if call.state != "working":
            label = "Error: " if call.error else "Observation: "
            answer = {"role": "tool", "tool_call_id": asked["id"], "content": result(call)}
            yield answer | {"wording": label}


def _thought(call: Outgoing, agent: Any) -> str:
    if isinstance(call, ActionStep) and call.tool_name == _CODE and not call.thought:
        return _without_code(call.raw_llm_response or "", agent)
    return call.thought or ""


def _call_dict(at: int, call: Outgoing) -> Json:
    given = as_arguments(call.text)
    if not isinstance(call, ActionStep) and "task" not in given:
        given = {"task": call.request}
    function = {"name": call.peer or "agent", "arguments": to_json(given)}
    wording = _as_written([ToolCall("", "", call.call_id or "")])
    # Models repeat ids, and code has none.
    return {"id": f"{at}:{call.call_id or ''}", "function": function, "wording": wording}


def _as_written(calls: list[Any]) -> str:
    return f"Calling tools:\n{[call.dict() for call in calls]}"


def to_messages(bodies: Sequence[Json], agent: Any) -> Iterator[Any]:
    """Yield the messages that smolagents' models take, for the dicts that `fit` chose."""
    images: list[Json] = []
    for body in bodies:
        blocks = as_blocks(listed(body.get("content")))
        text = "\n".join(block["text"] for block in blocks if "text" in block)
        if body["role"] == "tool":
            yield _text_message("user", body.get("wording", "Observation: ") + text)
            continue
        yield from _image_messages(images)  # Those of a reply come after its results.
        images = [{"type": "image", "image": _decoded(b["url"])} for b in blocks if "url" in b]
        if calls := body.get("tool_calls"):
            text = f"{text}\n{_calls_text(calls, agent)}".lstrip()
        if text.strip():
            yield _text_message("user" if "name" in body else body["role"], text)
        if is_plan(body):
            yield _text_message("user", _PROCEED)
    yield from _image_messages(images)


def is_plan(body: Json) -> bool:
    return body["role"] == "assistant" and "wording" in body


def _calls_text(calls: list[Json], agent: Any) -> str:
    asked = [
        ToolCall(f["name"], as_arguments(f["arguments"]), call["id"].split(":", 1)[-1])
        for call in calls
        for f in [call["function"]]
    ]
    if not hasattr(agent, "code_block_tags"):
        return _as_written(asked)
    opening, closing = agent.code_block_tags
    return "\n".join([opening, *map(_code, asked), closing])


def _code(call: Any) -> str:
    if call.name == _CODE:
        return "\n".join(map(str, call.arguments.values()))
    return f"print({call.name}({', '.join(f'{k}={v!r}' for k, v in call.arguments.items())}))"


def _image_messages(images: list[Json]) -> list[Any]:
    return [ChatMessage(MessageRole.USER, images)] if images else []


def _text_message(role: str, text: str) -> Any:
    return ChatMessage(MessageRole(role), [{"type": "text", "text": text}])


def _image_extra(images: Iterable[Any]) -> dict[str, Any] | None:
    stored = [image if isinstance(image, str) else _encoded_once(image) for image in images]
    return {_IMAGES: stored} if stored else None


def _images_in(steps: Iterable[Step]) -> list[str]:
    return [image for step in steps for image in step.extras.get(_IMAGES, ())]


def _decoded(text: str) -> Image.Image | str:
    if not text.startswith(_PNG):
        return text
    return Image.open(io.BytesIO(base64.b64decode(text.removeprefix(_PNG)))).copy()


def _encoded_once(image: Any) -> str:
    """Return an image as a PNG data URL, cached until its pixels change, since PNG is slow."""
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
