"""For an agent loop of your own: a decorator that records a tool."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, TypeVar, cast

from memcli.errors import InvalidError
from memcli.integrations._adapter import PendingCall
from memcli.integrations._arguments import Arguments, Parameters
from memcli.integrations.tools import reach_of
from memcli.memory import Memory, session_of
from memcli.session.session import NOT_STORED
from memcli.steps import ActionStep, Step
from memcli.text.masking import MASK, redact_json
from memcli.values import as_text, to_json

__all__ = ["record_tool"]

F = TypeVar("F", bound=Callable[..., Any])

_NOT_KNOWN: Any = object()
_CLAIMED = "claimed"
_LATEST_STEPS = 200


def record_tool(
    memory: Memory, *, name: str | None = None, reuse: bool = False
) -> Callable[[F], F]:
    """Record each call of a function, sync or async, with its result or exception.

    Only arguments that a model could have written are stored. A call that was stored already,
    with the model's reply, is completed and not stored again.

    With `reuse`, an exact repeat that `memory.check` finds fresh is answered from memory. That
    takes a result which is text, or comes back from JSON unchanged.
    """

    def decorate(function: F) -> F:
        tool = _Tool(memory, name or function.__name__, Parameters(function), reuse)

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            run = tool.begin(args, kwargs)
            if run.known is not _NOT_KNOWN:
                return run.known
            with run.call.recording_failure():
                return run.finish(function(*args, **kwargs))

        @wraps(function)
        async def call_async(*args: Any, **kwargs: Any) -> Any:
            run = tool.begin(args, kwargs)
            if run.known is not _NOT_KNOWN:
                return run.known
            with run.call.recording_failure():
                return run.finish(await function(*args, **kwargs))

        return cast(F, call_async if inspect.iscoroutinefunction(function) else call)

    return decorate


@dataclass(frozen=True)
class _Run:
    call: PendingCall
    may_be_reused: bool
    known: Any = _NOT_KNOWN

    def finish(self, value: Any) -> Any:
        text = as_text(_storable(value)) if value is not None else "null"
        form = _form(value, text) if self.may_be_reused else "other"
        self.call.end(response=text, extra={"returned": form})
        return value


class _Tool:
    def __init__(self, memory: Memory, name: str, parameters: Parameters, reuse: bool) -> None:
        self._memory, self._session = memory, session_of(memory)
        self._name, self._parameters, self._reuse = name, parameters, reuse

    def begin(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Run:
        arguments = self._parameters.bind(args, kwargs)
        backlog, pending = self._session.backlog, PendingCall(self._memory)

        def claim() -> None:
            pending.step = self._claim(arguments)

        backlog.write(claim)
        call = cast(ActionStep, pending.step or ActionStep(self._name, arguments.stored))
        # A result may depend on what was not stored, such as the user that a context names. And
        # a step that waits to be stored may have changed it.
        may_reuse = self._reuse and arguments.are_whole and backlog.is_empty
        earlier = backlog.read(lambda: self._earlier(call), None) if may_reuse else None
        if earlier is None:
            pending.store(call)
            return _Run(pending, arguments.are_whole)
        noted, text = earlier.extra or {}, earlier.result
        # These name the real call and keep its time, so that reuse cannot stretch a time to live.
        extra = {
            "returned": noted["returned"],
            "answered_from": noted.get("answered_from", earlier.id),
        }
        if pending.step:
            pending.end(response=text, extra=extra)
        else:
            time = earlier.timestamp
            pending.store(
                replace(call, observation=text, state="completed", extra=extra, timestamp=time)
            )
        return _Run(pending, True, text if noted["returned"] == "text" else json.loads(text))

    def _claim(self, arguments: Arguments) -> ActionStep | None:
        """The step that was stored for this call when the model asked for it, if there is one."""
        if self._session.masks:
            arguments = arguments._replace(stored=redact_json(arguments.stored))
        waiting = [s for s in self._waiting() if self._parameters.match(s.tool_args, arguments)]
        if len(waiting) > 1:
            # Calls of the latest reply first, in their order: an older one may never have run.
            batch = waiting[-1].batch
            waiting = waiting if batch else waiting[::-1]
            waiting.sort(key=lambda step: step.batch != batch)
        for step in waiting:
            with self._session.atomic():
                if _is_waiting(self._session.step(step.step_number)):
                    self._memory.update(step.handle, extra={_CLAIMED: True})
                    return step
        return None

    def _waiting(self) -> list[ActionStep]:
        calls = self._session.working_calls(_LATEST_STEPS)
        return [call for call in calls if call.tool_name == self._name and _is_waiting(call)]

    def _earlier(self, call: ActionStep) -> ActionStep | None:
        earlier = self._memory.check(self._name, call.tool_args)
        step = earlier.step if earlier and earlier.fresh else None
        if not isinstance(step, ActionStep) or NOT_STORED in step.result:
            return None
        if (reach := reach_of(self._session)) is not None and step.step_number not in reach:
            return None
        if self._session.masks and any(MASK in text for text in (step.text, step.result)):
            return None  # It may have had another secret, or its result lacks one.
        # `check` also matches a wider read, or another tool's, whose result is not this one's.
        if (step.tool_name, step.tool_args) != (self._name, call.tool_args):
            return None
        return step if (step.extra or {}).get("returned") in ("text", "json") else None


def _is_waiting(step: Step) -> bool:
    asked_for = isinstance(step, ActionStep) and step.state == "working" and bool(step.call_id)
    return asked_for and _CLAIMED not in (step.extra or {})


def _storable(value: Any) -> Any:
    """Recording must not make a call fail, so a result that is no JSON is kept as it prints."""
    try:
        return json.loads(to_json(value))
    except InvalidError:
        return repr(value)


def _form(value: Any, text: str) -> str:
    if type(value) is str:
        return "text"
    try:
        return "json" if repr(json.loads(text)) == repr(value) else "other"
    except ValueError:
        return "other"
