"""What only LangChain knows about a step: its message, and whether its tool is an agent."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage
from langgraph.pregel import Pregel

from memcli.integrations._adapter import as_delegation, shared_fields
from memcli.integrations.langchain import stored
from memcli.integrations.langchain.messages import calls_of, to_dict
from memcli.integrations.langchain.stored import CALL, INJECTED, MESSAGE, RESULT, STAND_IN, pack
from memcli.log.matching import prints_of
from memcli.messages.content import Json, dig
from memcli.messages.read import Turn, digest_of
from memcli.steps import ActionStep, MessageStep, Outgoing, Step, TaskStep, batches
from memcli.values import to_json

Earlier = Mapping[tuple[str, str | None], Step]
"""Steps that earlier releases stored, by their message's digest and their call's id."""


@dataclass(frozen=True)
class Adapter:
    """Adapts the steps of one list of messages."""

    messages: Sequence[AnyMessage]
    agents: Mapping[str, str | None]
    earlier: Earlier
    injected: Collection[int] = ()

    def __call__(self, step: Step, turn: Turn) -> Step:
        index = turn.messages[0].index or 0
        message, *results = (self.messages[each.index or 0] for each in turn.messages)
        call_id = getattr(step, "call_id", None)
        calls = calls_of(message) if isinstance(message, AIMessage) else []
        call = next((each for each in calls if (each["id"] or None) == call_id), None)
        extra: Json = {MESSAGE: pack(message)} if not call or call is calls[0] else {}
        extra |= {INJECTED: True} if index in self.injected else {}
        step = replace(step, extra=(step.extra or {}) | extra)
        if call and isinstance(step, Outgoing):
            step = _answered(self._delegated(step, call), results)
        old = self.earlier and self.earlier.get((digest_of(to_dict(message)), call_id))
        return _worded_as(step, old) if old else step

    def _delegated(self, step: Outgoing, call: Json) -> Outgoing:
        if isinstance(step, ActionStep) and (peer := self.agents.get(step.tool_name)):
            texts = [each for each in step.tool_args.values() if isinstance(each, str)]
            request = max(texts, key=len, default=to_json(step.tool_args))
            step = as_delegation(step, request, peer)
        if isinstance(step, ActionStep):
            return step
        asked = {key: call[key] for key in ("name", "args", "id")}
        return replace(step, extra=(step.extra or {}) | {CALL: asked})


def agent_behind(tool: Any) -> str | None:
    """The name of the `create_agent` agent that a tool's function refers to, if there is one."""
    try:
        function = inspect.unwrap(getattr(tool, "func", None) or tool.coroutine)
        names = inspect.getclosurevars(function)
    except (AttributeError, TypeError, ValueError):  # It is not made of a plain function.
        return None
    for used in (*names.nonlocals.values(), *names.globals.values()):
        about = dig(used.config, "metadata") if isinstance(used, Pregel) else None
        if dig(about, "ls_integration") == "langchain_create_agent":
            return str(dig(about, "lc_agent_name") or tool.name)
    return None


def earlier_steps(steps: Iterable[Step]) -> Earlier:
    """Earlier releases worded some steps otherwise: with their reasoning, or `[image]` for one."""
    found: dict[tuple[str, str | None], Step] = {}
    for turn in batches(step for step in steps if "after" not in prints_of(step)):
        if message := stored.unpack(turn[0]):
            digest = digest_of(to_dict(message))
            found |= {(digest, getattr(step, "call_id", None)): step for step in turn}
    return found


def _worded_as(step: Step, old: Step) -> Step:
    if isinstance(step, Outgoing) and isinstance(old, ActionStep):
        # Its message stays as it was stored, since that is what it is known by.
        kept = {key: each for key, each in (old.extra or {}).items() if key == MESSAGE}
        shared = shared_fields(step)
        shared |= {"thought": old.thought, "extra": (step.extra or {}) | kept}
        return ActionStep(old.tool_name, old.tool_args, observation=step.response, **shared)
    unsaid = {"images", "files"} - (old.extra or {}).keys()
    extra = {key: each for key, each in (step.extra or {}).items() if key not in unsaid}
    if isinstance(step, TaskStep):
        return replace(step, task=old.text, extra=extra)
    return replace(step, content=old.text, extra=extra) if isinstance(step, MessageStep) else step


def _answered(step: Outgoing, results: Sequence[AnyMessage]) -> Outgoing:
    answers = (each for each in results if isinstance(each, ToolMessage))
    result = next((each for each in answers if each.tool_call_id == (step.call_id or "")), None)
    if result is None:
        return step
    if result.artifact is not STAND_IN:
        return replace(step, extra=(step.extra or {}) | {RESULT: pack(result)})
    unanswered: Json = {"observation" if isinstance(step, ActionStep) else "response": None}
    return replace(step, state="working", error=None, **unanswered)
