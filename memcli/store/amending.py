"""Whether a run goes on from what is stored of it, and how the stored steps must change."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice

from memcli.log.events import is_fact, steps_in
from memcli.log.runs import Run
from memcli.steps import STEP_TYPES, ActionStep, DelegationStep, MessageStep, Step
from memcli.store.codec import NUMBERS, encode
from memcli.store.log import Log
from memcli.store.writer import Writer
from memcli.values import FINAL_STATES


def entries_taken(run: Run, consumed: int) -> int | None:
    """How many entries a session has: those that it counts, and the facts among and after them.

    None if it has more than the run, because another process has read a longer file.
    """
    consumed -= run.start.steps
    counted = (at for at, entry in enumerate(run.entries) if not is_fact(entry))
    return next(islice(chain(counted, [len(run.entries)]), consumed, None), None)


@dataclass
class Changes:
    amended: list[Step]
    retracted: list[int]

    def apply(self, writer: Writer) -> None:
        for step in self.amended:
            writer.amend(step)
        for number in reversed(self.retracted):
            writer.retract(number)


def changes_for(log: Log, run: Run) -> Changes | None:
    """How the stored steps must change to begin this run. None if it is another run altogether."""
    start = run.start.steps
    with log.read() as reader:
        numbers = {at - start: number for at, number in reader.numbers().items() if at > start}
        entries, _ = reader.entries(min(numbers.values(), default=NUMBERS) - 1, kinds=STEP_TYPES)
        stored = {step.step_number: step for step in steps_in(entries)}
        consumed = reader.session.consumed
    read = steps_in(run.entries)
    changes = Changes([], [])
    for position, number in numbers.items():
        old, new = stored[number], read[position - 1] if position <= len(read) else None
        following = position - 1 - len(changes.retracted)
        if new is not None and not changes.retracted and _continues(old, new):
            if encode(old) != encode(new):
                changes.amended.append(new._with(step_number=number))
        elif isinstance(old, MessageStep) and absorbed(old.text, read[following : following + 3]):
            changes.retracted.append(number)
        else:
            return None
    return None if entries_taken(run, consumed - len(changes.retracted)) is None else changes


def _continues(old: Step, new: Step) -> bool:
    """Whether `new` is the step that was stored as `old`, perhaps with more known of it."""
    if (old.kind, old.timestamp) != (new.kind, new.timestamp):
        return False
    if old.kind == "compaction":  # Its summary may be written a line after the boundary.
        return new.text.startswith(old.text)
    if old.text != new.text:
        return False
    if isinstance(old, ActionStep) and isinstance(new, ActionStep):
        return old.peer == new.peer and (old.state not in FINAL_STATES or old.result == new.result)
    if isinstance(old, DelegationStep) and isinstance(new, DelegationStep):
        return old.task_id in (None, new.task_id)
    return True


def absorbed(remark: str, following: Sequence[Step]) -> bool:
    """Whether a remark that ended the file has turned out to be the start of the next step."""
    texts = (text for s in following for text in (*s.parts, (s.extra or {}).get("thought")))
    return any(isinstance(text, str) and remark.strip() in text for text in texts)
