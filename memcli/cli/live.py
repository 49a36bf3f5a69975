"""Keeping tasks up to date: asking peers for news, and watching the rolling memory."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from time import monotonic, sleep

from memcli.cli.env import Env
from memcli.cli.output import notice, one_line
from memcli.integrations.a2a.tasks import unfinished
from memcli.steps import DelegationStep, Outgoing
from memcli.text.units import plural

_POLL_SECONDS = 0.25
_ASK_SECONDS = 2.0


def refresh(env: Env, wanted: Callable[[DelegationStep], bool] = bool) -> None:
    """Ask peers for news of the unfinished tasks that a command is about to show."""
    if env.refreshes and (tasks := list(filter(wanted, unfinished(env.session)))):
        notice(f"Refreshing {plural(len(tasks), 'unfinished task')}…")
        for problem in _ask_peers(env, tasks):
            notice(problem)


def refresh_one(env: Env, id: str) -> None:
    """Ask for news of the task with this id, if it is unfinished."""
    numbers = {step.step_number for step in env.session.matches(id)}
    refresh(env, lambda task: task.step_number in numbers)


def watch(env: Env, *, ask_peers: bool, redraw: bool) -> Iterator[list[Outgoing]]:
    """Yield the rolling memory now, and whenever it changes. With `redraw`, also as it ages."""
    shown: list[Outgoing] | None = None
    problems: list[str] = []
    due, ask_peers = 0.0, ask_peers and env.refreshes
    while True:
        if is_due := monotonic() >= due:
            env.refresh(env.present.name)
            tasks = list(filter(is_held, unfinished(env.session))) if ask_peers else []
            reported, problems = problems, _ask_peers(env, tasks) if tasks else []
            due = monotonic() + _ASK_SECONDS
        held = env.session.rolling().tasks
        if held != shown or (redraw and is_due):
            yield (shown := held)
            sys.stdout.flush()
            reported = [] if redraw else reported  # The screen was cleared.
        for problem in problems:
            if problem not in reported:
                notice(problem)
        reported = problems
        sleep(_POLL_SECONDS)


def is_held(task: DelegationStep) -> bool:
    """Whether a task is still in the rolling memory."""
    return not task.pruned


def _ask_peers(env: Env, tasks: list[DelegationStep]) -> list[str]:
    """Store the tasks' news, and return a message for each peer that gave none."""
    from memcli.integrations.a2a import client

    return [
        f"No news from {one_line(url)}, so its tasks are as last seen. {cause}"
        for url, cause in client.refresh(env.session, tasks, env.shell.keyring).items()
    ]
