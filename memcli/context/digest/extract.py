"""Taking a step apart into what a digest could keep of it."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from sys import intern
from typing import Literal, NamedTuple

from memcli.calls import describe, tools
from memcli.calls.describe import gist, headline, outcome_of
from memcli.calls.effects import Effects, call_info, effects, unusable_result
from memcli.calls.results import still_running, unwrap
from memcli.calls.scripts import inner_calls
from memcli.context.digest.weights import TUNING
from memcli.steps import ActionStep, DelegationStep, Outgoing, Step, TaskStep
from memcli.text.colours import uncoloured
from memcli.text.quoting import indented
from memcli.text.shorten import clip, error_lines
from memcli.text.words import leaves

LONGEST_READ = 200_000
"""How many characters of a result are looked into: half from each end."""

HEADING = 48
"""About how many characters of a call its heading gives."""

_WORD = re.compile(r"\w[\w.-]{3,}\w", re.ASCII)
_UNGUESSABLE = re.compile(r"[0-9_.-]|[a-z][A-Z]")
_NUMBERED = re.compile(r"(?P<path>) *(?P<number>\d{1,7})(?:→|\t|: ?|-(?=\s|$))")
_MATCH = re.compile(r"(?P<path>[\w./@-]{1,300}\.\w{1,8})[:-](?P<number>\d{1,7})[:-]")
_DIFF_FILE = re.compile(r"\+\+\+ (?:b/)?(\S+)")
_HUNK = re.compile(r"@@ -\S+ \+(\d{1,7})")
_VALUE_START = re.compile(r"(?:arn:[\w:/.-]*|https?://[^\s\"'<>]*|(?:[\w.@~-]*/)+)$")
_SENTENCE_END = re.compile(r"(?<=[^\d\s][.!?])\s+(?=[^a-z\s])|(?<=[\u3002\uff01\uff1f])")
_WORDY = re.compile(r"\w")
_LONGEST_PASSAGE = 8
_LONGEST_LINE = 400


class Line(NamedTuple):
    number: int | None
    text: str
    path: str | None = None
    follows: bool = True
    """Whether it comes straight after the line before it."""


def bounded(text: str) -> str:
    half = LONGEST_READ // 2
    return text if len(text) <= LONGEST_READ else f"{text[:half]}\n…\n{text[-half:]}"


def result_text(call: Outgoing) -> str:
    """A result without its header, but for the id that a running process is reached by."""
    body, _, running, _ = unwrap(call.result)
    return bounded(f"{running}\n{body}" if running else body)


@lru_cache(maxsize=20_000)
def is_name(word: str) -> bool:
    """Whether a word could not be guessed: a symbol, a file name, a hash, an id."""
    return len(word) <= 100 and _UNGUESSABLE.search(word) is not None


def names(text: str) -> list[str]:
    """Interned, since they are looked up far more often than they are read."""
    return list(map(intern, filter(is_name, dict.fromkeys(_WORD.findall(text)))))


def request_text(call: Outgoing) -> str:
    values = leaves(call.tool_args if isinstance(call, ActionStep) else call.request)
    return bounded("\n".join(str(value) for value in values if isinstance(value, str | int)))


def whole_value(name: str, text: str) -> str:
    """A name with the path, ARN or URL that it ends in this text. A long path loses its start."""
    at = text.find(name)
    if at < 1 or text[at - 1] not in "/:":
        return name
    start = _VALUE_START.search(text[max(at - 200, 0) : at].rsplit(maxsplit=1)[-1])
    if not start:
        return name
    folders = start[0].split("/")
    if ":" in start[0] or len(folders) <= 2:
        return start[0] + name
    return "/".join(["…", *folders[-2:]]) + name


def key(line: str) -> str | None:
    """What identifies a line wherever it is shown. None for one too common to tell, like `}`."""
    stripped = line.strip()
    return stripped if len(stripped) >= 20 else None


def sentences(text: str) -> Iterator[tuple[str, bool]]:
    """Each with whether it starts a line. Blank lines, rules and fences are left out."""
    for line in bounded(text).splitlines():
        if has_words(line) and not line.lstrip().startswith("```"):
            parts = filter(None, _SENTENCE_END.split(line.rstrip()))
            for at, piece in enumerate(piece for part in parts for piece in _short(part)):
                yield piece, not at


def _short(sentence: str) -> list[str]:
    return [sentence] if len(sentence) <= _LONGEST_LINE else textwrap.wrap(sentence, _LONGEST_LINE)


def has_words(line: str) -> bool:
    return _WORDY.search(line) is not None


def read_lines(text: str, first: int | None, is_source: bool) -> list[Line]:
    """A result's lines as they stand in their files, without numbering or diff signs."""
    raw = text.split("\n")
    if not is_source and _HUNK.search(text):
        return list(_diff_lines(raw))
    sample = [line for line in raw[:60] if line]
    for prefix in (_MATCH, _NUMBERED):
        if 2 * sum(bool(prefix.match(line)) for line in sample) > len(sample):
            return list(_without(prefix, raw))
    return [Line(first and first + at, line, follows=bool(at)) for at, line in enumerate(raw)]


def _without(prefix: re.Pattern[str], raw: list[str]) -> Iterator[Line]:
    expected: tuple[str | None, int | None] = None, 0
    for line in raw:
        found = prefix.match(line)
        path, number = (found["path"] or None, int(found["number"])) if found else (None, None)
        yield Line(number, line[found.end() if found else 0 :], path, (path, number) == expected)
        expected = path, number and number + 1


def _diff_lines(raw: list[str]) -> Iterator[Line]:
    """The new side of a diff."""
    path, number, follows = None, 0, False
    for line in raw:
        if file := _DIFF_FILE.match(line):
            path, number = file[1], 0
        elif hunk := _HUNK.match(line):
            number, follows = int(hunk[1]), False
        elif number and line[:1] in ("+", " "):
            yield Line(number, line[1:], path, follows)
            number, follows = number + 1, True


def passages(lines: list[Line], longest: int = _LONGEST_PASSAGE) -> Iterator[list[Line]]:
    """Runs of neighbouring lines, broken at a blank line where one comes in time."""
    run: list[Line] = []
    for line in lines:
        too_long = len(line.text) > _LONGEST_LINE * 4
        at_break = len(run) >= longest // 2 and not run[-1].text.strip()
        if run and (too_long or at_break or not line.follows or len(run) >= longest):
            yield run
            run = []
        if not too_long:
            run.append(line)
    if run:
        yield run


def plain_lines(text: str) -> str:
    """Without the numbers that a viewer puts before lines."""
    return "\n".join(line.text for line in read_lines(text, None, True))


Section = Literal["thought", "asked", "written", "shown", "answer"]
"""Where in a step's entry a snippet stands."""


@dataclass(slots=True, eq=False)
class Snippet:
    """A sentence, or a few lines: the least that is kept or dropped."""

    notes: Notes
    section: Section
    order: int
    """Neighbours in the step's text differ by 1."""
    lines: list[Line]
    story: float = 0.0
    """Its worth for knowing what happened."""
    need: float = 1.0
    """How much likelier than other lines it is to be quoted."""
    is_code: bool = False
    starts_line: bool = True
    path: str | None = None
    keys: frozenset[str] = frozenset()
    """What tells that the same has been said elsewhere."""
    _names: list[str] | None = None
    _indented: list[str] | None = None

    def indented(self) -> list[str]:
        if self._indented is None:
            self._indented = indented("\n".join(line.text for line in self.lines))
        return self._indented

    def names(self) -> list[str]:
        if self._names is None:
            self._names = names("\n".join(line.text for line in self.lines))
        return self._names


@dataclass(eq=False)
class Notes:
    step: Step
    snippets: list[Snippet] = field(default_factory=list)
    told: list[Snippet] = field(default_factory=list)
    quotable: list[Snippet] = field(default_factory=list)
    """Those with a worth for the story, and those that the next calls may quote."""
    did: Effects = field(default_factory=Effects)
    said: list[str] = field(default_factory=list)
    asked: list[str] = field(default_factory=list)
    shown: list[str] = field(default_factory=list)
    """The names in its words, in its arguments and in its result."""
    purpose: describe.Purpose | None = None
    has_failed: bool = False
    values: dict[str, tuple[str, int, list[str]]] = field(default_factory=dict)
    """Names as they have been kept: with their path, its tokens, and the names in it."""

    @cached_property
    def whole_text(self) -> str:
        step = self.step
        if not isinstance(step, Outgoing):
            return step.text
        return "\n".join((result_text(step), request_text(step), step.thought or ""))

    @cached_property
    def by_order(self) -> dict[int, Snippet]:
        return {snippet.order: snippet for snippet in self.snippets}

    @cached_property
    def aim(self) -> str:
        """The same for a call that tries the same again."""
        edited = [edit.path for edit in self.did.edits]
        return edited[0] if edited else headline(self.step)[:HEADING]

    @cached_property
    def keys(self) -> frozenset[str]:
        return frozenset().union(*(snippet.keys for snippet in self.snippets))

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset((*self.said, *self.asked, *self.shown))

    @cached_property
    def quoted(self) -> frozenset[str]:
        """The lines that its edits had to get right."""
        old = (line for edit in self.did.edits for line in edit.old)
        return frozenset(filter(None, map(key, old)))

    @cached_property
    def holds(self) -> dict[str, Notes]:
        return dict.fromkeys(self.names, self)

    @cached_property
    def origins(self) -> dict[str, bool]:
        """For each name, whether the agent or the user had it before any result."""
        return dict.fromkeys(self.shown, False) | dict.fromkeys((*self.said, *self.asked), True)

    @cached_property
    def shows_all(self) -> bool:
        shown = getattr(self.step, "result", "")
        return len(self.snippets) > 2 and "truncated" not in shown and shown.count("\n") < 2000

    @cached_property
    def has_worked(self) -> bool:
        step = self.step
        is_done = isinstance(step, Outgoing) and step.state == "completed"
        return is_done and not self.has_failed and not still_running(step.parts[-1])

    def add(
        self, section: Section, lines: list[Line], story: float, quotable: bool = False
    ) -> Snippet:
        order = self.snippets[-1].order + 1 if self.snippets else 0
        order += not (lines[0].follows and self.snippets and self.snippets[-1].section == section)
        keys = frozenset(filter(None, (key(line.text) for line in lines)))
        snippet = Snippet(self, section, order, lines, story, keys=keys)
        if quotable:
            self.quotable.append(snippet)
        if story:
            self.told.append(snippet)
        self.snippets.append(snippet)
        return snippet


_FILLER = re.compile(
    r"(?i)(?:(?:now|next|first|then|good|great|perfect|ok|okay)[,.!]? ?)*"
    r"(?:let me|let's|i (?:now )?have (?:a|all|enough|everything)\b|"
    r"i.ll|i will|i.m (?:going to|\w+ing)|i need to|$)"
)
_DEFINITION = re.compile(
    r"(?m)^\s*(?:(?:export|pub|async|public) )*"
    r"(?:def|func|fn|class|type|struct|function|interface|const|enum|var)\b|^\s*(?://|#) \w"
)
_LOOKS = re.compile(r"(?i)(?:\w+ )?(?:ls|find|glob|grep|rg|wc|git status)\b")
_MESSAGE = re.compile(r" (?:-m|--message|--title|--body)[ =]")
_AROUND_A_REPORT = re.compile(r"(?m)^(?:\[Tool: .*|agentId: .*|<usage>[^<]*</usage>)\n?")
"""A sub-agent's report may open with a log of its calls, and end with the harness's notes."""
_TOP_LINES = 40
_SHORT_RESULT = 500
_CHANGED_LINES = 4


def notes_of(step: Step) -> Notes:
    notes = Notes(step, purpose=describe.purpose_of(step))
    if isinstance(step, Outgoing):
        _note_call(notes, step)
    elif step.kind != "system":
        notes.said = names(bounded(step.text))
        speaker = getattr(step, "speaker", None)
        is_order = step.kind in ("task", "note") or notes.purpose == "instruction"
        worth = TUNING.instruction if is_order else TUNING.report if speaker else TUNING.words
        is_filler = describe.is_notice(step) and not notes.purpose
        _prose(notes, "asked", step.text, worth * (TUNING.filler if is_filler else 1))
        if isinstance(step, TaskStep):
            _prose(notes, "answer", step.result, TUNING.words)
    return notes


def _note_call(notes: Notes, call: Outgoing) -> None:
    shown, asked = uncoloured(result_text(call)), request_text(call)
    notes.said, notes.asked, notes.shown = map(names, (call.thought or "", asked, shown))
    notes.has_failed = unusable_result(call)
    _prose(notes, "thought", call.thought or "", TUNING.words)
    if isinstance(call, DelegationStep):
        _prose(notes, "asked", call.request, TUNING.report, reach=0.25)
        _prose(notes, "answer", _AROUND_A_REPORT.sub("", shown), TUNING.report)
        return
    notes.did = effects(call)
    if notes.purpose == "plan":
        _prose(notes, "asked", "\n".join(describe.plan_lines(call)), TUNING.report, reach=2)
    elif notes.purpose:
        worth = TUNING.instruction if notes.purpose == "instruction" else TUNING.report
        _prose(notes, "answer", plain_lines(_AROUND_A_REPORT.sub("", shown)), worth)
    else:
        _note_changes(notes, call)
        _note_result(notes, call, shown)


def _note_changes(notes: Notes, call: ActionStep) -> None:
    if notes.has_failed and notes.did.edits:
        return
    for edit in notes.did.edits:
        old, new = ({line.strip() for line in lines} for lines in (edit.old, edit.new))
        _code(notes, "written", edit.path, edit.new, old)
        if not new - old and (removed := [line for line in edit.old if line.strip() not in new]):
            _code(notes, "asked", edit.path, removed[:_CHANGED_LINES], set())
    if not notes.did.edits and (notes.did.overwritten or call_info(call, {}).access == "write"):
        path = next(iter(notes.did.overwritten), None)
        for _, args in inner_calls(call).calls:
            content = tools.text(args, tools.CONTENT + tools.PATCH)
            command = tools.text(args, tools.COMMAND + tools.CODE)
            if path and content:
                lines = content.split("\n")
                added = [line[1:] for line in lines if line.startswith("+")]
                _code(notes, "written", path, added if "*** Add File" in content else lines, set())
            elif len(given := command or ", ".join(map(str, leaves(args)))) > HEADING and (
                "\n" in given or notes.did.changed or not command or _MESSAGE.search(given)
            ):
                _code(notes, "asked", None, given.split("\n"), set())


def _code(notes: Notes, section: Section, path: str | None, new: list[str], old: set[str]) -> None:
    """What a call wrote. Its first changes, and its definitions, say most of what it did."""
    offset, lines = 0, [Line(None, line, follows=bool(at)) for at, line in enumerate(new)]
    for run in _worded(passages(lines, _CHANGED_LINES)):
        worded = [line.text for line in run if has_words(line.text)]
        changed = "\n".join(line for line in worded if line.strip() not in old)
        distance = offset / 4 if _DEFINITION.search(changed) else offset
        share = len(changed) / sum(len(line) + 1 for line in worded)
        story = TUNING.deed * share**0.5 / (1 + 4 * distance / TUNING.prose_reach)
        snippet = notes.add(section, run, story, section == "written")
        snippet.is_code, snippet.path = True, path
        offset += len(changed)


def _note_result(notes: Notes, call: ActionStep, shown: str) -> None:
    did = notes.did
    if did.edits and not notes.has_failed:
        return  # It only repeats the request.
    if not did.read or notes.has_failed:
        worth = TUNING.words if notes.has_failed else TUNING.deed
        worth *= TUNING.filler if _LOOKS.match(f"{call.tool_name} {gist(call)}") else 1
        is_short = len(shown) <= _SHORT_RESULT
        _prose(notes, "answer", _telling(call, shown, notes.has_failed), worth, 0.25, is_short)
        if is_short:
            return
    offset = _TOP_LINES * did.partial
    for run in passages(read_lines(shown, did.first_line, bool(did.read))):
        offset += len(run)
        if not any(key(line.text) for line in run):
            continue
        snippet = notes.add("shown", run, 0, quotable=True)
        if did.read and (run[0].number or offset) < _TOP_LINES:
            snippet.need = TUNING.top_of_file
        snippet.is_code = True
        snippet.path = run[0].path or (did.read[0] if len(did.read) == 1 else None)


def _telling(call: ActionStep, shown: str, has_failed: bool) -> str:
    """A short result whole; of a longer one, its errors, or else what it comes to."""
    if len(shown) <= _SHORT_RESULT:
        return "" if outcome_of(call.result, failed=has_failed).words == "done" else shown
    if errors := error_lines(shown) if has_failed else []:
        return "\n".join(clip(shown[start:end], 300) for start, end in errors[:6])
    if has_failed:
        return shown[-_SHORT_RESULT:].partition("\n")[2] or clip(shown, _SHORT_RESULT)
    outcome = outcome_of(call.result)
    values = outcome.values[:6] if shown.lstrip().startswith(("{", "[")) else []
    return "" if outcome.is_of_shape else ", ".join([outcome.words, *values])


def _prose(
    notes: Notes,
    section: Section,
    words: str,
    worth: float,
    reach: float = 1,
    quotable: bool = False,
) -> None:
    """A text says most at its start, and next most at its end."""
    offset, span = 0, TUNING.prose_reach * reach
    once = {pair[0].strip(): pair for pair in sentences(words)}
    for at, (sentence, starts_line) in enumerate(once.values()):
        distance = min(offset, 2 * max(len(words) - offset - len(sentence), 0) + span / 2)
        story = worth / (1 + distance / span)
        if worth <= TUNING.instruction / 2 and _FILLER.match(sentence):
            story *= TUNING.filler
        snippet = notes.add(section, [Line(None, sentence, follows=bool(at))], story, quotable)
        snippet.starts_line = starts_line
        offset += len(sentence) + 1


def _worded(runs: Iterable[list[Line]]) -> Iterator[list[Line]]:
    """Without the runs that are only brackets."""
    return (run for run in runs if any(has_words(line.text) for line in run))
