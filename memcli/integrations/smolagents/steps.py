"""smolagents' steps as memcli's."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import smolagents  # type: ignore[import-untyped]

from memcli.integrations.smolagents.images import image_extra
from memcli.steps import (
    ActionStep,
    DelegationStep,
    MessageStep,
    Outgoing,
    ScratchpadStep,
    Step,
    TaskStep,
)
from memcli.values import as_text

PLAN = {"smolagents": "plan"}
"""The `extra` of a note that holds a plan."""
CODE = "python_interpreter"
_LAST_OUTPUT = "Last output from code snippet:\n"

Turn = list[Step]
"""One step, or the calls of one reply."""


@dataclass(frozen=True)
class Outcome:
    """What came of one tool call. smolagents has the results of a step only joined."""

    name: str
    arguments: Any
    result: str | None = None
    error: str | None = None


def turns_of(steps: Sequence[Any], agent: Any) -> list[Turn]:
    turns: list[Turn] = []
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


def _action(step: Any, agent: Any, task_images: Sequence[Any]) -> list[Turn]:
    """The calls, any error that is none of theirs, and the final answer."""
    error = str(step.error) if step.error else None
    calls = _ended(calls_of(step, agent), step, error)
    texts: list[tuple[Any, str | None]] = []
    if not calls:
        texts += (as_text(step.model_output or "").strip(), None), (step.observations, "smolagents")
    if error and all(call.error != error for call in calls):
        texts.append((f"Error: {error}", "smolagents"))
    texts.append((_answer(step), None))
    turns: list[Turn] = [[*calls]] if calls else []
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


def _take(outcomes: list[Outcome], call: Any) -> Outcome:
    """Calls end in any order and run without their ids, so they are matched by what they ask."""
    for index, outcome in enumerate(outcomes):
        if (outcome.name, outcome.arguments) == (call.name, call.arguments or {}):
            return outcomes.pop(index)
    return Outcome(call.name, call.arguments)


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


def _said(message: Any) -> Turn:
    """A message of a kind of step that the user defined."""
    content = message.content or ""
    blocks = [{"text": content}] if isinstance(content, str) else content
    text = "\n".join(block["text"] for block in blocks if "text" in block)
    images = image_extra(block["image"] for block in blocks if "image" in block)
    return [MessageStep(text, None if message.role == "assistant" else "smolagents", extra=images)]
