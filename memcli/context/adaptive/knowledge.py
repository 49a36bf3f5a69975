"""What a session has shown and used so far, learned step by step."""

from __future__ import annotations

import re
from collections import Counter
from heapq import nlargest

from memcli.calls.effects import Edit, Effects, effects, same_file
from memcli.context.adaptive import text
from memcli.context.adaptive.facts import NEVER, File, Name, Passage
from memcli.context.adaptive.overwriting import overwritten
from memcli.context.adaptive.text import Line
from memcli.steps import ActionStep, Outgoing, Step

_MOST_NAMES = 1800
_MOST_PASSAGES = 700
_MOST_POINTERS = 60
_HOLDERS = 10
_USE_DECAY = 0.98
_TERM_CALLS = 60
_POINTER = re.compile(r"(?<![\w.-])([\w-]{1,80}\.[A-Za-z]\w{0,5})(?::|\", line |\()(\d{1,7})")
_DEFINED = re.compile(
    r"\b(?:def|func|fn|class|type|struct|function|interface|const|enum)\s+"
    r"(?:\([^)\n]{0,80}\)\s*)?(\w+)"
)
_COMMENT = re.compile(r"(?m)^[ \t]*(?://|#|\*|--)")
_SEARCH = re.compile(r"(?i)grep|\brg\b|search")
_PATH = re.compile(r"(?<!\S)[\w.@~-]*(?:/[\w.@*-]*)+")


class Knowledge:
    """Bounded in size, so that a compaction costs the same however long the session is."""

    def __init__(self) -> None:
        self.now, self.last_task, self.last_edit = 0, 0, NEVER
        self.names: dict[str, Name] = {}
        self.passages: list[Passage] = []
        self.edited_terms: dict[str, int] = {}
        self.sought_terms: dict[str, int] = {}
        """When each term was last searched for, or in a failure."""
        self.crowds: dict[int, int] = {}
        """How many names each call's result had."""
        self._files: dict[str, list[File]] = {}
        self._times: dict[int, int] = {}
        self._passages_made = 0

    def age_of(self, step_number: int) -> int:
        return self.now - self._times.get(step_number, NEVER)

    def learn(self, step: Step) -> None:
        """Take in a step, or a later version of one."""
        if step.step_number not in self._times:
            self.now += isinstance(step, Outgoing)
            self._times[step.step_number] = self.now
            self._learn_request(step)
        if isinstance(step, Outgoing) and (step.result or step.state == "completed"):
            self._learn_result(step)
        self._forget()

    def _name(self, word: str, holder: int | None, from_tool: bool = False) -> Name:
        name = self.names.get(word)
        if name is None:
            name = self.names[word] = Name(from_tool)
        if holder and holder not in name.holders:
            name.holders = [holder, *name.holders[: _HOLDERS - 1]]
        name.came_up, name.merit = self.now, None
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
            asked = text.asked(step)
            if len(asked) < 600 and _SEARCH.search(f"{step.peer} {asked}"):
                self.sought_terms |= dict.fromkeys(text.terms(_PATH.sub(" ", asked)), self.now)
            for word in text.names(asked):
                name = self._name(word, holder)
                name.uses = name.uses * _USE_DECAY ** (self.now - name.used) + 1
                name.used = self.now

    def _learn_result(self, call: Outgoing) -> None:
        shown, first_time = text.shown(call), call.step_number not in self.crowds
        done = effects(call) if isinstance(call, ActionStep) else Effects()
        paths = done.read or [edit.path for edit in done.edits]
        file = self._file(paths[0]) if len(set(paths)) == 1 else None
        mentions, defined = Counter(text.words(shown)), set(_DEFINED.findall(shown))
        words = list(filter(text.is_name, mentions))
        self.crowds[call.step_number] = len(words)
        for word in words:
            name = self._name(word, call.step_number, from_tool=True)
            name.crowd, name.mentions, name.file = len(words), mentions[word], file
            name.sightings += 1
            name.defined |= word in defined
        if call.state == "failed":
            self.sought_terms |= dict.fromkeys(text.terms(shown[:3000]), self.now)
        self._learn_pointers(shown)
        if first_time:
            self._learn_changes(call, done)
        self._learn_lines(call, shown, done, file)

    def _learn_pointers(self, shown: str) -> None:
        pointers = _POINTER.findall(shown)
        for name, number in pointers if len(pointers) <= _MOST_POINTERS else ():
            for passage in (p for file in self._files.get(name, ()) for p in file.passages):
                first = passage.lines[0].number
                if first and -4 <= int(number) - first <= len(passage.lines) + 2:
                    passage.pointed = self.now

    def _learn_changes(self, call: Outgoing, done: Effects) -> None:
        failed = call.state == "failed"
        for edit in done.edits:
            file = self._file(edit.path)
            file.touched = file.edited = self.last_edit = self.now
            if not failed:
                self._apply(call, edit, file, len(done.edits))
        # A command that failed may or may not have got as far as writing.
        for path in (*done.changed, *done.overwritten):
            for file in self._known(path):
                file.touched = file.edited = file.doubted = self.now
                if path in done.overwritten and not failed:
                    _retire(file.passages)

    def _apply(self, call: Outgoing, edit: Edit, file: File, edits: int) -> None:
        old = {line.strip() for line in edit.old}
        unplaced = (p for p in self.passages if not p.file and not p.keys.isdisjoint(old))
        passages = [passage for passage in (*file.passages, *unplaced) if not passage.gone]
        replaced = overwritten(edit, [passage.lines for passage in passages])
        for passage, dead in zip(passages, replaced, strict=True):
            passage.dead |= dead
        changed = "\n".join(old ^ {line.strip() for line in edit.new})
        self.edited_terms |= dict.fromkeys(text.terms(changed), self.now)
        for passage in self._keep(call, [Line(None, line) for line in edit.new], "written", file):
            passage.own = len(passage.keys - old) / len(passage.keys)
            passage.siblings *= edits

    def _learn_lines(self, call: Outgoing, shown: str, done: Effects, file: File | None) -> None:
        shape, lines = text.read_lines(shown, done.first_line, bool(done.read))
        for path in done.read:
            self._file(path).touched = self.now
        earlier = list(file.passages) if file and shape == "source" else []
        kept = self._keep(call, lines, shape, file)
        fresh = {key: passage for passage in kept for key in passage.keys}
        whole = not done.partial and len(lines) < 2000 and "truncated" not in shown
        for passage in earlier if call.state != "failed" else ():
            again = [fresh[key] for key in passage.keys if key in fresh]
            for newer in again:
                newer.pointed = max(newer.pointed, passage.pointed)
            passage.gone |= whole or len(again) >= 0.7 * len(passage.keys)

    def _keep(
        self, call: Outgoing, lines: list[Line], shape: str, file: File | None
    ) -> list[Passage]:
        kept, runs = [], list(text.passages(lines))
        for run in runs:
            self._passages_made += 1
            if keys := frozenset(filter(None, (text.key(line.text) for line in run))):
                body = "\n".join(line.text for line in run)
                passage = Passage(
                    step=call.step_number,
                    order=self._passages_made,
                    time=self.now,
                    lines=run,
                    shape=shape,
                    file=self._file(run[0].path) if run[0].path else file,
                    siblings=len(runs),
                    keys=keys,
                    terms=text.terms(body),
                    size=len(body),
                    prose=len(_COMMENT.findall(body)) / len(run),
                )
                kept.append(passage)
                if passage.file:
                    passage.file.passages.append(passage)
        self.passages += kept
        return kept

    def _forget(self) -> None:
        if len(self.names) > _MOST_NAMES * 5 // 4:
            self.names = dict(nlargest(_MOST_NAMES, self.names.items(), key=_staying_power))
        if self.now % _TERM_CALLS == 0:
            for terms in (self.edited_terms, self.sought_terms):
                for term in [term for term, at in terms.items() if at < self.now - _TERM_CALLS]:
                    del terms[term]
        if len(self.passages) > _MOST_PASSAGES * 5 // 4:
            live = [passage for passage in self.passages if not passage.gone]
            _retire(sorted(live, key=_recency)[:-_MOST_PASSAGES])
            for file in {passage.file for passage in self.passages if passage.file}:
                file.passages = [passage for passage in file.passages if not passage.gone]
            self.passages = [passage for passage in live if not passage.gone]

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


def _recency(passage: Passage) -> int:
    if passage.file is None:
        return 2 * passage.time - 30
    return passage.time + max(passage.file.touched, passage.time)


def _staying_power(item: tuple[str, Name]) -> float:
    """The call after which a name is worth no more than one seen once, just now."""
    name = item[1]
    seen = name.came_up + 10 * min(name.sightings, 8) + 40 * name.defined
    return max(name.used + 150, name.said + 100, seen) if name.from_tool else name.came_up
