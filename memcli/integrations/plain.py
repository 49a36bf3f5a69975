"""For an agent loop of your own: a decorator that records a tool."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import wraps
from typing import Any, TypeVar, cast

from memcli.errors import InvalidError
from memcli.integrations._adapter import record_failure
from memcli.memory import Memory
from memcli.steps import ActionStep
from memcli.values import as_text, to_json

__all__ = ["record_tool"]

F = TypeVar("F", bound=Callable[..., Any])

_NOT_KNOWN: Any = object()


def record_tool(
    memory: Memory, *, name: str | None = None, reuse: bool = False
) -> Callable[[F], F]:
    """Record each call of a function, sync or async, with its result or exception.

    With `reuse`, an exact repeat that `memory.check` finds fresh is answered from memory. That
    takes a result which is text, or comes back from JSON unchanged.
    """

    def decorate(function: F) -> F:
        tool = _Tool(memory, name or function.__name__, inspect.signature(function), reuse)

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            arguments = tool.arguments(args, kwargs)
            if (known := tool.remembered(arguments)) is not _NOT_KNOWN:
                return known
            with tool.recording(arguments) as finish:
                return finish(function(*args, **kwargs))

        @wraps(function)
        async def call_async(*args: Any, **kwargs: Any) -> Any:
            arguments = tool.arguments(args, kwargs)
            if (known := tool.remembered(arguments)) is not _NOT_KNOWN:
                return known
            with tool.recording(arguments) as finish:
                return finish(await function(*args, **kwargs))

        return cast(F, call_async if inspect.iscoroutinefunction(function) else call)

    return decorate


class _Tool:
    def __init__(
        self, memory: Memory, name: str, signature: inspect.Signature, reuse: bool
    ) -> None:
        self._memory, self._name, self._signature, self._reuse = memory, name, signature, reuse

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        given = dict(self._signature.bind(*args, **kwargs).arguments)
        for key, parameter in self._signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                given |= given.pop(key, {})
        return {key: _storable(value) for key, value in given.items() if key != "self"}

    def remembered(self, arguments: dict[str, Any]) -> Any:
        earlier = self._memory.check(self._name, arguments) if self._reuse else None
        step = earlier.step if earlier and earlier.fresh else None
        if not isinstance(step, ActionStep):
            return _NOT_KNOWN
        # `check` also matches a wider read, or another tool's, whose result is not this one's.
        if (step.tool_name, step.tool_args) != (self._name, arguments):
            return _NOT_KNOWN
        form = (step.extra or {}).get("returned")
        if form not in ("text", "json"):
            return _NOT_KNOWN
        # It keeps the time of the real call, so that reuse cannot stretch a time to live.
        extra = {"returned": form, "answered_from": step.id}
        self._memory.add(replace(step, extra=extra, pruned=None))
        return step.result if form == "text" else json.loads(step.result)

    @contextmanager
    def recording(self, arguments: dict[str, Any]) -> Iterator[Callable[[Any], Any]]:
        handle = self._memory.add(ActionStep(self._name, arguments)).handle

        def finish(value: Any) -> Any:
            text = as_text(_storable(value)) if value is not None else "null"
            self._memory.update(handle, response=text, extra={"returned": _form(value, text)})
            return value

        try:
            yield finish
        except BaseException as error:
            record_failure(self._memory, handle, error)
            raise


def _storable(value: Any) -> Any:
    """Recording must not make a call fail, so what JSON cannot hold is kept as it prints."""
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
