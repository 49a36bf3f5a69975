"""How a compressed call reads: its id and description, then what was kept of it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from memcli.context.adaptive.facts import Passage
from memcli.context.parts import Summary
from memcli.steps import Step

GAP = "…"


@dataclass
class Block:
    step: Step
    heading: str
    values: dict[str, str] = field(default_factory=dict)
    """Each name that was kept, with the whole value that it is part of."""
    passages: list[Passage] = field(default_factory=list)

    def summary(self) -> Summary:
        values = f" ({' '.join(sorted(set(self.values.values())))})" if self.values else ""
        return Summary((self.step.handle,), self.heading + values, tuple(self._lines()))

    def _lines(self) -> Iterator[str]:
        before: Passage | None = None
        for passage in sorted(self.passages, key=lambda passage: passage.order):
            if not (before and before.order + 1 == passage.order and passage.lines[0].follows):
                yield _place(passage, before)
            yield from shown_lines(passage)
            before = passage
        if before and before.siblings > 1:
            yield GAP


def shown_lines(passage: Passage) -> Iterator[str]:
    """Its lines as they were, without blank ones, and with a gap where some were overwritten."""
    for index, line in enumerate(passage.lines):
        if index in passage.dead:
            if index - 1 not in passage.dead:
                yield f"{GAP} (edited)"
        elif line.text.strip():
            yield line.text


def _place(passage: Passage, before: Passage | None) -> str:
    """The line that marks a gap, and says where the text after it is from."""
    first, file = passage.lines[0], passage.file
    new_file = file and (before.file is not file if before else first.path is not None)
    words = [GAP, *([first.path or file.name] if file and new_file else ())]
    if passage.shape == "written":
        words.append("now:")
    elif first.number:
        words.append(f"L{first.number}")
    if file and file.doubted > passage.time:
        words.append("(stale?)")
    return " ".join(words)
