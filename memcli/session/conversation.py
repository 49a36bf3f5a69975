"""A conversation that a caller holds: memcli shortens its messages, and the log follows them."""

from __future__ import annotations

import json
import math
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import Any

from memcli.context.fitting import Cut, Fitter, Order
from memcli.context.passages import Passage, Sent
from memcli.context.planning import Strategy
from memcli.context.shortening import Terms
from memcli.errors import BudgetError, InvalidError
from memcli.log.matching import Known, prints_of
from memcli.session.collector import collector_paused
from memcli.session.ours import MayHold, Ours, Owns
from memcli.session.recording import Asked, Recording, complete, recordable
from memcli.session.session import Session
from memcli.steps import Outgoing, Step
from memcli.store import erasing
from memcli.text.units import plural
from memcli.values import to_json
from memcli.wire.messages import Message, digest_of, plain
from memcli.wire.replies import Reply
from memcli.wire.turns import Adapt, Turn, TurnReader
from memcli.wire.usage import request_of

_LOST = "lost"
"""Stands for a request that memcli may have shortened, but no longer knows."""


class Conversation:
    """All that it must know after a restart is in the database. Threads may share it.

    `owns` accepts the steps that an adapter has made from the same messages in another way.
    `may_hold` refuses the numbers of erased steps that the caller has lost too: a message like one
    of those is new.
    """

    def __init__(
        self, session: Session, owns: Owns | None = None, may_hold: MayHold = lambda _: True
    ) -> None:
        self._session, self._lock = session, threading.RLock()
        self._count = lru_cache(maxsize=4096)(session.counter)
        self._cursor = session.follow(
            lambda: Ours(owns, self._erased(), may_hold, session.identity)
        )
        self._reader = TurnReader(masked=session.masks)
        self._prompt: tuple[Any, list[Turn]] = None, []
        self._fitter = Fitter(self._count)
        self._asked = Asked(None, _LOST if self._stored_cut() else "")
        self._estimate: int | None = None
        self._replied: object = None

    def follow(
        self, messages: Sequence[Any], *, system: Any = None, adapt: Adapt | None = None
    ) -> None:
        """Record messages that are sent as they are."""
        with self._lock:
            turns = [*self._system(system), *self._reader.turns(messages, None, adapt)]
            with self._writing() as ours:
                recording = Recording(self._session, ours, turns, self._asked)
                recording.write()
            recording.finish(self._count)
            self._note_request(turns, "", None)

    def fit(
        self,
        messages: Sequence[Any],
        budget: int | None,
        policy: Strategy,
        *,
        style: str | None = None,
        system: Any = None,
        tools: Any = None,
        reserve: int = 0,
        adapt: Adapt | None = None,
        dialect: str | None = None,
        record: bool = True,
    ) -> list[Sent]:
        """What to send. Without a `style`, messages may be in any, and need not pair up.

        A call that memcli makes up is then in the style that `dialect` names, or else in theirs.
        """
        with self._lock, collector_paused():
            apart, turns = self._system(system), self._reader.turns(messages, style, adapt)
            schemas = to_json(plain(tools)) if tools else ""
            with self._writing() as ours:
                recording = Recording(self._session, ours, [*apart, *turns], self._asked)
                if record:
                    recording.write()
                cut = self._stored_cut()  # Another process may have made it.
            passages = self._with_notes(recording.finish(self._count)[len(apart) :], ours)
            beside = self._count(schemas) + sum(t.messages[0].size(self._count) for t in apart)
            seed = _digest(schemas) + "".join(t.messages[0].digest.decode() for t in apart)
            limit = budget and ours.allowance.within(budget - reserve, self._session.counter.exact)
            room = None if limit is None else limit - beside
            self._fitter.keep_to(cut)
            try:
                prompt = self._fitter.fit(
                    Order(passages, ours.state, policy, budget, room, seed, style or dialect)
                )
            except BudgetError as error:
                raise _too_small(budget or 0, reserve, limit or 0, error.needed + beside) from None
            if self._fitter.cut != cut:
                self._session.set_setting("cut", to_json(self._fitter.cut))
            self._note_request(turns, prompt.fingerprint, prompt.size + beside)
            return prompt.sent()

    def record_reply(self, reply: Reply, adapt: Adapt | None = None) -> None:
        """Record what the model answered to the last request, and what the provider counted."""
        try:
            turns = TurnReader(masked=self._session.masks).turns(reply.messages, None, adapt)
        except InvalidError as error:
            raise InvalidError(f"In the reply, {error}") from None
        request = request_of(reply.counts or {}, model=reply.model, key=uuid.uuid4().hex)[0]
        told = reply.id, reply.counts, [turn.identities for turn in turns]
        with self._lock:
            if told == self._replied:
                return
            with self._writing() as ours:
                if request:
                    estimate = self._estimate if reply.is_one_prompt else None
                    self._session.add_request(replace(request, estimate=estimate))
                self._add(turns, ours)
            self._replied, self._estimate = told, None

    def steps(self) -> list[Step]:
        """The steps that were made from the caller's messages, and still stand."""
        with self._lock, self._cursor.caught_up() as ours:
            return list(filter(ours.has, ours.state.conversation()))

    def call(self, call_id: str | None) -> Outgoing | None:
        """The call with this id whose result no model has been sent. Ids may recur."""
        with self._lock, self._cursor.caught_up() as ours:
            for step in reversed(ours.state.steps.values()):
                if isinstance(step, Outgoing) and step.call_id == call_id and ours.has(step):
                    return None if "answer" in prints_of(step) else step
        return None

    def complete(self) -> None:
        """End the open tasks, for a run that has answered them other than by a plain reply."""
        with self._lock, self._writing() as ours:
            complete(self._session, ours.open)

    def _add(self, turns: Sequence[Turn], ours: Ours) -> None:
        session, after = self._session, self._asked.after or ours.latest
        for turn in turns:
            batch = None
            for at, said in enumerate(turn.identities):
                step = recordable(session, turn, at, after, self._asked.fingerprint, batch)
                after, batch = said, getattr(session.add(step)[0], "batch", None)
        if turns and not any(None in turn.results for turn in turns):
            complete(session, ours.open)

    def _note_request(self, turns: Sequence[Turn], fingerprint: str, size: int | None) -> None:
        last = next((turn for turn in reversed(turns) if turn.role != "system"), None)
        self._asked = Asked(last.identities[-1] if last else "", fingerprint)
        self._estimate, self._replied = size, None

    @contextmanager
    def _writing(self) -> Iterator[Ours]:
        """The view is read before anything is written, so it holds nothing that is rolled back."""
        with self._session.atomic():
            with self._cursor.caught_up() as ours:
                pass
            yield ours

    def _system(self, given: Any) -> list[Turn]:
        """A system prompt that is sent apart, as a turn."""
        if (content := plain(given) or None) != self._prompt[0]:
            if not isinstance(content, str | list | None):
                raise InvalidError(f"`system` must be text or blocks, not {type(given).__name__}.")
            message = Message({"role": "system", "content": content})
            self._prompt = (
                content,
                [Turn((message,), masked=self._session.masks)] if content else [],
            )
        return self._prompt[1]

    def _with_notes(self, passages: list[Passage], ours: Ours) -> list[Passage]:
        """Each note stands before the first turn that was recorded after it."""
        notes = [
            each for each in reversed(ours.notes) if each.step_number not in ours.state.removed
        ]
        if not notes:
            return passages
        placed = []
        for passage in passages:
            number = passage.numbers[0] if passage.numbers and passage.role != "system" else 0
            while notes and notes[-1].step_number < number:
                placed.append(Passage(None, [notes.pop()], self._count))
            placed.append(passage)
        return [*placed, *(Passage(None, [note], self._count) for note in reversed(notes))]

    def _erased(self) -> list[Known]:
        with self._session.log.read() as log:
            return erasing.erased_messages(log)

    def _stored_cut(self) -> Cut | None:
        if not (stored := self._session.setting("cut")):
            return None
        passages, key, (budget, pinned, expanded) = json.loads(stored)
        return Cut(passages, key, Terms(budget, tuple(pinned), tuple(expanded)))


@lru_cache(maxsize=4)
def _digest(schemas: str) -> str:
    return digest_of(json.loads(schemas or "null"))


def _too_small(budget: int, reserve: int, limit: int, needed: int) -> BudgetError:
    ratio = (budget - reserve) / limit if limit > 0 else 1
    needed = max(math.ceil((needed + 1) * ratio) + reserve, budget + 1)
    return BudgetError(
        f"What must be sent, with the system prompt, the tools and the reserve, does not fit a"
        f" budget of {plural(budget, 'token')}. It needs {needed:,}."
        " Raise the budget, or unpin something.",
        needed,
    )
