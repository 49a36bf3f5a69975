"""Knowing the steps of a log again in a caller's messages, which may have changed in any way."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from memcli.steps import ActionStep, Outgoing, Step
from memcli.values import fingerprint, to_json

FIT = "fit"
"""The key in `extra` of a step that was made from a caller's message. It holds fingerprints: of
the step it came `after`, of the `answer` that was sent for it, and of the request it was `born` of.
"""


class Sought(NamedTuple):
    """A step of the caller's messages."""

    identity: str
    after: str
    is_pending: bool
    """No reply follows it. So it may be new even if the same was said before."""


class Known(NamedTuple):
    """A step that the log has, or had."""

    identity: str
    after: str
    number: int
    status: Literal["open", "settled", "hidden", "erased"]
    """An open one is a task that has not been answered."""


def identity(step: Step) -> str:
    """The same for a step in any form that a provider or a framework gives it, answered or not."""
    said: list[Any] = [step.kind]
    if isinstance(step, Outgoing):
        asked = (
            sorted(step.tool_args.items(), key=str) if isinstance(step, ActionStep) else step.text
        )
        said += step.call_id, step.peer, asked, step.thought or ""
    else:
        said += step.text, *((step.extra or {}).get(key) for key in ("images", "files"))
    return fingerprint(to_json(said))


def prints_of(step: Step) -> dict[str, str]:
    found = (step.extra or {}).get(FIT)
    return found if isinstance(found, dict) else {}


def match(sought: Sequence[Sought], known: Sequence[Known]) -> list[Known | None]:
    """The known step that each is, if any. Among equals, the first in `known` is taken first.

    Those that follow the same step as before are paired first, so that of two equal messages, the
    right one is taken to be gone.
    """
    exact: dict[tuple[str, str], list[Known]] = {}
    for each in reversed(known):
        exact.setdefault(each[:2], []).append(each)
    found = [_take(exact.get(each[:2]), each, ("hidden",)) for each in sought]
    left = {each for others in exact.values() for each in others}
    if left and None in found:
        loose: dict[str, list[Known]] = {}
        for each in filter(left.__contains__, reversed(known)):
            loose.setdefault(each.identity, []).append(each)
        for at, one in enumerate(sought):
            if found[at] is None:
                found[at] = _take(loose.get(one.identity), one, ("hidden", "settled", "erased"))
    return found


def _take(candidates: list[Known] | None, sought: Sought, stale: tuple[str, ...]) -> Known | None:
    for at in reversed(range(len(candidates or ()))):
        if candidates and not (sought.is_pending and candidates[at].status in stale):
            return candidates.pop(at)
    return None
