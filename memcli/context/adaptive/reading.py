"""Taking notes of a step. They depend on that step alone, so they are taken once."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from memcli.calls import describe, tools
from memcli.calls.describe import gist, outcome_of
from memcli.calls.effects import effects, failed, meaning_of
from memcli.calls.scripts import inner_calls
from memcli.context.adaptive import text
from memcli.context.adaptive.notes import Notes, Section
from memcli.context.adaptive.text import Line
from memcli.context.adaptive.tuning import TUNING
from memcli.steps import ActionStep, DelegationStep, Outgoing, Step, TaskStep
from memcli.text.colours import uncoloured
from memcli.text.shorten import clip, error_lines
from memcli.text.words import leaves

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
        notes.said = text.names(text.bounded(step.text))
        speaker = getattr(step, "speaker", None)
        is_order = step.kind in ("task", "note") or notes.purpose == "instruction"
        worth = TUNING.instruction if is_order else TUNING.report if speaker else TUNING.words
        is_filler = describe.is_notice(step) and not notes.purpose
        _prose(notes, "asked", step.text, worth * (TUNING.filler if is_filler else 1))
        if isinstance(step, TaskStep):
            _prose(notes, "answer", step.result, TUNING.words)
    return notes


def _note_call(notes: Notes, call: Outgoing) -> None:
    shown, asked = uncoloured(text.shown(call)), text.asked(call)
    notes.said, notes.asked, notes.shown = map(text.names, (call.thought or "", asked, shown))
    notes.has_failed = failed(call)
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
        _prose(notes, "answer", text.plain_lines(_AROUND_A_REPORT.sub("", shown)), worth)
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
    if not notes.did.edits and (notes.did.overwritten or meaning_of(call, {}).access == "write"):
        path = next(iter(notes.did.overwritten), None)
        for _, args in inner_calls(call).calls:
            content = tools.text(args, tools.CONTENT + tools.PATCH)
            command = tools.text(args, tools.COMMAND + tools.CODE)
            if path and content:
                lines = content.split("\n")
                added = [line[1:] for line in lines if line.startswith("+")]
                _code(notes, "written", path, added if "*** Add File" in content else lines, set())
            elif len(given := command or ", ".join(map(str, leaves(args)))) > text.HEADING and (
                "\n" in given or notes.did.changed or not command or _MESSAGE.search(given)
            ):
                _code(notes, "asked", None, given.split("\n"), set())


def _code(notes: Notes, section: Section, path: str | None, new: list[str], old: set[str]) -> None:
    """What a call wrote. Its first changes, and its definitions, say most of what it did."""
    offset, lines = 0, [Line(None, line, follows=bool(at)) for at, line in enumerate(new)]
    for run in _worded(text.passages(lines, _CHANGED_LINES)):
        worded = [line.text for line in run if text.has_words(line.text)]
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
    for run in text.passages(text.read_lines(shown, did.first_line, bool(did.read))):
        offset += len(run)
        if not any(text.key(line.text) for line in run):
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
    once = {pair[0].strip(): pair for pair in text.sentences(words)}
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
    return (run for run in runs if any(text.has_words(line.text) for line in run))
