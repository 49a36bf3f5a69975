"""What a call needs from earlier results, for the forgetting measure and for links.

A call needs each name in its arguments that the session first met in a result, and each line
that it quotes for an edit, if an earlier result held that line.
"""

from __future__ import annotations

import re

from memcli.calls.effects import ParsedCall
from memcli.steps import ActionStep, Exchange, Outgoing, Step
from memcli.text import Count
from memcli.text.shorten import stretches, within_limit
from memcli.text.words import leaves

_WORD = re.compile(r"\w[\w.-]*\w", re.ASCII)
_CODE_LIKE = re.compile(r"[\d_.-]|[a-z][A-Z]", re.ASCII)
_NAME_LENGTHS = range(8, 81)
_NAME_TOKENS = 3
_SHORTEST_QUOTE = 24


class NeedFinder:
    """Finds what a call needs, by remembering which names first appeared in a result."""

    def __init__(self, count: Count) -> None:
        self._count = count
        self._first_in_result: dict[str, bool] = {}
        self._last_call_with: dict[str, int] = {}
        self._results: list[tuple[int, str]] = []

    def learn(self, step: Step) -> None:
        """Take in a step, or take it in again once it has its result."""
        self._meet(step, _own_words(step), in_result=False)
        if isinstance(step, Outgoing) and step.result:
            self._meet(step, step.result, in_result=True)
            self._results.append((step.step_number, step.result))

    def needs(self, call: Outgoing) -> list[str]:
        """What the call could only have had from the results learned so far, sorted."""
        names = {
            word
            for word in _code_words(_arguments_text(call))
            if self._first_in_result.get(word) and self._count(word) >= _NAME_TOKENS
        }
        quoted = map(str.strip, ParsedCall(call).quoted_lines)
        lines = {
            line
            for line in set(quoted)
            if len(line) >= _SHORTEST_QUOTE and self._last_result_with(line) is not None
        }
        return sorted(names | lines)

    def source(self, need: str) -> int:
        """The step number of the call that last held a need."""
        return self._last_call_with.get(need) or self._last_result_with(need) or 0

    def _last_result_with(self, text: str) -> int | None:
        return next((number for number, seen in reversed(self._results) if text in seen), None)

    def _meet(self, step: Step, text: str, *, in_result: bool) -> None:
        words = _code_words(text)
        for word in words:
            self._first_in_result.setdefault(word, in_result)
        if isinstance(step, Outgoing):
            self._last_call_with.update(dict.fromkeys(words, step.step_number))


def full_text(step: Step) -> str:
    """All that a step holds, with arguments as they were written rather than as JSON."""
    return f"{_own_words(step)}\n{step.result if isinstance(step, Exchange) else ''}"


def _code_words(text: str) -> set[str]:
    words = (
        word for each in stretches(within_limit(str, text)) for word in set(_WORD.findall(each))
    )
    return {word for word in words if len(word) in _NAME_LENGTHS and _CODE_LIKE.search(word)}


def _own_words(step: Step) -> str:
    return (
        f"{step.thought or ''}\n{_arguments_text(step)}"
        if isinstance(step, Outgoing)
        else step.text
    )


def _arguments_text(call: Outgoing) -> str:
    values = leaves(call.tool_args if isinstance(call, ActionStep) else call.request)
    return "\n".join(value for value in values if isinstance(value, str))
