"""A context: what a model is shown."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from memcli.context import dashboard
from memcli.context.parts import Part, pieces
from memcli.errors import InvalidError
from memcli.messages.write import STYLES, Message, sendable
from memcli.steps import Step


@dataclass(frozen=True)
class Context:
    parts: tuple[Part, ...] = field(repr=False)
    tokens: int
    """Four a message, plus content, tool names and arguments, in the OpenAI style."""
    budget: int | None
    policy: str
    estimated: bool
    """Whether tokens were estimated, for want of a vocabulary."""
    _call_ids: Mapping[int, str] = field(compare=False, repr=False)
    _why_dropped: Callable[[int], str] = field(compare=False, repr=False)
    _without_reasoning: Callable[[str], set[int]] = field(compare=False, repr=False)
    """The numbers of the steps whose reasoning cannot be sent in a style."""

    @property
    def system(self) -> str:
        """The system prompt, for a provider that takes it apart from the messages."""
        prompts = (sendable(part.steps[0].text) for part in self.parts if _is_system(part))
        return "\n\n".join(prompts)

    def to_messages(self, style: str = "openai", *, system: bool = True) -> list[Message]:
        """New messages in the style `openai`, `anthropic`, `responses` or `plain` (no tool role).

        Anthropic has no system role, so there the system prompt opens the first user message.
        To pass `context.system` apart, leave it out with `system=False`.
        """
        if style not in STYLES:
            raise InvalidError(f"{style!r} is not a style. Use one of: {', '.join(STYLES)}.")
        parts = [part for part in self.parts if system or not _is_system(part)]
        numbers = self._without_reasoning(style)
        turns = (p if isinstance(p, str) else _shown(p.steps, numbers) for p in pieces(parts))
        return list(map(sendable, STYLES[style](turns, self._call_ids)))

    def dashboard(self) -> str:
        """The tool results as one text that an agent can be given."""
        return dashboard.render(
            self.parts, dashboard.usage(self.tokens, self.budget, self.estimated)
        )

    def why(self, step_number: int) -> tuple[str, str]:
        """Whether a step is `whole`, an `excerpt`, `compressed` or `dropped`; and the reason."""
        for part in self.parts:
            if any(step.step_number == step_number for step in part.steps):
                spared = part.form == "excerpt" and step_number not in part.shortened
                return "whole" if spared else part.form, part.why
        return "dropped", self._why_dropped(step_number)


def _shown(steps: Sequence[Step], without_reasoning: set[int]) -> list[Step]:
    return [
        step._with(extra=(step.extra or {}) | {"reasoning": []})
        if step.step_number in without_reasoning
        else step
        for step in steps
    ]


def _is_system(part: Part) -> bool:
    return not part.text and part.steps[0].kind == "system"
