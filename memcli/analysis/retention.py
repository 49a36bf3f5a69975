"""How much of a session's story a context still holds: what was asked, answered and edited."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from memcli.analysis.needs import full_text
from memcli.calls.effects import effects
from memcli.context.parts import Part
from memcli.steps import ActionStep, DelegationStep, Step, TaskStep

KINDS = ("user_messages", "delegation_answers", "edited_files")

_RUN = 8
"""So many words in a row are a quotation, and no coincidence."""
_END = 500_000
"""Of a longer text only the two ends are read: its runs take fifty times its memory."""


@dataclass
class Retention:
    """Counts by kind."""

    kept: Counter[str] = field(default_factory=Counter)
    of: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class _Item:
    kind: str
    numbers: list[int]
    """The steps that it came from."""
    runs: set[tuple[str, ...]]
    """Any one of these runs of words shows it."""

    def is_in(self, text: str) -> bool:
        return not self.runs.isdisjoint(_runs(text, len(next(iter(self.runs)))))


class Story:
    def __init__(self, steps: Iterable[Step]) -> None:
        self._items = [item for item in _items(steps) if item.runs]

    def kept_in(self, parts: Sequence[Part]) -> Retention:
        """An item counts in a part that stands for its step, or in the agent's own summary."""
        shown = {
            step.step_number: part.text or _text(step) for part in parts for step in part.steps
        }
        summaries = [s.text for part in parts for s in part.steps if s.kind == "compaction"]
        found = Retention()
        for item in self._items:
            texts = {shown[number] for number in item.numbers if number in shown}
            found.of[item.kind] += 1
            found.kept[item.kind] += any(map(item.is_in, (*texts, *summaries)))
        return found


def _items(steps: Iterable[Step]) -> Iterator[_Item]:
    edits: dict[str, list[int]] = defaultdict(list)
    for step in steps:
        if isinstance(step, TaskStep):
            yield _Item("user_messages", [step.step_number], _quotations(step.task))
        elif isinstance(step, DelegationStep) and step.response:
            yield _Item("delegation_answers", [step.step_number], _quotations(step.response))
        elif isinstance(step, ActionStep) and step.state == "completed":
            done = effects(step)
            for path in {*done.overwritten, *(edit.path for edit in done.edits)}:
                edits[path].append(step.step_number)
    for path, numbers in edits.items():
        yield _Item("edited_files", numbers, _quotations(re.split(r"[/\\]", path)[-1]))


def _text(step: Step) -> str:
    """A request often has the words of its answer, and must not pass for it."""
    return step.result if isinstance(step, DelegationStep) else full_text(step)


def _quotations(text: str) -> set[tuple[str, ...]]:
    return set(_runs(text, min(len(_words(text)), _RUN)))


def _runs(text: str, length: int) -> Iterator[tuple[str, ...]]:
    words = _words(text)
    return zip(*(words[start:] for start in range(length)), strict=False)


def _words(text: str) -> list[str]:
    """Without the marks between them, which quoting adds and changes."""
    return re.findall(r"\w+", text if len(text) <= 2 * _END else f"{text[:_END]} {text[-_END:]}")
