"""Scoring what a digest could keep, for the story so far and for the next calls."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from heapq import nlargest
from operator import attrgetter

from memcli.calls.describe import replaces_the_plan
from memcli.calls.effects import Edit, same_file
from memcli.context.digest.extract import Notes, Snippet
from memcli.context.digest.weights import TUNING
from memcli.steps import ActionStep
from memcli.text import Count


@dataclass(eq=False)
class File:
    """Steps go by their place in the history."""

    path: str
    name: str
    age: int
    """Since it was last read or changed."""
    edits: list[tuple[int, Edit]] = field(default_factory=list)
    """Newest first."""
    overwritten: int = -1
    replaced: int = -1
    """Where it was last overwritten, or read whole."""
    doubted: int = -1
    """Where it was last changed in ways unknown."""


class StepHistory:
    def __init__(self, steps: Sequence[Notes]) -> None:
        """`steps` are oldest first. An age is how many calls came after."""
        self.steps = steps
        self.places = {notes: at for at, notes in enumerate(steps)}
        self.ages: list[int] = []
        self._files: dict[str, list[File]] = {}
        self._by_path: dict[str | None, File | None] = {}
        age = 0
        for at, notes in reversed(list(enumerate(steps))):
            self.ages.append(age)
            self._note_files(notes, at, age)
            age += bool(notes.step.id)
        self.ages.reverse()

    def since(self, age: int) -> Iterator[tuple[int, Notes, int]]:
        """The steps that are younger than this, with their places and ages."""
        start = bisect_left(self.ages, True, key=lambda each: each < age)
        return ((at, self.steps[at], self.ages[at]) for at in range(start, len(self.steps)))

    def file(self, path: str | None) -> File | None:
        if path not in self._by_path:
            namesakes = self._files.get(path.rpartition("/")[2], ()) if path else ()
            self._by_path[path] = next(
                (f for f in namesakes if same_file(f.path, path or "")), None
            )
        return self._by_path[path]

    def fixed_by(self, failure: Notes) -> str | None:
        """The id of the first later call that tried the same, and did not fail."""
        later = self.steps[self.places[failure] + 1 :]
        return next((n.step.id for n in later if n.has_worked and n.aim == failure.aim), None)

    def _note_files(self, notes: Notes, at: int, age: int) -> None:
        """Called newest first."""
        did, worked = notes.did, not notes.has_failed
        for path in did.read:
            file = self._touched(path, age)
            if not did.partial and worked and notes.shows_all:
                file.replaced = max(file.replaced, at)
        for edit in did.edits:
            self._touched(edit.path, age).edits += [(at, edit)] * worked
        # A command that failed may or may not have got as far as writing.
        for path in (*did.changed, *did.overwritten):
            file = self._touched(path, age)
            file.doubted = max(file.doubted, at)
            if worked and path in did.overwritten:
                file.overwritten, file.replaced = max(file.overwritten, at), max(file.replaced, at)

    def _touched(self, path: str, age: int) -> File:
        if (file := self.file(path)) is None:
            file = self._by_path[path] = File(path, path.rpartition("/")[2], age)
            self._files.setdefault(file.name, []).append(file)
        return file


_FILE_NAME = re.compile(r"[\w-]+(?:\.[\w-]+)*\.[a-z]{1,4}")
_NUMBER = re.compile(r"v?\d+(?:[.T-]\d+)+")
_CALLS_FOR_LINES = 100
_MOST_NAMES = 1500
_NEWEST_CALLS = 4
"""About how many calls a context has whole in any case."""


def lines(history: StepHistory) -> Iterator[tuple[float, Snippet]]:
    scale = TUNING.lines * _habit(history)
    for at, notes, age in history.since(_CALLS_FOR_LINES):
        fading = scale * (1 + age) ** -TUNING.line_fading
        for snippet in notes.quotable:
            if (file := history.file(snippet.path)) is None:
                yield fading, snippet
            elif file.replaced <= at:
                yield snippet.need * fading * TUNING.file_in_use ** lately(file.age), snippet


def names(history: StepHistory, count: Count) -> list[tuple[float, str]]:
    """Those that a tool showed first. The agent can come up with its own again."""
    uses: defaultdict[str, float] = defaultdict(float)
    own: dict[str, bool] = {}
    steps = list(zip(reversed(history.steps), map(lately, reversed(history.ages)), strict=True))
    for notes, recency in steps:
        own |= notes.origins
        for name in notes.asked:
            uses[name] += recency
    seen: dict[str, float] = {}
    for notes, recency in steps:
        if notes.shown:
            sighting = recency / len(notes.shown) ** TUNING.crowding
            # Of what was shown long ago among many, only what has been used is worth a look.
            for name in (
                notes.shown if sighting > TUNING.faint else filter(uses.__contains__, notes.shown)
            ):
                seen[name] = seen.get(name, 0) + sighting
    scale, fading, use = TUNING.name, TUNING.name_fading, TUNING.used
    least = min(sorted(seen.values())[-_MOST_NAMES:], default=0)
    return [
        (scale * sightings**fading * _merit(name, count) * (1 + use * uses.get(name, 0)), name)
        for name, sightings in seen.items()
        if (sightings >= least or name in uses) and not own[name]
    ]


def lately(age: int) -> float:
    """1 for just now, and a half after a few calls."""
    return 1 / (1 + age / TUNING.need_span)


def _habit(history: StepHistory) -> float:
    """Some agents read lines again just before they edit them, and others quote from long ago."""
    calls = [notes for _, notes, _ in history.since(_CALLS_FOR_LINES) if notes.step.id]
    from_afar = 0
    for at, notes in enumerate(calls):
        if notes.quoted:
            newest = calls[max(at - _NEWEST_CALLS, 0) : at]
            from_afar += bool(notes.quoted.difference(*(each.keys for each in newest)))
    return float(((from_afar + 1) / (len(calls) + 10) * 10) ** TUNING.habit)


@lru_cache(maxsize=20_000)
def _merit(name: str, count: Count) -> float:
    """A short word can be guessed, and a version or a date is seldom used again."""
    tokens = count(f" {name}")
    if ((tokens < 3 or len(name) < 8) and not name[-1].isdigit()) or _NUMBER.fullmatch(name):
        return TUNING.plain_name / (tokens + 1)
    return (TUNING.file_name if _FILE_NAME.fullmatch(name) else 1) / (tokens + 1)


_SHORT_TASK = 200
_MOST_QUESTIONS = 4


def told(history: StepHistory) -> Iterator[tuple[float, Snippet | Notes]]:
    """Snippets; and steps to list, first of all delegations and each file's last change."""
    planners: set[str] = set()
    changed: set[str] = set()
    following: Notes | None = None
    for notes, age in zip(reversed(history.steps), reversed(history.ages), strict=True):
        step, snippets = notes.step, notes.told
        share = 1 / (1 + age / TUNING.story_span)
        if notes.purpose == "plan" and isinstance(step, ActionStep) and replaces_the_plan(step):
            if step.tool_name in planners:
                snippets = [each for each in snippets if each.section == "thought"]
            planners.add(step.tool_name)
        yield from [(each.story * share, each) for each in snippets]
        if following and following.step.kind == "task" and step.kind == "message":
            yield from ((TUNING.instruction * share / 2, s) for s in _ends(notes, following))
        if step.kind == "delegation":
            yield from ((TUNING.instruction * share / 3, each) for each in _exchange(notes))
        if step.id:
            paths = set(notes.did.written)
            if step.kind == "delegation" or (not notes.has_failed and paths - changed):
                yield TUNING.instruction * share / 3, notes
                changed |= paths
            else:
                yield TUNING.deed * (share if notes.has_failed else lately(age)), notes
        following = notes


def _ends(reply: Notes, task: Notes) -> list[Snippet]:
    """How a reply opens says that its task is done. A short task refers to how it ends."""
    if len(task.step.text) > _SHORT_TASK:
        return reply.told[:1]
    return [*reply.told[:1], *(_questions(reply.told)[-_MOST_QUESTIONS:] or reply.told[-1:])]


def _exchange(delegation: Notes) -> list[Snippet]:
    """The least that says what was asked and answered."""
    asked, answer = ([s for s in delegation.told if s.section == n] for n in ("asked", "answer"))
    return [*asked[:1], *_questions(asked)[-1:], *nlargest(2, answer, attrgetter("story"))]


def _questions(snippets: list[Snippet]) -> list[Snippet]:
    return [each for each in snippets if each.lines[0].text.rstrip("*_ ").endswith("?")]
