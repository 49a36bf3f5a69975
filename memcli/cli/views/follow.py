"""Following a trace that is still being written."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from pathlib import Path

from memcli.cli.env import Env
from memcli.cli.output import console, notice
from memcli.cli.views.imports import report_problems
from memcli.cli.views.replay import entered, print_line, pruned, updated
from memcli.errors import TraceError
from memcli.session.importing import Imported, Options, identify
from memcli.steps import Task

_POLL_SECONDS = 0.2
_REST_PER_SECOND_OF_WORK = 4


def changes(path: Path, load: Callable[[], Imported], options: Options) -> Iterator[Imported]:
    """What the file holds: at once if it has a step, and then whenever it has changed."""
    identify(path, options)  # A mistyped path is an error; one that vanishes later may come back.
    seen: str | None = None
    complaint = None
    while True:
        started = time.monotonic()
        try:
            if (stamp := identify(path, options)[1]) != seen:
                seen = stamp
                yield load()
                started, complaint = max(started, time.monotonic() - 1), None
        except TraceError as error:
            if options.strict and path.exists() and path.stat().st_size:
                raise
            if complaint != str(error):
                notice(f"{(complaint := str(error))} Waiting for more.")
        time.sleep(_POLL_SECONDS + (time.monotonic() - started) * _REST_PER_SECOND_OF_WORK)


class Follower:
    """Prints what is new each time: tasks, their results, and what left the rolling memory."""

    def __init__(self, env: Env, first: Imported) -> None:
        self._env, self._reported = env, set(first.skipped)
        self._session, self._known = env.session.name, self._tasks()

    def _tasks(self) -> dict[int, Task]:
        return {
            step.step_number: step for step in self._env.session.steps() if isinstance(step, Task)
        }

    def show(self, imported: Imported, *, quietly: bool) -> None:
        news = [skip for skip in imported.skipped if skip not in self._reported]
        report_problems(Imported(skipped=news, superseded=imported.superseded))
        self._reported.update(news)
        before = self._known if self._session == self._env.session.name else {}
        self._session, self._known = self._env.session.name, self._tasks()
        out = console(stderr=quietly)
        for number, task in self._known.items():
            old = before.get(number)
            if old is None:
                print_line(out, entered(task))
            elif (old.state, old.result) != (task.state, task.result):
                print_line(out, updated(task))
            if task.pruned and not (old and old.pruned):
                print_line(out, pruned(task, task.pruned))
