"""What a session has shown and used so far. Time is counted in calls."""

from __future__ import annotations

import re
from collections import Counter, deque
from dataclasses import dataclass, field
from heapq import nlargest

from memcli.context.adaptive import text
from memcli.context.adaptive.text import Line
from memcli.context.effects import Edit, Effects, effects, same_file
from memcli.steps import ActionStep, Outgoing, Step

NEVER = -1000

_MOST_NAMES = 2500
_MOST_PASSAGES = 900
_HOLDERS = 4
_USE_DECAY = 0.98
_POINTER = re.compile(r"(?<![\w.-])([\w-]{1,80}\.[A-Za-z]\w{0,5})(?::|\", line |\()(\d{1,7})")
_DEFINED = re.compile(
    r"\b(?:def|func|fn|class|type|struct|function|interface|const|enum)\s+(?:\([^)\n]{0,80}\)\s*)?(\w+)"
)


@dataclass(slots=True)
class Name:
    from_tool: bool
    """Whether a tool showed it first. If not, the agent or the user can come up with it again."""
    holders: list[int] = field(default_factory=list)
    """The step numbers of the latest calls that held it."""
    used: int = NEVER
    uses: float = 0.0
    """A decaying count of the calls whose arguments had it, as of `used`."""
    said: int = NEVER
    seen: int = NEVER
    sightings: int = 0
    crowd: int = 0
    """How many names the result had that showed it last."""
    mentions: int = 0
    """How often that result had it."""
    defined: bool = False
    in_failure: bool = False
    file: File | None = None


@dataclass(slots=True, eq=False)
class File:
    path: str
    read: int = NEVER
    reads: int = 0
    edited: int = NEVER
    doubted: int = NEVER
    """When something last changed it in ways unknown."""
    edited_lines: deque[int] = field(default_factory=lambda: deque(maxlen=6))
    pointers: dict[int, int] = field(default_factory=dict)
    """When each line was last pointed at, as by a compiler or a search."""
    passages: list[Passage] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


@dataclass(slots=True, eq=False)
class Passage:
    step: int
    order: int
    time: int
    lines: list[Line]
    shape: str
    """`written`, for an edit's new text, or the shape of the result."""
    file: File | None
    siblings: int
    keys: frozenset[str]
    names: list[str]
    size: int
    showings: int = 1
    edited: int = NEVER
    dead: frozenset[int] = frozenset()
    """The indexes of lines that an edit has since replaced."""
    gone: bool = False


class Knowledge:
    """Bounded in size, so that a compaction costs the same however long the session is."""

    def __init__(self) -> None:
        self.now = 0
        self.last_task = 0
        self.last_edit = NEVER
        self.names: dict[str, Name] = {}
        self.passages: deque[Passage] = deque()
        self._files: dict[str, list[File]] = {}
        self._times: dict[int, int] = {}
        self._answered: set[int] = set()
        self._passages_made = 0

    def time_of(self, step_number: int) -> int:
        return self._times.get(step_number, NEVER)

    def learn(self, step: Step) -> None:
        """Take in a step, or a later version of one."""
        number = step.step_number
        if number not in self._times:
            self.now += isinstance(step, Outgoing)
            self._times[number] = self.now
            self._learn_request(step)
        if isinstance(step, Outgoing) and step.result:
            self._learn_result(step)
        if len(self.names) > _MOST_NAMES * 3 // 2:
            self.names = dict(nlargest(_MOST_NAMES, self.names.items(), key=_staying_power))

    def _name(self, word: str, holder: int | None, from_tool: bool = False) -> Name:
        name = self.names.get(word)
        if name is None:
            name = self.names[word] = Name(from_tool)
        if holder and holder not in name.holders:
            name.holders = [holder, *name.holders[: _HOLDERS - 1]]
        return name

    def _learn_request(self, step: Step) -> None:
        holder = step.step_number if step.id else None
        if step.kind == "task":
            self.last_task = self.now
        said = text.bounded((step.thought or "") if isinstance(step, Outgoing) else step.text)
        for word in text.names(said) if step.kind != "system" else ():
            self._name(word, holder).said = self.now
        self._learn_pointers(said)
        if isinstance(step, Outgoing):
            asked = text.strings(step.tool_args) if isinstance(step, ActionStep) else step.request
            for word in text.names(text.bounded(asked)):
                name = self._name(word, holder)
                name.uses = name.uses * _USE_DECAY ** (self.now - name.used) + 1
                name.used = self.now

    def _learn_result(self, call: Outgoing) -> None:
        shown, failed = text.bounded(call.result), call.state == "failed"
        done = effects(call) if isinstance(call, ActionStep) else Effects()
        paths = done.read or [edit.path for edit in done.edits]
        file = self._file(paths[0]) if len(set(paths)) == 1 else None
        words, defined = text.names(shown), set(_DEFINED.findall(shown))
        mentions = Counter(text.words(shown))
        for word in words:
            name = self._name(word, call.step_number, from_tool=True)
            name.seen, name.crowd, name.in_failure = self.now, len(words), failed
            name.mentions, name.file = mentions[word], file
            name.sightings += 1
            name.defined |= word in defined
        self._learn_pointers(shown)
        if call.step_number not in self._answered:
            self._answered.add(call.step_number)
            self._learn_changes(call, done, failed)
        self._learn_lines(call, shown, done, file)

    def _learn_pointers(self, shown: str) -> None:
        pointers = _POINTER.findall(shown)
        for name, line in pointers if len(pointers) <= 60 else ():
            for file in self._files.get(name, ()):
                file.pointers[int(line)] = self.now
                if len(file.pointers) > 40:
                    del file.pointers[next(iter(file.pointers))]

    def _learn_changes(self, call: Outgoing, done: Effects, failed: bool) -> None:
        for path in done.changed:
            for file in self._known(path):
                file.doubted = file.edited = self.now
        for edit in done.edits:
            self._file(edit.path).edited = self.last_edit = self.now
            if not failed:
                self._apply(call, edit, len(done.edits))
        # A shell redirection empties its file even when the command then fails.
        for path in done.overwritten if not failed or "command" in call.request[:12] else ():
            for file in self._known(path):
                file.edited = self.now
                _retire(file.passages)

    def _apply(self, call: Outgoing, edit: Edit, siblings: int) -> None:
        file = self._file(edit.path)
        old = {line.strip() for line in edit.old} - {""}
        removed = old - {line.strip() for line in edit.new}
        # An edit within a line overwrites that line, though it does not quote all of it.
        ends = {edit.old[0].strip(), edit.old[-1].strip()} if edit.old else set()
        fragments = [end for end in ends & removed if len(end) >= 8]
        at = None
        for passage in (p for p in self.passages if p.file in (file, None) and not p.gone):
            quoted = passage.keys & old
            if not quoted and passage.file is None:
                continue
            dead = {
                index
                for index, line in enumerate(passage.lines)
                if ((quoted or len(old) == 1) and line.text.strip() in removed)
                or any(fragment in line.text for fragment in fragments)
            }
            if quoted or dead:
                passage.dead, passage.edited = passage.dead | dead, self.now
                at = passage.lines[0].number or at
        if at:
            file.edited_lines.append(at)
        written = [Line(None, line) for line in edit.new]
        self._keep(call, list(text.passages(written)), "written", file, siblings)

    def _learn_lines(self, call: Outgoing, shown: str, done: Effects, file: File | None) -> None:
        shape, lines = text.read_lines(shown, done.first_line, bool(done.read))
        for path in done.read:
            read = self._file(path)
            read.read, read.reads = self.now, read.reads + 1
        earlier = list(file.passages) if file and shape == "source" else []
        kept = self._keep(call, list(text.passages(lines)), shape, file)
        if not earlier or not kept:
            return
        fresh = {key: passage for passage in kept for key in passage.keys}
        whole = not done.partial and len(lines) < 2000 and "truncated" not in shown
        for passage in earlier:
            again = [fresh[key] for key in passage.keys if key in fresh]
            for newer in again:
                newer.showings = max(newer.showings, passage.showings + 1)
                newer.edited = max(newer.edited, passage.edited)
            passage.gone |= whole or len(again) >= 0.7 * len(passage.keys)

    def _keep(
        self, call: Outgoing, runs: list[list[Line]], shape: str, file: File | None, times: int = 1
    ) -> list[Passage]:
        kept = []
        for lines in runs:
            self._passages_made += 1
            if keys := frozenset(filter(None, (text.key(line.text) for line in lines))):
                body = "\n".join(line.text for line in lines)
                own = self._file(lines[0].path) if lines[0].path else file
                place = call.step_number, self._passages_made, self.now
                facts = len(runs) * times, keys, text.names(body), len(body)
                kept.append(Passage(*place, lines, shape, own, *facts))
                if own:
                    own.passages.append(kept[-1])
        self.passages.extend(kept)
        if len(self.passages) > _MOST_PASSAGES * 5 // 4:
            self._forget_passages()
        return kept

    def _forget_passages(self) -> None:
        def recency(passage: Passage) -> int:
            file = passage.file
            return passage.time + (
                max(file.read, file.edited, passage.time) if file else passage.time - 30
            )

        live = [passage for passage in self.passages if not passage.gone]
        _retire(sorted(live, key=recency)[:-_MOST_PASSAGES])
        for file in {passage.file for passage in self.passages if passage.file}:
            file.passages = [passage for passage in file.passages if not passage.gone]
        self.passages = deque(passage for passage in live if not passage.gone)

    def _known(self, path: str) -> list[File]:
        namesakes = self._files.get(path.rpartition("/")[2], ())
        return [file for file in namesakes if same_file(file.path, path)]

    def _file(self, path: str) -> File:
        if known := self._known(path):
            return known[0]
        file = File(path)
        self._files.setdefault(file.name, []).append(file)
        return file


def _retire(passages: list[Passage]) -> None:
    for passage in passages:
        passage.gone = True


def _staying_power(item: tuple[str, Name]) -> float:
    name = item[1]
    return max(
        name.used + 150,
        name.said + 100,
        name.seen + 10 * min(name.sightings, 8) + 40 * name.defined,
    )
