"""What the adapters have in common."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from memcli.context.builder import Policy, check_budget
from memcli.context.builtin import PolicySpec, resolve
from memcli.memory import Memory, session_of
from memcli.steps import Step

MemoryOrPath = Memory | str | os.PathLike[str]


@dataclass(frozen=True)
class Setup:
    memory: Memory
    budget: int | None
    policy: Policy

    def offers_tools(self, wanted: bool | None) -> bool:
        """As the user says; else only under a budget, where there is something to fetch back."""
        return self.budget is not None if wanted is None else wanted


def set_up(memory: MemoryOrPath, budget: int | None, policy: PolicySpec) -> Setup:
    """An adapter's arguments, ready for use. A bad one is refused before a file is opened."""
    check_budget(budget)
    resolved = resolve(policy)
    return Setup(memory if isinstance(memory, Memory) else Memory(memory), budget, resolved)


def record_failure(memory: Memory, handle: str, error: BaseException) -> None:
    """End a call with what it raised. An interrupt or a cancellation is no failure."""
    state = "failed" if isinstance(error, Exception) else "canceled"
    memory.update(handle, state=state, error=f"{type(error).__name__}: {error}")


def instruct(memory: Memory, prompts: Sequence[Step], is_ours: Callable[[Step], bool]) -> None:
    """Make these the system prompts, in place of any earlier ones that `is_ours` accepts.

    A replaced prompt is hidden, or it would stay in every context. With no change, nothing is
    written.
    """
    wanted = {prompt.text: prompt for prompt in prompts}
    session = session_of(memory)

    def changes() -> tuple[list[Step], list[Step]]:
        standing = session.state("system").conversation()
        texts = {step.text for step in standing}
        replaced = [step for step in standing if is_ours(step) and step.text not in wanted]
        return replaced, [prompt for text, prompt in wanted.items() if text not in texts]

    if any(changes()):
        with session.atomic():
            replaced, new = changes()  # Again, since another writer may have come between.
            session.mark("hide", replaced)
            session.add(*new)
