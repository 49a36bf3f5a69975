"""How a session's calls depend on each other."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from memcli.analysis.ledger import file_name, names_written
from memcli.analysis.needs import Seen
from memcli.analysis.repeats import find_repeats
from memcli.calls.effects import meaning_of
from memcli.context.builder import CountsTokens
from memcli.log.events import Entry
from memcli.log.fold import LogState
from memcli.steps import Outgoing, Step, batches

Relation = Literal["uses", "retries", "repeats", "outdates"]


@dataclass(frozen=True)
class Link:
    """Reads as a sentence: the later call, `source`, uses or repeats the earlier, `target`."""

    source: Outgoing
    relation: Relation
    target: Outgoing
    detail: str = ""
    """The values used, or a repeat's cause."""


def find_links(entries: Sequence[Entry], counter: CountsTokens) -> list[Link]:
    steps = list(LogState(entries).steps.values())
    again = [
        Link(each.step, "retries" if each.cause == "retry" else "repeats", each.of, each.cause)
        for each in find_repeats(entries, counter)
    ]
    links = [
        *_uses(steps, counter),
        *again,
        *_outdated(step for step in steps if isinstance(step, Outgoing)),
    ]
    return sorted(links, key=lambda link: (link.source.step_number, link.target.step_number))


def _uses(steps: Sequence[Step], counter: CountsTokens) -> Iterator[Link]:
    """Each value is credited to the latest result that held it."""
    seen = Seen(counter)
    results: list[tuple[Outgoing, str]] = []
    # A call cannot have used a result of its own batch.
    for turn in batches(steps):
        calls = [step for step in turn if isinstance(step, Outgoing)]
        for call in calls:
            taken: dict[int, tuple[Outgoing, list[str]]] = {}
            for need in seen.needs(call):
                if giver := next((step for step, text in reversed(results) if need in text), None):
                    taken.setdefault(giver.step_number, (giver, []))[1].append(need)
            yield from (Link(call, "uses", by, ", ".join(values)) for by, values in taken.values())
        for step in turn:
            seen.learn(step)
        results += [(call, call.result) for call in calls]


def _outdated(calls: Iterable[Outgoing]) -> Iterator[Link]:
    """For each read, the first write that may have changed it, and the first to name its file."""
    current: defaultdict[str | None, list[Outgoing]] = defaultdict(list)
    unedited: defaultdict[str, list[Outgoing]] = defaultdict(list)
    for call in calls:
        meaning = meaning_of(call, {})
        if meaning.access == "read" and call.state == "completed":
            current[name := file_name(meaning)].append(call)
            if name:
                unedited[name].append(call)
        elif meaning.access == "write":
            names = names_written(meaning)
            edited = [read for name in names for read in unedited.pop(name, ())]
            reached: list[str | None] = [None, *names] if names else list(current)
            touched = [read for name in reached for read in current.pop(name, ())]
            details = {read.step_number: (read, "possibly") for read in touched}
            details |= {read.step_number: (read, "wrote the file") for read in edited}
            yield from (Link(call, "outdates", read, detail) for read, detail in details.values())
