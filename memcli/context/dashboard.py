"""A context's tool results as one text that an agent can be given."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from memcli.context.parts import Part
from memcli.context.sizer import COMPRESSED
from memcli.steps import Outgoing
from memcli.values import to_json
from memcli.wire import rendering

if TYPE_CHECKING:
    from memcli.context.context import Context

_BANNER = "=== ACTIVE TOOL RESULTS ==="

_STATUS = {"completed": "success", "failed": "error"}
# Such a line inside a result would pass for the start of an entry, or of another dashboard.
_LOOKALIKE = re.compile(r"^(?=[ \t]{0,40}(?:\[TR-\d+\]|=+ ?ACTIVE TOOL RESULTS))", re.M | re.I)
# In messages, the adaptive policy saves the tokens of this label.
_UNLABELLED = re.compile(rf"(?m)^\[TR-\d+\] .*$(?<!{re.escape(COMPRESSED)})")


def render(context: Context) -> str:
    """Calls, whatever stands in for steps, and notes; then the usage of the whole context."""
    notes: list[str] = []
    entries: list[str] = []
    last_gap = ""
    for part in context.parts:
        if part.form == "gap" and entries and entries[-1] == last_gap:
            entries[-1] = last_gap = _one_gap(last_gap, part.text)
        elif part.form == "gap":
            entries.append(last_gap := part.text)
        elif part.text:
            entries.append(_UNLABELLED.sub(rf"\g<0> {COMPRESSED}", part.text))
        elif part.steps[0].kind == "note":
            notes.append(f"Note ({part.steps[0].handle}): {_quoted(part.steps[0].text)}")
        else:
            entries.extend(_entries(part))
    results = f"{_BANNER}\n" + ("\n\n".join(entries) or "(none)")
    return "\n\n".join([*notes, results, usage(context)])


def usage(context: Context) -> str:
    used = f"Token Usage: {'~' if context.estimated else ''}{context.tokens:,}"
    if context.budget is None:
        return f"{used} / unlimited"
    return f"{used} / {context.budget:,} ({context.tokens / context.budget:.1%})"


def call_tokens(part: Part) -> list[tuple[Outgoing, int]]:
    """Each call of a part with its tokens. Those of a batch are shared out by length."""
    calls = [step for step in part.steps if isinstance(step, Outgoing)]
    lengths = [sum(map(len, call.parts)) + 40 for call in calls]
    return [(c, round(part.tokens * n / sum(lengths))) for c, n in zip(calls, lengths, strict=True)]


def _one_gap(*markers: str) -> str:
    """Gaps meet where the only thing between them is conversation, which is not shown here."""
    omitted = sum(int(re.sub(r"\D", "", marker) or 0) for marker in markers)
    return f"[… {omitted:,} steps omitted]"


def _entries(part: Part) -> Iterator[str]:
    for call, tokens in call_tokens(part):
        status = _STATUS.get(call.state, call.state)
        heading = f"[{call.handle}] {rendering.tool_name(call)} - {status.upper()}"
        lines = [
            f"{heading} ({tokens:,} tokens){' ⚠️' if call.state == 'failed' else ''}",
            f"Input: {to_json(rendering.arguments(call))}",
            f"Result: {status}",
        ]
        if call.response:
            lines.append(_section("Output", call.response, call.handle))
        if call.error:
            lines.append(_section("Error", call.error, call.handle))
        yield "\n".join(lines)


def _section(name: str, text: str, handle: str) -> str:
    # An excerpt starts with its id, which the heading has just given.
    text = _quoted(text.removeprefix(f"[{handle}] ").rstrip("\n"))
    return f"{name}:\n{text}" if "\n" in text else f"{name}: {text}"


def _quoted(text: str) -> str:
    return _LOOKALIKE.sub("> ", text)
