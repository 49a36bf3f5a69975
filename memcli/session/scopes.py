"""Which steps belong to the conversation being fitted, in a session that may hold several."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

_KEPT = 16
_KEPT_EARLY_STEPS = 1000

_entered: ContextVar[tuple[tuple[Scopes, ConversationScope], ...]] = ContextVar(
    "memcli_scopes", default=()
)
"""The conversation that this thread or task is in, for each session that it has used lately."""


@dataclass(eq=False)
class ConversationScope:
    """The steps of one conversation, as of its latest request.

    A step that no message made, such as a note, follows the step that was newest when it was
    added. It belongs to the conversation for as long as that one does.
    """

    session_id: int = 0
    """Numbers start again in a session that was erased, and then mean other steps."""
    numbers: set[int] = field(default_factory=set)
    """The steps that its messages made."""
    newest: int = 0
    ending: str = ""
    """The identity of its newest step, which a later request of the same conversation has too."""
    added: dict[int, int] = field(default_factory=dict)
    """The other steps, each with the one that it follows."""

    def reach(self, session_id: int) -> set[int]:
        """The numbers of all its steps."""
        return self.numbers | self.added.keys() if session_id == self.session_id else set()

    def inherit(self, earlier: ConversationScope) -> None:
        """Take over what was added to an earlier request that this one goes on from."""
        for number, follows in earlier.added.items():
            # Two users may open with the same words, so a request must have gone past them.
            if follows in self.numbers and follows != self.newest:
                self.added[number] = self.newest if follows == earlier.newest else follows


class Scopes:
    """The conversations that one object has fitted in a session.

    A thread or task is in the one that it last fitted. One that fitted none, such as a worker
    that runs a tool, is in the one that is under way, unless there are several.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest: ConversationScope | None = None
        self._early: deque[int] = deque(maxlen=_KEPT_EARLY_STEPS)
        """The steps that were added before the first request, and so are meant for it."""
        self._under_way: deque[ConversationScope] = deque(maxlen=_KEPT)

    @property
    def has_fitted(self) -> bool:
        return self._latest is not None

    def current(self) -> ConversationScope | None:
        """The caller's conversation, or None if there is none, or it could be any of several."""
        under_way: list[ConversationScope | None] = [*self._under_way] or [self._latest]
        return self._own() or (under_way[0] if len(under_way) == 1 else None)

    def begin(self, scope: ConversationScope, identities: Collection[str]) -> None:
        """Enter the conversation of a request whose steps have these identities."""
        with self._lock:
            before = self._own()
            scope.added, self._early = dict.fromkeys(self._early, scope.newest), deque(maxlen=0)
            for each in {*self._under_way, self._latest, before}:
                if each and each.session_id == scope.session_id:
                    scope.inherit(each)
            for each in list(self._under_way):
                goes_on = each.ending != scope.ending and each.ending in identities
                if each is before or (before is None and goes_on):
                    self._under_way.remove(each)
            self._under_way.append(scope)
            self._latest = scope
        self._enter(scope)

    def end(self, scope: ConversationScope) -> None:
        """Note that a conversation has its answer, and so runs no more tools."""
        with self._lock:
            if scope in self._under_way:
                self._under_way.remove(scope)

    def adopt(self, numbers: Collection[int]) -> None:
        """Give the caller's conversation these steps, which no message made."""
        with self._lock:
            if scope := self.current():
                scope.added |= dict.fromkeys(numbers, scope.newest)
            else:
                self._early.extend(numbers)

    @contextmanager
    def entering(self, scope: ConversationScope) -> Iterator[None]:
        """Be in this conversation meanwhile, for an adapter that runs tools apart from requests."""
        before = _entered.get()
        self._enter(scope)
        try:
            yield
        finally:
            _entered.set(before)

    def _own(self) -> ConversationScope | None:
        return next((scope for owner, scope in _entered.get() if owner is self), None)

    def _enter(self, scope: ConversationScope) -> None:
        others = (each for each in _entered.get() if each[0] is not self)
        _entered.set(((self, scope), *others)[:_KEPT])
