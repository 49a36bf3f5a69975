"""Following a trace that is still being written."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path

from memcli.cli.env import Env
from memcli.cli.output import console, notice
from memcli.cli.views.imports import report_problems
from memcli.cli.views.replay import Happening, happenings, line_of, print_line
from memcli.errors import TraceError
from memcli.log.window import Playback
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
    """Prints what is new each time, as a replay of the whole session would show it."""

    def __init__(self, env: Env, first: Imported) -> None:
        self._env, self._reported = env, set(first.skipped)
        self._session, self._shown = env.session.name, Counter[Hashable]()
        self._news()

    def show(self, imported: Imported, *, quietly: bool) -> None:
        skips = [skip for skip in imported.skipped if skip not in self._reported]
        report_problems(Imported(skipped=skips, superseded=imported.superseded))
        self._reported.update(skips)
        if self._session != self._env.session.name:
            self._session, self._shown = self._env.session.name, Counter()
        out = console(stderr=quietly)
        for happening in self._news():
            print_line(out, line_of(happening))

    def _news(self) -> list[Happening]:
        """It plays all of the log again, since a late result amends its step in place."""
        session, news = self._env.session, []
        playback, seen = Playback(session.info().limits), Counter[Hashable]()
        for entry in session.entries():
            for happening in happenings(playback, entry):
                told = list(_told_by(happening))
                seen.update(key for key, _ in told)
                news += [each for key, each in told if seen[key] > self._shown[key]][:1]
        self._shown = seen
        return news


def _told_by(happening: Happening) -> Iterator[tuple[Hashable, Happening]]:
    """Each thing that a line tells, and the line for that alone. A new task's tells two."""
    what, step, detail = happening
    if what != "updated":
        yield (what, step.step_number, detail), happening
    if what in ("entered", "updated") and isinstance(step, Task):
        yield (step.step_number, step.state, hash(step.result)), Happening("updated", step)
