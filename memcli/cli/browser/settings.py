"""How a session is first shown."""

from __future__ import annotations

from dataclasses import dataclass

from memcli.context.builder import Policy


@dataclass(frozen=True)
class Settings:
    policy: Policy
    budget: int | None
    simulate: bool = False
    """Whether a trace, too, starts with the policy's context in place of the recorded one."""
    follow: bool = False
    step: int | None = None
