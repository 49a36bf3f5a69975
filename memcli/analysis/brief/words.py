"""What the user, the agent and other agents said, as excerpts."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from memcli.analysis.authors import is_users
from memcli.analysis.brief.excerpts import (
    Excerpt,
    Piece,
    Section,
    cleaned,
    lines_of,
    pieces_of,
    quoted,
    quoted_call,
    sentences,
)
from memcli.analysis.summary import AgentSummary
from memcli.calls.describe import is_notice, purpose_of
from memcli.calls.results import veto_of
from memcli.messages.content import HANDOFF_START
from memcli.steps import ActionStep, DelegationStep, Outgoing, Step, TaskStep, is_models_note
from memcli.text.shorten import GAP, clip

_QUESTION_AND_ANSWER = re.compile(r'"([^\n]{1,1000}?)"="(.{0,5000}?)"(?=, "|\. |\.?$| user)', re.S)
_FORK_NOTICE = "You are the newly spawned agent."
"""What a Codex sub-agent finds as the result of the call that started it."""
_SHORT_REPLY = 25
_SUMMARY_HEADING = re.compile(r"#+ .*|(?:\d+\. )?(?:\*\*)?[A-Z][^:.]{,40}(?::|:?\*\*:?)")
_OPEN = re.compile(r"(?i)pending|next steps?|remain|\bopen\b|\bto.?do\b")
_EARLIER = "In an earlier session, "
_SECTION = re.compile(r"(?m)^## (.+)\n((?:.+\n)+)")
_ENTRY = re.compile(
    rf"(?m)^\[[\w-]+\] (?:{_EARLIER})?(.*(?:\n(?:\s+> |[^\s\[]).*)*)((?:\n\s.*)*)",
)
"""An entry of a handoff: its label with the lines that it quotes, and the user's own lines."""
_AROUND_A_REPORT = re.compile(
    r"(?m)^(?:\[Tool: .*|agentId: .*|<usage>[^<]*</usage>|<(?!result)([\w-]+)>.*</\1>)$"
    r"|</?(?:output|result|task-notification|subagent_notification)>"
)
_NARRATION = re.compile(
    r"(?i)(?:(?:now|next|first|then|good|great|perfect|excellent|ok|okay|so)\b[,.!]? ?)*"
    r"(?:let me|let.s|i.ll|i will|i.m (?:going to|now|\w+ing)|i (?:also |now |still )?need to"
    r"|i (?:now )?have (?:a|all|enough|everything)\b|here(?:.s| is| are)\b|you.re (?:\w+ )?right"
    r"|(?:would|do) you (?:like|want) me|want me to|$)|(?:now|next),? "
)
_FILLER = re.compile(
    r"(?i)(?:(?:all )?done|noted|started|ok(?:ay)?|understood|got it|sure|thanks|thank you"
    r"|will do|on it|acknowledged|finished|ready|waiting|it ended|no response requested)[.!]*"
)
_PROGRESS = re.compile(r"(?:,| -) let me |\b(?:is|are) still running\b")
_INTENT = re.compile(r"\bI(?: (?:now |also |still )?need to| will|.ll):$")
"""It leads into what the agent did next, which would read as work to do."""
_HEADING = re.compile(r"(#{1,6}) |(?:\d+\. )?\*\*[^*]+\*\*:?(?: [-(].{0,40})?$|.{1,80}:$")
_ASIDE = re.compile(r"(?=.{,40}$)[^\W\d](?:\S* ){,4}\S*")
"""A few words, such as "Good point", which say little away from what stands around them."""
_ITEM = re.compile(r"\s*(?:[-*•]|\d+[.)]) ")
_OPTION = re.compile(r"(?i)[#* ]*(?:\d+[.)] |[a-e][.)] |option\b)")
_CONCLUSION = re.compile(r"(?i)summary|conclusion|verdict|assessment|critical")
_REASON = re.compile(
    r"(?i)\b(?:because|but|since|instead|however|cons?|downside|trade-?offs?|risk|cause"
    r"|recommend\w*|only|not|no|\w+n.t)\b"
)
_BOLD_DEPTH, _LEAD_DEPTH, _TEXT_DEPTH = 7, 8, 10
_SHORT_LIST = 400
_REPORT_WEIGHT = 0.7
"""Less than the agent's own words, which pass on what it found important in a report."""


def users_words(step: Step, before: Step | None, went_ahead: bool) -> Iterator[Excerpt]:
    """Yield what the user said in a step, with what it answers where it cannot stand alone."""
    if not isinstance(step, Outgoing):
        label = f"{_speaker(step)}:"
        if len(step.text) <= _SHORT_REPLY and (question := _closing_question(before)):
            label = f"you asked:\n{quoted(question)}\n{label}"
        yield Excerpt(Section.USER, step, label, pieces_of(step.text), is_quoted=False)
    elif (reason := veto_of(step)) is not None:
        label = f"the user refused this call{' (a similar one ran later)' * went_ahead}:"
        label += f"\n{quoted_call(step)}" + "\nuser:" * bool(reason)
        yield Excerpt(Section.USER, step, label, pieces_of(reason), is_quoted=False)
    elif answers := _QUESTION_AND_ANSWER.findall(cleaned(step.result)[:20_000]):
        for question, answer in answers:
            label = f"you asked:\n{quoted(clip(question, 200))}\nuser:"
            yield Excerpt(Section.USER, step, label, pieces_of(answer), is_quoted=False)
    else:
        label = f"you asked the user:\n{quoted_call(step, 200)}\nanswer:"
        yield Excerpt(Section.USER, step, label, pieces_of(step.result))


def handed_over_words(step: Step) -> Iterator[Excerpt]:
    """Yield the user's words, vetoes and pinned notes from the handoff that a session was given."""
    if not (is_notice(step) and step.text.startswith(HANDOFF_START)):
        return
    sections = dict(_SECTION.findall(cleaned(step.text)))
    goal, said, pins = (
        _ENTRY.findall(sections.get(each.value, ""))
        for each in (Section.GOAL, Section.USER, Section.PINS)
    )
    notes = [(label, words) for label, words in pins if label in ("user:", "note:")]
    for part, (label, words) in enumerate([*goal, *said, *notes]):
        pieces = pieces_of(words)
        yield Excerpt(Section.USER, step, _EARLIER + label, pieces, is_quoted=False, part=part)


def summary_words(step: Step, weight: float) -> Excerpt:
    """Return a compaction's summary. What it leaves open counts fully, and the rest by `weight`.

    It is quoted, since it may repeat a tool's words as its own.
    """
    pieces, is_open = prose(AgentSummary(step.text).text), False
    for each in pieces:
        if _SUMMARY_HEADING.fullmatch(each.text):
            is_open, each.weight = bool(_OPEN.search(each.text)), 0
        each.weight *= 1 if is_open else weight
    return Excerpt(Section.SUMMARY, step, "summary:", pieces)


def pinned_words(step: Step) -> Excerpt:
    """Return all of a pinned step: of a call, its result."""
    if isinstance(step, Outgoing):
        label = f"you called:\n{quoted_call(step)}\n{'error' if step.failed else 'result'}:"
        return Excerpt(Section.PINS, step, label, pieces_of(step.result))
    is_own = is_users(step) or (step.kind == "message" and not step.who)
    return Excerpt(Section.PINS, step, f"{_speaker(step)}:", pieces_of(step.text), not is_own)


def agents_words(step: Step) -> Iterator[Excerpt]:
    """Yield what the agent and other agents said in a step, less narration and code."""
    if isinstance(step, Outgoing) and step.thought:
        yield Excerpt(Section.SAID, step, "you:", prose(step.thought), is_quoted=False)
    if isinstance(step, TaskStep) and step.response:
        yield Excerpt(Section.SAID, step, "you:", prose(step.response), is_quoted=False)
    if isinstance(step, DelegationStep):
        if step.state == "completed" and not step.result.startswith(_FORK_NOTICE):
            label = f"you sent:\n{quoted_call(step)}\nanswer:"
            yield Excerpt(Section.REPORTS, step, label, _report(step.result))
    elif purpose_of(step) == "report":
        text = step.result if isinstance(step, ActionStep) else step.text
        yield Excerpt(Section.REPORTS, step, "a background task reported:", _report(text))
    elif step.kind == "message" and not step.who:
        yield Excerpt(Section.SAID, step, "you:", prose(step.text), is_quoted=False)
    elif step.kind in ("message", "task", "note") and not (is_notice(step) or is_users(step)):
        section = Section.SAID if step.kind == "note" else Section.REPORTS
        yield Excerpt(section, step, f"{_speaker(step)}:", prose(step.text))


def prose(text: str) -> list[Piece]:
    """Return the pieces of an agent's Markdown. Narration has no weight, and code is left out."""
    pieces: list[Piece] = []
    above: list[tuple[int, int]] = []  # The depth and index of each open heading or item.
    options: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for number, line, follows_break in _worded_lines(text):
        depth, first = _depth(line), len(pieces)
        # A line that ends in a colon leads into one paragraph or list.
        is_led = above[-1:] == [(_LEAD_DEPTH, first - 1)]
        is_over = follows_break and depth == _TEXT_DEPTH and not is_led
        while above and above[-1][0] >= (_LEAD_DEPTH if is_over else depth):
            above.pop()
        outer = sum(each < _BOLD_DEPTH for each, _ in above)  # Of # headings, only the nearest.
        needs = tuple(at for _, at in above[max(outer - 1, 0) :])
        is_listed = depth != _TEXT_DEPTH or line.startswith("|")
        if _OPTION.match(line):
            options[depth, *needs].append(first)
        for each in [line.strip()] if is_listed and len(line) < 200 else sentences(line):
            pieces.append(Piece(each, _weight(each), number, needs))
            needs = (*pieces[first].needs, first) if is_listed else needs
        if depth != _TEXT_DEPTH and not _NARRATION.match(line):
            above.append((depth, first))
        elif line.rstrip().endswith((":", ":**")):
            above.append((_LEAD_DEPTH, len(pieces) - 1))
    for indexes in options.values():
        if sum(len(pieces[at].text) for at in indexes) <= _SHORT_LIST:
            for at in indexes:
                pieces[at].needs += tuple(indexes)
    for piece in pieces if pieces[1:] else ():
        piece.weight *= 0.1 if _ASIDE.fullmatch(piece.text) else 1
        piece.weight *= not any(_INTENT.search(pieces[at].text) for at in piece.needs)
    telling = [each for each in pieces if each.weight]
    for piece in {*telling[:2], *telling[-2:]}:  # The answer comes first, and the verdict last.
        piece.weight *= 1.3
    return pieces


def _worded_lines(text: str) -> Iterator[tuple[int, str, bool]]:
    """Yield each line, its number and whether it opens a paragraph. A gap stands for code."""
    last, in_code = -1, False
    for number, line in enumerate(lines_of(text)):
        if line.lstrip().startswith("```"):
            in_code = not in_code
            if in_code:
                yield number, GAP, False
        elif not in_code and any(map(str.isalnum, line)):
            yield number, line, number > last + 1
            last = number


def _depth(line: str) -> int:
    """Return how deep a line lies in a text's outline."""
    if found := _HEADING.match(line.rstrip()):
        if found[1]:
            return len(found[1])
        if not _ITEM.match(line):
            return _BOLD_DEPTH if _OPTION.match(line) else _LEAD_DEPTH
    if _ITEM.match(line):
        return _TEXT_DEPTH + 1 + len(line) - len(line.lstrip()) + (not _OPTION.match(line))
    return _TEXT_DEPTH


def _weight(sentence: str) -> float:
    """Favour a numbered list, which the user may refer to, reasons, and what names some code."""
    if sentence == GAP or _FILLER.fullmatch(sentence):
        return 0
    if _NARRATION.match(sentence) or _PROGRESS.search(sentence):
        return 0
    if _OPTION.match(sentence):
        return 1.5
    if sentence.startswith("#") or sentence.endswith((":", ":**")):
        return 0  # It comes with what stands under it.
    weight = 0.5 if sentence.endswith("?") else 1.5 if _REASON.search(sentence) else 1
    return weight * (1.25 if "`" in sentence else 1)


def _report(text: str) -> list[Piece]:
    """Return the pieces of a report. Its conclusion counts most."""
    pieces, weight = prose(_AROUND_A_REPORT.sub("", text)), _REPORT_WEIGHT
    for each in pieces:
        if each.text.startswith("#"):
            weight = 1.2 if _CONCLUSION.search(each.text) else _REPORT_WEIGHT
        each.weight *= weight
    return pieces


def _speaker(step: Step) -> str:
    if step.kind == "note":
        return "your note" if is_models_note(step) else "note"
    if is_users(step):
        return step.who or "user"
    return f"from {clip(cleaned(step.who), 40)!r}" if step.who else "you"


def _closing_question(step: Step | None) -> str:
    if step and step.kind == "message" and not step.who and step.text.rstrip().endswith("?"):
        return clip(pieces_of(step.text)[-1].text, 200)
    return ""
