"""How `why` tells what became of a text, in the terminal and the browser."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from rich.text import Text

from memcli.analysis.why import Mention, Passing
from memcli.cli.output import one_line
from memcli.session.why import Explanation
from memcli.steps import Outgoing, Step
from memcli.text.units import plural
from memcli.values import iso, local

_LONGEST_QUOTE, _MOST_LISTED = 300, 5
_VERDICTS = {
    "kept": ("The agent has it now.", "bold green"),
    "reworded": ("The agent has only its summary's words for it.", "bold yellow"),
    "lost": ("The agent no longer has it.", "bold red"),
    "unknown": ("The agent has it only if its summary does, which cannot be read.", "bold yellow"),
}
_REMOVALS = {
    "undo": "After step {:,}, the conversation was rewound to before it.",
    "hide": "It was hidden after step {:,}.",
    "reset": "The session was reset after step {:,}.",
}
_SUMMARIES = {
    "quoted": "The {} has it word for word.",
    "reworded": "The {} has most of its words.",
    "no": "The {} lacks it.",
    "unknown": "The {} is encrypted, or not in the trace.",
}


def why_lines(found: Explanation, how_to_keep: str) -> Iterator[Text]:
    """Yield the answer, from its verdict to `how_to_keep` the text."""
    fate, origin = found.fate, found.fate.origin
    if not fate.exact:
        yield Text("Nothing has those very words, so this is about the closest.", "dim")
    yield Text(*_VERDICTS[fate.status])
    yield Text()
    yield Text(_where(origin.step))
    yield _quote(origin.sentence)
    if not origin.absence:
        yield Text("That step is still in the context, as far as the trace shows.")
    elif origin.absence.why != "compaction":
        yield Text(_REMOVALS[origin.absence.why].format(origin.absence.since))
    for each in fate.passings:
        yield from _passing(each, is_first=each is fate.passings[0])
    if found.brief_would_have is not None:
        would = "would" if found.brief_would_have else "would not"
        yield Text(f"The trace shows no brief then. memcli's {would} have had it.")
    if fate.fetched_again:
        tokens = plural(sum(size for _, size in fate.fetched_again), "token")
        yield Text(f"It was fetched again by {_ids(s for s, _ in fate.fetched_again)}: {tokens}.")
    elif origin.absence and isinstance(origin.step, Outgoing):
        yield Text("It was not fetched again.")
    if held := [step for step in fate.held_by if step is not origin.step]:
        yield Text(f"The context has it in {_ids(held)}.")
    yield Text()
    yield Text(how_to_keep)


def why_json(found: Explanation) -> dict[str, Any]:
    fate = found.fate
    return {
        "status": fate.status,
        "exact": fate.exact,
        "origin": _mention_json(fate.origin),
        "compactions": [
            {"step": each.compaction.step.step_number, "summary": each.summary, "brief": each.brief}
            for each in fate.passings
        ],
        "brief_would_have": found.brief_would_have,
        "fetched_again": [{"id": s.handle, "tokens": tokens} for s, tokens in fate.fetched_again],
        "others": list(map(_mention_json, fate.others)),
    }


def _mention_json(mention: Mention) -> dict[str, Any]:
    step, absence = mention.step, mention.absence
    return {
        "id": step.handle,
        "step": step.step_number,
        "time": iso(step.timestamp),
        "text": mention.sentence,
        "left_at": absence and absence.since,
        "left_by": absence and absence.why,
    }


def _passing(passing: Passing, *, is_first: bool) -> Iterator[Text]:
    is_cut, number = passing.compaction.is_cut, passing.compaction.step.step_number
    event = f"cut of `fit` after step {number:,}" if is_cut else f"compaction at step {number:,}"
    lead = f"The {event} dropped that step." if is_first else f"Then came the {event}."
    yield Text(f"{lead} {_SUMMARIES[passing.summary].format('digest' if is_cut else 'summary')}")
    if passing.closest and passing.summary != "quoted":
        yield _quote(passing.closest, "It says: ")
    if passing.brief is not None:
        yield Text(f"memcli's brief {'gave it back' if passing.brief else 'did not have it'}.")


def _where(step: Step) -> str:
    who, time = one_line(step.who or "", 40), step.timestamp
    if isinstance(step, Outgoing):
        said = f"It came with a call to {who or 'a tool'}"
    elif step.kind in ("task", "message"):
        usual = "You" if step.kind == "task" else "The agent"
        said = f"{usual if who in ('', 'user') else repr(who)} said it"
    else:
        said = f"It is in a {'system prompt' if step.kind == 'system' else step.kind}"
    return f"{said} in {step.handle}{f', on {local(time):%Y-%m-%d at %H:%M}' if time else ''}:"


def _quote(sentence: str, lead: str = "") -> Text:
    return Text.assemble((f"  {lead}", "dim"), (one_line(sentence, _LONGEST_QUOTE), "cyan"))


def _ids(steps: Iterable[Step]) -> str:
    ids = [step.handle for step in steps]
    more = f" and {len(ids) - _MOST_LISTED:,} more" if ids[_MOST_LISTED:] else ""
    return ", ".join(ids[:_MOST_LISTED]) + more
