"""Records each message of a LangChain conversation once, however often it is sent."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolMessage

from memcli.errors import NotFoundError
from memcli.integrations._adapter import instruct, record_failure
from memcli.integrations.langchain.messages import (
    MESSAGE,
    RESULT,
    pack,
    text_of,
    to_steps,
    unmarked,
)
from memcli.log.events import Entry
from memcli.memory import Memory, session_of
from memcli.steps import ActionStep, Step

Calls = dict[str | None, str]
"""The handle of each call of one message, by the provider's id. Those may recur in later ones."""


class Recorder:
    """What it knows is read from the log, so any process can carry on where another stopped."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._lock = threading.RLock()
        # Never a new view: it must go on knowing a message that was erased, or it would store it.
        self._cursor, self._read = session_of(memory).follow(lambda: self), 0
        self._by_id: dict[str, Calls] = {}
        self._by_content: dict[int, Calls] = {}
        self._latest: Calls = {}
        self._answered: set[str] = set()
        self._open_tasks: list[str] = []

    def request(self, messages: Sequence[BaseMessage]) -> None:
        """Record what is new among the messages that a model is about to be sent."""
        replies = [at for at, message in enumerate(messages) if isinstance(message, AIMessage)]
        last_reply = max(replies, default=-1)
        calls: Calls = {}
        with self._lock:
            self._instruct(messages)
            self._catch_up()
            for at, message in enumerate(messages):
                if isinstance(message, ToolMessage):
                    handle = calls.get(message.tool_call_id)
                    # Other middleware may have changed the newest results, as by redacting them.
                    if handle and (at > last_reply or handle not in self._answered):
                        self._answer(handle, message)
                elif not isinstance(message, SystemMessage):
                    known = self._known(message, is_history=at <= last_reply)
                    calls = (self._add(message) if known is None else known) or calls

    def response(self, messages: Iterable[BaseMessage], is_final: bool = False) -> None:
        """Record a model's reply, or what a tool returned. A reply with no calls is final."""
        with self._lock:
            self._catch_up()
            for message in messages:
                if isinstance(message, AIMessage):
                    if not self._add(message) or is_final:
                        self._complete_tasks()
                elif isinstance(message, ToolMessage) and message.tool_call_id in self._latest:
                    self._answer(self._latest[message.tool_call_id], message)

    def failure(self, call_id: str | None, error: BaseException) -> None:
        with self._lock, suppress(NotFoundError):
            self._catch_up()
            if handle := self._latest.get(call_id):
                record_failure(self._memory, handle, error)

    def _known(self, message: BaseMessage, is_history: bool) -> Calls | None:
        if message.id in self._by_id:
            return self._by_id[message.id]
        # A history kept as plain dicts gets new ids every time. What follows the last reply is
        # new even if it was said before: a user may well ask the same thing twice.
        return self._by_content.get(_content_key(to_steps(message)[0])) if is_history else None

    def _add(self, message: BaseMessage) -> Calls:
        steps = self._memory.add_all(to_steps(message))
        self._catch_up()
        return {step.call_id: step.handle for step in steps if isinstance(step, ActionStep)}

    def _answer(self, handle: str, message: ToolMessage) -> None:
        text, failed = text_of(message), message.status == "error"
        state = "failed" if failed else "completed"
        with suppress(NotFoundError):  # The user may have had the call forgotten.
            call = self._memory.get(handle)
            if isinstance(call, ActionStep) and (call.state, call.result) != (state, text):
                response, error = (None, text) if failed else (text, None)
                extra = {RESULT: pack(message)}
                self._memory.update(
                    handle, state=state, response=response, error=error, extra=extra
                )
        self._answered.add(handle)

    def _complete_tasks(self) -> None:
        while self._open_tasks:
            with suppress(NotFoundError):
                task = self._memory.get(self._open_tasks.pop())
                if getattr(task, "state", None) == "submitted":
                    self._memory.update(task.handle, state="completed")

    def _instruct(self, messages: Sequence[BaseMessage]) -> None:
        prompts = [to_steps(each)[0] for each in messages if isinstance(each, SystemMessage)]
        instruct(self._memory, prompts, is_ours=lambda step: MESSAGE in (step.extra or {}))

    def feed(self, entry: Entry) -> None:
        if isinstance(entry, Step) and entry.step_number > self._read:
            self._index(entry)
            self._read = entry.step_number

    def _catch_up(self) -> None:
        with self._cursor.caught_up():
            pass

    def _index(self, step: Step) -> None:
        if packed := (step.extra or {}).get(MESSAGE):
            calls = self._by_content[_content_key(step)] = {}
            if packed.get("id"):
                self._by_id[packed["id"]] = calls
            if isinstance(step, ActionStep):
                self._latest = calls
            elif step.kind == "task" and getattr(step, "state", None) == "submitted":
                self._open_tasks.append(step.handle)
        if isinstance(step, ActionStep) and step.call_id and (packed or step.batch):
            self._latest[step.call_id] = step.handle


def _content_key(step: Step) -> int:
    return hash((step.kind, unmarked(step.text), getattr(step, "call_id", None)))
