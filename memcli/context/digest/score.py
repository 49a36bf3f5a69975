"""Scoring what a digest could keep: the narrative so far, and what the next calls may need."""

from __future__ import annotations

import math
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from heapq import nlargest
from operator import attrgetter
from typing import get_args

from memcli.calls.actions import Confidence
from memcli.calls.describe import replaces_the_plan
from memcli.calls.effects import Edit, same_file
from memcli.context.digest.extract import RULE, Snippet, StepExtract
from memcli.context.digest.weights import TUNING
from memcli.steps import ActionStep
from memcli.text import Count

_FILE_NAME = re.compile(r"[\w-]+(?:\.[\w-]+)*\.[a-z]{1,4}")
_NUMBER = re.compile(r"v?\d+(?:[.T-]\d+)+")
_CALLS_FOR_LINES = 100
_MOST_NAMES = 1500
_NEWEST_CALLS = 4
"""About how many calls a context has whole in any case."""

_SHORT_TASK = 200
_MOST_QUESTIONS = 4
_MIDDLE = 0.4
"""A sentence that scores less than this share of a message's first lies in a long one's middle."""


@dataclass(eq=False)
class FileHistory:
    """When a file was read and changed. Steps are given by their positions in the `StepHistory`."""

    path: str
    name: str
    age: int
    """How many calls have come since it was last read or changed."""
    edits: list[tuple[int, Edit]] = field(default_factory=list)
    """The edits that worked, newest first, each after its position."""
    overwritten_at: int = -1
    replaced_at: int = -1
    """Where it was last overwritten, or read whole."""
    maybe_changed_at: int = -1
    """Where it was last changed, or may have been, in a way that is not spelled out."""


class StepHistory:
    """The steps that a digest draws on, with their ages and the files that they touched."""

    def __init__(self, steps: Sequence[StepExtract]) -> None:
        """`steps` are oldest first. An age is how many calls came after.

        A task that led to no call counts as one, so that a chat ages too.
        """
        self.steps = steps
        self.positions = {extract: at for at, extract in enumerate(steps)}
        self.ages: list[int] = []
        self._files: dict[str, list[FileHistory]] = {}
        self._by_path: dict[str | None, FileHistory | None] = {}
        age, has_called = 0, False
        for at, extract in reversed(list(enumerate(steps))):
            self.ages.append(age)
            self._note_files(extract, at, age)
            is_task = extract.step.kind == "task"
            age += bool(extract.step.id) or (is_task and not has_called)
            has_called = not is_task and (has_called or bool(extract.step.id))
        self.ages.reverse()

    def since(self, age: int) -> Iterator[tuple[int, StepExtract, int]]:
        """Yield the steps that are younger than this, each between its position and its age."""
        start = bisect_left(self.ages, True, key=lambda each: each < age)
        return ((at, self.steps[at], self.ages[at]) for at in range(start, len(self.steps)))

    def file(self, path: str | None) -> FileHistory | None:
        if path not in self._by_path:
            namesakes = self._files.get(path.rpartition("/")[2], ()) if path else ()
            self._by_path[path] = next(
                (f for f in namesakes if same_file(f.path, path or "")), None
            )
        return self._by_path[path]

    def last_try(self, failure: StepExtract) -> StepExtract | None:
        """Return the last later call that tried the same, and that worked or failed."""
        later = reversed(self.steps[self.positions[failure] + 1 :])
        ended = (each for each in later if each.has_worked or each.step.failed)
        return next((each for each in ended if each.target == failure.target), None)

    def _note_files(self, extract: StepExtract, at: int, age: int) -> None:
        """Record what a step did to files. Steps must come newest first."""
        effects, worked = extract.effects, not extract.has_failed
        for path in effects.read:
            file = self._touched(path, age)
            if not effects.partial and worked and extract.shows_whole_file:
                file.replaced_at = max(file.replaced_at, at)
        for edit in effects.edits:
            file = self._touched(edit.path, age)
            if worked:
                file.edits.append((at, edit))
        # A command that failed may or may not have got as far as writing.
        for path in (*effects.maybe_changed, *effects.overwritten):
            file = self._touched(path, age)
            file.maybe_changed_at = max(file.maybe_changed_at, at)
            if worked and path in effects.overwritten:
                file.overwritten_at, file.replaced_at = (
                    max(file.overwritten_at, at),
                    max(file.replaced_at, at),
                )

    def _touched(self, path: str, age: int) -> FileHistory:
        if (file := self.file(path)) is None:
            file = self._by_path[path] = FileHistory(path, path.rpartition("/")[2], age)
            self._files.setdefault(file.name, []).append(file)
        return file


def essentials(history: StepHistory) -> Iterator[tuple[float, Snippet | StepExtract]]:
    """Yield what comes before all that is scored, however old: the user's words, edits and actions.

    Where the room runs out, the oldest go first, and a message that states a rule goes last.
    """
    for extract in sorted(_from_the_user(history), key=lambda each: not each.states_a_rule):
        yield from ((math.inf, each) for each in extract.narrative if _is_at_an_end(each))
    yield from ((math.inf, each) for each in _last_changes(history))
    actions = [(each.action.confidence, each) for each in reversed(history.steps) if each.action]
    for wanted in get_args(Confidence):
        yield from ((math.inf, each) for confidence, each in actions if confidence == wanted)


def middles(history: StepHistory) -> list[tuple[float, Snippet]]:
    """Return the rest of the user's long messages, which is often pasted. Rules come first."""
    asked = (s for each in _from_the_user(history) for s in each.narrative if s.section == "asked")
    rest = [(math.inf, each) for each in asked if not _is_at_an_end(each)]
    return sorted(rest, key=lambda each: not RULE.search(each[1].lines[0].text))


def _last_changes(history: StepHistory) -> Iterator[StepExtract]:
    """Yield the call that last changed each file, newest first."""
    changed: set[str] = set()
    for each in reversed(history.steps):
        if each.step.id and not each.has_failed and not changed.issuperset(each.effects.written):
            changed.update(each.effects.written)
            yield each


def _from_the_user(history: StepHistory) -> Iterator[StepExtract]:
    """Yield the user's messages, newest first. One that was sent many times comes once."""
    said: set[str] = set()
    for each in reversed(history.steps):
        if each.step.kind in ("task", "note") and each.step.text not in said:
            said.add(each.step.text)
            yield each


def _is_at_an_end(snippet: Snippet) -> bool:
    return snippet.narrative_score >= TUNING.instruction_weight * _MIDDLE


def narrative_scores(history: StepHistory) -> Iterator[tuple[float, Snippet | StepExtract]]:
    """Score the snippets that say what happened, and the calls to list.

    Of calls, delegations, actions and each file's last change score highest.
    """
    planners: set[str] = set()
    last_changes = set(_last_changes(history))
    following: StepExtract | None = None
    for extract, age in zip(reversed(history.steps), reversed(history.ages), strict=True):
        step, snippets = extract.step, extract.narrative
        decay = 1 / (1 + age / TUNING.narrative_half_age)
        if extract.purpose == "plan" and isinstance(step, ActionStep) and replaces_the_plan(step):
            if step.tool_name in planners:
                snippets = [each for each in snippets if each.section == "thought"]
            planners.add(step.tool_name)
        yield from [(each.narrative_score * decay, each) for each in snippets]
        if following and following.step.kind == "task" and step.kind == "message":
            yield from (
                (TUNING.instruction_weight * decay / 2, s) for s in _reply_ends(extract, following)
            )
        if step.kind == "delegation":
            yield from (
                (TUNING.instruction_weight * decay / 3, each)
                for each in _request_and_answer(extract)
            )
        if step.id:
            if step.kind == "delegation" or extract.action or extract in last_changes:
                yield TUNING.instruction_weight * decay / 3, extract
            else:
                yield TUNING.edit_weight * (decay if extract.has_failed else _recency(age)), extract
        following = extract


def _reply_ends(reply: StepExtract, task: StepExtract) -> list[Snippet]:
    """Pick the sentences that open and end a reply.

    Its opening says whether the work is done, and a short task after it refers to its end.
    """
    if len(task.step.text) > _SHORT_TASK:
        return reply.narrative[:1]
    return [
        *reply.narrative[:1],
        *(_questions(reply.narrative)[-_MOST_QUESTIONS:] or reply.narrative[-1:]),
    ]


def _request_and_answer(delegation: StepExtract) -> list[Snippet]:
    """Pick the fewest sentences that say what was asked of an agent and what it answered."""
    asked, answer = (
        [s for s in delegation.narrative if s.section == n] for n in ("asked", "answer")
    )
    return [
        *asked[:1],
        *_questions(asked)[-1:],
        *nlargest(2, answer, attrgetter("narrative_score")),
    ]


def _questions(snippets: list[Snippet]) -> list[Snippet]:
    return [each for each in snippets if each.lines[0].text.rstrip("*_ ").endswith("?")]


def line_scores(history: StepHistory) -> Iterator[tuple[float, Snippet]]:
    """Score the lines that a later call may have to quote, unless their file was replaced since."""
    scale = TUNING.line_weight * _requote_factor(history)
    for at, extract, age in history.since(_CALLS_FOR_LINES):
        decay = scale * (1 + age) ** -TUNING.line_age_power
        for snippet in extract.quotable:
            if (file := history.file(snippet.path)) is None:
                yield decay, snippet
            elif file.replaced_at <= at:
                yield (
                    snippet.quote_factor * decay * TUNING.file_in_use_factor ** _recency(file.age),
                    snippet,
                )


def _requote_factor(history: StepHistory) -> float:
    """Return a factor that grows with how often this agent's edits quote lines from long before.

    Other agents read lines again just before they edit them, and so need few kept.
    """
    calls = [extract for _, extract, _ in history.since(_CALLS_FOR_LINES) if extract.step.id]
    requotes = 0
    for at, extract in enumerate(calls):
        if extract.quoted_keys:
            newest = calls[max(at - _NEWEST_CALLS, 0) : at]
            requotes += bool(extract.quoted_keys.difference(*(each.keys for each in newest)))
    return float(((requotes + 1) / (len(calls) + 10) * 10) ** TUNING.requote_power)


def name_scores(history: StepHistory, count: Count) -> list[tuple[float, str]]:
    """Score the names that a tool showed first. The agent can come up with its own names again."""
    uses: defaultdict[str, float] = defaultdict(float)
    known_before: dict[str, bool] = {}
    steps = list(zip(reversed(history.steps), map(_recency, reversed(history.ages)), strict=True))
    for extract, weight in steps:
        known_before |= extract.known_before
        for name in extract.argument_names:
            uses[name] += weight
    seen: dict[str, float] = {}
    for extract, weight in steps:
        if extract.result_names:
            sighting = weight / len(extract.result_names) ** TUNING.result_size_penalty
            # Of what was shown long ago among many, only what has been used counts.
            for name in (
                extract.result_names
                if sighting > TUNING.min_sighting
                else filter(uses.__contains__, extract.result_names)
            ):
                seen[name] = seen.get(name, 0) + sighting
    scale, power, use = TUNING.name_weight, TUNING.sightings_power, TUNING.use_bonus
    least = min(sorted(seen.values())[-_MOST_NAMES:], default=0)
    return [
        (scale * sightings**power * _name_factor(name, count) * (1 + use * uses.get(name, 0)), name)
        for name, sightings in seen.items()
        if (sightings >= least or name in uses) and not known_before[name]
    ]


@lru_cache(maxsize=20_000)
def _name_factor(name: str, count: Count) -> float:
    """Rate a name per token. A short word can be guessed, and a version is seldom used again."""
    tokens = count(f" {name}")
    if ((tokens < 3 or len(name) < 8) and not name[-1].isdigit()) or _NUMBER.fullmatch(name):
        return TUNING.guessable_name_factor / (tokens + 1)
    return (TUNING.file_name_factor if _FILE_NAME.fullmatch(name) else 1) / (tokens + 1)


def _recency(age: int) -> float:
    """Return a weight that is 1 for just now, and a half after a few calls."""
    return 1 / (1 + age / TUNING.use_half_age)
