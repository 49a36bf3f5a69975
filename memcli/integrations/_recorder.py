"""One conversation of a framework, in one session."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from memcli.context.fit import Sent
from memcli.errors import NotFoundError
from memcli.integrations._adapter import Setup, record_failure, record_result
from memcli.memory import Memory, session_of
from memcli.messages.content import Json
from memcli.messages.read import Adapt
from memcli.session.fit import Conversation
from memcli.session.recording import Owns
from memcli.steps import Outgoing


class BaseRecorder:
    """What it knows is read from the log, so another can carry on where it stopped."""

    def __init__(self, memory: Memory, setup: Setup, owns: Owns | None = None) -> None:
        self.memory, self._setup = memory, setup
        self.session = session_of(memory)
        self.conversation = Conversation(self.session, owns)

    def fit(
        self, bodies: list[Json], system: Any, tools: Iterable[Json], adapt: Adapt
    ) -> list[Sent] | None:
        """Record a request, and return what to send; or None, without a budget.

        Messages that memcli makes up have the shape of Chat Completions.
        """
        budget, policy = self._setup.budget, self._setup.policy
        if budget is None:
            self.conversation.follow(bodies, system=system, adapt=adapt)
            return None
        return self.conversation.fit(
            bodies, budget, policy, system=system, tools=list(tools), adapt=adapt, dialect="openai"
        )

    def returned(self, call_id: str, text: str, failed: bool, extra: Json | None = None) -> None:
        news: Json = {"state": "failed", "error": text} if failed else {"response": text}
        self.end_call(
            call_id, lambda call: record_result(self.memory, call.handle, **news, extra=extra)
        )

    def raised(self, call_id: str | None, error: BaseException) -> None:
        self.end_call(call_id, lambda call: record_failure(self.memory, call.handle, error))

    def end_call(self, call_id: str | None, end: Callable[[Outgoing], object]) -> None:
        """Store how a call ended, now or when the database can take it."""

        def write() -> None:
            with suppress(NotFoundError):  # The user may have had the call forgotten.
                if call := self.conversation.call(call_id):
                    end(call)

        self.session.backlog.write(write)
