"""Choosing the best candidates that fit, and writing them as a digest."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby
from operator import attrgetter

from memcli.calls.effects import Edit
from memcli.context.digest.extract import (
    HEADING_WIDTH,
    Line,
    Section,
    Snippet,
    StepExtract,
    names_in,
    whole_value,
)
from memcli.context.digest.score import StepHistory
from memcli.context.parts import Part, Sizer, StepSummary
from memcli.log.fold import LogState
from memcli.steps import Outgoing, Step
from memcli.text.quoting import indented
from memcli.text.shorten import GAP, clip

EDITED = f"{GAP} (edited)"

_SHORTEST_FRAGMENT = 3

Candidate = tuple[float, Snippet | StepExtract | str]
"""Something that a digest could keep, after its score: a snippet, a step to list, or a name."""

_ID_TOKENS = 7
_GAP_LINE_TOKENS = 4
_MOST_MISSES = 60
"""How many candidates in a row may be too large before the digest counts as full."""

_names_in_heading = lru_cache(maxsize=1000)(names_in)


class Digest:
    """A digest being filled: what is kept of each step so far, and the room that is left."""

    def __init__(
        self,
        history: StepHistory,
        state: LogState,
        room: int,
        sizer: Sizer,
        *,
        covered: Iterable[StepExtract],
        shown: Iterable[StepExtract],
    ) -> None:
        """Start a digest of the `covered` steps that leaves out what the `shown` ones say.

        `room` is in whatever unit `sizer` counts.
        """
        self.room = room
        self._history, self._state, self._sizer, self._count = history, state, sizer, sizer.count
        self._entries: dict[StepExtract, DigestEntry] = {}
        self._keys: set[str] = set()
        self._names: set[str] = set()
        self._values: dict[str, DigestEntry] = {}
        self._hosts: dict[str, StepExtract] = {}
        self._taken: list[tuple[int, DigestEntry, Snippet | str | None]] = []
        self._covered = set(covered)
        self._quotable = {n for n in self._covered if not state.is_compressed(n.step.step_number)}
        self._calls = [n for n in reversed(history.steps) if n.step.id and n in self._quotable]
        for extract in shown:
            self._keys |= extract.keys
            self._names |= extract.names

    def choose(self, candidates: Iterable[Candidate], leaving: int = 0) -> None:
        """Keep each candidate that fits, in order, until only `leaving` of the room is left."""
        misses = 0
        for _, item in candidates:
            if misses > _MOST_MISSES or self.room <= leaving:
                return
            if type(item) is str:
                fits = item in self._names or self._keep_name(item)
            elif type(item) is Snippet:
                fits = item.extract not in self._covered or self._keep_snippet(item)
            else:
                assert isinstance(item, StepExtract)
                fits = item not in self._covered or self._entry(item, 0) is not None
            misses += not fits

    def tokens_of(self, steps: Iterable[StepExtract]) -> int:
        """Return the size of these steps' entries."""
        entries = (self._entries[extract] for extract in steps if extract in self._entries)
        return sum(self._part(entry).tokens for entry in entries)

    def close(self, steps: Iterable[StepExtract]) -> None:
        """Drop these steps' entries, because the steps are shown whole after all."""
        for extract in steps:
            self._covered.discard(extract)
            self._quotable.discard(extract)
            self._entries.pop(extract, None)
            self._keys |= extract.keys
            self._names |= extract.names

    def parts(self) -> list[Part]:
        """Return the entries as parts of a context, oldest first."""
        entries = sorted(self._entries.values(), key=lambda e: self._history.positions[e.extract])
        return [self._part(each) for each in entries if each.heading is not None or each.snippets]

    def give_back(self, tokens: int) -> None:
        """Free so many tokens by dropping what was chosen last.

        Choosing adds up the sizes of pieces, which the finished text may exceed a little.
        """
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
        return self._sizer.text([entry.extract.step], entry.summary(), why=why)

    def _spend(self, tokens: int, entry: DigestEntry, item: Snippet | str | None) -> None:
        self.room -= tokens
        self._taken.append((tokens, entry, item))

    def _entry(
        self, extract: StepExtract, tokens: int, *, headed: bool = True
    ) -> DigestEntry | None:
        """Return a step's entry, made if need be. None if it and `tokens` more do not fit."""
        entry = self._entries.get(extract)
        if entry and (entry.heading is not None or not headed):
            return entry if tokens <= self.room else None
        if self.room < tokens + _ID_TOKENS:
            return None
        heading = self._heading(extract) if headed else None
        cost = (0 if entry else _ID_TOKENS) + (self._count(heading) if heading else 0)
        if self.room < tokens + cost:
            return None
        opened = self._entries.setdefault(extract, DigestEntry(extract))
        opened.heading = heading
        self._spend(cost, opened, None)
        if heading and extract.step.id:
            if extract.step.kind == "call":  # A report must not turn into a list of names.
                self._hosts |= extract.by_name
            self._note_in_view(_names_in_heading(heading))
        return opened

    def _keep_name(self, name: str) -> bool:
        """Put a name in the heading of a call that holds it. False only if it does not fit."""
        extract = self._hosts.get(name) or next((n for n in self._calls if name in n.names), None)
        if extract not in self._quotable or extract is None:
            return True
        value, tokens, names = extract.value_cache.get(name) or self._value(extract, name)
        entry = self._entries.get(extract)
        if entry is None or entry.heading is None:
            entry = self._entry(extract, tokens + 1)
        if entry is None or tokens >= self.room:
            return False
        if name not in self._names:
            self._spend(tokens + (not entry.values), entry, name)
            entry.values[name], self._values[name] = value, entry
            self._names.update(names)
        return True

    def _value(self, extract: StepExtract, name: str) -> tuple[str, int, list[str]]:
        whole = whole_value(name, extract.whole_text)
        names = [name] if whole == name else names_in(whole)
        return extract.value_cache.setdefault(name, (whole, self._count(f" {whole}"), names))

    def _keep_snippet(self, snippet: Snippet) -> bool:
        """Put a snippet in its step's entry. False only if it does not fit."""
        extract = snippet.extract
        known = self._entries.get(extract)
        is_repeated = snippet.keys and snippet.keys <= self._keys
        if is_repeated or (known and snippet in known.snippets):
            return True
        if snippet.section != "thought" and extract not in self._quotable:
            return True
        lines = self._lines(snippet)
        if not any(line != EDITED for line in lines):
            return True
        tokens = self._sizer.lines(lines) + (not snippet.is_code)
        if snippet.is_code:
            near = (extract.by_order.get(snippet.order + side) for side in (-1, 1))
            tokens += _GAP_LINE_TOKENS * (
                1 - sum(n in known.snippets for n in near) if known else 1
            )
        entry = self._entry(extract, tokens, headed=snippet.section != "thought")
        if entry is None:
            return False
        entry.snippets[snippet] = lines
        file = self._history.file(snippet.path)
        entry.is_stale |= bool(file and file.maybe_changed_at > self._history.positions[extract])
        self._spend(tokens, entry, snippet)
        self._keys.update(snippet.keys if EDITED not in lines else ())
        if extract.step.id and EDITED not in lines:
            self._note_in_view(snippet.names())
        return True

    def _lines(self, snippet: Snippet) -> list[str]:
        """Return a snippet's lines as shown. Code loses blank lines, and those edited since."""
        if not snippet.is_code:
            return [snippet.lines[0].text]
        file, place = self._history.file(snippet.path), self._history.positions[snippet.extract]
        if file and file.overwritten_at > place and snippet.section == "written":
            return []
        removed: set[int] = set()
        for at, edit in file.edits if file and snippet.section != "asked" else ():
            if at > place:
                removed |= _lines_removed(edit, snippet.lines)
        if not removed:
            return snippet.indented()
        lines: list[str] = []
        for index, line in enumerate(snippet.lines):
            if index not in removed:
                lines += indented(line.text)
            elif index - 1 not in removed:
                lines.append(EDITED)
        return lines

    def _note_in_view(self, names: Iterable[str]) -> None:
        """Record that these names are in view, and drop any that was kept by itself."""
        for name in self._values.keys() & names:
            if (entry := self._values.pop(name)).values.get(name) == name:
                del entry.values[name]
                self.room += entry.extract.value_cache[name][1]
        self._names.update(names)

    def _heading(self, extract: StepExtract) -> str:
        step, state = extract.step, self._state
        if not isinstance(step, Outgoing):
            return f"{_speaker(step)}:"
        if extract.action and not state.is_compressed(step.step_number):
            return extract.action.line
        if step.step_number in state.summaries or state.is_compressed(step.step_number):
            return self._sizer.summary(step, state.summaries)
        if step.kind == "delegation":
            heading = f"you asked {clip(step.peer or 'an agent', 40)}"
        elif (
            extract.purpose == "plan" and extract.narrative
        ):  # Its arguments follow as the plan's lines.
            heading = clip(step.peer or "", HEADING_WIDTH)
        else:
            heading = self._sizer.described(step, HEADING_WIDTH)
        if extract.has_failed:
            ended = "failed" if step.state == "completed" else step.state
            if last := self._history.last_try(extract):
                how = "worked" if last.has_worked else "failed"
                return f"{heading}: {ended}, last run as {last.step.id}, which {how}"
            return f"{heading}: {ended}"
        return heading if step.state == "completed" else f"{heading}: {step.state}"


@dataclass
class DigestEntry:
    """What a digest keeps of one step."""

    extract: StepExtract
    heading: str | None = None
    """None while only the thought before a call is kept."""
    values: dict[str, str] = field(default_factory=dict)
    """Each name that was kept, with the whole value that it is part of."""
    snippets: dict[Snippet, list[str]] = field(default_factory=dict)
    """The snippets that were kept, each with its lines as they are shown."""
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
            head.insert(0, self.heading + values + (" (stale?)" if self.is_stale else ""))
        lines: list[str] = []
        for name, run in sections.items():
            section = list(self._section(name, run))
            if lines and section and lines[-1][0] == section[0][0] == "\t":
                lines.append(GAP)
            lines += section
        return StepSummary((self.extract.step.handle,), head[0], (*head[1:], *lines))

    def _section(self, name: Section, snippets: list[Snippet]) -> Iterator[str]:
        if snippets[0].is_code:
            yield from self._code(snippets)
            return
        if name == "answer" and self.extract.step.kind != "call":
            yield "answer:"
        yield from (each for line in self._prose(snippets) for each in indented(line))

    def _prose(self, snippets: list[Snippet]) -> list[str]:
        lines: list[str] = []
        number = None
        for snippet in snippets:
            words = snippet.lines[0].text
            if snippet.lines[0].follows and self._neighbour(snippet, -1) not in self.snippets:
                words = words if lines and lines[-1].endswith(GAP) else f"{GAP} {words.lstrip()}"
            if (after := self._neighbour(snippet, 1)) and after not in self.snippets:
                words = f"{words} {GAP}"
            if snippet.lines[0].number == number:
                lines[-1] += f" {words}"
            else:
                lines.append(words)
            number = snippet.lines[0].number
        return lines

    def _code(self, snippets: list[Snippet]) -> Iterator[str]:
        before: Snippet | None = None
        for snippet in snippets:
            if before is None or before.order + 1 != snippet.order:
                yield from _gap_line(snippet, before, self.heading or "")
            yield from self.snippets[snippet]
            before = snippet
        if before and self._neighbour(before, 1):
            yield GAP

    def _neighbour(self, snippet: Snippet, side: int) -> Snippet | None:
        return self.extract.by_order.get(snippet.order + side)


def _speaker(step: Step) -> str:
    if step.who:
        return clip(step.who, 40)
    return {"task": "user", "message": "you"}.get(step.kind, step.kind)


def _gap_line(snippet: Snippet, before: Snippet | None, heading: str) -> Iterator[str]:
    """Yield the line that marks a gap before a snippet, and names its file and line."""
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


def _lines_removed(edit: Edit, lines: Sequence[Line]) -> set[int]:
    """Return the indexes of those `lines` of a file that this edit removed.

    A file can have one line many times, so a line counts only among the neighbours that the edit
    quotes.
    """
    old, removed = _removed_by(tuple(edit.old), tuple(edit.new))
    body = "\n".join(line.text for line in lines)
    removed = [at for at in removed if old[at] in body]
    return set(_matching_lines(old, removed, lines)) if removed else set()


@lru_cache(maxsize=500)
def _removed_by(before: tuple[str, ...], after: tuple[str, ...]) -> tuple[list[str], list[int]]:
    """Return an edit's old lines, stripped, and the indexes of those that its new text lacks."""
    old = [line.strip() for line in before if line.strip()]
    kept = {line.strip() for line in after}
    return old, [at for at, line in enumerate(old) if line not in kept]


def _matching_lines(old: list[str], removed: list[int], lines: Sequence[Line]) -> list[int]:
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
