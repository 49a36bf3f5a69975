"""A context's tool results as one text that an agent can be given."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from memcli.context.parts import Part, gap_marker, label
from memcli.messages import write
from memcli.steps import Outgoing, Step, is_models_note
from memcli.text.quoting import defused
from memcli.values import to_json

_BANNER = "=== ACTIVE TOOL RESULTS ==="

_STATUS = {"completed": "success", "failed": "error"}


def render(parts: Sequence[Part], footer: str) -> str:
    """Notes; then calls, and whatever stands in for steps. The conversation is left out."""
    notes = [p.steps[0] for p in parts if not p.text and p.steps[0].kind == "note"]
    entries: list[str] = []
    # Gaps meet where there is only conversation between them.
    shown = (part for part in parts if part.text or part.steps[0].id)
    for is_gap, run in groupby(shown, lambda part: part.form == "gap"):
        if is_gap:
            entries.append(gap_marker(sum(part.omitted for part in run)))
        else:
            entries += (entry for part in run for entry in _entries(part))
    results = f"{_BANNER}\n" + ("\n\n".join(entries) or "(none)")
    return "\n\n".join([*map(_note, notes), results, footer])


def usage(tokens: int, budget: int | None, estimated: bool) -> str:
    used = f"Token Usage: {'~' if estimated else ''}{tokens:,}"
    return f"{used} / {budget:,} ({tokens / budget:.1%})" if budget else f"{used} / unlimited"


def call_tokens(part: Part) -> list[tuple[Outgoing, int]]:
    """Each call of a part with its tokens. Those of a batch are shared out by length."""
    calls = [step for step in part.steps if isinstance(step, Outgoing)]
    lengths = [sum(map(len, call.parts)) + 40 for call in calls]
    return [(c, round(part.tokens * n / sum(lengths))) for c, n in zip(calls, lengths, strict=True)]


def _note(note: Step) -> str:
    author = ", which you wrote" if is_models_note(note) else ""
    return f"Note ({note.handle}{author}): {defused(note.text)}"


def _entries(part: Part) -> Iterator[str]:
    if part.text:
        yield "\n".join(summary.text(marked=True) for summary in part.summaries)
        return
    for call, tokens in call_tokens(part):
        status = _STATUS.get(call.state, call.state)
        heading = f"[{call.handle}] {write.tool_name(call)} - {status.upper()}"
        lines = [
            f"{heading} ({tokens:,} tokens){' ⚠️' if call.state == 'failed' else ''}",
            f"Input: {to_json(write.arguments(call))}",
            f"Result: {status}",
        ]
        # The heading has just given the id that a shortened text starts with.
        start = label(call) if call.step_number in part.shortened else ""
        texts = {"Output": call.response, "Error": call.error}
        lines += (_section(name, text.removeprefix(start)) for name, text in texts.items() if text)
        yield "\n".join(lines)


def _section(name: str, text: str) -> str:
    text = defused(text.rstrip("\n"))
    return f"{name}:\n{text}" if "\n" in text else f"{name}: {text}"
