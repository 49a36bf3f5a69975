"""Taking a step apart into what a digest could keep of it: snippets of its text, and names."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from sys import intern
from typing import Literal, NamedTuple

from memcli.calls import describe, tools
from memcli.calls.actions import Action, action_of
from memcli.calls.describe import gist, headline, outcome_of
from memcli.calls.effects import FileEffects, ParsedCall, unusable_result
from memcli.calls.results import DEFINITION, DIFF_FILE, LINE_NUMBER, still_running, unwrap
from memcli.context.digest.weights import TUNING
from memcli.messages.content import PLACEHOLDERS, media_of, named_placeholders
from memcli.steps import ActionStep, DelegationStep, Outgoing, Step, TaskStep
from memcli.text.colours import uncoloured
from memcli.text.quoting import indented
from memcli.text.shorten import GAP, clip, error_lines
from memcli.text.words import leaves

_LONGEST_READ = 200_000
"""How many characters of a result are looked into: half from each end."""

HEADING_WIDTH = 48
"""About how many characters of a call its heading gives."""

_WORD = re.compile(r"\w[\w.-]{3,}\w", re.ASCII)
_UNGUESSABLE = re.compile(r"[0-9_.-]|[a-z][A-Z]")
_GREP_PREFIX = re.compile(r"([\w./@-]{1,300}\.\w{1,8})[:-](\d{1,7})[:-]")
# A viewer's numbering, or that of `grep -n` on one file.
_ANY_LINE_NUMBER = re.compile(rf"{LINE_NUMBER.pattern}| *(\d{{1,7}})(?:: ?|-(?=\s|$))")
_HUNK = re.compile(r"@@ -\S+ \+(\d{1,7})")
_VALUE_START = re.compile(r"(?:arn:[\w:/.-]*|https?://[^\s\"'<>]*|(?:[\w.@~-]*/)+)$")
_SENTENCE_END = re.compile(r"(?<=[^\d\s][.!?])\s+(?=[^a-z\s])|(?<=[\u3002\uff01\uff1f])")
_WORDY = re.compile(r"\w")
_LONGEST_LINE_GROUP = 8
_LONGEST_LINE = 400

Section = Literal["thought", "asked", "written", "shown", "answer"]
"""The part of a step's entry that a snippet belongs to."""

_FILLER = re.compile(
    r"(?i)(?:(?:now|next|first|then|good|great|perfect|ok|okay)[,.!]? ?)*"
    r"(?:let me|let's|i (?:now )?have (?:a|all|enough|everything)\b|"
    r"i.ll|i will|i.m (?:going to|\w+ing)|i need to|$)"
)
RULE = re.compile(
    r"(?i)\b(?:never|always|don.t|do not|must|avoid|make sure|remember|from now on|instead)\b"
)
"""The words that mark what a user says as a rule, which holds however old it is."""
_DECLARATION_OR_COMMENT = re.compile(
    rf"(?m)^\s*(?:{DEFINITION}|(?:export |pub |public )?(?:const|var)\b|(?://|#) \w)"
)
_LISTS_OR_SEARCHES = re.compile(r"(?i)(?:\w+ )?(?:ls|find|glob|grep|rg|wc|git status)\b")
_MESSAGE_OPTION = re.compile(r" (?:-m|--message|--title|--body)[ =]")
_AROUND_A_REPORT = re.compile(r"(?m)^(?:\[Tool: .*|agentId: .*|<usage>[^<]*</usage>)\n?")
"""A sub-agent's report may open with a log of its calls, and end with the harness's notes."""
_TOP_LINES = 40
_SHORT_RESULT = 500
_SHORT_MESSAGE = 500
_CHANGED_LINES = 4


class Line(NamedTuple):
    """One line of a text, with its number and file if the text gave them."""

    number: int | None
    text: str
    path: str | None = None
    follows: bool = True
    """Whether it comes straight after the line before it."""


@dataclass(slots=True, eq=False)
class Snippet:
    """A sentence or a few lines of code: the smallest piece that a digest keeps or drops."""

    extract: StepExtract
    section: Section
    order: int
    """Neighbours in the step's text differ by 1."""
    lines: list[Line]
    narrative_score: float = 0.0
    """How much it says of what happened, before its age is counted."""
    quote_factor: float = 1.0
    """How much likelier than other lines it is to be quoted."""
    is_code: bool = False
    path: str | None = None
    keys: frozenset[str] = frozenset()
    """Its distinctive lines, by which the same text is recognised in another step."""
    _names: list[str] | None = None
    _indented: list[str] | None = None

    def indented(self) -> list[str]:
        if self._indented is None:
            self._indented = indented("\n".join(line.text for line in self.lines))
        return self._indented

    def names(self) -> list[str]:
        if self._names is None:
            self._names = names_in("\n".join(line.text for line in self.lines))
        return self._names


@dataclass(eq=False)
class StepExtract:
    """A step taken apart into snippets and names, with what it did to files."""

    step: Step
    snippets: list[Snippet] = field(default_factory=list)
    narrative: list[Snippet] = field(default_factory=list)
    """The snippets that say what happened."""
    quotable: list[Snippet] = field(default_factory=list)
    """The snippets that the next calls may have to quote."""
    effects: FileEffects = field(default_factory=FileEffects)
    text_names: list[str] = field(default_factory=list)
    argument_names: list[str] = field(default_factory=list)
    result_names: list[str] = field(default_factory=list)
    purpose: describe.Purpose | None = None
    action: Action | None = None
    has_failed: bool = False
    value_cache: dict[str, tuple[str, int, list[str]]] = field(default_factory=dict)
    """For each name that a digest has kept: its whole value, that value's tokens, and its names."""
    _has_skipped: bool = False

    @cached_property
    def states_a_rule(self) -> bool:
        return RULE.search(_bounded(self.step.text)) is not None

    @cached_property
    def whole_text(self) -> str:
        step = self.step
        if not isinstance(step, Outgoing):
            return step.text
        return "\n".join((_result_text(step), _request_text(step), step.thought or ""))

    @cached_property
    def by_order(self) -> dict[int, Snippet]:
        return {snippet.order: snippet for snippet in self.snippets}

    @cached_property
    def target(self) -> str:
        """The file or headline that is the same for a call that tries the same again."""
        edited = [edit.path for edit in self.effects.edits]
        return edited[0] if edited else headline(self.step)[:HEADING_WIDTH]

    @cached_property
    def keys(self) -> frozenset[str]:
        return frozenset().union(*(snippet.keys for snippet in self.snippets))

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset((*self.text_names, *self.argument_names, *self.result_names))

    @cached_property
    def quoted_keys(self) -> frozenset[str]:
        """The keys of the lines that its edits had to quote exactly."""
        old = (line for edit in self.effects.edits for line in edit.old)
        return frozenset(filter(None, map(_line_key, old)))

    @cached_property
    def by_name(self) -> dict[str, StepExtract]:
        return dict.fromkeys(self.names, self)

    @cached_property
    def known_before(self) -> dict[str, bool]:
        """For each name, whether the agent or the user gave it, and not only the result."""
        return dict.fromkeys(self.result_names, False) | dict.fromkeys(
            (*self.text_names, *self.argument_names), True
        )

    @cached_property
    def shows_whole_file(self) -> bool:
        shown = getattr(self.step, "result", "")
        return len(self.snippets) > 2 and "truncated" not in shown and shown.count("\n") < 2000

    @cached_property
    def has_worked(self) -> bool:
        step = self.step
        is_done = isinstance(step, Outgoing) and step.state == "completed"
        return is_done and not self.has_failed and not still_running(step.parts[-1])

    def skip(self, lines: list[Line]) -> None:
        """Leave lines out, so that a gap is marked between the snippets around them."""
        self._has_skipped |= not lines[0].follows or any(line.text.strip() for line in lines)

    def add(
        self, section: Section, lines: list[Line], narrative_score: float, quotable: bool = False
    ) -> Snippet:
        order = self.snippets[-1].order + 1 if self.snippets else 0
        follows = lines[0].follows and not self._has_skipped
        order += not (follows and self.snippets and self.snippets[-1].section == section)
        self._has_skipped = False
        keys = frozenset(filter(None, (_line_key(line.text) for line in lines)))
        snippet = Snippet(self, section, order, lines, narrative_score, keys=keys)
        if quotable:
            self.quotable.append(snippet)
        if narrative_score:
            self.narrative.append(snippet)
        self.snippets.append(snippet)
        return snippet


def extract_step(step: Step) -> StepExtract:
    """Take a step apart."""
    extract = StepExtract(step, purpose=describe.purpose_of(step))
    if isinstance(step, Outgoing):
        _add_call(extract, step)
    elif step.kind != "system":
        extract.text_names = names_in(_bounded(step.text))
        weight = TUNING.report_weight if step.who else TUNING.message_weight
        if step.kind in ("task", "note") or extract.purpose == "instruction":
            weight = TUNING.instruction_weight
        is_filler = describe.is_notice(step) and not extract.purpose
        _add_prose(extract, "asked", step.text, weight * (TUNING.filler_factor if is_filler else 1))
        if step.kind in ("task", "note") and len(step.text) <= _SHORT_MESSAGE:
            # Its sentences depend on each other, so only the same whole message repeats one.
            for each in extract.snippets:
                each.keys = frozenset([f"{each.order} {step.text}"] if each.keys else ())
        if isinstance(step, TaskStep):
            _add_prose(extract, "answer", step.result, TUNING.message_weight)
    if files := step.extras.get(PLACEHOLDERS) or named_placeholders(media_of(step)):
        section: Section = "answer" if isinstance(step, Outgoing) else "asked"
        _add_prose(extract, section, "\n".join(files), TUNING.instruction_weight)
    return extract


def _add_call(extract: StepExtract, call: Outgoing) -> None:
    shown, asked = uncoloured(_result_text(call)), _request_text(call)
    extract.text_names, extract.argument_names, extract.result_names = map(
        names_in, (call.thought or "", asked, shown)
    )
    extract.has_failed = unusable_result(call)
    _add_prose(extract, "thought", call.thought or "", TUNING.message_weight)
    if isinstance(call, DelegationStep):
        _add_prose(extract, "asked", call.request, TUNING.report_weight, reach=0.25)
        _add_prose(extract, "answer", _AROUND_A_REPORT.sub("", shown), TUNING.report_weight)
        return
    parsed = ParsedCall(call)
    extract.effects = parsed.likely
    if extract.purpose == "plan":
        _add_prose(
            extract, "asked", "\n".join(describe.plan_lines(call)), TUNING.report_weight, reach=2
        )
    elif extract.purpose:
        weight = (
            TUNING.instruction_weight if extract.purpose == "instruction" else TUNING.report_weight
        )
        _add_prose(extract, "answer", _unnumbered(_AROUND_A_REPORT.sub("", shown)), weight)
    else:
        extract.action = action_of(call)
        if not (extract.action and extract.action.has_all_arguments):
            _add_changes(extract, parsed)
        _add_result(extract, call, shown)


def _add_changes(extract: StepExtract, call: ParsedCall) -> None:
    files = call.likely
    if extract.has_failed and files.edits:
        return
    for edit in files.edits:
        old, new = ({line.strip() for line in lines} for lines in (edit.old, edit.new))
        _add_code(extract, "written", edit.path, edit.new, old)
        if not new - old:
            removed = [at for at, line in enumerate(edit.old) if line.strip() not in new]
            _add_code(extract, "asked", edit.path, _with_gaps(edit.old, removed), set())
    if not files.edits and (files.overwritten or call.certain.access == "write"):
        path = next(iter(files.overwritten), None)
        for _, args in call.calls:
            content = tools.text(args, tools.CONTENT + tools.PATCH)
            command = tools.text(args, tools.COMMAND + tools.CODE)
            if path and content:
                lines = content.split("\n")
                added = [line[1:] for line in lines if line.startswith("+")]
                _add_code(
                    extract, "written", path, added if "*** Add File" in content else lines, set()
                )
            elif len(given := command or ", ".join(map(str, leaves(args)))) > HEADING_WIDTH and (
                "\n" in given or files.maybe_changed or not command or _MESSAGE_OPTION.search(given)
            ):
                _add_code(extract, "asked", None, given.split("\n"), set())


def _with_gaps(lines: list[str], chosen: list[int]) -> list[str]:
    """Return the first few of the chosen lines, with a mark between those that were apart."""
    shown: list[str] = []
    for at in chosen[:_CHANGED_LINES]:
        shown += [GAP, lines[at]] if shown and at - 1 not in chosen else [lines[at]]
    return shown


def _add_code(
    extract: StepExtract, section: Section, path: str | None, new: list[str], old: set[str]
) -> None:
    """Add the lines that a call wrote. Its first changes and its definitions score highest."""
    offset, lines = 0, [Line(None, line, follows=bool(at)) for at, line in enumerate(new)]
    for run in _line_groups(lines, _CHANGED_LINES):
        worded = [line.text for line in run if _has_words(line.text)]
        if not worded or _is_too_long(run[0]):
            extract.skip(run)
            continue
        changed = "\n".join(line for line in worded if line.strip() not in old)
        distance = offset / 4 if _DECLARATION_OR_COMMENT.search(changed) else offset
        share = len(changed) / sum(len(line) + 1 for line in worded)
        narrative_score = TUNING.edit_weight * share**0.5 / (1 + 4 * distance / TUNING.half_offset)
        snippet = extract.add(section, run, narrative_score, section == "written")
        snippet.is_code, snippet.path = True, path
        offset += len(changed)


def _add_result(extract: StepExtract, call: ActionStep, shown: str) -> None:
    files = extract.effects
    if files.edits and not extract.has_failed:
        return  # It only repeats the request.
    if not files.read or extract.has_failed:
        weight = TUNING.message_weight if extract.has_failed else TUNING.edit_weight
        weight *= (
            TUNING.filler_factor
            if _LISTS_OR_SEARCHES.match(f"{call.tool_name} {gist(call)}")
            else 1
        )
        is_short = len(shown) <= _SHORT_RESULT
        said = _result_gist(call, shown, extract.has_failed)
        if not extract.action:
            _add_prose(extract, "answer", said, weight, 0.25, is_short)
        elif clip("; ".join(said.splitlines()), _SHORT_RESULT) not in extract.action.line:
            # Its line has the outcome, so only the cause of a failure says more of what happened.
            _add_prose(extract, "answer", said, weight * extract.has_failed, 0.25, is_short)
        if is_short:
            return
    offset = _TOP_LINES if files.partial else 0
    for run in _line_groups(_read_lines(shown, files.first_line, bool(files.read))):
        offset += len(run)
        if _is_too_long(run[0]) or not any(_line_key(line.text) for line in run):
            extract.skip(run)
            continue
        snippet = extract.add("shown", run, 0, quotable=True)
        if files.read and (run[0].number or offset) < _TOP_LINES:
            snippet.quote_factor = TUNING.top_of_file_factor
        snippet.is_code = True
        snippet.path = run[0].path or (files.read[0] if len(files.read) == 1 else None)


def _result_gist(call: ActionStep, shown: str, has_failed: bool) -> str:
    """Return a short result whole; of a longer one, its errors, or else its outcome."""
    if len(shown) <= _SHORT_RESULT:
        return "" if outcome_of(call.result, failed=has_failed).is_confirmation else shown
    if errors := error_lines(shown) if has_failed else []:
        lines, after = [], errors[0][0]
        for start, end in errors[:6]:
            lines += [GAP] if shown[after:start].strip() else []
            lines.append(clip(shown[start:end], 300))
            after = end
        return "\n".join(lines)
    if has_failed:
        return shown[-_SHORT_RESULT:].partition("\n")[2] or clip(shown, _SHORT_RESULT)
    outcome = outcome_of(call.result)
    values = outcome.values[:6] if shown.lstrip().startswith(("{", "[")) else []
    return "" if outcome.is_of_shape else ", ".join([outcome.words, *values])


def _add_prose(
    extract: StepExtract,
    section: Section,
    words: str,
    weight: float,
    reach: float = 1,
    quotable: bool = False,
) -> None:
    """Add a text's sentences. Those at its start score highest, and next those at its end."""
    offset, span = 0, TUNING.half_offset * reach
    said: set[str] = set()
    for line, starts_line in _sentences(words):
        sentence = line.text
        # In an instruction, a line may well stand twice, as under two headings.
        may_repeat = starts_line and weight >= TUNING.instruction_weight
        if sentence == GAP or (sentence.strip() in said and not may_repeat):
            extract.skip([line])
            continue
        said.add(sentence.strip())
        distance = min(offset, 2 * max(len(words) - offset - len(sentence), 0) + span / 2)
        narrative_score = weight / (1 + distance / span)
        if weight <= TUNING.instruction_weight / 2 and _FILLER.match(sentence):
            narrative_score *= TUNING.filler_factor
        extract.add(section, [line], narrative_score, quotable)
        offset += len(sentence) + 1


def names_in(text: str) -> list[str]:
    """Return the words that could not be guessed. They are interned, for fast look-ups."""
    return list(map(intern, filter(_is_name, dict.fromkeys(_WORD.findall(text)))))


@lru_cache(maxsize=20_000)
def _is_name(word: str) -> bool:
    """Whether a word could not be guessed: a symbol, a file name, a hash, an id."""
    return len(word) <= 100 and _UNGUESSABLE.search(word) is not None


def whole_value(name: str, text: str) -> str:
    """Return a name with the path, ARN or URL that it ends in this text. A long path is cut."""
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


def _request_text(call: Outgoing) -> str:
    values = leaves(call.tool_args if isinstance(call, ActionStep) else call.request)
    return _bounded("\n".join(str(value) for value in values if isinstance(value, str | int)))


def _result_text(call: Outgoing) -> str:
    """Return a result without its header, but with the id of a process that is still running."""
    body, _, running, _ = unwrap(call.result)
    return _bounded(f"{running}\n{body}" if running else body)


def _bounded(text: str) -> str:
    half = _LONGEST_READ // 2
    return text if len(text) <= _LONGEST_READ else f"{text[:half]}\n…\n{text[-half:]}"


def _line_key(line: str) -> str | None:
    """Return what identifies a line wherever it is shown. None for a common one, like `}`."""
    stripped = line.strip()
    return stripped if len(stripped) >= 20 else None


def _sentences(text: str) -> Iterator[tuple[Line, bool]]:
    """Yield each sentence, with whether it starts a line. Rules and fences are left out."""
    follows = False
    for number, line in enumerate(_bounded(text).splitlines()):
        if line == GAP or (_has_words(line) and not line.lstrip().startswith("```")):
            parts = filter(None, _SENTENCE_END.split(line.rstrip()))
            for at, piece in enumerate(piece for part in parts for piece in _wrapped(part)):
                yield Line(number, piece, follows=follows), not at
                follows = True


def _wrapped(sentence: str) -> list[str]:
    return [sentence] if len(sentence) <= _LONGEST_LINE else textwrap.wrap(sentence, _LONGEST_LINE)


def _has_words(line: str) -> bool:
    return _WORDY.search(line) is not None


def _is_too_long(line: Line) -> bool:
    return len(line.text) > _LONGEST_LINE * 4


def _read_lines(text: str, first: int | None, is_source: bool) -> list[Line]:
    """Return a result's lines as they stand in their files, without numbering or diff signs."""
    raw = text.split("\n")
    if not is_source and _HUNK.search(text):
        return list(_diff_lines(raw))
    sample = [line for line in raw[:60] if line]
    for prefix in (_GREP_PREFIX, _ANY_LINE_NUMBER):
        if 2 * sum(bool(prefix.match(line)) for line in sample) > len(sample):
            return list(_without_prefix(prefix, raw))
    return [Line(first and first + at, line, follows=bool(at)) for at, line in enumerate(raw)]


def _without_prefix(prefix: re.Pattern[str], raw: list[str]) -> Iterator[Line]:
    expected: tuple[str | None, int | None] = None, 0
    for line in raw:
        found = prefix.match(line)
        path = found[1] if found and prefix is _GREP_PREFIX else None
        number = int(found[found.lastindex or 0]) if found else None
        yield Line(number, line[found.end() if found else 0 :], path, (path, number) == expected)
        expected = path, number and number + 1


def _diff_lines(raw: list[str]) -> Iterator[Line]:
    """Yield the lines of the new side of a diff."""
    path, number, follows = None, 0, False
    for line in raw:
        if file := DIFF_FILE.match(line):
            path, number = file[1], 0
        elif hunk := _HUNK.match(line):
            number, follows = int(hunk[1]), False
        elif number and line[:1] in ("+", " "):
            yield Line(number, line[1:], path, follows)
            number, follows = number + 1, True


def _unnumbered(text: str) -> str:
    """Return a text without the numbers that a viewer puts before lines."""
    return "\n".join(line.text for line in _read_lines(text, None, True))


def _line_groups(lines: list[Line], longest: int = _LONGEST_LINE_GROUP) -> Iterator[list[Line]]:
    """Yield short runs of neighbouring lines, broken at a blank line where there is one.

    A line that is too long to keep is a run of its own.
    """
    run: list[Line] = []
    for line in lines:
        too_long = _is_too_long(line)
        at_break = len(run) >= longest // 2 and not run[-1].text.strip()
        if run and (too_long or at_break or not line.follows or len(run) >= longest):
            yield run
            run = []
        if too_long:
            yield [line]
        else:
            run.append(line)
    if run:
        yield run
