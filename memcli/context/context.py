"""A context: what a model is shown, as messages or as a dashboard."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from memcli.context.parts import Part, gap_marker, label, pieces
from memcli.errors import InvalidError
from memcli.log.events import Entry, Mark
from memcli.log.fold import Change
from memcli.messages import write
from memcli.messages.content import text_of
from memcli.messages.fields import Json, first
from memcli.messages.read import MESSAGE_TOKENS
from memcli.messages.write import STYLES, reasoning, sendable
from memcli.steps import Exchange, Outgoing, Step, is_models_note
from memcli.text import Count
from memcli.text.quoting import defused
from memcli.values import as_text, to_json

_BANNER = "=== ACTIVE TOOL RESULTS ==="
_STATUS = {"completed": "success", "failed": "error"}
_CIPHER_CHARACTERS = 4
"""How many characters of encrypted reasoning are taken for a token."""


@dataclass(frozen=True)
class Context:
    """What a policy would show a model of a session, within a budget."""

    parts: tuple[Part, ...] = field(repr=False)
    tokens: int
    """Its size in the OpenAI style: four a message, plus content, tool names and arguments."""
    budget: int | None
    policy: str
    estimated: bool
    """Whether tokens were estimated, for want of a vocabulary."""
    _call_ids: Mapping[int, str] = field(compare=False, repr=False)
    _why_dropped: Callable[[int], str] = field(compare=False, repr=False)
    _without_reasoning: Callable[[Sequence[Part], str], set[int]] = field(compare=False, repr=False)
    """Returns the numbers of the steps whose reasoning cannot be sent in a style."""
    _in_any_style: Callable[[], Sequence[Part]] = field(compare=False, repr=False)
    """Returns the same parts, unless the whole history fits the budget only as chat messages."""

    @property
    def system(self) -> str:
        """The system prompt, for a provider that takes it apart from the messages."""
        prompts = (sendable(part.steps[0].text) for part in self.parts if _is_system(part))
        return "\n\n".join(prompts)

    def to_messages(self, style: str = "openai", *, system: bool = True) -> list[Json]:
        """Return new messages in the style `openai`, `anthropic`, `responses` or `plain`.

        Anthropic has no system role, so there the system prompt opens the first user message.
        To pass `context.system` apart, leave it out with `system=False`.
        """
        if style not in STYLES:
            raise InvalidError(f"{style!r} is not a style. Use one of: {', '.join(STYLES)}.")
        shown = self.parts if style in ("openai", "anthropic") else self._in_any_style()
        parts = [part for part in shown if system or not _is_system(part)]
        numbers = self._without_reasoning(shown, style)
        turns = (p if isinstance(p, str) else _shown(p.steps, numbers) for p in pieces(parts))
        return list(map(sendable, STYLES[style](turns, self._call_ids)))

    def dashboard(self) -> str:
        """Return the tool results as one text that an agent can be given."""
        return _dashboard(self.parts, usage(self.tokens, self.budget, self.estimated))

    def why(self, step_number: int) -> tuple[str, str]:
        """Return whether a step is `whole`, an `excerpt`, `compressed` or `dropped`, and why."""
        for part in self.parts:
            if any(step.step_number == step_number for step in part.steps):
                spared = part.form == "excerpt" and step_number not in part.shortened
                return "whole" if spared else part.form, part.why
        return "dropped", self._why_dropped(step_number)


def _shown(steps: Sequence[Step], without_reasoning: set[int]) -> list[Step]:
    return [
        step.unchecked_copy(extra=step.extras | {"reasoning": []})
        if step.step_number in without_reasoning
        else step
        for step in steps
    ]


def _is_system(part: Part) -> bool:
    return not part.text and part.steps[0].kind == "system"


def _dashboard(parts: Sequence[Part], footer: str) -> str:
    """Return the notes and then the calls, whole or not. The conversation is left out."""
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
    """Return each call of a part with its tokens. Parallel calls share those by length."""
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


class StaleThinking:
    """Follows a log, to know whose thinking was signed under messages that have since changed."""

    def __init__(self) -> None:
        self.steps: frozenset[int] = frozenset()
        self._thinkers: list[int] = []
        self._last = 0
        self._has_hole = False

    def feed(self, entry: Entry, change: Change) -> None:
        step = change.step
        if step and change.is_new:
            self._add(step)
        elif isinstance(step, Exchange) and (
            step.id or step.result
        ):  # A task's state is not shown.
            self._changed(step.step_number)
        elif change.removed:
            self._has_hole &= change.mark != "reset"
            self._changed(min(change.removed))
        elif isinstance(entry, Mark) and change.mark in ("compress", "expand", "release", "move"):
            self._changed(min(entry.targets, default=self._last))

    def _add(self, step: Step) -> None:
        # A missing number is an erased step, and the log does not say when that happened.
        self._has_hole |= step.step_number > self._last + 1
        self._last = step.step_number
        if step.kind == "system":  # Passed apart, it stands before every message.
            self._changed(0)
        elif reasoning([step], "anthropic"):
            self._thinkers.append(self._last)
            if self._has_hole:
                self._changed(self._last - 1)

    def _changed(self, number: int) -> None:
        start = bisect_right(self._thinkers, number)
        if self._thinkers[start:]:
            self.steps = self.steps.union(self._thinkers[start:])
            del self._thinkers[start:]


def reasoning_left_out(
    parts: Sequence[Part], style: str, outdated: frozenset[int], room: int, count: Count
) -> set[int]:
    """Return the steps to send without their reasoning, so that the rest fits `room`.

    Anthropic binds thinking to all that is before it, so there it ends at the first change or
    omission. OpenAI's items stand alone, and the newest are the most use.
    """
    is_bound, has_ended, numbers = style == "anthropic", False, set()
    for part in parts if is_bound else reversed(parts):
        has_ended |= is_bound and part.form != "whole"
        for step in part.steps if not part.text else ():
            if blocks := reasoning([step], style):
                room -= sum(_reasoning_size(block, count) for block in blocks)
                has_ended |= room < 0 or (is_bound and step.step_number in outdated)
                if has_ended:
                    numbers.add(step.step_number)
    return numbers


def _reasoning_size(block: Json, count: Count) -> int:
    said = sum(count(text_of(block.get(key))) for key in ("thinking", "summary", "content"))
    hidden = len(as_text(first(block, "data", "encrypted_content"))) // _CIPHER_CHARACTERS
    return MESSAGE_TOKENS + said + hidden
