"""The stored side of sending. It does not import the SDK, so finding unfinished tasks is quick."""

from __future__ import annotations

from collections.abc import Iterable
from typing import cast

from memcli.errors import InvalidError
from memcli.log.events import Update
from memcli.messages.a2a import with_follow_up
from memcli.session.session import Session
from memcli.steps import DelegationStep, Step
from memcli.values import FINAL_STATES

_MARK = "sent_by_memcli"
LOST = "lost_by_peer"
"""The key in `extra` of a task that its peer no longer knows."""


def store_request(
    session: Session, url: str, text: str, context_id: str | None = None
) -> DelegationStep:
    """Record a request about to go out. It is `unknown`, as it must stay if this process dies."""
    extra = {_MARK: True} | ({"context_id": context_id} if context_id else {})
    return session.add(DelegationStep(text, url, state="unknown", extra=extra))[0]


def store_answer(session: Session, task: DelegationStep, text: str) -> DelegationStep:
    """Record what is about to be said to a task that asked for it."""
    extra = with_follow_up(task.extra, task.response, text)
    return store_news(session, Update(task.step_number, "unknown", extra=extra))


def store_news(session: Session, news: Update) -> DelegationStep:
    """Record what is new, if anything. A late report never reopens a finished task."""
    task = cast(DelegationStep, session.step(news.target))
    if news.apply(task) == task:
        return task
    with session.atomic():
        task = cast(DelegationStep, session.step(news.target))
        return task if task.state in FINAL_STATES else cast(DelegationStep, session.update(news))


def context_of(task: Step) -> str | None:
    """Return the A2A context id of a task, if it has one."""
    context_id = task.extras.get("context_id")
    return context_id if isinstance(context_id, str) else None


def _was_sent_here(step: Step) -> bool:
    """Return whether memcli sent this request itself, and did not just record it."""
    return isinstance(step, DelegationStep) and bool(step.peer) and step.extras.get(_MARK) is True


def unfinished(session: Session) -> list[DelegationStep]:
    """Return the tasks that memcli sent, and that their peers may have news of."""
    tasks = session.unfinished()
    return cast(
        list[DelegationStep], [t for t in tasks if _was_sent_here(t) and not t.extras.get(LOST)]
    )


def open_task(session: Session, id: str) -> DelegationStep:
    """Return the task with this id. Raises `InvalidError` if its peer cannot be told more."""
    task = session.get(id)
    if session.info().imported or not isinstance(task, DelegationStep) or not _was_sent_here(task):
        raise InvalidError(f"{task.handle} was not sent from here, so there is no peer to contact.")
    if task.state in FINAL_STATES:
        raise InvalidError(f"{task.handle} has ended already: it is {task.state}.")
    if not task.task_id:
        raise InvalidError(f"The peer never gave {task.handle} an id, so it cannot be named to it.")
    return task


def asked_of(session: Session, url: str) -> list[DelegationStep]:
    """Return every request to this peer, newest first."""
    tasks = cast(list[DelegationStep], session.steps("delegation"))
    return [task for task in reversed(tasks) if (task.peer or "").rstrip("/") == url]


def same_request(earlier: Iterable[DelegationStep], text: str) -> DelegationStep | None:
    """Return the first of these that asked the same, preferring one that was answered."""
    words = text.casefold().split()
    same = [task for task in earlier if task.request.casefold().split() == words]
    return min(same, key=lambda task: task.state != "completed", default=None)
