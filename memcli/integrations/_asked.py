"""What an agent has asked of others, brought up to date and put into words for its model."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import cast

from memcli.calls.describe import summarize
from memcli.integrations.a2a import sent
from memcli.integrations.a2a.credentials import Keyring
from memcli.messages.a2a import follow_ups
from memcli.session.rolling import of_kind
from memcli.session.session import Session
from memcli.steps import ActionStep, DelegationStep, Outgoing, Step
from memcli.text.shorten import clip, shorten
from memcli.text.units import plural
from memcli.values import FINAL_STATES, as_text, to_json

_WIDTH = 160
_NOTE_WIDTH = 2000


def refresh(session: Session, steps: Sequence[Step]) -> dict[int, DelegationStep]:
    """Ask peers about the unfinished tasks that memcli sent. Returns those heard of, by number."""
    numbers = {step.step_number for step in steps if isinstance(step, DelegationStep)}
    tasks = [task for task in sent.unfinished(session) if task.step_number in numbers]
    if not tasks:
        return {}
    from memcli.integrations.a2a import following  # The SDK is slow to import.

    # It runs an event loop, and the caller's thread may be running one already.
    with ThreadPoolExecutor(1) as pool:
        silent = pool.submit(following.refresh, session, tasks, Keyring()).result()
    heard = (task.step_number for task in tasks if task.peer not in silent)
    return {number: cast(DelegationStep, session.step(number)) for number in heard}


def requests(
    session: Session, kind: str, peer: str, reach: Collection[int] | None
) -> tuple[list[Outgoing], int]:
    """Agents first, newest first; and how many were pruned. A filter looks through those too."""
    tasks, _, _, pruned = session.rolling()
    if reach is not None:
        tasks = [task for task in tasks if task.step_number in reach]
        outgoing = session.steps("delegation", "call") if pruned else tasks
        pruned = sum(step.step_number in reach for step in outgoing) - len(tasks)
    if kind or peer:
        kinds = ("delegation",) if kind == "agent" else ("delegation", "call")
        tasks, pruned = of_kind(cast(list[Outgoing], session.steps(*kinds)), kind or None), 0
        tasks = [task for task in tasks if reach is None or task.step_number in reach]
    named = (task for task in reversed(tasks) if peer.casefold() in (task.peer or "").casefold())
    # Looking at the list must not move it, or `skip` would miss its place.
    wanted = (task for task in named if task.peer != "rolling_memory")
    return sorted(wanted, key=lambda task: task.kind == "call"), pruned


def listing(
    session: Session,
    steps: Sequence[Step],
    heading: str,
    skip: int,
    limit: int,
    shown: Callable[[Step], Step],
) -> str:
    """A line for each step after the first `skip`, as far as they fit in `limit` tokens."""
    count, lines = session.counter, [heading]
    news = refresh(session, steps[skip:])
    whole = room = limit - count(f"{heading}\n{_left_out(len(steps), len(steps))}\n")
    for place, step in enumerate(steps[skip:], skip):
        width = _NOTE_WIDTH if step.kind == "note" else _WIDTH
        step = shown(news.get(step.step_number, step))
        while count(line := _line(step, news, width)) >= whole and width > 8:
            width //= 2
        room -= count(line) + 1
        if room < 0 and place > skip:
            return "\n".join([*lines, _left_out(len(steps) - place, place)])
        lines.append(line)
    return "\n".join(lines)


def dialogue(task: DelegationStep, is_current: bool) -> str:
    """All that was said, in order. Each quoted line starts with `>`, so none passes for a label."""
    said = [("Request", task.request)]
    for question, reply in follow_ups(task.extra):
        said += [("The peer said", as_text(question)), ("Follow-up", as_text(reply))]
    said += [("Answer", task.response or ""), ("Error", task.error or "")]
    lines = [f"To {_quoted(task.peer or 'an agent', _WIDTH)}: {_state(task, is_current)}"]
    for label, text in said:
        if text:
            lines += [f"{label}:", "".join(f"> {line}" for line in text.splitlines(keepends=True))]
    return "\n".join(lines)


def _left_out(count: int, skip: int) -> str:
    return f"{count} more left out: pass skip={skip}."


def _line(step: Step, current: Collection[int], width: int) -> str:
    if isinstance(step, ActionStep):
        return f"[{step.handle}] {step.state}: {_quoted(summarize(step), width * 2)}"
    if not isinstance(step, DelegationStep):
        return f"[{step.handle}] pinned note: {_quoted(step.text, width)}"
    line = f"[{step.handle}] {_state(step, step.step_number in current)}: asked"
    line += f" {_quoted(step.peer or 'an agent', width)} {_quoted(step.request, width)}"
    if later := follow_ups(step.extra):
        line += f", {plural(len(later), 'follow-up')}"
    for label, text in (("answer", step.response), ("error", step.error)):
        line += f", {label} {_quoted(text, width)}" if text else ""
    return line


def _state(task: DelegationStep, is_current: bool) -> str:
    return (
        task.state if is_current or task.state in FINAL_STATES else f"{task.state} when last seen"
    )


def _quoted(text: str, width: int) -> str:
    """On one line and as a JSON string, so that others' words cannot pass for the list's own."""
    return to_json(shorten(clip(text, width), width * 2))
