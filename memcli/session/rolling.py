"""The rolling memory: a session's latest outgoing requests."""

from __future__ import annotations

from datetime import timedelta
from typing import Literal, cast

from memcli.errors import ErasedError, InvalidError
from memcli.session.session import Session
from memcli.steps import Outgoing
from memcli.store.reader import single_match

_STEP_KINDS = {"agent": "delegation", "tool": "call"}


def of_kind(held: list[Outgoing], kind: str | None) -> list[Outgoing]:
    """Return the tasks for agents, or the tool calls, or with None both."""
    if kind is not None and kind not in _STEP_KINDS:
        raise InvalidError(f"{kind!r} is not a kind of task. Use 'agent' or 'tool'.")
    return [task for task in held if kind is None or task.kind == _STEP_KINDS[kind]]


class RollingMemory:
    """The newest `max_size` outgoing steps that are no older than `max_age`.

    Over the size limit the oldest tool call goes, and an agent task only when no call is left.
    """

    def __init__(self, session: Session) -> None:
        self._session = session

    def tasks(self, kind: Literal["agent", "tool"] | None = None) -> list[Outgoing]:
        """Return the tasks that are held, oldest first."""
        return of_kind(self._session.rolling().tasks, kind)

    def get(self, id: str | int) -> Outgoing | None:
        """Return the task with this id, or None if it is not held."""
        try:
            matches = self._session.matches(id)
        except ErasedError:
            return None
        held = [step for step in matches if isinstance(step, Outgoing) and not step.pruned]
        return cast(Outgoing, single_match(held, str(id))) if held else None

    def clear(self) -> int:
        """Let go of everything, and return how many tasks that was. The history keeps them."""
        if not self.tasks():
            return 0
        with self._session.log.write() as log:
            return log.clear()

    @property
    def max_size(self) -> int | None:
        return self._session.info().limits.max_size

    @property
    def max_age(self) -> timedelta | None:
        return self._session.info().limits.max_age

    def __len__(self) -> int:
        return len(self.tasks())
