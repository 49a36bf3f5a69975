"""How a step reads in a digest: its id and heading, and then what was kept of it, indented."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter

from memcli.context.adaptive.notes import Notes, Section, Snippet
from memcli.context.parts import Summary
from memcli.text.quoting import indented

GAP = "…"
EDITED = f"{GAP} (edited)"


@dataclass
class Entry:
    notes: Notes
    heading: str | None = None
    """None while only the thought before a call is kept."""
    values: dict[str, str] = field(default_factory=dict)
    """Each name that was kept, with the whole value that it is part of."""
    snippets: dict[Snippet, list[str]] = field(default_factory=dict)
    """With their lines as they are shown."""
    is_stale: bool = False

    def drop(self, item: Snippet | str | None) -> None:
        """Take out a snippet, a name, or with None the heading."""
        if item is None:
            self.heading = None
        elif isinstance(item, str):
            self.values.pop(item, None)
        else:
            del self.snippets[item]

    def summary(self) -> Summary:
        kept = sorted(self.snippets, key=attrgetter("order"))
        sections = {name: list(run) for name, run in groupby(kept, attrgetter("section"))}
        thought = " ".join(" ".join(self._prose(sections.pop("thought", []))).split())
        head = [f"you: {thought}"] if thought else []
        if self.heading is not None:
            values = f" ({' '.join(sorted(set(self.values.values())))})" if self.values else ""
            head.insert(0, self.heading + values + " (stale?)" * self.is_stale)
        lines = [line for name, run in sections.items() for line in self._section(name, run)]
        return Summary((self.notes.step.handle,), head[0], (*head[1:], *lines))

    def _section(self, name: Section, snippets: list[Snippet]) -> Iterator[str]:
        if snippets[0].is_code:
            yield from self._code(snippets)
            return
        if name == "answer" and self.notes.step.kind != "call":
            yield "answer:"
        yield from (each for line in self._prose(snippets) for each in indented(line))

    def _prose(self, snippets: list[Snippet]) -> list[str]:
        lines: list[str] = []
        for snippet in snippets:
            words = snippet.lines[0].text
            if snippet.lines[0].follows and self._neighbour(snippet, -1) not in self.snippets:
                words = words if lines and lines[-1].endswith(GAP) else f"{GAP} {words.lstrip()}"
            if (after := self._neighbour(snippet, 1)) and after not in self.snippets:
                words = f"{words} {GAP}"
            if lines and not snippet.starts_line:
                lines[-1] += f" {words}"
            else:
                lines.append(words)
        return lines

    def _code(self, snippets: list[Snippet]) -> Iterator[str]:
        before: Snippet | None = None
        for snippet in snippets:
            if before is None or before.order + 1 != snippet.order:
                yield from _place(snippet, before, self.heading or "")
            yield from self.snippets[snippet]
            before = snippet
        if before and self._neighbour(before, 1):
            yield GAP

    def _neighbour(self, snippet: Snippet, side: int) -> Snippet | None:
        return self.notes.by_order.get(snippet.order + side)


def _place(snippet: Snippet, before: Snippet | None, heading: str) -> Iterator[str]:
    """The line that marks a gap, and says what the text after it is."""
    first, name = snippet.lines[0], (snippet.path or "").rpartition("/")[2]
    is_other = snippet.path != before.path if before else name not in heading
    words = [GAP] if before or first.follows else []
    if name and is_other:
        words.append(" ".join((first.path or name).split()))
    if snippet.section == "shown" and first.number:
        words.append(f"L{first.number}")
    elif snippet.path and snippet.section != "shown" and (is_other or not before):
        words.append("now:" if snippet.section == "written" else "removed:")
    if words:
        yield " ".join(words if words[0] == GAP or len(words) == 1 else [GAP, *words])
