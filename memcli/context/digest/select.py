"""Choosing the best candidates that fit, and writing them as a digest."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby
from operator import attrgetter

from memcli.calls.effects import Edit
from memcli.context.budget import Budget
from memcli.context.digest import extract
from memcli.context.digest.extract import Line, Notes, Section, Snippet
from memcli.context.digest.score import StepHistory
from memcli.context.parts import Part, StepSummary
from memcli.steps import Outgoing, Step
from memcli.text.quoting import indented
from memcli.text.shorten import clip

GAP = "…"
EDITED = f"{GAP} (edited)"


@dataclass
class DigestEntry:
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

    def summary(self) -> StepSummary:
        kept = sorted(self.snippets, key=attrgetter("order"))
        sections = {name: list(run) for name, run in groupby(kept, attrgetter("section"))}
        thought = " ".join(" ".join(self._prose(sections.pop("thought", []))).split())
        head = [f"you: {thought}"] if thought else []
        if self.heading is not None:
            values = f" ({' '.join(sorted(set(self.values.values())))})" if self.values else ""
            head.insert(0, self.heading + values + " (stale?)" * self.is_stale)
        lines = [line for name, run in sections.items() for line in self._section(name, run)]
        return StepSummary((self.notes.step.handle,), head[0], (*head[1:], *lines))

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


_SHORTEST_FRAGMENT = 3


def overwritten(edit: Edit, lines: Sequence[Line]) -> set[int]:
    """The indexes of those of these lines of the edited file that are no longer there.

    A file can have one line many times, so a line counts only among the neighbours that the
    edit quotes.
    """
    old, removed = _changes(tuple(edit.old), tuple(edit.new))
    body = "\n".join(line.text for line in lines)
    removed = [at for at in removed if old[at] in body]
    return set(_replaced(old, removed, lines)) if removed else set()


@lru_cache(maxsize=500)
def _changes(before: tuple[str, ...], after: tuple[str, ...]) -> tuple[list[str], list[int]]:
    old = [line.strip() for line in before if line.strip()]
    kept = {line.strip() for line in after}
    return old, [at for at, line in enumerate(old) if line not in kept]


def _replaced(old: list[str], removed: list[int], lines: Sequence[Line]) -> list[int]:
    known = [(index, line.text.strip()) for index, line in enumerate(lines) if line.text.strip()]

    def agrees(at: int, place: int) -> bool:
        if not (0 <= at < len(old) and 0 <= place < len(known)):
            return True
        quoted, line = old[at], known[place][1]
        # An edit may start and end in the middle of a line.
        at_an_end = at in (0, len(old) - 1) and len(quoted) >= _SHORTEST_FRAGMENT
        return quoted == line or (at_an_end and quoted in line)

    return [
        index
        for at in removed
        for place, (index, _) in enumerate(known)
        if all(agrees(at + step, place + step) for step in (0, -1, 1, -2, 2))
        # Or on one side only, since an earlier edit may have changed the other.
        or (min(at, place) >= 2 and all(agrees(at - step, place - step) for step in range(3)))
        or (
            at + 2 < len(old)
            and place + 2 < len(known)
            and all(agrees(at + step, place + step) for step in range(3))
        )
    ]


Candidate = tuple[float, Snippet | Notes | str]
"""A worth, and a snippet, a step to list, or a name."""

_ID_TOKENS = 7
_PLACE_TOKENS = 4
_LAST_TRIES = 60
"""How many offers in a row may be too large before the digest counts as full."""


class Digest:
    def __init__(self, frame: Budget, history: StepHistory, shown: Iterable[Notes]) -> None:
        """`shown` are the steps that the context has whole."""
        self._frame, self._history, self._count = frame, history, frame.sizer.count
        self.room = frame.room_for_digests
        self._entries: dict[Notes, DigestEntry] = {}
        self._keys: set[str] = set()
        self._names: set[str] = set()
        self._values: dict[str, DigestEntry] = {}
        self._hosts: dict[str, Notes] = {}
        self._taken: list[tuple[int, DigestEntry, Snippet | str | None]] = []
        turns = frame.transcript.turn_of
        self._open = {n for n in history.places if turns[n.step.step_number] not in frame.parts}
        self._quotable = {n for n in self._open if not frame.is_compressed(n.step.step_number)}
        self._calls = [n for n in reversed(history.steps) if n.step.id and n in self._quotable]
        for notes in shown:
            self._keys |= notes.keys
            self._names |= notes.names

    def choose(self, offers: Iterable[Candidate], leaving: int = 0) -> None:
        """Take offers until so much room is left."""
        misses = 0
        for _, item in offers:
            if type(item) is str:
                fits = item in self._names or self._keep_name(item)
            elif type(item) is Snippet:
                fits = item.notes not in self._open or self._keep_snippet(item)
            else:
                assert isinstance(item, Notes)
                fits = item not in self._open or self._entry(item, 0) is not None
            misses += not fits
            if misses > _LAST_TRIES or self.room <= leaving:
                return

    def tokens_of(self, steps: Iterable[Notes]) -> int:
        entries = (self._entries[notes] for notes in steps if notes in self._entries)
        return sum(self._part(entry).tokens for entry in entries)

    def close(self, steps: Iterable[Notes]) -> None:
        """These steps are shown whole after all."""
        for notes in steps:
            self._open.discard(notes)
            self._quotable.discard(notes)
            self._entries.pop(notes, None)
            self._keys |= notes.keys
            self._names |= notes.names

    def parts(self) -> list[Part]:
        entries = sorted(self._entries.values(), key=lambda e: self._history.places[e.notes])
        return [self._part(each) for each in entries if each.heading is not None or each.snippets]

    def give_back(self, tokens: int) -> None:
        """Drop what was chosen last. Choosing goes by sums, which the text may exceed a little."""
        goal = self.room + tokens
        while self._taken and self.room < goal:
            paid, entry, item = self._taken.pop()
            self.room += paid
            entry.drop(item)

    def _part(self, entry: DigestEntry) -> Part:
        kept = "it is listed, with no more"
        if entry.snippets or entry.values:
            kept = "what matters most of it is kept"
        why = f"it is older than the newest steps; {kept}"
        return self._frame.sizer.text([entry.notes.step], entry.summary(), why=why)

    def _pay(self, tokens: int, entry: DigestEntry, item: Snippet | str | None) -> None:
        self.room -= tokens
        self._taken.append((tokens, entry, item))

    def _entry(self, notes: Notes, tokens: int, *, headed: bool = True) -> DigestEntry | None:
        """A step's entry, if there is room for it and so many tokens more."""
        entry = self._entries.get(notes)
        if entry and (entry.heading is not None or not headed):
            return entry if tokens <= self.room else None
        if self.room < tokens + _ID_TOKENS:
            return None
        heading = self._heading(notes) if headed else None
        cost = (0 if entry else _ID_TOKENS) + (self._count(heading) if heading else 0)
        if self.room < tokens + cost:
            return None
        opened = self._entries.setdefault(notes, DigestEntry(notes))
        opened.heading = heading
        self._pay(cost, opened, None)
        if heading and notes.step.id:
            if notes.step.kind == "call":  # A report must not turn into a list of names.
                self._hosts |= notes.holds
            self._cover(_names_in(heading))
        return opened

    def _keep_name(self, name: str) -> bool:
        notes = self._hosts.get(name) or next((n for n in self._calls if name in n.names), None)
        if notes not in self._quotable or notes is None:
            return True
        value, tokens, names = notes.values.get(name) or self._value(notes, name)
        entry = self._entries.get(notes)
        if entry is None or entry.heading is None:
            entry = self._entry(notes, tokens + 1)
        if entry is None or tokens >= self.room:
            return False
        if name not in self._names:
            self._pay(tokens + (not entry.values), entry, name)
            entry.values[name], self._values[name] = value, entry
            self._names.update(names)
        return True

    def _value(self, notes: Notes, name: str) -> tuple[str, int, list[str]]:
        whole = extract.whole_value(name, notes.whole_text)
        names = [name] if whole == name else extract.names(whole)
        return notes.values.setdefault(name, (whole, self._count(f" {whole}"), names))

    def _keep_snippet(self, snippet: Snippet) -> bool:
        notes = snippet.notes
        known = self._entries.get(notes)
        is_said = snippet.keys and snippet.keys <= self._keys
        if is_said or (known and snippet in known.snippets):
            return True
        if snippet.section != "thought" and notes not in self._quotable:
            return True
        lines = self._lines(snippet)
        if not any(line != EDITED for line in lines):
            return True
        tokens = self._frame.sizer.lines(lines) + (not snippet.is_code)
        if snippet.is_code:
            near = (notes.by_order.get(snippet.order + side) for side in (-1, 1))
            tokens += _PLACE_TOKENS * (1 - sum(n in known.snippets for n in near) if known else 1)
        entry = self._entry(notes, tokens, headed=snippet.section != "thought")
        if entry is None:
            return False
        entry.snippets[snippet] = lines
        file = self._history.file(snippet.path)
        entry.is_stale |= bool(file and file.doubted > self._history.places[notes])
        self._pay(tokens, entry, snippet)
        self._keys.update(snippet.keys if EDITED not in lines else ())
        if notes.step.id and EDITED not in lines:
            self._cover(snippet.names())
        return True

    def _lines(self, snippet: Snippet) -> list[str]:
        """Code is without blank lines, and has a gap where later edits have replaced some."""
        if not snippet.is_code:
            return [snippet.lines[0].text]
        file, place = self._history.file(snippet.path), self._history.places[snippet.notes]
        if file and file.overwritten > place and snippet.section == "written":
            return []
        dead: set[int] = set()
        for at, edit in file.edits if file and snippet.section != "asked" else ():
            if at > place:
                dead |= overwritten(edit, snippet.lines)
        if not dead:
            return snippet.indented()
        lines: list[str] = []
        for index, line in enumerate(snippet.lines):
            if index not in dead:
                lines += indented(line.text)
            elif index - 1 not in dead:
                lines.append(EDITED)
        return lines

    def _cover(self, names: Iterable[str]) -> None:
        """These names are now in view, so one that was kept by itself can go."""
        for name in self._values.keys() & names:
            if (entry := self._values.pop(name)).values.get(name) == name:
                del entry.values[name]
                self.room += entry.notes.values[name][1]
        self._names.update(names)

    def _heading(self, notes: Notes) -> str:
        step, frame = notes.step, self._frame
        if not isinstance(step, Outgoing):
            return f"{_speaker(step)}:"
        if step.step_number in frame.summaries or frame.is_compressed(step.step_number):
            return frame.sizer.summary(step, frame.summaries)
        if step.kind == "delegation":
            heading = f"you asked {clip(step.peer or 'an agent', 40)}"
        elif notes.purpose == "plan" and notes.told:  # Its arguments follow as the plan's lines.
            heading = clip(step.peer or "", extract.HEADING)
        else:
            heading = frame.sizer.described(step, extract.HEADING)
        if notes.has_failed:
            fixed = self._history.fixed_by(notes)
            state = "failed" if step.state == "completed" else step.state
            return f"{heading}: {state}, {f'but worked as {fixed}' if fixed else 'not fixed since'}"
        return heading if step.state == "completed" else f"{heading}: {step.state}"


_names_in = lru_cache(maxsize=1000)(extract.names)


def _speaker(step: Step) -> str:
    who = step.who
    return clip(who, 40) if who else {"task": "user", "message": "you"}.get(step.kind, step.kind)
