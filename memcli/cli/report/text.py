"""Stored text on its way to the page. All of it passes through here."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

from memcli.calls.describe import gist
from memcli.cli.output import one_line, safe
from memcli.steps import ActionStep, Exchange, Step
from memcli.text.masking import anonymous, redact, redact_json
from memcli.text.shorten import within_limit
from memcli.values import to_json

Field = tuple[str, str]
"""A label and a text."""


class Wording:
    """Masks each text while it is whole: once cut, a secret may no longer look like one."""

    def __init__(self, masked: bool) -> None:
        self.masked = masked
        self.whole = lru_cache(maxsize=50_000)(partial(within_limit, self._whole))

    def line(self, text: str, limit: int = 160) -> str:
        return one_line(self.whole(text), limit)

    def preview(self, step: Step, limit: int = 160) -> str:
        """What a step says or asks, on one line."""
        if isinstance(step, ActionStep):
            arguments = self._cleaned(self._masked(step))
            return one_line(gist(ActionStep(step.tool_name, arguments)), limit)
        return self.line(step.text, limit)

    def fields(self, step: Step) -> list[Field]:
        """Every text of a step that is not empty."""
        if not isinstance(step, Exchange):
            return [("Text", self.whole(step.text))] if step.text else []

        def own(*names: str) -> list[Field]:
            found = ((name, getattr(step, name, None)) for name in names)
            return [(name.replace("_", " "), self.whole(text)) for name, text in found if text]

        asked = self._arguments(step) if isinstance(step, ActionStep) else own("task_id", "request")
        return [*own("thought"), *asked, *own("response", "error")]

    def _masked(self, call: ActionStep) -> Any:
        return redact_json(call.tool_args) if self.masked else call.tool_args

    def _cleaned(self, value: Any) -> Any:
        """Every text in a JSON value made ready to show, before a preview cuts any."""
        if isinstance(value, dict):
            return {self.whole(name): self._cleaned(each) for name, each in value.items()}
        if isinstance(value, list):
            return list(map(self._cleaned, value))
        return self.whole(value) if isinstance(value, str) else value

    def _arguments(self, call: ActionStep) -> Iterator[Field]:
        for name, value in self._masked(call).items():
            yield self.whole(name), self.whole(value if isinstance(value, str) else to_json(value))

    def _whole(self, text: str) -> str:
        if not self.masked:
            return safe(text)
        plain = safe(masked := anonymous(text))
        # Dropping a control character can join the halves of a secret.
        return plain if plain == masked else redact(plain)


def who(step: Step) -> str:
    """The tool, peer or speaker, or else the kind of step."""
    return getattr(step, "peer", None) or getattr(step, "speaker", None) or step.kind
