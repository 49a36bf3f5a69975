"""A context: what a model is shown."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from memcli.context import dashboard
from memcli.context.parts import Part, pieces
from memcli.errors import InvalidError
from memcli.wire.rendering import STYLES, Message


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

    @property
    def system(self) -> str:
        """The system prompt, for a provider that takes it apart from the messages."""
        return "\n\n".join(part.steps[0].text for part in self.parts if _is_system(part))

    def to_messages(self, style: str = "openai", *, system: bool = True) -> list[Message]:
        """Messages in the style `openai`, `anthropic` or `plain`, which has no tool role.

        Anthropic has no system role, so there the system prompt opens the first user message.
        To pass `context.system` apart, leave it out with `system=False`.
        """
        if style not in STYLES:
            raise InvalidError(f"{style!r} is not a style. Use one of: {', '.join(STYLES)}.")
        parts = [part for part in self.parts if system or not _is_system(part)]
        turns = (piece if isinstance(piece, str) else piece.steps for piece in pieces(parts))
        return list(STYLES[style](turns, self._call_ids))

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


def _is_system(part: Part) -> bool:
    return not part.text and part.steps[0].kind == "system"
