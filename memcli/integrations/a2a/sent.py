"""The stored side of sending. It needs no SDK, so asking what is unfinished costs little."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, cast

from memcli.errors import InvalidError
from memcli.log.events import Update
from memcli.steps import DelegationStep, Step
from memcli.store.log import Log
from memcli.values import FINAL_STATES
from memcli.wire.a2a import WAITING_STATES as WAITING_STATES
from memcli.wire.a2a import with_follow_up

_MARK = "sent_by_memcli"
LOST = "lost_by_peer"


def store_request(log: Log, url: str, text: str, context_id: str | None = None) -> DelegationStep:
    """Record a request about to go out. It is `unknown`, as it must stay if this process dies."""
    extra = {_MARK: True} | ({"context_id": context_id} if context_id else {})
    with log.write() as writer:
        writer.refuse_if_imported()
        step = DelegationStep(text, url, state="unknown", extra=extra)
        return writer.add_step(step, writer.wall_clock)


def store_answer(log: Log, task: DelegationStep, text: str) -> DelegationStep:
    """Record what is about to be said to a task that asked for it."""
    extra = with_follow_up(task.extra, task.response, text)
    return store_news(log, Update(task.step_number, "unknown", extra=extra))


def store_news(log: Log, news: Update) -> DelegationStep:
    """Record what is new, if anything. A late report never reopens a finished task."""
    with log.read() as reader:
        task = cast(DelegationStep, reader.step(news.target))
    if news.apply(task) == task:
        return task
    with log.write() as writer:
        if cast(DelegationStep, writer.step(news.target)).state not in FINAL_STATES:
            writer.add_event(replace(news, timestamp=writer.wall_clock))
        return cast(DelegationStep, writer.step(news.target))


def noted(task: Step, key: str) -> Any:
    return (task.extra or {}).get(key)


def context_of(task: Step) -> str | None:
    context_id = noted(task, "context_id")
    return context_id if isinstance(context_id, str) else None


def _is_ours(step: Step) -> bool:
    """Whether memcli sent it, as opposed to having been told of it."""
    return isinstance(step, DelegationStep) and bool(step.peer) and noted(step, _MARK) is True


def unfinished(log: Log) -> list[DelegationStep]:
    """The tasks that memcli sent, and that their peers may have news of."""
    with log.read() as reader:
        tasks = [] if reader.session.imported else reader.unfinished()
    return cast(list[DelegationStep], [t for t in tasks if _is_ours(t) and not noted(t, LOST)])


def open_task(log: Log, id: str) -> DelegationStep:
    """The task with this id, if its peer can still be told something about it."""
    with log.read() as reader:
        task = reader.resolve(id)
    if reader.session.imported or not isinstance(task, DelegationStep) or not _is_ours(task):
        raise InvalidError(f"{task.handle} was not sent from here, so there is no peer to contact.")
    if task.state in FINAL_STATES:
        raise InvalidError(f"{task.handle} has ended already: it is {task.state}.")
    if not task.task_id:
        raise InvalidError(f"The peer never gave {task.handle} an id, so it cannot be named to it.")
    return task


def asked_of(log: Log, url: str) -> list[DelegationStep]:
    """Every request to this peer, newest first."""
    with log.read() as reader:
        tasks = cast(list[DelegationStep], reader.steps(["delegation"]))
    return [task for task in reversed(tasks) if (task.peer or "").rstrip("/") == url]


def same_request(earlier: Iterable[DelegationStep], text: str) -> DelegationStep | None:
    """The first of these that asked the same, preferring one that was answered."""
    words = text.casefold().split()
    same = [task for task in earlier if task.request.casefold().split() == words]
    return min(same, key=lambda task: task.state != "completed", default=None)
