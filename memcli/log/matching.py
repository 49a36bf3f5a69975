"""Matching a caller's messages, which may have changed in any way, to the steps of a log."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from memcli.steps import ActionStep, Outgoing, Step
from memcli.values import fingerprint, to_json

FIT = "fit"
"""The key in `extra` of a step that was made from a caller's message.

It holds hashes: `after` is that of the step before it, `answer` that of the result that was sent
for it, and `request_hash` that of the request which the model answered with it.
"""


class Incoming(NamedTuple):
    """A step of the caller's messages."""

    identity: str
    after: str
    is_pending: bool
    """Whether no reply follows it. If so, it may be new even though the same was said before."""
    is_system: bool = False


class Expired(NamedTuple):
    """What is kept of a step that a history limit erased, so that requests stay the same."""

    id: str | None
    request_hash: str | None


class StoredMessage(NamedTuple):
    """A step that the log has, or had."""

    identity: str
    after: str
    number: int
    status: Literal["open", "settled", "hidden", "erased"]
    """An open one is a task that has not been answered."""
    expired: Expired | None = None
    """Set for an erased step that may still be sent."""


def identity(step: Step) -> str:
    """Return a hash of what a step says or asks, in whichever form a provider gave it."""
    said: list[Any] = [step.kind]
    if isinstance(step, Outgoing):
        asked = (
            sorted(step.tool_args.items(), key=str) if isinstance(step, ActionStep) else step.text
        )
        said += step.call_id, step.peer, asked, step.thought or ""
    else:
        said += step.text, *(step.extras.get(key) for key in ("images", "files"))
    return fingerprint(to_json(said))


def hashes_of(step: Step) -> dict[str, str]:
    found = step.extras.get(FIT)
    return found if isinstance(found, dict) else {}


def match(
    incoming: Sequence[Incoming], stored: Sequence[StoredMessage], *, is_retry: bool = False
) -> list[StoredMessage | None]:
    """Return the stored step for each incoming one, if any.

    After the unchanged start, those that follow the same step as before are paired first, so that
    of two equal messages, the right one is taken to be gone. But the first of all has lost what it
    followed if a window slid. In a retry of an unanswered request, nothing erased is new.
    """
    has_erased = any(each.status == "erased" for each in stored)
    stored = _without_replaced(incoming, stored) if has_erased else stored
    found: list[StoredMessage | None] = [*_unchanged(incoming, stored)]
    found += [None] * (len(incoming) - len(found))
    opening = sum(not each.after for each in incoming)
    for part in incoming[:opening], incoming:
        _pair(part, stored, found, exactly=True)
        _pair(part, stored, found, exactly=False)
    for at in _asked_anew(incoming, found) if has_erased and not is_retry else ():
        found[at] = None
    return found


def _without_replaced(
    incoming: Sequence[Incoming], stored: Sequence[StoredMessage]
) -> list[StoredMessage]:
    """Leave out erased steps that were said again, unless the messages have both."""
    spare = Counter(each[:2] for each in incoming)
    present = [each for each in stored if each.status in ("open", "settled")]
    spare.subtract(each[:2] for each in present)
    again = {each[:2] for each in present if spare[each[:2]] <= 0}
    return [each for each in stored if each.status != "erased" or each[:2] not in again]


def _asked_anew(incoming: Sequence[Incoming], found: Sequence[StoredMessage | None]) -> list[int]:
    """Return the positions of questions that say what erased ones said, in a new conversation.

    That is one which ends on such a question, and whose last reply, if any, is newer than it.
    """
    spoken = [at for at, each in enumerate(incoming) if not each.is_system]
    erased = [at for at in spoken if (stored := found[at]) and stored.status == "erased"]
    if not erased or erased[-1] != spoken[-1] or not incoming[erased[-1]].is_pending:
        return []
    question = found[erased[-1]]
    reply = next((found[at] for at in reversed(spoken) if not incoming[at].is_pending), None)
    if question and reply and reply.number < question.number:
        return []
    return [at for at in erased if incoming[at].is_pending]


def _unchanged(
    incoming: Sequence[Incoming], stored: Sequence[StoredMessage]
) -> list[StoredMessage]:
    found: list[StoredMessage] = []
    for each in stored:
        if len(found) == len(incoming) or each.status == "hidden":
            break
        one = incoming[len(found)]
        may_have_moved = each.status == "open" or (each.status == "settled" and not one.is_pending)
        if each.identity == one.identity and (may_have_moved or each.after == one.after):
            found.append(each)
        elif each.status != "erased":
            break
    return found


def _pair(
    incoming: Sequence[Incoming],
    stored: Sequence[StoredMessage],
    found: list[StoredMessage | None],
    *,
    exactly: bool,
) -> None:
    """Fill the gaps in `found`."""
    width, stale = (2, ("hidden",)) if exactly else (1, ("hidden", "settled", "erased"))
    taken, free, last = set(found), defaultdict(list), 0
    for each in stored if None in found[: len(incoming)] else ():
        if each not in taken:
            free[each[:width]].append(each)
    for at, one in enumerate(incoming):
        if found[at] is None and (equals := free.get(one[:width])):
            found[at] = _take(equals, stale if one.is_pending else (), last)
        if one.after and (paired := found[at]):
            last = paired.number


def _take(equals: list[StoredMessage], stale: tuple[str, ...], last: int) -> StoredMessage | None:
    """Take the next after the step that was paired `last`, or else the first."""
    usable = [each for each in equals if each.status not in stale]
    if not usable:
        return None
    later = (each for each in usable if each.number > last > 0)
    equals.remove(chosen := min(later, key=lambda each: each.number, default=usable[0]))
    return chosen


def out_of_order(places: Sequence[tuple[float, ...]]) -> set[int]:
    """Return the fewest positions without which the places ascend, and the later on a tie."""
    if all(before < after for before, after in pairwise(places)):
        return set()
    falling = {place: -rank for rank, place in enumerate(sorted(places))}
    starts: list[int] = []  # For each length, where the best ascending run that long starts.
    following: dict[int, int] = {}
    for at in reversed(range(len(places))):
        length = bisect_left(starts, falling[places[at]], key=lambda one: falling[places[one]])
        following[at] = starts[length - 1] if length else -1
        starts[length : length + 1] = [at]
    at = starts[-1]
    while at >= 0:
        at = following.pop(at)
    return set(following)
