"""Following a trace that is still being written."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import cast

from memcli.cli.env import Env
from memcli.cli.output import console, notice
from memcli.cli.views.imports import report_problems
from memcli.cli.views.replay import Happening, happenings, line_of, print_line
from memcli.errors import NotFoundError, TraceError
from memcli.log.window import Playback
from memcli.session.imports import Imported, Options, identify
from memcli.session.session import Session
from memcli.steps import MessageStep, Step, Task
from memcli.values import FINAL_STATES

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
    """Prints what is new each time, as a replay of the whole session would show it."""

    def __init__(self, env: Env, first: Imported) -> None:
        self._env, self._reported = env, set(first.skipped)
        self._news, self._revisions = _News(env.session), first.revisions
        self._news.since_last()

    def show(self, imported: Imported, *, quietly: bool) -> None:
        skips = [skip for skip in imported.skipped if skip not in self._reported]
        news = Imported(skipped=skips, superseded=imported.superseded, misread=imported.misread)
        news.revisions = [each for each in imported.revisions if each not in self._revisions]
        report_problems(news)
        self._revisions = imported.revisions
        self._reported.update(skips)
        if self._news.session.name != self._env.session.name:
            self._news = _News(self._env.session)
        out = console(stderr=quietly)
        for happening in self._news.since_last():
            print_line(out, line_of(happening))


class _News:
    """Plays each entry of a session once."""

    def __init__(self, session: Session) -> None:
        self.session, self._playback = session, Playback(session.info().limits)
        self._step = self._event = 0
        self._open: dict[int, Task] = {}

    def since_last(self) -> list[Happening]:
        news: list[Happening] = []
        entries, self._event = self.session.entries_after(self._step, self._event)
        for entry in entries:
            news += happenings(self._playback, entry)
            # A remark at the end may become part of the next step, which then takes its number.
            if isinstance(entry, Step) and not isinstance(entry, MessageStep):
                self._step = entry.step_number
        updated = {step.step_number for what, step, _ in news if what == "updated"}
        news[:0] = self._amended(self._open.keys() - updated)
        for what, step, _ in news:
            if what in ("entered", "updated") and isinstance(step, Task):
                self._open[step.step_number] = step
        self._open = {n: task for n, task in self._open.items() if task.state not in FINAL_STATES}
        return news

    def _amended(self, numbers: set[int]) -> Iterator[Happening]:
        """A late result changes its step in place, and so is no new entry."""
        for number in sorted(numbers):
            with suppress(NotFoundError):  # It was erased meanwhile.
                shown, now = self._open[number], cast(Task, self.session.step(number))
                if (now.state, now.result) != (shown.state, shown.result):
                    yield Happening("updated", now)
