"""`record_tool`: recording the calls of a function, for an agent loop of your own."""

from __future__ import annotations

import dataclasses
import inspect
import json
import re
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, time, timedelta
from enum import Enum
from functools import cached_property, wraps
from numbers import Number
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any, Generic, NamedTuple, TypeVar, cast, get_args, get_origin, get_type_hints
from uuid import UUID

from memcli.errors import InvalidError
from memcli.integrations.adapter import PendingCall
from memcli.integrations.tools import reach_of
from memcli.memory import Memory, session_of
from memcli.session.oversize import RESULT_CUT
from memcli.steps import ActionStep, Step
from memcli.text.masking import MASK, redact_json
from memcli.values import as_text, to_json

__all__ = ["record_tool"]

_UNDECLARED: Any = inspect.Parameter.empty
_PRINTED = (bytes, Number, timedelta, PurePath, UUID)
_ADDRESS_MODULES = ("ipaddress", "pydantic.networks")
# LangChain injects plain values too, such as a state or a configuration. Only their type tells.
_INJECTED = re.compile(r"\b(?:Injected(?:ToolArg|ToolCallId|State|Store)|RunnableConfig)\b")
_CONTEXT = re.compile(r"(?:Context|ContextWrapper|Runtime)$")

F = TypeVar("F", bound=Callable[..., Any])

_NOT_REUSED: Any = object()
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
        tool = _RecordedTool(memory, name or function.__name__, _Parameters(function), reuse)

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            run = tool.begin(args, kwargs)
            if run.reused is not _NOT_REUSED:
                return run.reused
            with run.call.recording_failure():
                return run.finish(function(*args, **kwargs))

        @wraps(function)
        async def call_async(*args: Any, **kwargs: Any) -> Any:
            run = tool.begin(args, kwargs)
            if run.reused is not _NOT_REUSED:
                return run.reused
            with run.call.recording_failure():
                return run.finish(await function(*args, **kwargs))

        return cast(F, call_async if inspect.iscoroutinefunction(function) else call)

    return decorate


@dataclass(frozen=True)
class _Invocation:
    """One call of a tool. `reused` has its result, if an earlier call answers it."""

    call: PendingCall
    may_be_reused: bool
    reused: Any = _NOT_REUSED

    def finish(self, value: Any) -> Any:
        text = as_text(_storable(value)) if value is not None else "null"
        form = _form(value, text) if self.may_be_reused else "other"
        self.call.end(response=text, extra={"returned": form})
        return value


class _RecordedTool:
    """A decorated function's link to the memory."""

    def __init__(self, memory: Memory, name: str, parameters: _Parameters, reuse: bool) -> None:
        self._memory, self._session = memory, session_of(memory)
        self._name, self._parameters, self._reuse = name, parameters, reuse

    def begin(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Invocation:
        """Record a call that is about to run, and look for an earlier result to reuse."""
        arguments = self._parameters.bind(args, kwargs)
        backlog, pending = self._session.backlog, PendingCall(self._memory)

        def claim() -> None:
            pending.step = self._claim(arguments)

        backlog.write(claim)
        call = cast(ActionStep, pending.step or ActionStep(self._name, arguments.stored))
        # A result may depend on what was not stored, such as the user that a context names. And
        # a step that waits to be stored may have changed it.
        may_reuse = self._reuse and arguments.are_all_stored and backlog.is_empty
        earlier = backlog.read(lambda: self._reusable(call), None) if may_reuse else None
        if earlier is None:
            pending.store(call)
            return _Invocation(pending, arguments.are_all_stored)
        noted, text = earlier.extras, earlier.result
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
        return _Invocation(pending, True, text if noted["returned"] == "text" else json.loads(text))

    def _claim(self, arguments: _Arguments) -> ActionStep | None:
        """Take the step that was stored for this call when the model asked for it, if any."""
        if self._session.masks:
            arguments = arguments._replace(stored=redact_json(arguments.stored))
        waiting = [s for s in self._waiting() if self._parameters.match(s.tool_args, arguments)]
        if len(waiting) > 1:
            waiting = self._callers(waiting)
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

    def _callers(self, calls: list[ActionStep]) -> list[ActionStep]:
        """Return those of several equal calls that may be the caller's, and not another user's."""
        reach = reach_of(self._session)
        is_one_reply = all(call.batch and call.batch == calls[0].batch for call in calls)
        if reach is None or is_one_reply:
            return calls
        return [call for call in calls if call.step_number in reach]

    def _waiting(self) -> list[ActionStep]:
        calls = self._session.working_calls(_LATEST_STEPS)
        return [call for call in calls if call.tool_name == self._name and _is_waiting(call)]

    def _reusable(self, call: ActionStep) -> ActionStep | None:
        earlier = self._memory.check(self._name, call.tool_args)
        step = earlier.step if earlier and earlier.fresh else None
        if not isinstance(step, ActionStep) or RESULT_CUT in step.extras:
            return None
        if (reach := reach_of(self._session)) is not None and step.step_number not in reach:
            return None
        if self._session.masks and any(MASK in text for text in (step.text, step.result)):
            return None  # It may have had another secret, or its result lacks one.
        # `check` also matches a wider read, or another tool's, whose result is not this one's.
        if (step.tool_name, step.tool_args) != (self._name, call.tool_args):
            return None
        return step if step.extras.get("returned") in ("text", "json") else None


def _is_waiting(step: Step) -> bool:
    asked_for = isinstance(step, ActionStep) and step.state == "working" and bool(step.call_id)
    return asked_for and _CLAIMED not in step.extras


def _storable(value: Any) -> Any:
    """Return a result as JSON data, or else as it prints, since recording must not fail a call."""
    try:
        return json.loads(to_json(value))
    except InvalidError:
        return repr(value)


def _form(value: Any, text: str) -> str:
    """Return how to get a value back from its text: `text`, `json`, or `other` for no way."""
    if type(value) is str:
        return "text"
    try:
        return "json" if repr(json.loads(text)) == repr(value) else "other"
    except ValueError:
        return "other"


class _Arguments(NamedTuple):
    """The arguments of one call."""

    given: dict[str, Any]
    """The arguments as the function got them, apart from its `self` or `cls`."""
    stored: dict[str, Any]
    """Those that a model could have written, as JSON."""

    @property
    def are_all_stored(self) -> bool:
        return len(self.stored) == len(self.given)


class _Parameters:
    """A function's parameters, and which of their values a model could have written."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._signature = function, inspect.signature(function)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Arguments:
        given = dict(self._signature.bind(*args, **kwargs).arguments)
        for name, parameter in self._signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                given |= given.pop(name, {})
            elif name == "self" or (name == "cls" and isinstance(given.get(name), type)):
                given.pop(name, None)
        stored = {}
        for name, value in given.items():
            hint = self._hints.get(name, _UNDECLARED)
            with suppress(_NotDataError, RecursionError):
                if not _is_injected(hint):
                    stored[name] = _as_data(value, declared=hint not in (_UNDECLARED, Any, object))
        return _Arguments(given, stored)

    def match(self, sent: dict[str, Any], arguments: _Arguments) -> bool:
        """Return whether a framework would have made these arguments of what a model `sent`."""
        stored = arguments.stored
        if len(stored) == 1 and sent.keys().isdisjoint(self._signature.parameters):
            # pydantic-ai offers the fields of a lone model as the tool's own parameters.
            (name,) = stored
            if isinstance(stored[name], dict) and self._agrees(name, sent, arguments):
                return True
        omitted = (sent.keys() & self._signature.parameters.keys()) - arguments.given.keys()
        return all(self._is_default(name, sent[name]) for name in omitted) and all(
            self._agrees(name, sent[name], arguments)
            if name in sent
            else self._is_default(name, stored[name])
            for name in stored
        )

    def _agrees(self, name: str, sent: Any, arguments: _Arguments) -> bool:
        if sent == arguments.stored[name]:
            return True
        # Frameworks validate with pydantic, which converts types and fills in inner defaults.
        with suppress(Exception):  # It is not loaded, or it refuses the type or the value.
            adapter = sys.modules["pydantic"].TypeAdapter(self._hints[name])
            return bool(adapter.validate_python(sent) == arguments.given[name])
        return False

    def _is_default(self, name: str, data: Any) -> bool:
        if name not in self._signature.parameters:
            return False
        default = self._signature.parameters[name].default
        for field in (default, *get_args(self._hints[name])):
            if type(field).__name__ == "FieldInfo" and not field.is_required():  # pydantic's Field
                if field.default_factory:
                    return True  # It may give another value each time.
                default = field.default
        try:
            return bool(_as_data(default, declared=True) == data)
        except _NotDataError:
            return False

    @cached_property
    def _hints(self) -> dict[str, Any]:
        """The type hints, resolved at the first call. One that cannot be resolved stays text."""
        names = getattr(inspect.unwrap(self._function), "__globals__", {})
        hints = {name: each.annotation for name, each in self._signature.parameters.items()}
        for name, hint in hints.items():
            with suppress(Exception):  # An annotation is any expression.
                alone = SimpleNamespace(__annotations__={name: hint})
                hints[name] = get_type_hints(alone, names, include_extras=True)[name]
        return hints


class _NotDataError(Exception):
    """A value holds something that no model could have written."""


def _is_injected(hint: Any, aliases: tuple[Any, ...] = ()) -> bool:
    if isinstance(hint, str):
        return bool(_INJECTED.search(hint))
    if type(hint).__name__ == "TypeAliasType" and hint not in aliases:  # One may name itself.
        with suppress(NameError):
            return _is_injected(hint.__value__, (*aliases, hint))
    if get_origin(hint):
        # Text among them is a description or a literal, not a type.
        inner = (each for each in get_args(hint) if not isinstance(each, str))
        return any(_is_injected(each, aliases) for each in inner)
    kind = hint if isinstance(hint, type) else type(hint)
    return any(_INJECTED.fullmatch(base.__name__) for base in kind.__mro__)


def _as_data(value: Any, declared: bool) -> Any:
    """Return the JSON that a value came from. A model or dataclass needs a `declared` type."""
    if isinstance(value, Enum):
        return _as_data(value.value, declared)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, _PRINTED) or type(value).__module__ in _ADDRESS_MODULES:
        return as_text(value)
    if isinstance(value, list | tuple | deque):
        return [_as_data(each, declared) for each in value]
    if isinstance(value, set | frozenset):
        return sorted((_as_data(each, declared) for each in value), key=str)
    if isinstance(value, dict):
        return {as_text(_as_data(k, False)): _as_data(v, declared) for k, v in value.items()}
    if not declared or _is_context(type(value)):
        raise _NotDataError
    fields = {name: _as_data(each, declared) for name, each in _fields(value)}
    return fields.get("root") if getattr(value, "__pydantic_root_model__", False) else fields


def _is_context(kind: type) -> bool:
    """Return whether a class is a framework's context, which is generic in the user's own types."""
    return any(Generic in base.__mro__ and _CONTEXT.search(base.__name__) for base in kind.__mro__)


def _fields(value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the fields of a model or dataclass. A hidden one may be a secret, so it raises."""
    if dataclasses.is_dataclass(type(value)):
        fields = [(f.name, f.name, f.repr) for f in dataclasses.fields(value) if f.init]
    elif isinstance(declared := getattr(type(value), "model_fields", None), Mapping):
        fields = [
            (field.alias or name, name, field.repr and not field.exclude)
            for name, field in declared.items()
            if name in value.model_fields_set
        ]
        yield from (value.model_extra or {}).items()
    else:
        raise _NotDataError
    for key, name, is_shown in fields:
        if not is_shown:
            raise _NotDataError
        yield key, getattr(value, name)
