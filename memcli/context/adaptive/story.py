"""What someone who took over would have to know, by what it is worth for each token."""

from __future__ import annotations

from collections.abc import Iterator
from heapq import nlargest
from operator import attrgetter

from memcli.calls.describe import replaces_the_plan
from memcli.context.adaptive.history import History
from memcli.context.adaptive.needs import lately
from memcli.context.adaptive.notes import Notes, Snippet
from memcli.context.adaptive.tuning import TUNING
from memcli.steps import ActionStep

_SHORT_TASK = 200
_MOST_QUESTIONS = 4


def told(history: History) -> Iterator[tuple[float, Snippet | Notes]]:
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
