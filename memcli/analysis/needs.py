"""What a call took from earlier results, and whether a context still offers it.

A call needs each name in its arguments that the session first met in a result, and each line
that it quotes for an edit, if an earlier result held that line.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence

from memcli.calls.effects import quoted_lines
from memcli.context.parts import Part
from memcli.steps import ActionStep, Exchange, Outgoing, Step
from memcli.text.shorten import stretches, within_limit
from memcli.text.words import leaves

_WORD = re.compile(r"\w[\w.-]*\w", re.ASCII)
_CODE_LIKE = re.compile(r"[\d_.-]|[a-z][A-Z]", re.ASCII)
_NAME_LENGTHS = range(8, 81)
_NAME_TOKENS = 3
_SHORTEST_QUOTE = 24


class Seen:
    """What a session has met so far, and who brought it up."""

    def __init__(self, count: Callable[[str], int]) -> None:
        self._count = count
        self._first_in_result: dict[str, bool] = {}
        self._results: list[str] = []

    def learn(self, step: Step) -> None:
        """Take in a step, or take it in again once it has its result."""
        self._meet(_said(step), in_result=False)
        if isinstance(step, Outgoing) and step.result:
            self._meet(step.result, in_result=True)
            self._results.append(step.result)

    def needs(self, call: Outgoing) -> list[str]:
        """What the call could only have had from the results learned so far, sorted."""
        names = {
            word
            for word in _code_words(_asked(call))
            if self._first_in_result.get(word) and self._count(word) >= _NAME_TOKENS
        }
        quoted = map(str.strip, quoted_lines(call) if isinstance(call, ActionStep) else ())
        lines = {
            line
            for line in set(quoted)
            if len(line) >= _SHORTEST_QUOTE
            and any(line in seen for seen in reversed(self._results))
        }
        return sorted(names | lines)

    def _meet(self, text: str, *, in_result: bool) -> None:
        for word in _code_words(text):
            self._first_in_result.setdefault(word, in_result)


class Shown:
    """All that a turn holds, as one text. A turn is in many contexts, and is written out once."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[tuple[Step, ...], str]] = {}

    def __call__(self, turn: tuple[Step, ...]) -> str:
        known = self._known.get(turn[0].step_number)
        if known is None or known[0] is not turn:
            known = self._known[turn[0].step_number] = turn, "\n".join(map(full_text, turn))
        return known[1]


def lacking(
    needs: Sequence[str], parts: Sequence[Part], calls: Mapping[str, str], shown: Shown
) -> list[str]:
    """The needs that a context does not show with their source. `calls` is `full_text` by id.

    A value counts in its own step, or under a heading with the id of a call that held it.
    """
    missing = list(needs)
    for part in reversed(parts):
        if not missing:
            break
        text = part.text or shown(part.steps)
        for need in missing:
            if need in text and (not part.text or _credited(need, part, calls)):
                missing = [other for other in missing if other != need]
    return missing


def full_text(step: Step) -> str:
    """All that a step holds, with arguments as they were written rather than as JSON."""
    return f"{_said(step)}\n{step.result if isinstance(step, Exchange) else ''}"


def _credited(need: str, part: Part, calls: Mapping[str, str]) -> bool:
    return any(
        need in summary.text(marked=False) and any(need in calls.get(id, "") for id in summary.ids)
        for summary in part.summaries
    )


def _code_words(text: str) -> set[str]:
    words = (
        word for each in stretches(within_limit(str, text)) for word in set(_WORD.findall(each))
    )
    return {word for word in words if len(word) in _NAME_LENGTHS and _CODE_LIKE.search(word)}


def _said(step: Step) -> str:
    return f"{step.thought or ''}\n{_asked(step)}" if isinstance(step, Outgoing) else step.text


def _asked(call: Outgoing) -> str:
    values = leaves(call.tool_args if isinstance(call, ActionStep) else call.request)
    return "\n".join(value for value in values if isinstance(value, str))
